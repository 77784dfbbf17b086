"""A database that is a file on this machine."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from reconciler import locking
from reconciler.errors import TargetError
from reconciler.files import in_project
from reconciler.options import Name
from reconciler.targets import Capabilities, TargetOptions
from reconciler.targets.sql.database import Database

NOT_WRITABLE = "Check the target's path, and that the file and its folder are writable."


class DatabaseFileOptions(TargetOptions):
    path: Name
    """The database file. It and its folder are created when first written to."""

    capabilities = Capabilities(why_unshared="it is a file that only one process can write to")

    def address(self, project: Path) -> str:
        return os.path.realpath(in_project(project, self.path))


class DatabaseFile(Database):
    def __init__(self, path: Path, shown: str) -> None:
        self._path = path
        self.name = f'the database "{shown}"'

    def _unusable(self, error: OSError) -> TargetError:
        return TargetError(f"cannot use {self.name}: {error.strerror}.", NOT_WRITABLE)

    def exists(self) -> bool:
        try:
            return self._path.exists()
        except OSError as error:
            raise self._unusable(error) from error

    @contextmanager
    def lock(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(locking.exclusive(self._path, self.name))
            except OSError as error:
                raise self._unusable(error) from error
            yield

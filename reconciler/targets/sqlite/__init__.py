"""A SQLite database file."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from reconciler.files import database_files, under
from reconciler.options import Name
from reconciler.targets import Target, TargetOptions
from reconciler.targets.sql import SqlTarget
from reconciler.targets.sqlite.database import SqliteDatabase


class SqliteOptions(TargetOptions):
    type: Literal["sqlite"]
    path: Name
    """The database file. It and its folder are created when first written to."""

    why_unshared = "it is a file that only one process can write to"

    def address(self, project: Path) -> str:
        return os.path.realpath(under(project, os.path.expanduser(self.path)))

    def local_paths(self, project: Path) -> Collection[Path]:
        return database_files(Path(self.address(project)))

    def open(self, project: Path, state: Path) -> Target:
        return SqlTarget(SqliteDatabase(Path(self.address(project)), self.path))

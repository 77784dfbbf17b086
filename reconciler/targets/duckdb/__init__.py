"""A DuckDB database file."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from reconciler.files import under
from reconciler.locking import lock_files
from reconciler.options import Name, require_extra
from reconciler.targets import Target, TargetOptions
from reconciler.targets.duckdb.database import DuckdbDatabase, files_beside
from reconciler.targets.sql import SqlTarget


class DuckdbOptions(TargetOptions):
    type: Literal["duckdb"]
    path: Name
    """The database file. It and its folder are created when first written to."""

    why_unshared = "it is a file that only one process can write to"

    @model_validator(mode="after")
    def _has_extra(self) -> Self:
        require_extra("duckdb", "duckdb")
        return self

    def address(self, project: Path) -> str:
        return os.path.realpath(under(project, os.path.expanduser(self.path)))

    def local_paths(self, project: Path) -> Collection[Path]:
        path = Path(self.address(project))
        return [path, *files_beside(path), *lock_files(path)]

    def open(self, project: Path, state: Path) -> Target:
        return SqlTarget(DuckdbDatabase(Path(self.address(project)), self.path))

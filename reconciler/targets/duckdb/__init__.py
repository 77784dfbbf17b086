"""A DuckDB database file."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from reconciler.locking import lock_files
from reconciler.options import require_extra
from reconciler.targets import Target
from reconciler.targets.duckdb.database import DuckdbDatabase, files_beside
from reconciler.targets.sql.database import DatabaseFileOptions
from reconciler.targets.sql.target import SqlTarget


class DuckdbOptions(DatabaseFileOptions):
    type: Literal["duckdb"]

    @model_validator(mode="after")
    def _has_extra(self) -> Self:
        require_extra("duckdb", "duckdb")
        return self

    def local_paths(self, project: Path) -> Collection[Path]:
        path = Path(self.address(project))
        return [path, *files_beside(path), *lock_files(path)]

    def open(self, project: Path, state: Path) -> Target:
        return SqlTarget(DuckdbDatabase(Path(self.address(project)), self.path))

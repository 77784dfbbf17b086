"""A SQLite database file."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from reconciler.files import database_files
from reconciler.targets import Target
from reconciler.targets.sql.database import DatabaseFileOptions
from reconciler.targets.sql.target import SqlTarget
from reconciler.targets.sqlite.database import SqliteDatabase


class SqliteOptions(DatabaseFileOptions):
    type: Literal["sqlite"]

    def local_paths(self, project: Path) -> Collection[Path]:
        return database_files(Path(self.address(project)))

    def open(self, project: Path, state: Path) -> Target:
        return SqlTarget(SqliteDatabase(Path(self.address(project)), self.path))

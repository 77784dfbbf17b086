"""A SQLite that commits as MySQL does around DDL, and as Delta Lake does for each table. It is a plug-in."""

import os
import re
from pathlib import Path
from typing import Literal

from reconciler.targets import Capabilities
from reconciler.targets.sql.database import JournaledDatabase
from reconciler.targets.sql.dialect import JOURNAL, META, RECEIPTS, REJECTS, TABLES, quote
from reconciler.targets.sql.journaled import JournaledSqlTarget
from reconciler.targets.sqlite import SqliteOptions
from reconciler.targets.sqlite.database import SqliteDatabase
from tests.targets.warehouses import SqliteWarehouse
from tests.workspace import ROOT

NAME = r'"(?:[^"]|"")*"|\w+'


class JournaledSqlite(SqliteDatabase, JournaledDatabase):
    _last_written = None

    def after_commit(self):
        """Tests put a kill or a failure here."""

    def commit(self):
        super().commit()
        self._last_written = None
        self.after_commit()

    def rollback(self):
        super().rollback()
        self._last_written = None

    def _commit_unasked(self):
        self.commit()
        self.execute("BEGIN IMMEDIATE")

    def _write_to(self, table):
        if table in (JOURNAL, META, RECEIPTS, REJECTS, TABLES):
            table = "the bookkeeping"
        if self._last_written not in (None, table):
            self._commit_unasked()
        self._last_written = table

    def execute(self, sql, values=()):
        is_ddl = sql.startswith(("CREATE", "ALTER", "DROP"))
        if is_ddl and self._last_written:
            self._commit_unasked()
        elif written := re.match(rf"(?:INSERT INTO|DELETE FROM|UPDATE) ({NAME})", sql):
            self._write_to(written[1].strip('"').replace('""', '"'))
        super().execute(sql, values)
        if is_ddl:
            self._commit_unasked()

    def insert(self, table, columns, batches):
        self._write_to(table)
        return super().insert(table, columns, batches)

    def insert_values(self, table, columns, rows):
        self._write_to(table)
        return super().insert_values(table, columns, rows)

    def table_names(self):
        return [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type = 'table'")]

    def copy_definition(self, table, name):
        query = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type != 'table'"
        (create,), *indexes = self.query(query, [table])
        self.execute(f"CREATE TABLE {quote(name)}" + re.sub(rf"^CREATE TABLE (?:{NAME})", "", create))
        for (index,) in indexes:
            kind, columns = re.fullmatch(rf"(?s)(.*?INDEX) (?:{NAME}) ON (?:{NAME})(.*)", index).groups()
            self.execute(f"{kind} index_{os.urandom(8).hex()} ON {quote(name)}{columns}")


class JournaledSqliteOptions(SqliteOptions):
    type: Literal["journaled_sqlite"]

    capabilities = Capabilities(commit="journaled", keeps_records=True)

    def open(self, project, state):
        return JournaledSqlTarget(JournaledSqlite(Path(self.address(project)), self.path))


class JournaledWarehouse(SqliteWarehouse):
    commits_tables_together = False

    def __init__(self, folder):
        super().__init__(folder)
        self.spec["type"] = "journaled_sqlite"


def install(folder, monkeypatch):
    """Makes the plug-in known to this process and to those that it starts."""
    (info := folder / "journaled_sqlite-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: journaled_sqlite\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[reconciler.targets]\njournaled_sqlite = {__name__}:JournaledSqliteOptions"
    )
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (folder, ROOT))), prepend=os.pathsep)

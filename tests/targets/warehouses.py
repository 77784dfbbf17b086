"""How tests declare a table target, and look into it with its own client."""

import sqlite3
import uuid
from contextlib import closing, contextmanager
from functools import cache


class Warehouse:
    """An empty target for the project in `folder`. The conformance, history and kill tests need no more than this.

    spec          the target's settings
    mapping       settings that every mapping into it gets, such as `write_as`
    can_merge     whether it takes `mode: merge`
    can_alter     whether a change of type converts the rows that cannot be reloaded
    has_types     False where every value comes back as text, or as None for NULL
    is_live       whether a reader sees every file whole and once while an apply runs
    is_atomic     whether one does after a kill, before the next apply has recovered
    commits_tables_together  whether, by then, all of a file's tables have changed or none
    has(table)    whether the table exists
    drop(table)   removes it as a user would, leaving the receipts
    rows(table)   a dict for each row, in any order: the table's columns in order, `_file_id` and `_line`.
                  Every row has every column. [] if there is no such table
    receipts()    a dict for each, with at least `file_id`, `mapping`, `path`, `sha256` and `row_count`
    generation()  any value that changes with every commit
    """

    spec: dict
    mapping = {}  # noqa: RUF012
    can_merge = False
    can_alter = True
    has_types = True
    is_live = True
    is_atomic = True
    commits_tables_together = True

    def has(self, table):
        raise NotImplementedError

    def drop(self, table):
        raise NotImplementedError

    def rows(self, table):
        raise NotImplementedError

    def receipts(self):
        raise NotImplementedError

    def generation(self):
        raise NotImplementedError


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class SqlWarehouse(Warehouse):
    can_merge = True
    kinds = "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = current_schema()"
    cascade = ""

    def fetch(self, sql, values=()):
        """The names of the columns, and the rows. Each statement has a connection of its own, and commits."""
        raise NotImplementedError

    def query(self, sql, *values):
        return self.fetch(sql, values)[1]

    def relations(self):
        return dict(self.query(self.kinds))

    def has(self, table):
        return table in self.relations()

    def drop(self, table):
        """With the rows under it, if it is merged."""
        relations = self.relations()
        for name in (table, f"_reconciler_rows_{table}"):
            if name in relations:
                self.query(f"DROP {relations[name].split()[-1]} {quoted(name)}{self.cascade}")

    def rows(self, table):
        names, rows = self.fetch(f"SELECT * FROM {quoted(table)}") if self.has(table) else ((), ())
        return [dict(zip(names, row, strict=True)) for row in rows]

    def receipts(self):
        return self.rows("_reconciler_files")

    def generation(self):
        return self.query("SELECT generation FROM _reconciler_meta")


class SqliteWarehouse(SqlWarehouse):
    kinds = "SELECT name, type FROM sqlite_master"

    def __init__(self, folder):
        self.path = folder / "out/warehouse.db"
        self.spec = {"type": "sqlite", "path": "out/warehouse.db"}

    def fetch(self, sql, values=()):
        self.path.parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(self.path, isolation_level=None, timeout=30)) as connection:
            cursor = connection.execute(sql, values)
            return [column[0] for column in cursor.description or ()], cursor.fetchall()

    def relations(self):
        return super().relations() if self.path.exists() else {}


_DUCKDB_SETTINGS = {"autoinstall_known_extensions": False, "threads": 1}


@cache
def _duckdb():
    import duckdb

    return duckdb.connect(config=_DUCKDB_SETTINGS)


@contextmanager
def _attached(path):
    """Attaching a file to a DuckDB that is running takes a fifth of the time of starting one."""
    literal = str(path).replace("'", "''")
    _duckdb().execute(f"ATTACH '{literal}' AS warehouse (READ_ONLY)")
    try:
        with _duckdb().cursor() as connection:
            yield connection.execute("USE warehouse")
    finally:
        _duckdb().execute("DETACH warehouse")


class DuckdbWarehouse(SqlWarehouse):
    is_live = False

    def __init__(self, folder):
        self.path = folder / "out/warehouse.duckdb"
        self.spec = {"type": "duckdb", "path": "out/warehouse.duckdb"}

    def fetch(self, sql, values=()):
        import duckdb

        self.path.parent.mkdir(exist_ok=True)
        reading = sql.startswith("SELECT") and self.path.exists()
        with _attached(self.path) if reading else duckdb.connect(self.path, config=_DUCKDB_SETTINGS) as connection:
            if (result := connection.sql(sql, params=values)) is None:
                return [], []
            table = result.to_arrow_table()
        return table.column_names, list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def relations(self):
        return super().relations() if self.path.exists() else {}


class PostgresWarehouse(SqlWarehouse):
    """A schema of its own on the `postgres_server` fixture's, which reconciler may reach by another `url`."""

    cascade = " CASCADE"

    def __init__(self, folder, server, url=None):
        self.server, self.schema = server, f"test_{uuid.uuid4().hex}"
        self.spec = {"type": "postgres", "url": url or server.url, "schema": self.schema}

    def fetch(self, sql, values=()):
        connection = self.server.connection()
        connection.execute(f"SET search_path = {quoted(self.schema)}")
        if sql.startswith("CREATE"):
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quoted(self.schema)}")
        cursor = connection.execute(sql, values or None)
        return ([column.name for column in cursor.description], cursor.fetchall()) if cursor.description else ([], [])

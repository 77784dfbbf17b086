"""A send-only target's record in a SQL target, in tables of its own and over that target's connection."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import orjson

from reconciler.errors import StalePlanError, TargetError
from reconciler.model import Commit, Receipt, Reject, Table
from reconciler.targets import TargetState, too_new
from reconciler.targets.cluster_tasks import new_generation
from reconciler.targets.purges import Purge
from reconciler.targets.receipts_table import FIELD_TYPES
from reconciler.targets.sending.record import LocalRecord, Record, RecordTransaction
from reconciler.targets.sending.series_state import CHANGED, MARKS, NEWEST, SENDS, SUMS, Tables
from reconciler.targets.sql.bookkeeping import COMMITTING, RECEIPTS_VERSION, read_rejects, write_rejects
from reconciler.targets.sql.counts import delete_all, delete_where, has_rows, insert_all, require_visible
from reconciler.targets.sql.database import Database
from reconciler.targets.sql.dialect import EVERY_ROW
from reconciler.targets.sql.purge import purge_rejects

_TYPES = {
    **FIELD_TYPES,
    **dict.fromkeys(("format_version", "next_file_id", "time", "minute", "count"), "integer"),
    "sum": "float",
}
"""The other columns are text."""
_COPIED_AT_ONCE = 10_000


class _Meta(NamedTuple):
    format_version: int = RECEIPTS_VERSION
    generation: str = ""
    next_file_id: int = 1
    private_columns: str = "{}"
    """JSON: for each table, its `private` and its `is_purging`."""


class _Layout(NamedTuple):
    columns: Sequence[str]
    indexes: Sequence[Sequence[str]] = ()


_LAYOUTS = {
    "files": _Layout(Receipt._fields, [["file_id"]]),
    "rejects": _Layout(Reject._fields, [["file_id"]]),
    **{kind: _Layout(columns, [columns[:1]]) for kind, columns in MARKS.items()},
    SUMS.kind: _Layout(SUMS.columns, [["file_id"], CHANGED.columns]),
    CHANGED.kind: _Layout(CHANGED.columns),
    "meta": _Layout(_Meta._fields),
}


def _typed(columns: Iterable[str]) -> dict[str, str]:
    return {name: _TYPES.get(name, "text") for name in columns}


class SqlRecord(Record):
    """Until its first write, the `former` record stands in for it. That write copies all of the former one."""

    def __init__(self, database: Database, name: str, former: LocalRecord) -> None:
        self.tables = Tables(database, f"_reconciler_sent_{name}_")
        self._database = database
        self._former = former

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The session holds the SQL target's lock. An apply that sends nothing also carries the former record over."""
        if self._former.exists() and not self._exists():
            self._begin(0)
            self._database.commit()
        yield

    @contextmanager
    def _reading(self) -> Iterator[_Meta | None]:
        if not self._database.exists():
            yield None
            return
        with self._database.reading():
            yield self._read_meta()

    def _exists(self) -> bool:
        with self._reading() as meta:
            return meta is not None

    def _read_meta(self) -> _Meta | None:
        database, table, files = self._database, self.tables.name("meta"), self.tables.name("files")
        rows = list(database.query(database.dialect.select(table, _Meta._fields))) if database.describe(table) else []
        if len(rows) == 1:
            if (meta := _Meta._make(rows[0])).format_version > RECEIPTS_VERSION:
                raise too_new(database.name)
            return meta
        require_visible(database, table)
        if rows or (database.describe(files) and has_rows(database, files)):
            raise TargetError(
                f'"{table}" in {database.name} has {len(rows):,} rows, and has to have one.',
                f"Restore it from a backup. To send everything again, drop all of {self.tables.name('*')}.",
            )
        return None

    def read_state(self, tables: Collection[str], known_generation: str | None) -> TargetState:
        database, files = self._database, self.tables.name("files")
        with self._reading() as meta:
            if meta is None:
                return self._former.read_state(tables, known_generation)
            receipts = None
            if meta.generation != known_generation:
                require_visible(database, files)
                receipts = list(map(Receipt._make, database.query(database.dialect.select(files, Receipt._fields))))
            shapes = {
                name: Table(name, private=private, is_purging=is_purging)
                for name, (private, is_purging) in orjson.loads(meta.private_columns).items()
                if name in tables
            }
            return TargetState(meta.generation, meta.next_file_id, shapes, receipts=receipts)

    def begin(self, generation: str, lock_timeout: float) -> RecordTransaction:
        meta = self._begin(lock_timeout)
        if meta.generation != generation:
            self._database.rollback()
            raise StalePlanError(f"its record in {self._database.name} was changed meanwhile.", "Apply again.")
        return _SqlRecordTransaction(self.tables, meta)

    def _begin(self, lock_timeout: float) -> _Meta:
        """The lock lasts while a file is sent, so it keeps a second runner from sending it even behind a pooler."""
        database = self._database
        with database.rolled_back_on_error():
            database.begin(write=True, lock_timeout=lock_timeout)
            database.hold(self.tables.name("meta"))
            if meta := self._read_meta():
                return meta
            self._create_tables()
            self._carry_over()
            database.commit()
        return self._begin(lock_timeout)

    def _create_tables(self) -> None:
        """It can be repeated, for a database in which each of these statements commits by itself."""
        database, dialect = self._database, self._database.dialect
        database.hold(COMMITTING)
        database.create_schema()
        for kind, layout in _LAYOUTS.items():
            if database.describe(table := self.tables.name(kind)) is None:
                database.execute(dialect.create_table(table, _typed(layout.columns)))
                for number, columns in enumerate(layout.indexes if dialect.indexing != "never" else (), 1):
                    database.execute(dialect.create_key_index(f"{table}_{number}", table, _typed(columns)))
        if database.describe(view := self.tables.name("receipts")) is None:
            database.execute(dialect.create_receipts_view(view, self.tables.name("files")))

    def _carry_over(self) -> None:
        """The generation comes along, so that the ledger's copy and saved plans stay good."""
        database, former, name = self._database, self._former, self.tables.name
        state = former.read_state(former.recorded_tables(), None)
        insert_all(database, name("files"), Receipt._fields, state.receipts or ())
        rejects = (
            database.dialect.escape(reject._replace(loaded=bool(reject.loaded))) for reject in former.all_rejects()
        )
        copies: dict[str, Iterator[Sequence[Any]]] = {"rejects": rejects}
        copies |= {kind: former.rows_of(kind, _LAYOUTS[kind].columns) for kind in (NEWEST, SENDS, SUMS.kind)}
        for kind, rows in copies.items():
            while some := list(itertools.islice(rows, _COPIED_AT_ONCE)):
                insert_all(database, name(kind), _LAYOUTS[kind].columns, some)
        meta = _Meta(RECEIPTS_VERSION, state.generation, state.next_file_id, _with_shapes("{}", state.tables))
        insert_all(database, name("meta"), _Meta._fields, [meta])

    def rejects(self, file_id: int) -> Iterator[Reject]:
        if self._exists():
            yield from read_rejects(self._database, file_id, self.tables.name("rejects"))
        else:
            yield from self._former.rejects(file_id)

    def erase(self, table: Table) -> None:
        """The former record still has the purged values."""
        self._database.erase([self.tables.name("rejects")])
        self._former.remove()

    def close(self) -> None:
        self._former.close()


def _with_shapes(stored: str, shapes: Mapping[str, Table]) -> str:
    changes = {name: (table.private, table.is_purging) for name, table in shapes.items()}
    return orjson.dumps(orjson.loads(stored) | changes).decode()


class _SqlRecordTransaction:
    def __init__(self, tables: Tables, meta: _Meta) -> None:
        self._database = tables.database
        self._name = tables.name
        self._meta = meta
        self._commit = Commit(meta.generation, new_generation(None))
        self._shapes: dict[str, Table] = {}

    def shape(self, table: Table) -> None:
        self._shapes[table.name] = table

    def purge(self, purge: Purge) -> None:
        self.shape(purge.shape)
        purge_rejects(self._database, purge.file_ids, self._name("rejects"))

    def clear(self, table: str, file_ids: Collection[int]) -> None:
        delete_all(self._database, self._name("rejects"), "file_id", file_ids)

    def reject(self, rejects: Sequence[Reject]) -> None:
        write_rejects(self._database, rejects, self._name("rejects"))

    def record(self, receipts: Sequence[Receipt]) -> None:
        self._commit.record(receipts)

    def forget(self, file_ids: Collection[int]) -> None:
        self._commit.forget(file_ids)

    def commit(self) -> Commit:
        database, commit, old = self._database, self._commit, self._meta
        delete_all(database, self._name("files"), "file_id", {*commit.recorded, *commit.forgotten})
        insert_all(database, self._name("files"), Receipt._fields, list(commit.recorded.values()))
        next_file_id = max(old.next_file_id, max(commit.recorded, default=0) + 1)
        meta = _Meta(RECEIPTS_VERSION, commit.after, next_file_id, _with_shapes(old.private_columns, self._shapes))
        delete_where(database, self._name("meta"), [EVERY_ROW])
        insert_all(database, self._name("meta"), _Meta._fields, [meta])
        database.commit()
        return commit

    def rollback(self) -> None:
        self._database.rollback()

"""A server keeps no receipts, so they are kept in a `Record`, and commit only once their file is sent."""

from __future__ import annotations

import hashlib
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from reconciler.errors import TargetError
from reconciler.model import FILE_ID, PARENT_ROW, ROW, TABLE, Commit, Delivery, Receipt, Reject, Table
from reconciler.targets import Target, TargetState, Transaction
from reconciler.targets.purges import Purge, PurgingTarget
from reconciler.targets.sending.record import Record, RecordTransaction
from reconciler.targets.sending.series_state import SENDS, Marks, forget_sums
from reconciler.targets.sending.spools import Outbox, Spool

if TYPE_CHECKING:
    import pyarrow as pa


class Sender(Protocol):
    """Raises `RefusedError` for a fault of the file, and `TargetError` for one that any file would meet.

    A file has a spool for each of its tables, and those of parents are sent first.
    """

    def spool(self, file: Delivery, outbox: Outbox) -> Spool: ...

    def send(self, file: Delivery, spool: Spool) -> None:
        """When it returns, the server has all of it."""

    def close(self) -> None: ...


def stem_of(file: Delivery) -> str:
    """Returns the name under which a file's rows are sent, without an extension."""
    stem = posixpath.splitext(posixpath.basename(file.path))[0]
    return f"{stem}.{file.table}" if file.has_tables else stem


class SendTarget(Target, PurgingTarget):
    def __init__(
        self, record: Record, folder: Path, open_sender: Callable[[Callable[[], None]], Sender], *, keeps_series: bool
    ) -> None:
        """`open_sender` is given the check for a stop, and is called once there is something to send."""
        self._check_stop: Callable[[], None] = lambda: None
        self._outbox = Outbox(folder, record.tables)
        self._record = record
        self._open_sender = open_sender
        self._opened: Sender | None = None
        self._keeps_series = keeps_series
        self._with_shapes: set[str] = set()

    @property
    def _sender(self) -> Sender:
        if self._opened is None:
            self._opened = self._open_sender(self._check_stop)
        return self._opened

    def stop_with(self, check_stop: Callable[[], None]) -> None:
        self._check_stop = check_stop

    def lock(self) -> AbstractContextManager[None]:
        return self._record.lock()

    def read_state(self, tables: Collection[str], known_generation: str | None) -> TargetState:
        """What was sent cannot be looked at, so no table is ever found to be lost."""
        state = self._record.read_state(tables, known_generation)
        self._with_shapes.update(state.tables)
        return replace(state, tables={**{name: Table(name) for name in tables}, **state.tables})

    def begin(self, generation: str, lock_timeout: float) -> Transaction:
        sender = self._sender
        return SendTransaction(
            self._record.begin(generation, lock_timeout),
            sender,
            self._outbox,
            self._with_shapes,
            keeps_series=self._keeps_series,
        )

    def select(self, query: str) -> Sequence[Sequence[object]]:
        raise TargetError("a send-only target cannot be queried.", "Name a SQL database.")

    def rejects(self, file_id: int) -> Iterator[Reject]:
        return self._record.rejects(file_id)

    def erase(self, table: Table) -> None:
        self._record.erase(table)

    def close(self) -> None:
        if self._opened:
            self._opened.close()
        self._record.close()


class SendTransaction:
    """Nothing leaves before the commit, so a file that fails on its last line sends nothing."""

    def __init__(
        self,
        record: RecordTransaction,
        sender: Sender,
        outbox: Outbox,
        with_shapes: Collection[str],
        *,
        keeps_series: bool,
    ) -> None:
        self._with_shapes = with_shapes
        self.notes: list[str] = []
        self.undelivered: Mapping[int, TargetError] = {}
        self._record = record
        self._sender = sender
        self._outbox = outbox
        self._keeps_series = keeps_series
        self._files: dict[int, dict[str, tuple[Delivery, Spool]]] = {}
        """By file id and table."""
        self._recorded: dict[int, Receipt] = {}
        self._cleared: set[int] = set()
        self._nested: dict[str, Sequence[str]] = {}

    def announce(self, files: Sequence[Delivery]) -> None:
        for file in files:
            tables = self._files.setdefault(file.file_id, {})
            # A parent that has no settings for a series is there only to hold its children.
            if file.table not in tables and (file.settings or not self._keeps_series):
                with self._spooling():
                    tables[file.table] = file, self._sender.spool(file, self._outbox)

    def shape(self, table: Table, *, lossy: bool = False) -> None:
        self._nested[table.name] = [name for name, kind in table.columns.items() if kind == "json"]
        if table.private or table.name in self._with_shapes:
            self._record.shape(table)

    def purge(self, purge: Purge) -> None:
        self._record.purge(purge)

    def repair(self, file_ids: Collection[int]) -> None:
        """What was sent cannot be found damaged."""

    def drop_if_empty(self, table: str) -> None:
        """There is no table."""

    def clear(self, table: str, file_ids: Collection[int]) -> None:
        self._discard(file_ids)
        self._cleared.update(file_ids)
        self._record.clear(table, file_ids)

    def put(self, file_id: int, data: bytes) -> None:
        [(_, spool)] = self._files[file_id].values()
        with self._spooling():
            spool.put(data)

    def write(self, table: str, rows: pa.RecordBatch) -> None:
        # The engine never joins files for a send-only target.
        if rows.num_rows and (found := self._files[rows[FILE_ID][0].as_py()].get(table)):
            file, spool = found
            rows = rows.drop_columns([FILE_ID])
            if file.has_tables:
                rows = _unlinked(rows) if self._keeps_series else _labelled(rows, file)
            with self._spooling():
                spool.write(rows, self._nested[table])

    def reject(self, rejects: Sequence[Reject]) -> None:
        self._record.reject(rejects)

    def record(self, receipts: Sequence[Receipt]) -> None:
        self._record.record(receipts)
        self._recorded.update((receipt.file_id, receipt) for receipt in receipts)

    def forget(self, file_ids: Collection[int]) -> None:
        self._record.forget(file_ids)
        forget_sums(self._outbox.tables, file_ids)
        for file_id in file_ids:
            self._recorded.pop(file_id, None)

    def commit(self) -> Commit:
        for file_id, tables in self._files.items():
            if file_id in self._recorded:
                if not self._keeps_series:
                    self._name_send(self._recorded[file_id], tables.values())
                self._send(tables.values(), replaces=file_id in self._cleared)
        self._discard(list(self._files))
        return self._record.commit()

    def _name_send(self, receipt: Receipt, tables: Collection[tuple[Delivery, Spool]]) -> None:
        """A path's sends are counted, even beyond `destroy`, since content that comes back has to count as new.

        The file's id would not do: a file that fails midway gets another.
        """
        name = hashlib.sha256(f"{receipt.mapping}\0{receipt.path}".encode(errors="surrogateescape")).hexdigest()[:32]
        sends = Marks(self._outbox.tables, SENDS)
        count = sends.read([name]).get(name, 0) + 1
        sends.write({name: count})
        for file, spool in tables:
            spool.send_id = f"{name} {count} {file.table}"

    def _send(self, tables: Collection[tuple[Delivery, Spool]], *, replaces: bool) -> None:
        with self._spooling():
            for _, spool in tables if replaces else ():
                spool.take_back()
            for _, spool in tables:
                spool.finish()
            for file, spool in tables:
                self._sender.send(file, spool)
        for _, spool in tables:
            self.notes += spool.conclude()

    def rollback(self) -> None:
        self._discard(list(self._files))
        self._record.rollback()

    def _discard(self, file_ids: Collection[int]) -> None:
        for file_id in self._files.keys() & file_ids:
            for _, spool in self._files.pop(file_id).values():
                spool.close()

    @contextmanager
    def _spooling(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TargetError(
                f'cannot keep what is to be sent in "{self._outbox.folder}": {error.strerror}.',
                "Check that the folder is writable and has room for the largest file.",
            ) from error


def _unlinked(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.drop_columns([name for name in (ROW, PARENT_ROW) if name in rows.schema.names])


def _labelled(rows: pa.RecordBatch, file: Delivery) -> pa.RecordBatch:
    """A file that fails midway leaves its number to another, so its rows are labelled by its path and content."""
    import pyarrow as pa

    label = hashlib.sha256(f"{file.sha256} {file.path}".encode(errors="surrogateescape")).hexdigest()[:16]
    for name, text in ((TABLE, file.table), (FILE_ID, label)):
        rows = rows.append_column(name, pa.repeat(text, rows.num_rows))
    return rows

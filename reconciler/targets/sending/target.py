"""A server keeps no receipts, so they are kept beside the ledger, and commit only once their file is sent."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from reconciler.errors import TargetError
from reconciler.model import FILE_ID, Commit, Delivery, Receipt, Reject, Table
from reconciler.targets import Target, TargetState, Transaction
from reconciler.targets.sending.series_state import forget_sums
from reconciler.targets.sending.spools import Outbox, Spool
from reconciler.targets.sql.target import SqlTarget
from reconciler.targets.sqlite.database import SqliteDatabase

if TYPE_CHECKING:
    import pyarrow as pa


class Sender(Protocol):
    """Raises `RefusedError` for a fault of the file, and `TargetError` for one that any file would meet."""

    def spool(self, file: Delivery, outbox: Outbox) -> Spool: ...

    def send(self, file: Delivery, spool: Spool) -> None:
        """When it returns, the server has all of it."""

    def close(self) -> None: ...


class SendTarget(Target):
    def __init__(self, receipts_file: Path, open_sender: Callable[[Callable[[], None]], Sender]) -> None:
        """`open_sender` is given the check for a stop, and is called once there is something to send."""
        self._check_stop: Callable[[], None] = lambda: None
        shown = f"{receipts_file.parent.name}/{receipts_file.name}"
        self._outbox = Outbox(receipts_file.parent, SqliteDatabase(receipts_file, shown))
        self._receipts = SqlTarget(self._outbox.database)
        self._open_sender = open_sender
        self._opened: Sender | None = None

    @property
    def _sender(self) -> Sender:
        if self._opened is None:
            self._opened = self._open_sender(self._check_stop)
        return self._opened

    def stop_with(self, check_stop: Callable[[], None]) -> None:
        self._check_stop = check_stop

    def lock(self) -> AbstractContextManager[None]:
        return self._receipts.lock()

    def read_state(self, tables: Collection[str], known_generation: str | None) -> TargetState:
        """What was sent cannot be looked at, so no table is ever found to be lost."""
        return replace(self._receipts.read_state((), known_generation), tables={name: Table(name) for name in tables})

    def begin(self, generation: str, lock_timeout: float) -> Transaction:
        sender = self._sender
        return SendTransaction(self._receipts.begin(generation, lock_timeout), sender, self._outbox)

    def select(self, query: str) -> Sequence[Sequence[object]]:
        raise TargetError("a send-only target cannot be queried.", "Name a SQL database.")

    def rejects(self, file_id: int) -> Iterator[Reject]:
        return self._receipts.rejects(file_id)

    def close(self) -> None:
        if self._opened:
            self._opened.close()
        self._receipts.close()


class SendTransaction:
    """Nothing leaves before the commit, so a file that fails on its last line sends nothing."""

    def __init__(self, receipts: Transaction, sender: Sender, outbox: Outbox) -> None:
        self.notes: list[str] = []
        self.undelivered: Mapping[int, TargetError] = {}
        self._receipts = receipts
        self._sender = sender
        self._outbox = outbox
        self._files: dict[int, tuple[Delivery, Spool]] = {}
        self._recorded: set[int] = set()
        self._cleared: set[int] = set()
        self._nested: Sequence[str] = ()

    def announce(self, files: Sequence[Delivery]) -> None:
        for file in files:
            if file.file_id not in self._files:
                with self._spooling():
                    self._files[file.file_id] = file, self._sender.spool(file, self._outbox)

    def shape(self, table: Table, *, lossy: bool = False) -> None:
        self._nested = [name for name, kind in table.columns.items() if kind == "json"]

    def repair(self, file_ids: Collection[int]) -> None:
        """What was sent cannot be found damaged."""

    def drop_if_empty(self, table: str) -> None:
        """There is no table."""

    def clear(self, table: str, file_ids: Collection[int]) -> None:
        self._discard(file_ids)
        self._cleared.update(file_ids)
        self._receipts.clear(table, file_ids)

    def put(self, file_id: int, data: bytes) -> None:
        with self._spooling():
            self._files[file_id][1].put(data)

    def write(self, table: str, rows: pa.RecordBatch) -> None:
        if rows.num_rows:
            # The engine never joins files for a send-only target.
            _, spool = self._files[rows[FILE_ID][0].as_py()]
            with self._spooling():
                spool.write(rows, self._nested)

    def reject(self, rejects: Sequence[Reject]) -> None:
        self._receipts.reject(rejects)

    def record(self, receipts: Sequence[Receipt]) -> None:
        self._receipts.record(receipts)
        self._recorded.update(receipt.file_id for receipt in receipts)

    def forget(self, file_ids: Collection[int]) -> None:
        self._receipts.forget(file_ids)
        forget_sums(self._outbox.database, file_ids)
        self._recorded.difference_update(file_ids)

    def commit(self) -> Commit:
        for file, spool in self._files.values():
            if file.file_id in self._recorded:
                with self._spooling():
                    spool.finish(replaces=file.file_id in self._cleared)
                    self._sender.send(file, spool)
                self.notes += spool.conclude()
        self._discard(list(self._files))
        return self._receipts.commit()

    def rollback(self) -> None:
        self._discard(list(self._files))
        self._receipts.rollback()

    def _discard(self, file_ids: Collection[int]) -> None:
        for file_id in self._files.keys() & file_ids:
            self._files.pop(file_id)[1].close()

    @contextmanager
    def _spooling(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TargetError(
                f'cannot keep what is to be sent in "{self._outbox.folder}": {error.strerror}.',
                "Check that the folder is writable and has room for the largest file.",
            ) from error

"""A target that a command has open: its one thread, its transactions, and its receipts as the ledger has them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from reconciler import paged
from reconciler.errors import StalePlanError, TargetError
from reconciler.ledger import Ledger, Total
from reconciler.model import Commit, Receipt, Table
from reconciler.targets import DeliveryTransaction, QueriedTarget, Target, TargetState, Transaction
from reconciler.targets.cluster_tasks import apply_id_of
from reconciler.targets.renames import Renames, RenamingTransaction, renamed, with_renamed_columns

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")


class Rollback(Exception):
    """Raised inside a transaction to roll it back."""


class Writer(ABC):
    def __init__(self, target: Target, keeper: "Writer | None" = None) -> None:
        """A target shares the thread of the one that keeps its receipts, since it shares that one's connection."""
        self.target = target
        self.keeper: Writer = keeper or self
        self._thread: ThreadPoolExecutor = keeper._thread if keeper else ThreadPoolExecutor(1, "target")

    @abstractmethod
    def _begin(self) -> Transaction: ...

    @abstractmethod
    def _committed(self, commit: Commit) -> None: ...

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return await self.start(function, *arguments)

    def start(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        # The context has the limits on waiting for a server.
        run = partial(copy_context().run, function, *arguments)
        return asyncio.get_running_loop().run_in_executor(self._thread, run)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """Commits unless the block raises."""
        transaction = await self.call(self._begin)
        try:
            yield transaction
            commit = await self.call(transaction.commit)
        except BaseException:
            with suppress(TargetError):
                await self.call(transaction.rollback)
            raise
        self._committed(commit)

    async def record(self, receipts: Sequence[Receipt]) -> None:
        if receipts:
            async with self.transaction() as transaction:
                await self.call(transaction.record, receipts)

    async def aclose(self) -> None:
        await self.call(self.target.close)
        if self.keeper is self:
            self._thread.shutdown()


def notes_of(committed: Transaction) -> Sequence[str]:
    return committed.notes if isinstance(committed, DeliveryTransaction) else ()


class OpenTarget(Writer):
    def __init__(
        self, name: str, target: Target, ledger: Ledger, lock_timeout: float, address: str | None, keeper: Writer | None
    ) -> None:
        """`address` is as `Ledger.replace_receipts` takes it."""
        super().__init__(target, keeper)
        self.name = name
        self.state = TargetState()
        self.totals: list[Total] = []
        """The files and rows of each mapping and table, as of the last `refresh`."""
        self.lost: set[str] = set()
        """The tables that were gone or emptied at the last `refresh`, so that their files have to load again."""
        self.error: TargetError | None = None
        """Once set, nothing more is tried with this target."""
        self.loaded = paged.IdSet()
        """The ids of the files that this command has loaded whole."""
        self._renames: dict[str, Renames] = {}
        """By table, those that `state` shows as made, and that the target has yet to make."""
        self._ledger = ledger
        self._address = address
        self._lock_timeout = lock_timeout
        self._generation = ""
        self._next_file_id = 1

    async def _copy_receipts(self, tables: Collection[str]) -> TargetState:
        """Receipts are read from the target only if it has committed since the ledger's copy was made."""
        while True:
            known = self._ledger.generation(self.name)
            state = await self.call(self.target.read_state, tables, known)
            if state.receipts is None or state.generation == known:
                return state
            self._ledger.replace_receipts(
                self.name, known, state.generation, state.receipts, state.next_file_id, self._address
            )

    async def refresh(self, tables: Collection[str] = ()) -> None:
        state = await self._copy_receipts(tables)
        self.state, self.totals = replace(state, receipts=None), self._ledger.totals(self.name)
        self._renames = {}
        emptied = {total.table for total in self.totals if total.rows and total.table in state.empty}
        self.lost = {table for table in tables if table not in state.tables or table in emptied}
        self._generation, self._next_file_id = state.generation, state.next_file_id

    async def is_current(self) -> bool:
        """Whether nobody else has committed since the last `refresh`."""
        try:
            return (await self.call(self.target.read_state, (), self._generation)).generation == self._generation
        except TargetError:
            return False

    def receipts(self, **wanted: Collection[str | int]) -> list[Receipt]:
        return self._ledger.receipts(self.name, **wanted) if all(wanted.values()) else []

    def each_receipt(self, **wanted: Collection[str | int]) -> Iterator[Receipt]:
        return self._ledger.each_receipt(self.name, **wanted)

    def unloaded(self, mappings: Collection[str] | None = None) -> list[Receipt]:
        return self._ledger.unloaded(self.name, mappings)

    async def replace_unloaded(self, stored: Sequence[Receipt], wanted: Sequence[Receipt]) -> None:
        """Commits only if they differ."""
        unchanged = set(stored) & set(wanted)
        new = [r if r.file_id else r._replace(file_id=self.new_file_id()) for r in wanted if r not in unchanged]
        dropped = {receipt.file_id for receipt in stored} - {receipt.file_id for receipt in wanted}
        if new or dropped:
            async with self.transaction() as transaction:
                await self.call(transaction.record, new)
                await self.call(transaction.forget, dropped)

    def paths(self, mappings: Collection[str]) -> Iterator[str]:
        return self._ledger.paths(self.name, mappings)

    def details(self, tables: Collection[str], key: str) -> Iterator[tuple[Any, int]]:
        return self._ledger.details(self.name, tables, key)

    async def refresh_shapes(self, tables: Collection[str]) -> None:
        """For reading back what this command has loaded."""
        shapes = await self.call(self.read_tables, list(tables))
        self.state = replace(self.state, tables={**self.state.tables, **shapes})

    def read_tables(self, names: Collection[str]) -> Mapping[str, Table]:
        return self.target.read_state(names, self._generation).tables

    def foresee_renames(self, table: str, renames: Renames) -> None:
        """From now on the table reads as it will once its columns are renamed, so that a plan knows only new names."""
        state, self._renames[table] = self.state, renames
        retyped = [replace(own, column=renames.get(own.column, own.column)) for own in state.retyped.get(table, ())]
        self.state = replace(
            state,
            tables={**state.tables, table: with_renamed_columns(state.tables[table], renames)},
            retyped={**state.retyped, table: retyped} if retyped else state.retyped,
        )

    async def rename_columns(self, tables: Collection[str], receipts: Sequence[Receipt]) -> None:
        """Makes the foreseen renames in one commit, which also records these receipts."""
        async with self.transaction() as transaction:
            if not isinstance(transaction, RenamingTransaction):
                raise TargetError("it cannot rename a column.", "Take out renamed_from.")
            for table in tables:
                await self.call(transaction.rename_columns, table, self._renames[table])
            await self.call(transaction.record, receipts)
        self._renames = {table: own for table, own in self._renames.items() if table not in tables}

    def with_new_names(self, table: str, columns: Iterable[str]) -> list[str]:
        return renamed(columns, self._renames.get(table, {}))

    def _undoing(self, table: str) -> Renames:
        return {new: old for old, new in self._renames.get(table, {}).items()}

    async def count_filled(self, table: str, columns: Collection[str]) -> Mapping[int | None, int]:
        return await self.call(self.target.count_filled, table, renamed(columns, self._undoing(table)))

    async def require_retypable(self, table: Table, columns: Collection[str]) -> None:
        back = self._undoing(table.name)
        await self.call(self.target.require_retypable, with_renamed_columns(table, back), renamed(columns, back))

    def read_rows(self, table: Table, file_ids: Collection[int]) -> Generator["pa.RecordBatch", None, None]:
        """As `QueriedTarget.read_rows`, on the target's thread."""
        assert isinstance(self.target, QueriedTarget)
        back = self._undoing(table.name)
        with closing(self.target.read_rows(with_renamed_columns(table, back), file_ids)) as batches:
            for rows in batches:
                yield rows.rename_columns(self.with_new_names(table.name, rows.schema.names)) if back else rows

    def has_rows_of(self, receipt: Receipt) -> bool:
        state = self.state
        intact = not any(t in self.lost or t in state.damaged or t in state.retyped for t in receipt.counts)
        return intact or receipt.file_id in self.loaded

    def new_file_id(self) -> int:
        self._next_file_id += 1
        return self._next_file_id - 1

    def _begin(self) -> Transaction:
        return self.target.begin(self._generation, self._lock_timeout)

    def _committed(self, commit: Commit) -> None:
        self._generation = commit.after
        self._ledger.follow(self.name, commit)

    async def admit_workers(self) -> str:
        """Lets workers commit under the apply's id, which it returns."""
        async with self.transaction():
            pass
        return self._generation

    async def dismiss_workers(self, apply_id: str) -> bool:
        """Shuts the workers out, and takes in what they have committed. Returns whether there was anything."""
        while apply_id_of(generation := (await self._copy_receipts(())).generation) == apply_id:
            self._generation = generation
            with suppress(StalePlanError):
                async with self.transaction():
                    pass
                return generation != apply_id
        raise StalePlanError("it was changed by another apply meanwhile.", "Apply again.")

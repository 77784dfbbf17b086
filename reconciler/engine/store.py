"""A target as the engine uses it: one thread that talks to it, and its receipts kept in step with the ledger."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from reconciler.errors import TargetError
from reconciler.ledger import Ledger, Total
from reconciler.model import Receipt, Table
from reconciler.targets import Survey, Target, Transaction

T = TypeVar("T")


class Undo(Exception):
    """Raised inside a transaction to roll it back."""


class Store:
    def __init__(self, name: str, target: Target, ledger: Ledger, patience: float) -> None:
        self.name = name
        self.target = target
        self.survey = Survey()
        self.totals: list[Total] = []
        """As surveyed."""
        self.lost: set[str] = set()
        """The tables that were gone or emptied when surveyed, which makes their receipts void."""
        self.error: TargetError | None = None
        """Once set, nothing more is tried with this target."""
        self.loaded: set[int] = set()
        """The ids of the files that this command has loaded."""
        self._ledger = ledger
        self._patience = patience
        self._generation = ""
        self._next_file_id = 1
        self._written: set[int] = set()
        self._thread = ThreadPoolExecutor(1, f"target-{name}")

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def refresh(self, tables: Collection[str] = ()) -> None:
        """Receipts are read from the target only if it has committed since the ledger's copy was made."""
        while True:
            known = self._ledger.generation(self.name)
            survey = await self.call(self.target.survey, tables, known)
            if survey.receipts is None or survey.generation == known:
                break
            self._ledger.replace_receipts(self.name, known, survey.generation, survey.receipts)
        self.survey, self.totals = replace(survey, receipts=None), self._ledger.totals(self.name)
        emptied = {total.table for total in self.totals if total.rows and total.table in survey.empty}
        self.lost = {table for table in tables if table not in survey.tables or table in emptied}
        self._generation, self._next_file_id = survey.generation, survey.next_file_id

    async def is_current(self) -> bool:
        """Whether nobody else has committed since the survey."""
        try:
            return (await self.call(self.target.survey, (), self._generation)).generation == self._generation
        except TargetError:
            return False

    def receipts(self, **wanted: Collection[str | int]) -> list[Receipt]:
        return self._ledger.receipts(self.name, **wanted) if all(wanted.values()) else []

    def survey_tables(self, names: Collection[str]) -> Mapping[str, Table]:
        return self.target.survey(names, self._generation).tables

    def has_rows_of(self, receipt: Receipt) -> bool:
        intact = receipt.table_name not in self.lost and receipt.table_name not in self.survey.damaged
        return intact or receipt.file_id in self._written

    def new_file_id(self) -> int:
        self._next_file_id += 1
        return self._next_file_id - 1

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """Commits unless the block raises."""
        transaction = await self.call(self.target.begin, self._generation, self._patience)
        try:
            yield transaction
            commit = await self.call(transaction.commit)
        except BaseException:
            with suppress(TargetError):
                await self.call(transaction.rollback)
            raise
        self._generation = commit.after
        self._written.update(commit.recorded)
        self._ledger.follow(self.name, commit)

    async def record(self, receipts: Sequence[Receipt]) -> None:
        if receipts:
            async with self.transaction() as transaction:
                await self.call(transaction.record, receipts)

    async def close(self) -> None:
        await self.call(self.target.close)
        self._thread.shutdown()

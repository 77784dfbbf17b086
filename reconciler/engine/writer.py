"""A target's one thread, and the transactions made on it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from reconciler.errors import TargetError
from reconciler.model import Commit, Receipt
from reconciler.targets import DeliveryTransaction, Target, Transaction

T = TypeVar("T")


class Undo(Exception):
    """Raised inside a transaction to roll it back."""


class Writer(ABC):
    def __init__(self, target: Target) -> None:
        self.target = target
        self._thread = ThreadPoolExecutor(1, "target")

    @abstractmethod
    def _begin(self) -> Transaction: ...

    @abstractmethod
    def _committed(self, commit: Commit) -> None: ...

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        # The context has the limits on waiting for a server.
        run = partial(copy_context().run, function, *arguments)
        return await asyncio.get_running_loop().run_in_executor(self._thread, run)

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
        self._thread.shutdown()


def notes_of(committed: Transaction) -> Sequence[str]:
    return committed.notes if isinstance(committed, DeliveryTransaction) else ()

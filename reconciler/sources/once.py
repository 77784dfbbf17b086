"""A connection or a token that is made on first use."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from reconciler.concurrency import retrying
from reconciler.errors import SourceError, UnreachableError

T = TypeVar("T")


class Once(Generic[T]):
    """A refusal is remembered, so a wrong password is sent once."""

    def __init__(self, make: Callable[[], Awaitable[T]]) -> None:
        self._make = make
        self._lock = asyncio.Lock()
        self._refusal: UnreachableError | None = None
        self.made: T | None = None
        """Set it to None to have another made."""

    async def get(self) -> T:
        async with self._lock:
            if self._refusal:
                raise self._refusal
            if self.made is None:
                try:
                    self.made = await retrying(self._make)
                except SourceError as error:
                    self._refusal = UnreachableError(error.message, error.remedy)
                    raise self._refusal from error
            return self.made

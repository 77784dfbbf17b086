"""Runs work concurrently within bounds, and retries a call after a passing fault."""

import asyncio
import itertools
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from reconciler.errors import PassingError, PassingTargetError

T = TypeVar("T")
R = TypeVar("R")

_LONGEST_RETRY_AFTER = 120
_LONGEST_BACKOFF = 30


def is_passing(error: BaseException) -> bool:
    return isinstance(error, PassingError | PassingTargetError) and error.retry_after <= _LONGEST_RETRY_AFTER


def pause_after(attempt: int, error: BaseException | None) -> float:
    """Pauses double from a quarter of a second, unless the server asks for a longer one."""
    asked = error.retry_after if isinstance(error, PassingError | PassingTargetError) else 0
    return max(asked, min(2.0**attempt / 8, _LONGEST_BACKOFF) * random.uniform(1, 1.2))


@dataclass(frozen=True)
class RetryPolicy:
    """How sources and targets try a call again.

    The first attempt is a plain call, since there may be a million that succeed. Tenacity makes the later ones.
    """

    attempts: int = 4
    should_retry: Callable[[BaseException], bool] = is_passing
    shortest_pause: float = 0

    def call(self, call: Callable[..., T], *arguments: Any, sleep: Callable[[float], None] = time.sleep) -> T:
        try:
            return call(*arguments)
        except Exception as error:
            if not self._allows_a_second_attempt(error):
                raise
            pause = self._pause(1, error)
        import tenacity

        sleep(pause)
        return tenacity.Retrying(sleep=sleep, **self._later_attempts())(call, *arguments)

    async def call_async(self, call: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        try:
            return await call(*arguments)
        except Exception as error:
            if not self._allows_a_second_attempt(error):
                raise
            pause = self._pause(1, error)
        import tenacity

        # Tenacity awaits only a coroutine function, and `call` may be a lambda.
        async def attempt() -> T:
            return await call(*arguments)

        await asyncio.sleep(pause)
        return await tenacity.AsyncRetrying(**self._later_attempts())(attempt)

    def _allows_a_second_attempt(self, error: Exception) -> bool:
        return self.attempts > 1 and self.should_retry(error)

    def _pause(self, attempt: int, error: BaseException | None) -> float:
        return max(pause_after(attempt, error), self.shortest_pause)

    def _later_attempts(self) -> dict[str, Any]:
        """Returns the settings for tenacity, whose first attempt is the call's second."""
        import tenacity

        return {
            "retry": tenacity.retry_if_exception(self.should_retry),
            "wait": lambda state: self._pause(state.attempt_number + 1, state.outcome.exception()),
            "stop": tenacity.stop_after_attempt(self.attempts - 1),
            "reraise": True,
        }


retrying = RetryPolicy().call_async


async def bounded(call: Callable[[T], Awaitable[R]], items: Sequence[T], most: int) -> list[R]:
    """Returns the results in the order of the items, with at most `most` calls under way."""
    results: dict[int, R] = {}
    remaining = iter(enumerate(items))

    async def work() -> None:
        for index, item in remaining:
            results[index] = await call(item)

    await together(work() for _ in range(min(most, len(items))))
    return [results[index] for index in range(len(items))]


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Works like `gather`, but a failure ends the other tasks before it is raised."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


@asynccontextmanager
async def ahead(items: AsyncIterator[T], depth: int) -> AsyncIterator[AsyncIterator[T]]:
    """Yields the same items, which a task of their own produces up to `depth` ahead of their use."""
    queue: asyncio.Queue[tuple[T] | Exception | None] = asyncio.Queue(depth)

    async def produce() -> None:
        try:
            async for item in items:
                await queue.put((item,))
            await queue.put(None)
        except Exception as error:
            await queue.put(error)

    async def consume() -> AsyncIterator[T]:
        while (found := await queue.get()) is not None:
            if isinstance(found, Exception):
                raise found
            yield found[0]

    producer = asyncio.create_task(produce())
    try:
        yield consume()
    finally:
        producer.cancel()
        await asyncio.gather(producer, return_exceptions=True)


class Prefetch(Generic[T]):
    """Yields the same items. From the third on, they are made in a thread, up to `depth` ahead of their use."""

    def __init__(self, items: Iterator[T], depth: int) -> None:
        self._items = items
        self._depth = depth
        self._thread = ThreadPoolExecutor(1, "prefetch")
        self._coming: deque[Future[T | None]] = deque()

    def __iter__(self) -> Iterator[T]:
        # Most files have one item, and are not worth a thread.
        yield from itertools.islice(self._items, 1)
        item = next(self._items, None)
        while item is not None:
            while len(self._coming) < self._depth:
                self._coming.append(self._thread.submit(next, self._items, None))
            yield item
            item = self._coming.popleft().result()

    def settle(self) -> None:
        """Waits until the thread is idle. It stays idle until the next item is asked for."""
        wait(self._coming)

    def close(self) -> None:
        """Closes the items' generator too, since an error's traceback could keep it, and all that it holds, alive."""
        self._thread.shutdown(cancel_futures=True)
        if isinstance(self._items, Generator):
            self._items.close()

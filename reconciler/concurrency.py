"""Running work side by side, bounded, and again when its fault is a passing one."""

import asyncio
import itertools
import random
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from reconciler.errors import PassingError, PassingTargetError

if TYPE_CHECKING:
    import tenacity

T = TypeVar("T")
R = TypeVar("R")

_ATTEMPTS = 4
_LONGEST_PAUSE = 120
_LONGEST_BACKOFF = 30


async def retrying(call: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Four attempts over about two seconds, or with the pauses that a server asks for."""
    try:
        return await call(*arguments)
    except PassingError as error:
        # Imported late, and kept off the path of calls that succeed, of which there may be a million.
        import tenacity

        first = [error]

    async def attempt() -> T:
        if first:
            raise first.pop()
        return await call(*arguments)

    retry = tenacity.retry_if_exception(is_passing)
    return await tenacity.AsyncRetrying(
        retry=retry, wait=backoff, stop=tenacity.stop_after_attempt(_ATTEMPTS), reraise=True
    )(attempt)


def is_passing(error: BaseException) -> bool:
    return isinstance(error, PassingError | PassingTargetError) and error.retry_after <= _LONGEST_PAUSE


def backoff(state: "tenacity.RetryCallState") -> float:
    """Pauses that double from a quarter of a second, or the one that the server asks for."""
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, PassingError | PassingTargetError) else 0
    return max(asked, min(2.0**state.attempt_number / 8, _LONGEST_BACKOFF) * random.uniform(1, 1.2))


async def bounded(call: Callable[[T], Awaitable[R]], items: Sequence[T], most: int) -> list[R]:
    """The results in the order of the items, with at most `most` calls under way."""
    results: dict[int, R] = {}
    remaining = iter(enumerate(items))

    async def work() -> None:
        for index, item in remaining:
            results[index] = await call(item)

    await together(work() for _ in range(min(most, len(items))))
    return [results[index] for index in range(len(items))]


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but a failure ends the other tasks before it is raised."""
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
    """The same items, produced in a task of their own up to `depth` ahead of their use."""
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
    """The same items. From the third on, they are made in a thread, up to `depth` ahead of their use."""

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
        """Nothing is being made when this returns, nor until the next item is asked for."""
        wait(self._coming)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

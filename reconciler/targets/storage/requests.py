"""Makes requests to a storage side by side, since each spends most of its time waiting for the server."""

from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from typing import TypeVar

from reconciler.targets.storage.base import Storage

T = TypeVar("T")
R = TypeVar("R")


class Requests:
    """Calls that are under way. A later `start`, or `finish`, raises the fault of one that has failed."""

    def __init__(self, storage: Storage) -> None:
        self._most = storage.requests_at_once
        self._threads: ThreadPoolExecutor | None = None
        self._under_way: deque[Future[object]] = deque()

    def start(self, call: Callable[..., object], *arguments: object) -> None:
        if self._most == 1:
            call(*arguments)
            return
        if len(self._under_way) == self._most:
            self._under_way.popleft().result()
        self._threads = self._threads or ThreadPoolExecutor(self._most, "storage")
        # The context says when to give up on a server.
        self._under_way.append(self._threads.submit(copy_context().run, call, *arguments))

    def finish(self) -> None:
        with closing(self):
            for call in self._under_way:
                call.result()

    def close(self) -> None:
        """Waits for the calls, whatever becomes of them."""
        if self._threads:
            self._threads.shutdown()
        self._threads = None
        self._under_way.clear()


def side_by_side(storage: Storage, call: Callable[[T], R], items: Collection[T]) -> dict[T, R]:
    """Returns the result for each item, in the items' order."""
    if storage.requests_at_once == 1 or len(items) == 1:
        return {item: call(item) for item in items}
    results: dict[T, R] = {}

    def keep_result(item: T) -> None:
        results[item] = call(item)

    with closing(Requests(storage)) as requests:
        for item in items:
            requests.start(keep_result, item)
        requests.finish()
    return {item: results[item] for item in items}

"""A task's transactions, which commit beside those of other tasks."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import distributed

from reconciler.engine.mappings import Feed
from reconciler.engine.open_target import Rollback, Writer
from reconciler.engine.read.batches import FileLoad, Loaded, ReadResult
from reconciler.model import Commit, Effect, Receipt
from reconciler.targets import SharedTarget, Transaction
from reconciler.targets.cluster_tasks import ClusterTask, versions_of


def already_loaded(loads: Iterable[FileLoad], receipts: Iterable[Receipt]) -> list[Loaded]:
    """Returns the files that another run of their task has committed, as their receipts show."""
    by_id, found = {receipt.file_id: receipt for receipt in receipts}, []
    for load in loads:
        old, new = load.action.receipt, by_id.get(load.file_id)
        if new and not (old and old.loaded_at == new.loaded_at):
            kept = old if load.action.effect is Effect.LOAD_TAIL else None
            rows, bad_rows = (kept.row_count, kept.rejected_count) if kept else (0, 0)
            found.append(
                Loaded(load, ReadResult(new.row_count - rows, new.rejected_count - bad_rows), whole=kept is None)
            )
    return found


def cluster_lock(apply_id: str) -> Callable[[], distributed.Lock]:
    worker = distributed.get_worker()
    return partial(distributed.Lock, apply_id, scheduler_rpc=worker.scheduler, loop=worker.loop)


class TaskWriter(Writer):
    target: SharedTarget

    def __init__(self, feed: Feed, task: ClusterTask, lock_timeout: float) -> None:
        target = feed.target_options.open(feed.project.folder, feed.project.sent_folder)
        assert isinstance(target, SharedTarget)
        super().__init__(target)
        self._task = task
        self._lock_timeout = lock_timeout

    async def catch_up(self, loads: Sequence[FileLoad]) -> list[Loaded]:
        """Returns the files that are loaded already. Later commits fail if anyone else changes their receipts."""
        receipts = await self.call(self.target.receipts, self._task.file_ids)
        self._task = replace(self._task, versions=versions_of(receipts))
        if loaded := already_loaded(loads, receipts):
            # Beginning shows that these receipts are this apply's, and not those of another place with the same ids.
            with suppress(Rollback):
                async with self.transaction():
                    raise Rollback
        return loaded

    def _begin(self) -> Transaction:
        return self.target.begin_task(self._task, self._lock_timeout)

    def _committed(self, commit: Commit) -> None:
        own = (commit.recorded[file_id] for file_id in self._task.file_ids if file_id in commit.recorded)
        self._task = replace(self._task, versions={**self._task.versions, **versions_of(own)})

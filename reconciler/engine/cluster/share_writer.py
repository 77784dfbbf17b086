"""A task's transactions, which commit beside those of other tasks."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import distributed

from reconciler.engine.feeds.feed import Feed
from reconciler.engine.read.parcels import Job, Loaded, Tally
from reconciler.engine.writer import Undo, Writer
from reconciler.model import Commit, Effect, Receipt
from reconciler.targets import SharedTarget, Transaction
from reconciler.targets.sharing import Share, versions_of


def already_loaded(jobs: Iterable[Job], receipts: Iterable[Receipt]) -> list[Loaded]:
    """Those that another run of their task has committed, as their receipts show."""
    by_id, found = {receipt.file_id: receipt for receipt in receipts}, []
    for job in jobs:
        old, new = job.action.receipt, by_id.get(job.file_id)
        if new and not (old and old.loaded_at == new.loaded_at):
            kept = old if job.action.effect is Effect.LOAD_TAIL else None
            rows, bad_rows = (kept.row_count, kept.rejected_count) if kept else (0, 0)
            found.append(Loaded(job, Tally(new.row_count - rows, new.rejected_count - bad_rows), whole=kept is None))
    return found


def turn(team: str) -> Callable[[], distributed.Lock]:
    worker = distributed.get_worker()
    return partial(distributed.Lock, team, scheduler_rpc=worker.scheduler, loop=worker.loop)


class ShareWriter(Writer):
    target: SharedTarget

    def __init__(self, feed: Feed, share: Share, lock_timeout: float) -> None:
        target = feed.target_options.open(feed.project.folder, feed.project.sent_folder)
        assert isinstance(target, SharedTarget)
        super().__init__(target)
        self._share = share
        self._lock_timeout = lock_timeout

    async def catch_up(self, jobs: Sequence[Job]) -> list[Loaded]:
        """Those that are loaded already. Later transactions commit only while nobody else changes the receipts."""
        receipts = await self.call(self.target.receipts, self._share.file_ids)
        self._share = replace(self._share, versions=versions_of(receipts))
        if loaded := already_loaded(jobs, receipts):
            # Beginning shows that these receipts are the team's, and not those of another place with the same ids.
            with suppress(Undo):
                async with self.transaction():
                    raise Undo
        return loaded

    def _begin(self) -> Transaction:
        return self.target.begin_share(self._share, self._lock_timeout)

    def _committed(self, commit: Commit) -> None:
        own = (commit.recorded[file_id] for file_id in self._share.file_ids if file_id in commit.recorded)
        self._share = replace(self._share, versions={**self._share.versions, **versions_of(own)})

"""Parses files as a load would, and keeps only what came of it."""

from collections.abc import Sequence
from typing import NamedTuple

from reconciler.engine.feeds.feed import Feed
from reconciler.engine.options import CHECKING
from reconciler.engine.read.parcels import Job, Outcome
from reconciler.engine.read.pipeline import read_parcels
from reconciler.engine.session import Session


class Rehearsal(NamedTuple):
    outcomes: list[Outcome]
    undeclared: dict[str, None]
    """The undeclared columns that the files would add, in order."""


async def rehearse_files(session: Session, feed: Feed, jobs: Sequence[Job], *, allow_destroy: bool) -> Rehearsal:
    rehearsal = Rehearsal([], {})
    async with read_parcels(session, feed, jobs, allow_destroy=allow_destroy) as parcels:
        async for parcel in parcels:
            session.runtime.progress.advance(CHECKING, len(parcel.outcomes), parcel.size)
            rehearsal.outcomes.extend(parcel.outcomes)
            rehearsal.undeclared.update(dict.fromkeys(name for rows in parcel.rows for name in rows.undeclared))
    return rehearsal

"""Settles a file that `after` renamed aside and could not finish with: it is discarded if loaded, or else put back."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from reconciler import phrases
from reconciler.concurrency import retrying
from reconciler.engine.apply.copies import folder_for
from reconciler.engine.mappings import Feed
from reconciler.engine.plan.overlaps import mappings_taking
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.plan.verdicts import (
    FailMapping,
    apply_verdicts,
)
from reconciler.engine.read.hashes import fingerprint
from reconciler.engine.session import Session
from reconciler.errors import ChangedError, SourceError
from reconciler.files import aside_path, has_writer
from reconciler.model import Receipt, Stamp
from reconciler.placeholders import PlaceholderError
from reconciler.sources import RenamingSource

Settled = Literal["nothing", "discarded", "put back"]


async def finish_removals(session: Session, plans: Sequence[MappingPlan]) -> bool:
    """Finishes the removals that an earlier apply began. Returns whether a file is back, which outdates the plan.

    It needs the locks, and has to come before any receipt is marked as consumed, since only those lead to the files.
    """
    is_back = False
    for plan in plans:
        feed = plan.feed
        if plan.report.error or not isinstance(feed.source, RenamingSource):
            continue
        open_target = session.open_target(feed.mapping.target)
        receipts = open_target.receipts(table_name=feed.tables, mapping=feed.names, state=["consuming"])
        try:
            for receipt in receipts:
                with suppress(PlaceholderError):
                    for marker in (feed.files.beside(receipt.path, name) for name in feed.own_companions):
                        is_back |= await session.control.unless_stopped(put_back_marker(feed, marker))
                is_back |= await session.control.unless_stopped(settle(session, feed, receipt)) == "put back"
        except SourceError as error:
            apply_verdicts(plan, [FailMapping(feed.source_fault(error))])
    return is_back


async def settle(session: Session, feed: Feed, receipt: Receipt) -> Settled:
    source, path, aside = feed.source, receipt.path, aside_path(receipt.path)
    if not isinstance(source, RenamingSource) or not (found := await retrying(source.stamps, [aside])):
        return "nothing"
    is_loaded = session.open_target(feed.mapping.target).has_rows_of(receipt)
    if is_loaded and await has_loaded_content(session, feed, aside, found[aside], receipt):
        if not (removal := removal_of(session, feed, path)):
            # Nothing asks for its removal any more. Under another name it would load a second time.
            if await retrying(source.stamps, [path]):
                return "nothing"
        else:
            remover, theirs, folder = removal
            assert isinstance(remover.source, RenamingSource)
            await retrying(remover.source.discard, theirs, folder)
            return "discarded"
    if not feed.files.covers(now_at := await retrying(source.put_back, path)):
        raise SourceError(
            f"a file arrived as {phrases.quoted(path)} while the one before was being removed, and then another.",
            f"The first of them is now {phrases.quoted(now_at)}. Rename it so that this mapping takes it.",
        )
    return "put back"


async def put_back_marker(feed: Feed, marker: str) -> bool:
    """Returns whether it is back. One that a newer marker has replaced is discarded."""
    source, aside = feed.source, aside_path(marker)
    if not isinstance(source, RenamingSource) or aside not in (found := await retrying(source.stamps, [aside, marker])):
        return False
    if marker in found:
        await retrying(source.discard, marker, None)
        return False
    await retrying(source.put_back, marker)
    return True


def removal_of(session: Session, feed: Feed, path: str) -> tuple[Feed, str, str | None] | None:
    """The mapping whose `after` removes this file, the path by which it knows it, and the folder to move it to."""
    afters = [
        (overlap, theirs, after.move_to)
        for overlap, theirs in mappings_taking(session.feeds, feed, path)
        if (after := overlap.mapping.after)
    ]
    if not afters:
        return None
    # Where mappings disagree, moving wins over deleting.
    remover, theirs, move_to = min(afters, key=lambda after: after[2] is None)
    local = remover.source_options.is_local
    return remover, theirs, folder_for(session, remover, theirs, move_to, local=local) if move_to else None


async def has_loaded_content(session: Session, feed: Feed, path: str, stamp: Stamp, receipt: Receipt) -> bool:
    """Whether the file at this path has exactly the receipt's content, and no writer that could add to it."""
    if stamp.size not in (None, receipt.size):
        return False
    file = await retrying(feed.source.fetch, path)
    try:
        if feed.source_options.is_local and has_writer(file):
            return False
        now = await asyncio.to_thread(
            fingerprint, file, file.stat().st_size, (), lambda _: session.control.check_stop()
        )
    except (ChangedError, OSError):
        return False
    finally:
        if not (feed.source_options.is_local or path in feed.files.withdrawn):
            file.unlink(missing_ok=True)
    return now.sha256 == receipt.sha256

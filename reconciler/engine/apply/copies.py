"""Copies of source files in `success_dir` and `error_dir`. The ledger lists those that are owed until they are made."""

import asyncio
import os
import posixpath

from reconciler.engine import entries
from reconciler.engine.apply.tracker import Tracker
from reconciler.engine.mappings import Feed
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.read.hashes import fingerprint
from reconciler.engine.session import Session
from reconciler.errors import ChangedError, SourceError
from reconciler.files import deposit, under
from reconciler.model import CURRENT_STATES, Content
from reconciler.placeholders import PlaceholderError, Template


def promise_copies(session: Session, plan: MappingPlan) -> None:
    """Comes before the loads, so that a kill between a load and its copy does not skip the copy."""
    if plan.feed.mapping.success_dir or plan.feed.mapping.error_dir:
        loads = {action.path: action.content for action in plan.runnable if action.loads and action.content}
        session.ledger.owe_copies(plan.feed.name, loads)


async def keep_copies(session: Session, tracker: Tracker, *, is_last_round: bool) -> None:
    """A copy that fails stays owed, and is reported in every run, for as long as the source has its content.

    If the content is gone, it stays owed until the apply's last round, whose failures are the ones reported.
    """
    feed, report = tracker.feed, tracker.report
    if not (owed := session.ledger.owed_copies(feed.name)) or (report.error and not tracker.newly_loaded):
        return
    open_target = session.open_target(feed.mapping.target)
    hashes = {content.sha256 for content in owed.values()}
    receipts = open_target.receipts(table_name=feed.tables, mapping=[feed.name], sha256=hashes, state=CURRENT_STATES)
    loaded, failed = {(r.path, r.sha256) for r in receipts}, {entry.path for entry in report.failed}
    renamed = {entry.moved_from: entry.path for entry in report.actions if entry.moved_from}
    settled = []
    try:
        for first_path, content in owed.items():
            path = first_path if (first_path, content.sha256) in loaded else renamed.get(first_path, first_path)
            is_loaded = (path, content.sha256) in loaded and path not in failed
            folder = feed.mapping.success_dir if is_loaded else feed.mapping.error_dir if path in failed else None
            try:
                if folder:
                    await copy_to(session, feed, path, content, folder)
                if is_loaded:
                    tracker.copied.add(path)
            except SourceError as error:
                report.failed.append(entries.of_fault(session.project, report.name, path, error))
                if is_loaded:
                    tracker.uncopied.add(path)
                if not (is_last_round and isinstance(error, _ContentGoneError)):
                    session.ledger.owe_copies(feed.name, {path: content})
                    if path == first_path:
                        continue
            settled.append(first_path)
    finally:
        session.ledger.settle_copies(feed.name, settled)


class _ContentGoneError(SourceError):
    pass


async def copy_to(session: Session, feed: Feed, path: str, read: Content, template: Template) -> None:
    folder = folder_for(session, feed, path, template, local=True)
    files = []
    try:
        files.append(file := await session.control.unless_stopped(feed.files.fetch_one(path, read.sha256)))
        # A log that has only grown since is still copied.
        found = await asyncio.to_thread(fingerprint, file, read.size, (), lambda _: session.control.check_stop())
        if found.sha256 != read.sha256:
            raise ChangedError
        await asyncio.to_thread(deposit, file, under(session.project.path(folder), feed.files.name_of(path)))
    except ChangedError:
        session.refute(feed, path, read)
        raise _ContentGoneError(f"it is not copied to {folder}, as it has changed since it was read.") from None
    except (OSError, SourceError) as error:
        if not await session.control.unless_stopped(feed.source.stamps([path])):
            raise _ContentGoneError(f"it is not copied to {folder}, as it has left the source.") from None
        if isinstance(error, SourceError):
            raise
        raise SourceError(f"it cannot be copied to {folder}: {error.strerror}.") from error
    finally:
        await feed.files.done_with(files)


def folder_for(session: Session, feed: Feed, path: str, template: Template, *, local: bool) -> str:
    """Refuses one from which the mapping would load the file again, as it does not know to leave it unlisted."""
    try:
        folder = template.fill(feed.files.scope_of(path), _one_level_down)
    except PlaceholderError as error:
        raise SourceError(f"its folder cannot be worked out: {error}") from None
    base = os.path.realpath(session.project.path(folder)) if local else feed.source.root + posixpath.normpath(folder)
    inside = posixpath.normpath(f"{base}/{path}".removeprefix(feed.source.root))
    if f"{base}/".startswith(feed.source.root) and not inside.startswith(("/", "../")) and feed.files.covers(inside):
        raise SourceError(
            f'it would be loaded again from "{folder}", or that is where it is already.',
            "Choose a folder outside the source, or one whose name starts with fixed text.",
        )
    return folder


def _one_level_down(text: str) -> str:
    if text.startswith("/") or ".." in text.split("/"):
        raise PlaceholderError(f'"{text}" would lead out of the folder.')
    return text

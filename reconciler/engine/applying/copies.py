"""Copies of source files in `success_dir` and `error_dir`."""

import asyncio
import os
import posixpath

from reconciler.engine import entries
from reconciler.engine.applying.tracking import Tracker
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.reading.fingerprints import fingerprint
from reconciler.engine.session import Session
from reconciler.errors import ChangedError, SourceError
from reconciler.files import deposit, under
from reconciler.model import Content
from reconciler.spec.placeholders import PlaceholderError, Template


async def keep_copies(session: Session, tracker: Tracker) -> None:
    mapping, report = tracker.feed.mapping, tracker.report
    files = tracker.work.scan.files
    for folder, paths in ((mapping.success_dir, tracker.newly_loaded), (mapping.error_dir, tracker.newly_failed)):
        if folder is None:
            continue
        for path in paths:
            try:
                await copy_to(session, tracker.feed, path, files[path], folder)
            except SourceError as error:
                report.failed.append(entries.of_fault(session.project, report.name, path, error))


async def copy_to(session: Session, feed: Feed, path: str, read: Content, template: Template) -> None:
    folder = folder_for(session, feed, path, template, local=True)
    file = await session.unless_stopped(feed.fetch_one(path, read.sha256))
    try:
        # A log that has only grown since is still copied.
        found = await asyncio.to_thread(fingerprint, file, read.size, (), lambda _: session.check_stop())
        if found.sha256 != read.sha256:
            raise ChangedError
        await asyncio.to_thread(deposit, file, under(session.project.path(folder), feed.name_of(path)))
    except ChangedError:
        session.refute(feed, path, read)
        raise SourceError(f"it is not copied to {folder}, as it has changed since it was read.") from None
    except OSError as error:
        raise SourceError(f"it cannot be copied to {folder}: {error.strerror}.") from error


def folder_for(session: Session, feed: Feed, path: str, template: Template, *, local: bool) -> str:
    """Refuses one from which the mapping would load the file again, as it does not know to leave it unlisted."""
    try:
        folder = template.fill(feed.scope_of(path), _one_level_down)
    except PlaceholderError as error:
        raise SourceError(f"its folder cannot be worked out: {error}") from None
    base = os.path.realpath(session.project.path(folder)) if local else feed.source.root + posixpath.normpath(folder)
    inside = posixpath.normpath(f"{base}/{path}".removeprefix(feed.source.root))
    if f"{base}/".startswith(feed.source.root) and not inside.startswith(("/", "../")) and feed.covers(inside):
        raise SourceError(
            f'it would be loaded again from "{folder}", or that is where it is already.',
            "Choose a folder outside the source, or one whose name starts with fixed text.",
        )
    return folder


def _one_level_down(text: str) -> str:
    if text.startswith("/") or ".." in text.split("/"):
        raise PlaceholderError(f'"{text}" would lead out of the folder.')
    return text

"""Tells when the local folders of mappings change."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path

import watchfiles

from reconciler.engine.mappings.config import written_paths
from reconciler.spec.project import Project

_FOLDED_MILLISECONDS = 1000
_RETRY_SECONDS = 1


class Watcher:
    """Watches each folder once, however many mappings take from it, since the system allows only so many watchers."""

    def __init__(self, on_change: Callable[[str], None]) -> None:
        """`on_change` is given the name of a mapping."""
        self._on_change = on_change
        self._tasks: list[asyncio.Task[None]] = []

    def follow(self, project: Project, mappings: Iterable[str]) -> None:
        """These mappings take the place of those that were watched before."""
        by_folder: dict[Path, list[str]] = defaultdict(list)
        for name in mappings:
            if folder := project.spec.sources[project.spec.mappings[name].source].local_folder(project.folder):
                by_folder[folder].append(name)
        self._tasks = [task for task in self._tasks if task.cancel()] + [
            asyncio.create_task(watch(folder, written_paths(project), partial(self._changed, names)))
            for folder, names in by_folder.items()
        ]

    def _changed(self, mappings: list[str]) -> None:
        for name in mappings:
            self._on_change(name)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def watch(folder: Path, written: Collection[Path], on_change: Callable[[], None]) -> None:
    """Until cancelled. It outlasts the folder being removed or replaced. Changes to `written` paths do not count."""
    root = os.path.realpath(folder)
    own = tuple(place + "/" for place in map(os.path.realpath, written) if not f"{root}/".startswith(f"{place}/"))
    while True:
        with suppress(OSError, RuntimeError):
            identity, is_armed = os.stat(folder).st_ino, False
            batches = watchfiles.awatch(
                root,
                watch_filter=lambda _, path: not f"{path}/".startswith(own),
                debounce=_FOLDED_MILLISECONDS,
                rust_timeout=_RETRY_SECONDS * 500,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
            async with aclosing(batches):
                async for changes in batches:
                    # What changed before the watch began gave no event.
                    if changes or not is_armed:
                        on_change()
                    is_armed = True
                    if os.stat(folder).st_ino != identity or (watchfiles.Change.deleted, root) in changes:
                        break
        await asyncio.sleep(_RETRY_SECONDS)

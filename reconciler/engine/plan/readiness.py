"""Tells the files that their senders have finished from those that have to wait."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime

from reconciler import paged, phrases
from reconciler.concurrency import retrying
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.downloads import FileName
from reconciler.engine.plan.scan import Scan
from reconciler.errors import FileError, SourceError
from reconciler.files import LONGEST_PAUSE, ends_a_line, has_writer
from reconciler.model import CURRENT_STATES, Content, Receipt, Unready
from reconciler.placeholders import PlaceholderError

# How long copying a file may take after its marker was copied.
_COPY_SECONDS = 600
_COPY_BYTES_PER_SECOND = 1_000_000
_BLOCK = 4096


class Readiness:
    """Moves the files that are not ready to the scan's `waiting`, and names those that `after` has to leave."""

    def __init__(self, feed: Feed, receipts: Sequence[Receipt], scan: Scan) -> None:
        self._feed = feed
        self._scan = scan
        self._receipts = receipts
        self._current = {receipt.path: receipt for receipt in receipts if receipt.state in CURRENT_STATES}
        self._marker_of: dict[str, str] = {}
        listed = paged.sorted_keys(scan.stamps) if feed.may_be_consumed else ()
        self._consumed = paged.collect_dict((path, True) for path in listed if feed.is_consumed(path))

    async def with_marker(self, paths: Sequence[str]) -> Sequence[str]:
        """Returns the paths that have their marker, or that may hold what was loaded, which needs none."""
        scan = self._scan
        for path in dict.fromkeys([*paths, *(path for path in self._consumed if path in scan.files)]):
            try:
                self._marker_of[path] = self._feed.files.marker_of(path) or ""
            except PlaceholderError as error:
                scan.files.pop(path, None)
                scan.failed[path] = FileError(f"its ready_marker cannot be worked out: {error}")
        scan.markers = await retrying(self._feed.source.stamps, set(self._marker_of.values()))
        for path, marker in self._marker_of.items():
            receipt = self._current.get(path)
            if marker not in scan.markers and not (receipt and scan.stamps[path].size in (receipt.size, None)):
                scan.wait(path, f"{marker} is not there yet")
        return [path for path in paths if path not in scan.waiting and path not in scan.failed]

    async def without_writer(self, paths: Sequence[str]) -> Sequence[str]:
        """Where a load is final, it waits for a writer that has the file open. Other loads can be mended later."""
        feed = self._feed
        # The rest of a file could not follow under a marker that its first part has used.
        is_final = feed.mapping.mode in ("append", "snapshot") or feed.mapping.ready_marker is not None
        is_final = is_final or feed.needs_finished_files
        if not feed.source_options.is_local or not (is_final or self._consumed):
            return paths
        doubtful = (p for p in paths if (is_final or p in self._consumed) and self._may_be_written(p))
        for some in paged.chunks(doubtful):
            for path, is_open in (await self._writers(some)).items():
                if is_open:
                    self._scan.wait(path, Unready.STILL_WRITTEN.value)
        return paged.collect(path for path in paths if path not in self._scan.waiting)

    async def check_markers(self, arrivals: Collection[str]) -> None:
        """Once the contents are known. `arrivals` are the times of the mapping's latest loads of new content."""
        scan, doubtful = self._scan, []
        last_arrival = datetime.fromisoformat(max(arrivals)).timestamp() if arrivals else 0
        earlier: dict[str, list[Receipt]] = defaultdict(list)
        if self._marker_of:
            for version in self._receipts:
                earlier[version.path].append(version)
        for path, marker in self._marker_of.items():
            content, receipt = scan.files.get(path), self._current.get(path)
            if content is None or (receipt and receipt.sha256 == content.sha256):
                continue
            if marker not in scan.markers:
                scan.wait(path, f"{marker} is not there yet")
            elif self._is_stale(path, content, earlier[path]):
                self._refuse_stale(path, marker)
            elif scan.markers[marker].mtime < last_arrival and self._may_be_written(path):
                doubtful.append(path)
        # A marker that other files have come under since may be theirs alone.
        for path in await self._cut_short(doubtful):
            if time.time() - scan.stamps[path].mtime < LONGEST_PAUSE:
                scan.wait(path, f"it looks cut short, and {self._marker_of[path]} is from before it")

    def _is_stale(self, path: str, content: Content, earlier: Sequence[Receipt]) -> bool:
        """Whether the marker is of an earlier delivery. One that was only copied ahead of its file is not."""
        stamp, marked = self._scan.stamps[path], self._scan.markers[self._marker_of[path]].mtime
        if not (stamp.modified and marked) or marked >= stamp.mtime:
            return False
        for receipt in earlier:
            is_same_delivery = receipt.state == "consuming" and receipt.sha256 in content.grew_from
            took_its_marker = receipt.state == "consumed" and self._feed.has_own_markers
            if _arrival(receipt) > marked and not (is_same_delivery or took_its_marker):
                return True
        copy_seconds = _COPY_SECONDS + content.size / _COPY_BYTES_PER_SECOND
        return self._feed.has_own_markers and stamp.mtime - marked > copy_seconds

    def _refuse_stale(self, path: str, marker: str) -> None:
        """A sender that never renews the marker must not leave the file waiting unnoticed."""
        scan = self._scan
        scan.wait(path, f"{marker} is from before this content")
        if time.time() - scan.stamps[path].mtime > LONGEST_PAUSE:
            del scan.waiting[path]
            scan.failed[path] = SourceError(
                f"its marker {phrases.quoted(marker)} is from before this content, which may be unfinished.",
                "If the file is complete, touch the marker. Have the sender write it anew after each file.",
            )

    async def find_unfinished(self) -> None:
        """Of the files that `after` is to remove, those that a writer may still add to."""
        feed, scan = self._feed, self._scan
        for paths in paged.chunks(path for path in self._consumed if path in scan.files and scan.stamps[path].modified):
            writers = await self._writers(paths) if feed.source_options.is_local else {}
            scan.unfinished.update(path for path, is_open in writers.items() if is_open)
            doubtful = [path for path in paths if writers.get(path) is None and self._may_be_written(path)]
            scan.unfinished.update(await self._cut_short(doubtful))

    async def _cut_short(self, paths: Sequence[str]) -> list[str]:
        feed, found = self._feed, []
        versions = {path: self._scan.files[path].sha256 for path in paths if path not in feed.files.withdrawn}
        for path, version in versions.items():
            with suppress(OSError, FileError, SourceError):
                async with feed.files.fetched(path, version) as file:
                    found += [path] if self._looks_cut_short(path, file) else []
        return found

    def _may_be_written(self, path: str) -> bool:
        """False once its marker follows it, or it has held still for longer than any writer pauses."""
        stamp, receipt, content = self._scan.stamps[path], self._current.get(path), self._scan.files.get(path)
        marker = self._scan.markers.get(self._marker_of.get(path, ""))
        if marker and marker.mtime >= stamp.mtime:
            return False
        still_since = stamp.modified
        if receipt and content and receipt.sha256 == content.sha256:
            still_since = min(still_since, _arrival(receipt))
        return time.time() - still_since < LONGEST_PAUSE

    async def _writers(self, paths: Collection[str]) -> dict[str, bool | None]:
        files = await self._feed.files.fetch(dict.fromkeys(paths, ""))
        named = {path: file for path, file in files.items() if not isinstance(file, SourceError)}
        return await asyncio.to_thread(lambda: {path: has_writer(file) for path, file in named.items()})

    def _looks_cut_short(self, path: str, file: FileName) -> bool:
        """A writer that pauses has nearly always sent a whole number of blocks, or stopped within a line."""
        size = self._scan.files[path].size
        if size and not (self._feed.settings.is_raw(path) or self._feed.settings.can_be_cut(path)):
            return False
        with open(file, "rb") as stream:
            return size % _BLOCK == 0 or not ends_a_line(stream, size)


def _arrival(receipt: Receipt) -> float:
    return datetime.fromisoformat(receipt.arrived_at).timestamp()

"""Removes the `ready_marker` of a file that `after` is about to remove, once nothing else needs it."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from reconciler.concurrency import retrying
from reconciler.engine.apply.set_aside import put_back_marker
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.plan.scan import Scan
from reconciler.spec.placeholders import PlaceholderError


class Markers:
    """`scans` are of the mappings in this run, by name."""

    def __init__(self, scans: Mapping[str, Scan]) -> None:
        self._scans = scans
        self._counted: set[str] = set()
        self._needed_by: dict[str, set[str]] = defaultdict(set)
        """Files by their marker, all as addresses."""

    async def count(self, feed: Feed) -> None:
        """Comes before any of its files is removed."""
        for other in feed.neighbours:
            if other.has_own_markers and other.name not in self._counted:
                root, scan = other.source.root, self._scans.get(other.name)
                for path in scan.stamps if scan else (await other.listing()).files:
                    with suppress(PlaceholderError):
                        self._needed_by[f"{root}{other.marker_of(path)}"].add(root + path)
                self._counted.add(other.name)

    async def release(self, feed: Feed, path: str) -> None:
        """A marker that has been written anew since the plan saw it is the next delivery's, and stays."""
        root = feed.source.root
        if not (feed.has_own_markers and (marker := feed.marker_of(path))):
            return
        self._needed_by[root + marker].discard(root + path)
        if self._needed_by[root + marker] or feed.takers_of(marker):
            return
        scan = self._scans.get(feed.name)
        stamps = scan.markers if scan else await retrying(feed.source.stamps, [marker])
        if marker in stamps and not await retrying(feed.source.remove, marker, stamps[marker], None):
            await put_back_marker(feed, marker)

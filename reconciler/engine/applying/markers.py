"""Removes the `ready_marker` of a file that `after` has removed, once nothing else needs it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

from reconciler.concurrency import retrying
from reconciler.engine.feeds.feed import Feed
from reconciler.spec.placeholders import PlaceholderError


class Markers:
    """`listed` has, by mapping, the paths that this run has seen."""

    def __init__(self, listed: Mapping[str, Collection[str]]) -> None:
        self._listed = listed
        self._counted: set[str] = set()
        self._needed_by: dict[str, set[str]] = defaultdict(set)
        """Files by their marker, all as addresses."""

    async def count(self, feed: Feed) -> None:
        """Comes before any of its files is removed."""
        for other in feed.neighbours:
            if other.mapping.ready_marker and other.name not in self._counted:
                root, listed = other.source.root, self._listed.get(other.name)
                for path in (await other.listing()).files if listed is None else listed:
                    with suppress(PlaceholderError):
                        self._needed_by[f"{root}{other.marker_of(path)}"].add(root + path)
                self._counted.add(other.name)

    async def release(self, feed: Feed, path: str) -> None:
        """A marker named after the file would let a later file of its name in too soon."""
        template, root = feed.mapping.ready_marker, feed.source.root
        if not (template and "FILE" in template.names and (marker := feed.marker_of(path))):
            return
        self._needed_by[root + marker].discard(root + path)
        if not self._needed_by[root + marker] and not feed.takers_of(marker):
            for stamp in (await retrying(feed.source.stamps, [marker])).values():
                await retrying(feed.source.remove, marker, stamp, None)

"""Lists a source once for all the mappings that are planned together."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

from reconciler import paged
from reconciler.engine.mappings import Feed
from reconciler.errors import SourceError
from reconciler.sources import Listing
from reconciler.sources.selection import Selection


class SharedListing:
    """The first feed that asks lists for all of them."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        self._selections = [feed.files.selected.selection for feed in feeds]
        self._turn = asyncio.Lock()
        self._was_tried = False
        self._whole: Listing | None = None

    async def part_of(self, feed: Feed) -> Listing:
        async with self._turn:
            if not self._was_tried:
                self._was_tried = True
                with suppress(SourceError):
                    self._whole = await feed.files.listing(selection=Selection.union(self._selections))
        if self._whole is None:
            # The fault may be in a folder that only some of them take, and the others must go on.
            return await feed.files.listing()
        selection, stamps = feed.files.selected.selection, self._whole.files
        own = Listing(passed_over=list(filter(selection.passes_over, self._whole.passed_over)))
        for paths in paged.chunks(stamps):
            own.add({path: stamps[path] for path in selection.matching(paths)})
        return own


def shared_listings(feeds: Iterable[Feed]) -> dict[Feed, SharedListing]:
    """Mappings with other exclusions list apart, so that no excluded folder is entered.

    So does one whose files are removed, since its source judges `move_to` by what that mapping lists.
    """
    alike: dict[Hashable, list[Feed]] = defaultdict(list)
    for feed in feeds:
        if feed.source_options.can_list and not (feed.files.error or feed.mapping.after):
            alike[feed.mapping.source, feed.files.selected.selection.exclusions].append(feed)
    shared = ((own, SharedListing(own)) for own in alike.values() if len(own) > 1)
    return {feed: listing for own, listing in shared for feed in own}

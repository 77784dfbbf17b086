"""Divides a backfill into rounds, each of which fits on the disk and is loaded before the next is downloaded."""

from collections.abc import Container, Iterable, Mapping, Sequence

from reconciler import paged
from reconciler.concurrency import bounded
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.downloads import half_the_space, space_of
from reconciler.model import Stamp
from reconciler.order import revised_names
from reconciler.sources import Listing
from reconciler.sources.selection import Selection


class Rounds:
    """The mappings of an apply share the room of a round. A file that several of them take counts once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        """The addresses of this round's files."""
        self._space = 0
        self._starts: dict[str, str] = {}
        """By mapping, the path that this round starts at. What was left before it, as by failing, is not counted."""
        self._next_starts: dict[str, str] = {}

    def next(self) -> None:
        self._taken, self._space, self._starts = set(), 0, self._starts | self._next_starts

    def for_later(
        self, feed: Feed, new: Sequence[str], known: Container[str], stamps: Mapping[str, Stamp]
    ) -> Sequence[str]:
        """Returns those of the `new` paths, which are in order, that this round has no room for.

        The `known` ones need no download to be planned.
        """
        start = self._starts.get(feed.name, "")
        end = self._take(feed, (path for path in new if path >= start and path not in known), stamps)
        if end is None:
            if new:
                # Files that stay unread, as for want of a sidecar, must not take the others' room in every round.
                self._next_starts[feed.name] = max(start, new[-1] + "\0")
            return ()
        self._next_starts[feed.name] = end
        return _without_revisions(paged.collect(p for p in new if p >= end), paged.collect(p for p in new if p < end))

    async def list_by_downloading(
        self, feed: Feed, known: Mapping[str, str], familiar: Container[str], at_once: int
    ) -> tuple[Listing, Sequence[str]]:
        """Asks for new paths until the round is full. Also returns those that it has not asked for.

        The `familiar` paths are always asked for, so that the plan misses no file that it knows. A path that gave
        nothing to load in an earlier round is asked for again in the mapping's last.
        """
        start, listing, unasked = self._starts.get(feed.name, ""), Listing(), list[str]()
        are_stamped = True

        async def ask(paths: Sequence[str]) -> Listing:
            nonlocal are_stamped
            found = await feed.files.listing(known, Selection(paths, exact=True))
            listing.add(found.files)
            listing.failed |= found.failed
            are_stamped &= all(stamp.token for stamp in found.files.values())
            return found

        async def ask_if_there_is_room(path: str) -> None:
            address = feed.source.root + path
            # A file without a stamp is downloaded for every plan, so it gains nothing from rounds.
            if are_stamped and address not in self._taken and self._space >= half_the_space():
                unasked.append(path)
            elif (await ask([path])).files and address not in self._taken:
                self._taken.add(address)
                # A listing that fails further on must not take the others' room in every round.
                self._next_starts[feed.name] = max(self._next_starts.get(feed.name, ""), path + "\0")
                size = (await feed.source.fetch(path)).stat().st_size
                self._space += space_of(size)

        paths = feed.files.selected.selection.paths
        unfamiliar = sorted(path for path in paths if path not in familiar)
        passed, new = [path for path in unfamiliar if path < start], [path for path in unfamiliar if path >= start]
        await ask([path for path in paths if path in familiar])
        await bounded(ask_if_there_is_room, new, at_once)
        later = _without_revisions([*passed, *unasked], [*listing.files]) if unasked and are_stamped else ()
        end = min((path for path in later if path >= start), default=None)
        later = later if end else ()
        await ask(sorted({*passed, *unasked}.difference(later)))
        if new:
            self._next_starts[feed.name] = end or new[-1] + "\0"
        return listing, later

    def _take(self, feed: Feed, paths: Iterable[str], stamps: Mapping[str, Stamp]) -> str | None:
        """Returns the first path that does not fit."""
        for path in paths:
            if (address := feed.source.root + path) not in self._taken:
                space = space_of(stamps[path].size)
                if self._taken and self._space + space > half_the_space():
                    return path
                self._taken.add(address)
                self._space += space
        return None


def _without_revisions(later: Sequence[str], taken: Sequence[str]) -> Sequence[str]:
    """A file and its revision are weighed together, whichever of their names comes first."""
    together = {path for others in revised_names(taken, later).values() for path in others}
    return paged.collect(path for path in later if path not in together)

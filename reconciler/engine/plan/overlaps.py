"""Finds the mappings that take the same file. `after` waits until all of them have loaded it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from reconciler import paged
from reconciler.engine.mappings import Feed
from reconciler.engine.session import Session
from reconciler.model import CURRENT_STATES, Receipt
from reconciler.paged import RECEIPTS
from reconciler.placeholders import PlaceholderError


class Overlap(NamedTuple):
    feed: Feed
    path: str
    """By which this mapping knows the file."""
    receipt: Receipt | None
    has_it: bool


def mappings_taking(feeds: Mapping[str, Feed], feed: Feed, path: str) -> list[tuple[Feed, str]]:
    """Returns every feed that takes this file, and the path by which it knows the file."""
    others = (feeds[name] for name in feed.overlapping if name in feeds)
    return [(other, theirs) for other in others if (theirs := feed.files.path_in(other.files, path)) is not None]


def would_be_lost(feed: Feed, path: str, overlaps: Sequence[Overlap]) -> list[str]:
    """Returns the files that no mapping takes, and that would be deleted with this one's bundle."""
    if not feed.files.bundles or any((after := o.feed.mapping.after) and after.move_to for o in overlaps):
        return []
    wanted = {overlap.path for overlap in overlaps}
    for overlap in overlaps:
        with suppress(PlaceholderError):
            wanted.update(overlap.feed.files.beside(overlap.path, name) for name in overlap.feed.own_companions)
    return [fellow for fellow in feed.files.bundles.bundle_of(path) if fellow not in wanted]


class Overlaps:
    """`promised` are the hashes of the loads that a plan has yet to carry out, by mapping and path."""

    def __init__(self, session: Session, promised: Mapping[str, Mapping[str, str]] = {}) -> None:
        self._session = session
        self._promised = promised
        self._current: dict[str, Mapping[str, Receipt]] = {}

    def of(self, feed: Feed, path: str, sha256: str | None) -> list[Overlap]:
        overlaps = []
        for other, theirs in mappings_taking(self._session.feeds, feed, path):
            receipt, open_target = self._receipts_of(other).get(theirs), self._session.open_target(other.mapping.target)
            same = receipt and (receipt.sha256, receipt.recipe) == (sha256, other.settings.recipe_of(theirs))
            loaded = bool(receipt and same and not open_target.error and open_target.has_rows_of(receipt))
            is_promised = sha256 is not None and self._promised.get(other.name, {}).get(theirs) == sha256
            overlaps.append(Overlap(other, theirs, receipt, loaded or is_promised))
        return overlaps

    def of_bundle(self, feed: Feed, path: str, sha256: str) -> list[Overlap]:
        """Returns those of the file, and then those of the files that would leave the source with it."""
        overlaps = self.of(feed, path, sha256)
        for fellow in feed.files.bundles.bundle_of(path) if feed.files.bundles else ():
            if fellow != path:
                overlaps += self.of(feed, fellow, self._hash_of(feed, fellow))
        return overlaps

    def _hash_of(self, feed: Feed, path: str) -> str | None:
        """The file's mappings may be outside this run. So this is what they loaded, which its removal checks."""
        for other, theirs in mappings_taking(self._session.feeds, feed, path):
            receipt = self._receipts_of(other).get(theirs)
            if sha256 := self._promised.get(other.name, {}).get(theirs, receipt and receipt.sha256):
                return sha256
        return None

    def _receipts_of(self, feed: Feed) -> Mapping[str, Receipt]:
        if feed.name not in self._current:
            open_target = self._session.open_target(feed.mapping.target)
            receipts = open_target.each_receipt(table_name=feed.tables, mapping=[feed.name], state=CURRENT_STATES)
            self._current[feed.name] = paged.collect_dict(((receipt.path, receipt) for receipt in receipts), RECEIPTS)
        return self._current[feed.name]

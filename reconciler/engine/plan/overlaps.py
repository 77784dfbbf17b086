"""Finds the mappings that take the same file. `after` waits until all of them have loaded it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from reconciler.engine.mappings import Feed
from reconciler.engine.session import Session
from reconciler.model import CURRENT_STATES, Receipt


class Overlap(NamedTuple):
    feed: Feed
    path: str
    """By which this mapping knows the file."""
    receipt: Receipt | None
    has_it: bool


def mappings_taking(feeds: Mapping[str, Feed], feed: Feed, path: str) -> list[tuple[Feed, str]]:
    """Returns every feed that takes this file, and the path by which it knows the file."""
    address, others = feed.source.root + path, (feeds[name] for name in feed.overlapping if name in feeds)
    return [(other, theirs) for other in others if (theirs := other.files.path_of(address)) is not None]


class Overlaps:
    """`promised` are the mapping, path and hash of loads that a plan has yet to carry out."""

    def __init__(self, session: Session, promised: Collection[tuple[str, str, str]] = ()) -> None:
        self._session = session
        self._promised = promised
        self._current: dict[str, dict[str, Receipt]] = {}

    def of(self, feed: Feed, path: str, sha256: str | None) -> list[Overlap]:
        overlaps = []
        for other, theirs in mappings_taking(self._session.feeds, feed, path):
            receipt, open_target = self._receipts_of(other).get(theirs), self._session.open_target(other.mapping.target)
            same = receipt and (receipt.sha256, receipt.recipe) == (sha256, other.settings.recipe_of(theirs))
            loaded = bool(receipt and same and not open_target.error and open_target.has_rows_of(receipt))
            overlaps.append(Overlap(other, theirs, receipt, loaded or (other.name, theirs, sha256) in self._promised))
        return overlaps

    def _receipts_of(self, feed: Feed) -> dict[str, Receipt]:
        if feed.name not in self._current:
            open_target = self._session.open_target(feed.mapping.target)
            receipts = open_target.receipts(table_name=feed.tables, mapping=[feed.name], state=CURRENT_STATES)
            self._current[feed.name] = {receipt.path: receipt for receipt in receipts}
        return self._current[feed.name]

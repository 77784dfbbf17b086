"""Whether every mapping that takes a file has it, which is what `after` waits for."""

from collections.abc import Collection
from typing import NamedTuple

from reconciler.engine.feeds.feed import Feed
from reconciler.engine.session import Session
from reconciler.model import CURRENT_STATES, Receipt


class Taker(NamedTuple):
    feed: Feed
    path: str
    """By which this mapping knows the file."""
    receipt: Receipt | None
    has_it: bool


class Takers:
    """`promised` are the mapping, path and hash of loads that a plan has yet to carry out."""

    def __init__(self, session: Session, promised: Collection[tuple[str, str, str]] = ()) -> None:
        self._session = session
        self._promised = promised
        self._current: dict[str, dict[str, Receipt]] = {}

    def of(self, feed: Feed, path: str, sha256: str | None) -> list[Taker]:
        takers = []
        for other, theirs in feed.takers_of(path):
            receipt, store = self._receipts_of(other).get(theirs), self._session.store(other.mapping.target)
            same = receipt and (receipt.sha256, receipt.recipe) == (sha256, other.recipes.of(theirs))
            loaded = bool(receipt and same and not store.error and store.has_rows_of(receipt))
            takers.append(Taker(other, theirs, receipt, loaded or (other.name, theirs, sha256) in self._promised))
        return takers

    def _receipts_of(self, feed: Feed) -> dict[str, Receipt]:
        if feed.name not in self._current:
            store = self._session.store(feed.mapping.target)
            receipts = store.receipts(table_name=[feed.table], mapping=[feed.name], state=CURRENT_STATES)
            self._current[feed.name] = {receipt.path: receipt for receipt in receipts}
        return self._current[feed.name]

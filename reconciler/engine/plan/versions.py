"""Which files are versions of one delivery, and which of two versions or snapshots is the later."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

from reconciler.engine.mappings import Feed
from reconciler.errors import FileError
from reconciler.model import Hold, HoldCause, Receipt, Stamp
from reconciler.order import natural_key
from reconciler.placeholders import PlaceholderError

_UNSORTED = (
    "the dates in its name and in {} do not sort as text, so the older file could win",
    "Give the mapping a column whose value is the date in ${FILE}, with its format, and name it in order_by.",
)
_NO_YEAR = (
    "its name and {} have no year, so last year's file could win",
    "Put the year in the names, ahead of the month. Or, if last year's rows can go, remove its files from the source "
    "and take them back with `reconciler destroy --file`.",
)


class UncertainOrder(NamedTuple):
    other: str
    cause: tuple[str, str]
    """The reason, which has a place for the other file, and the remedy."""

    def hold_beside(self, other: str) -> Hold:
        return Hold(HoldCause.ORDER, self.cause[0].format(other), self.cause[1])


@dataclass(frozen=True)
class Versions:
    delivery_of: Callable[[str], str | None] = lambda _: None
    """Gives a path's value of `version_of`, if it has one."""
    values: Mapping[str, tuple[Any, ...]] | None = None
    """Each path's values of `order_by`, where that is given."""
    faults: Mapping[str, FileError] = field(default_factory=dict)
    """The paths whose values cannot be read. They come before all others."""

    modified: Callable[[], Mapping[str, float]] = dict
    """Gives when each path was last written, as far as that is known."""

    def rank_of(self, path: str) -> tuple[tuple[Any, ...], str]:
        return self.values.get(path, ()) if self.values else (), natural_key(path)

    def deliveries(self, paths: Iterable[str]) -> dict[str, list[str]]:
        """Returns the versions of each delivery, with the latest last."""
        found: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            if delivery := self.delivery_of(path):
                found[delivery].append(path)
        return {delivery: sorted(own, key=self.rank_of) for delivery, own in found.items()}

    def doubts(self, paths: Collection[str]) -> Mapping[str, UncertainOrder]:
        """For each path whose place among these is in doubt, one that it may belong on the other side of."""
        if self.values is not None or len(set(paths)) < 2:
            return {}
        from reconciler.engine.plan.name_dates import across_new_year, misordered

        without_year = {
            path: UncertainOrder(other, _NO_YEAR) for path, other in across_new_year(paths, self.modified).items()
        }
        return without_year | {path: UncertainOrder(other, _UNSORTED) for path, other in misordered(paths).items()}

    def doubt_about(self, last: str, paths: Collection[str]) -> UncertainOrder | None:
        """Returns the doubt that `last` is the latest. It is rightly so if a later name is only of last year."""
        doubt = self.doubts(paths).get(last)
        is_settled = doubt and doubt.cause is _NO_YEAR and self.rank_of(doubt.other) > self.rank_of(last)
        return None if is_settled else doubt


def with_times(versions: Versions, stamps: Mapping[str, Stamp], receipts: Iterable[Receipt]) -> Versions:
    @cache
    def modified() -> dict[str, float]:
        arrivals = {receipt.path: datetime.fromisoformat(receipt.arrived_at).timestamp() for receipt in receipts}
        return arrivals | {path: stamp.mtime for path, stamp in stamps.items() if stamp.mtime}

    return replace(versions, modified=modified)


def merges_by_name(feed: Feed) -> bool:
    return any(output.key and not output.order_by for output in feed.outputs.values())


def find_versions(feed: Feed, paths: Iterable[str]) -> Versions:
    """`paths` are all that will be ranked."""
    mapping = feed.mapping
    if not (mapping.version_of or mapping.mode == "snapshot"):
        return Versions()
    of_path = cache(partial(delivery_of, feed)) if mapping.version_of else Versions.delivery_of
    return Versions(of_path, *_order_values(feed, list(set(paths)))) if mapping.file_order else Versions(of_path)


def delivery_of(feed: Feed, path: str) -> str | None:
    try:
        return feed.mapping.version_of.fill(feed.files.scope_of(path)) if feed.mapping.version_of else None
    except PlaceholderError:
        return None


def _order_values(feed: Feed, paths: Sequence[str]) -> tuple[dict[str, tuple[Any, ...]], dict[str, FileError]]:
    from reconciler.engine.read.name_values import values_from_names

    values: dict[str, tuple[Any, ...]] = dict.fromkeys(paths, ())
    faults: dict[str, FileError] = {}
    for name, column in feed.mapping.file_order.items():
        found, failed = values_from_names(feed, name, column, paths)
        faults = failed | faults
        values = {path: (*own, (found[path] is not None, found[path])) for path, own in values.items() if path in found}
    return values, faults

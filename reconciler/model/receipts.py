"""A receipt, its states, and the changes that are allowed between them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import orjson

from reconciler.model.files import Content, Unwrapped

SETTINGS = "settings"
"""In `Receipt.details` of a few receipts: the settings behind the recipes of their mapping."""
SHARED_RECIPE = "shared_recipe"
"""In `Receipt.details`, where values from the path are in the recipe: the recipe without them."""
OPEN_END = "open_end"
"""The detail of a receipt whose file is text without a last line ending."""
BYTE_SUMS = "sums"
"""The detail of a receipt that has a checksum of its rows, which the same rows in any order share."""


State = Literal[
    "present", "gone", "consuming", "consumed", "abandoned", "superseded", "displaced", "pending", "lost", "accepted"
]
"""
present     the file was there at the last apply
gone        it was absent at the last apply
consuming   loaded, and `after` is yet to remove it
consumed    `after` removed it; a later file of that name is a new file
abandoned   it may have been cut short, and left before `after` removed it; a file that starts with it replaces it
superseded  an earlier version of the path, kept by the mapping's mode
displaced   another file was renamed over it, and dropping its rows is held
pending     it was in the source, and did not load
lost        the target does not have its rows, and the source no longer has the file
accepted    it was lost, and `state rm` accepted that
"""

CURRENT_STATES: tuple[State, ...] = ("present", "gone", "consuming")
"""A path has at most one receipt in these states."""

UNLOADED_STATES: tuple[State, ...] = ("pending", "lost", "accepted")
"""A receipt in these states stands for no rows. The ledger keeps them apart, so none is taken for a loaded file."""

TRANSITIONS: Mapping[State, tuple[State, ...]] = {
    "present": ("gone", "consuming", "superseded", "displaced"),
    "gone": ("present", "consuming", "superseded", "displaced"),
    "consuming": ("present", "consumed", "abandoned", "displaced"),
    "displaced": ("present",),
    # A snapshot's one receipt comes back from these states too, when its content turns up again.
    "consumed": ("present",),
    "abandoned": ("present",),
    "superseded": ("present",),
    "pending": ("lost",),
    "lost": ("pending", "accepted"),
    "accepted": (),
}
"""The states that each state may change to. A load writes a new receipt, which starts as present or consuming."""


class Expiry(Enum):
    """Why a file has to be reloaded whatever its settings. The value is stored as a recipe that no settings give."""

    LOST = ""
    """The target has lost some of what the file gave."""
    CONVERTED = "converted"
    """Its values were converted to another type, so even going back to the old settings has to reload it."""


class TableCounts(NamedTuple):
    rows: int
    rejected: int


class Receipt(NamedTuple):
    """One loaded version of a path. The fields are the columns of `_reconciler_files`."""

    file_id: int
    mapping: str
    table_name: str
    """The first of the file's tables."""
    path: str
    state: State
    sha256: str
    size: int
    head: int | None
    stamp: str | None
    recipe: str
    origin: str
    """A hash of the source's location."""
    row_count: int
    """The total over all the file's tables, as `rejected_count` is."""
    rejected_count: int
    resume: str | None
    """The format's note on how to read on from `size`; None if the tail cannot be read alone."""
    hold: str | None
    """A hold that later plans have to remember. Use `hold_of` and `with_hold` of `engine.holds`."""
    arrived_at: str
    """When this content was first loaded."""
    loaded_at: str
    tables: str | None = None
    """The counts for each table, as JSON. A file with one table has None. Use `counts` and `with_counts`."""
    content_sha256: str | None = None
    """The hash of what the file holds once it is unwrapped, if that was recorded."""
    project: str | None = None
    details: str | None = None
    """A JSON object for further facts, which need no new format. Use `detail` and `with_details`."""

    def with_state(self, state: State) -> Receipt:
        """Every change of state goes through here."""
        if state == self.state:
            return self
        if state not in TRANSITIONS[self.state]:
            raise ValueError(f"a receipt cannot go from {self.state} to {state}")
        return self._replace(state=state)

    @property
    def identity(self) -> str:
        return self.content_sha256 or self.sha256

    @property
    def unwrapped(self) -> Unwrapped | None:
        return Unwrapped(self.content_sha256, *self.detail("unwrapped")) if self.content_sha256 else None

    @property
    def content(self) -> Content:
        return Content(self.sha256, self.size, self.head, self.stamp, unwrapped=self.unwrapped)

    def is_of(self, content: Content) -> bool:
        """Whether a file holds what was loaded, in any wrapper."""
        return self.sha256 == content.sha256 or self.identity == content.identity

    def is_start_of(self, content: Content) -> bool:
        return self.sha256 in content.grew_from or self.content_sha256 in content.grew_from

    def with_unwrapped(self, unwrapped: Unwrapped | None) -> Receipt:
        described = self.with_details(unwrapped=unwrapped and list(unwrapped[1:]))
        return described._replace(content_sha256=unwrapped.sha256 if unwrapped else None)

    def with_content(self, content: Content) -> Receipt:
        """For the same delivery in another wrapper, whose tail cannot be read alone."""
        wrapped = self._replace(sha256=content.sha256, size=content.size, head=content.head, stamp=content.stamp)
        return wrapped._replace(resume=None).with_unwrapped(content.unwrapped)

    @property
    def expiry(self) -> Expiry | None:
        return next((expiry for expiry in Expiry if expiry.value == self.recipe), None)

    def with_expiry(self, expiry: Expiry) -> Receipt:
        return self._replace(recipe=expiry.value)

    @property
    def counts(self) -> dict[str, TableCounts]:
        """The file's rows and rejected rows in each of its tables, starting with `table_name`."""
        if self.tables is None:
            return {self.table_name: TableCounts(self.row_count, self.rejected_count)}
        return {name: TableCounts(own["rows"], own["rejected"]) for name, own in orjson.loads(self.tables).items()}

    def with_counts(self, counts: Mapping[str, TableCounts]) -> Receipt:
        tables = None
        if len(counts) > 1:
            tables = orjson.dumps({name: own._asdict() for name, own in counts.items()}).decode()
        return self._replace(
            table_name=next(iter(counts)),
            row_count=sum(own.rows for own in counts.values()),
            rejected_count=sum(own.rejected for own in counts.values()),
            tables=tables,
        )

    def detail(self, key: str) -> Any:
        return orjson.loads(self.details or "{}").get(key)

    def with_details(self, **changes: Any) -> Receipt:
        """Sets these keys and keeps all the others. None removes a key."""
        details = orjson.loads(self.details or "{}") | changes
        for key, value in changes.items():
            if value is None:
                del details[key]
        return self._replace(details=orjson.dumps(details).decode() if details else None)


def as_rows(receipts: Collection[Receipt]) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
    """The columns and rows to store. An optional column is left out where it is never set, as binding NULL is slow."""
    fields = Receipt._fields
    optional = range(len(fields) - len(Receipt._field_defaults), len(fields))
    kept = [*range(optional.start), *(at for at in optional if any(map(itemgetter(at), receipts)))]
    return [fields[at] for at in kept], list(map(itemgetter(*kept), receipts))


@dataclass
class Commit:
    """What one transaction did to the receipts."""

    before: str
    after: str
    recorded: dict[int, Receipt] = field(default_factory=dict)
    forgotten: set[int] = field(default_factory=set)

    def record(self, receipts: Iterable[Receipt]) -> None:
        self.recorded.update((receipt.file_id, receipt) for receipt in receipts)

    def forget(self, file_ids: Iterable[int]) -> None:
        for file_id in file_ids:
            self.forgotten.add(file_id)
            self.recorded.pop(file_id, None)

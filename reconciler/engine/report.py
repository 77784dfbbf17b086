"""What a plan would do, or what an apply did: plain data, for views, JSON and saved plans."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from reconciler import phrases
from reconciler.engine.options import PlanOptions
from reconciler.model import Kind
from reconciler.row_diff import RowDiff

FORMAT_VERSION = 1
LISTS = ("actions", "held", "failed", "gone", "ignored", "waiting", "left", "consumed", "lost", "missing")
_MOST_ALIKE = 3


@dataclass(frozen=True, slots=True)
class Entry:
    """One file's line in a report."""

    path: str
    reason: str
    action: str | None = None
    moved_from: str | None = None
    duplicate_of: str | None = None
    sha256: str | None = None
    size: int | None = None
    receipt: str | None = None
    """Identifies the receipt that the action changes."""
    old_rows: int | None = None
    """The rows that the action removes or, of a gone file, that are kept."""
    rows: int | None = None
    """The rows loaded, or counted by a check."""
    rejected_rows: int | None = None
    rejects_file: str | None = None
    part: str | None = None
    """The archive's member or the sheet that a fault is in."""
    line: int | None = None
    line_is: str | None = None
    """`row` or `record`, where `line` is no physical line."""
    column: str | None = None
    value: str | None = None
    remedy: str | None = None
    recipe: str | None = None
    """Of the settings that the action loads with."""
    latest: str | None = None
    """Of an ignored snapshot or version: the file that counts."""
    diff: RowDiff | None = None
    """What the action does to the table's rows, under `--diff`."""
    table: str | None = None
    """The table that a fault concerns, in a mapping that has `tables`."""
    tables: dict[str, dict[str, int]] | None = None
    """The `rows` and the `rejected_rows` of each table, where there are several."""
    periods: int | None = None
    """How many periods a `missing` entry stands for. Its `path` names them."""
    cause: str | None = None
    """Of a held action: the name of its `HoldCause`, in lower case."""

    def to_json(self) -> dict[str, Any]:
        found = {name: value for name in _ENTRY_FIELDS if (value := getattr(self, name)) is not None}
        return found | {"diff": asdict(self.diff)} if self.diff else found


_ENTRY_FIELDS = ("path", "action", *(f.name for f in fields(Entry) if f.name not in ("path", "action")))


@dataclass
class MappingReport:
    name: str
    source: str
    target: str
    table: str
    actions: list[Entry] = field(default_factory=list)
    held: list[Entry] = field(default_factory=list)
    failed: list[Entry] = field(default_factory=list)
    gone: list[Entry] = field(default_factory=list)
    """The files that were still there at the last apply. The others are counted in `gone_earlier`."""
    ignored: list[Entry] = field(default_factory=list)
    waiting: list[Entry] = field(default_factory=list)
    """Still being written, or without their marker. The summary counts them as ignored."""
    left: list[Entry] = field(default_factory=list)
    """Actions that an apply did not get to, or rolled back."""
    consumed: list[Entry] = field(default_factory=list)
    """What `after` removes from the source."""
    lost: list[Entry] = field(default_factory=list)
    """Files that neither the target nor the source has."""
    missing: list[Entry] = field(default_factory=list)
    """Periods whose file is due and has not come."""
    gone_earlier: int = 0
    unselected: int = 0
    """How many loaded files the mapping no longer selects."""
    files: int = 0
    """How many files the mapping matches."""
    unchanged: int = 0
    max_failed_percent: float = 0
    setting_changes: list[str] = field(default_factory=list)
    """How the settings differ from those that the reloaded files were loaded with."""
    schema_changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    overdue: str | None = None
    error: str | None = None
    tables: list[str] = field(default_factory=list)
    """All the tables that it fills, of which `table` is the first."""

    @property
    def has_changes(self) -> bool:
        return bool(self.actions or self.schema_changes or self.consumed)

    def add_earlier(self, earlier: "MappingReport") -> None:
        """Takes in what the same apply did before it had to plan again."""
        self.actions = [*earlier.actions, *self.actions]
        self.consumed = [*earlier.consumed, *self.consumed]
        self.schema_changes = [*earlier.schema_changes, *self.schema_changes]
        self.unchanged = min(self.unchanged, earlier.unchanged)

    @property
    def has_too_many_failures(self) -> bool:
        return len(self.failed) * 100 > self.max_failed_percent * self.files

    @property
    def ok(self) -> bool:
        troubles = (self.error, self.held, self.left, self.lost, self.missing, self.overdue)
        return not (any(troubles) or self.has_too_many_failures)

    @property
    def missing_periods(self) -> int:
        return sum(entry.periods or 0 for entry in self.missing)

    def without_rows(self) -> "MappingReport":
        """For raw files, which count as one row each only so that the rules about losing rows hold for them."""
        lists: dict[str, Any] = {
            name: [
                e if e.rows is e.old_rows is None else replace(e, rows=None, old_rows=None) for e in getattr(self, name)
            ]
            for name in ("actions", "held", "gone", "left", "lost")
        }
        return replace(self, **lists)

    def note(self, text: str) -> None:
        """Notes repeat until the report is finished and they are `folded`."""
        self.notes.append(text)


def folded(notes: Iterable[str]) -> list[str]:
    """Each note once, and only the first few of those that differ in nothing but their file and their figures."""
    by_kind: dict[str, list[str]] = defaultdict(list)
    for note in dict.fromkeys(notes):
        after_path = note.partition(": ")[2]
        by_kind[re.sub(r"\d[\d,]*( \w+)?", "", after_path) if after_path else note].append(note)
    shown = []
    for alike in by_kind.values():
        shown += alike[:_MOST_ALIKE]
        if more := len(alike[_MOST_ALIKE:]):
            shown.append(f"and likewise for {phrases.count(more, 'more file')}")
    return shown


@dataclass(frozen=True)
class Orphan:
    """Rows of a mapping that is no longer declared, or no longer writes to this table."""

    mapping: str
    target: str
    table: str
    files: int
    rows: int


@dataclass
class Report:
    mappings: list[MappingReport] = field(default_factory=list)
    orphans: list[Orphan] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """False where the command line exits with status 1."""
        return all(mapping.ok for mapping in self.mappings)

    @property
    def has_changes(self) -> bool:
        return any(mapping.has_changes for mapping in self.mappings)

    def entries(self, name: str) -> Iterator[tuple[str, Entry]]:
        """One of the `LISTS` across all mappings, each entry with its mapping's name."""
        return ((mapping.name, entry) for mapping in self.mappings for entry in getattr(mapping, name))

    @property
    def summary(self) -> dict[str, int]:
        kinds = Counter(entry.action for _, entry in self.entries("actions"))
        counts = {name: sum(len(getattr(mapping, name)) for mapping in self.mappings) for name in LISTS}
        return {
            **{kind.value: kinds[kind.value] for kind in Kind},
            "unchanged": sum(mapping.unchanged for mapping in self.mappings),
            "gone": counts["gone"] + sum(mapping.gone_earlier for mapping in self.mappings),
            "ignored": counts["ignored"] + counts["waiting"],
            "held": counts["held"],
            "failed": counts["failed"],
            "lost": counts["lost"],
            "missing": sum(mapping.missing_periods for mapping in self.mappings),
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            "summary": self.summary,
            **{name: [{"mapping": m, **entry.to_json()} for m, entry in self.entries(name)] for name in LISTS},
            "mappings": [{k: v for k, v in vars(mapping).items() if k not in LISTS} for mapping in self.mappings],
            "orphans": [vars(orphan) for orphan in self.orphans],
        }


@dataclass
class Plan(Report):
    """Passing it to `apply` carries out these actions and no others, or refuses."""

    created_at: str = ""
    options: PlanOptions = field(default_factory=PlanOptions)
    specs: dict[str, str] = field(default_factory=dict)
    """A hash of each mapping's settings, with its source's and its target's."""
    addresses: dict[str, str] = field(default_factory=dict)
    """A hash of where each mapping's target is, which `specs` misses if a secret says it. Older plans have none."""
    variables: dict[str, str] = field(default_factory=dict)
    withheld_variables: list[str] = field(default_factory=list)
    """The names of those that were given for a credential, a header or a payload. They have to be given again."""


@dataclass
class Result(Report):
    """Its `actions` are those that were committed."""

    run: int | None = None
    interrupted: bool = False

    @property
    def ok(self) -> bool:
        return super().ok and not self.interrupted

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"run": self.run, "interrupted": self.interrupted}

"""How sources, specs and targets differ: plain data, for views and JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from reconciler.engine.report import FORMAT_VERSION
from reconciler.ledger import RunFigures

SIDES = {
    "source": ("error", "failed", "held", "overdue", "new", "changed", "moved", "gone", "ignored"),
    "spec": ("recipe_changed", "schema_changed", "orphaned"),
    "target": (
        *("missing_table", "missing_column", "column_retyped", "rows_missing", "rows_added", "values_changed"),
        *("copy_removed", "copy_altered", "foreign_rows", "foreign_file"),
    ),
}
"""The kinds of finding."""


class Finding(NamedTuple):
    mapping: str
    path: str
    """Empty for one about a whole mapping or table."""
    kind: str
    detail: str
    is_drift: bool = True
    """False where things are as the specs want them, as with a gone file whose rows are to be kept."""


class RejectedRow(NamedTuple):
    mapping: str
    path: str
    line: int
    column: str | None
    value: str | None
    reason: str


@dataclass
class Health:
    name: str
    source: str
    target: str
    table: str
    status: Literal["in step", "drifted", "failing"]
    """`failing` is what makes an apply exit with status 1."""
    files: int
    rows: int | None
    """None for raw files."""
    rejected_rows: int
    last_arrival: str | None
    """When new content was last loaded."""
    expected_within: float | None
    notes: list[str]


@dataclass
class Drift:
    checked_at: str
    deep: bool
    mappings: list[Health] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """Those that are drift come first, and the gravest first among them."""
    runs: list[RunFigures] = field(default_factory=list)
    """The latest runs, oldest first."""
    rejects: list[RejectedRow] = field(default_factory=list)
    """The first of them. Each mapping's health has the whole count."""

    @property
    def ok(self) -> bool:
        return all(mapping.status != "failing" for mapping in self.mappings)

    @property
    def has_drift(self) -> bool:
        return any(finding.is_drift for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            "has_drift": self.has_drift,
            "checked_at": self.checked_at,
            "deep": self.deep,
            "findings": [finding._asdict() for finding in self.findings],
            "mappings": [vars(mapping) for mapping in self.mappings],
        }

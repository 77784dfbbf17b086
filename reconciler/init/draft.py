"""A spec as `init` and `guess` draft it, with what a trial of it showed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconciler.engine.preview import FirstRows
from reconciler.engine.report import Plan
from reconciler.init.completeness import DraftChecks
from reconciler.init.samples import Sample
from reconciler.init.structure import Doubt, Structure
from reconciler.init.types import Guess


class WithPlaceholders(str):
    """A setting whose placeholders are meant as such. In any other, `${` is text."""

    __slots__ = ()


@dataclass
class DraftTable:
    name: str
    keys: dict[str, Any]
    reasons: dict[str, str]
    columns: dict[str, Guess]
    rows: int = 0
    first_rows: FirstRows | None = None


class DraftExpect(NamedTuple):
    """An `expect` to offer. Whether a missing file is a fault is for the user to say."""

    every: str
    column: str
    guess: Guess
    """The column's settings, which the first table may lack."""


@dataclass
class DraftMapping:
    name: str
    files: list[str]
    members: list[str]
    structure: Structure
    tables: list[DraftTable]
    checks: DraftChecks
    keys: dict[str, tuple[Any, str]] = field(default_factory=dict)
    """Its other settings, each with its reason."""
    later_files: str | None = None
    """What `files` would be to take those of later dates too, from a source that cannot list."""
    calendar: DraftExpect | None = None
    private_columns: Sequence[str] = ()
    """Those of the declared mapping that it is a guess for."""

    @property
    def samples(self) -> Sequence[Sample]:
        return self.structure.samples

    @property
    def paths(self) -> list[str]:
        return sorted({sample.path for sample in self.samples})

    @property
    def needs_decrypt(self) -> bool:
        return any(sample.keys for sample in self.samples)


@dataclass
class Draft:
    project: str | None = None
    source: dict[str, Any] = field(default_factory=dict)
    variables: Sequence[str] = ()
    """The environment variables that the source's settings need."""
    target: dict[str, Any] = field(default_factory=lambda: {"type": "sqlite", "path": "out/warehouse.db"})
    mappings: list[DraftMapping] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """Why, by path."""
    unsolved: list[Doubt] = field(default_factory=list)
    """The files whose layout has to be written by hand."""
    decrypt: Mapping[str, Sequence[str]] | None = None
    """The placeholders of the mappings that need keys. None where a declared mapping has its own."""
    advice: str = ""
    """What would let the files that are left out be read."""
    trial: Plan = field(default_factory=Plan)

    @property
    def ok(self) -> bool:
        return self.trial.ok and not self.unsolved

    @property
    def why_left_out(self) -> str:
        reasons = (f"{path}: {reason}" for path, reason in list(self.left_out.items())[:10])
        return "\n".join((*reasons, self.advice)).strip()

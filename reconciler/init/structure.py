"""What a finder says of some files: the tables in them, in a spec's own settings, and what it leaves out or doubts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconciler.init.completeness import DraftChecks
from reconciler.init.samples import Sample
from reconciler.init.spool import Spool
from reconciler.init.types import Guess


class Doubt(NamedTuple):
    """A choice that the files do not settle."""

    text: str
    """A clause without a full stop, such as `the second row is taken for units`."""
    remedy: str = ""
    """A sentence that names the setting to change if the choice is wrong."""
    files: Sequence[str] = ()
    """Those that it concerns, if not all."""


@dataclass
class FoundTable:
    name: str = ""
    """Any text. Without one, or if it is its files' only table, it is named after the files.

    One that starts with `_` is added to their name.
    """
    keys: dict[str, Any] = field(default_factory=dict)
    """What a table can set in a spec, other than `columns`. `parent` is the `name` of an earlier table."""
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The columns that need settings which their values do not show. A missing `type` is guessed."""
    reasons: dict[str, str] = field(default_factory=dict)
    """A comment for any of its keys and columns."""
    keeps_name: bool = False
    """Whether its name is better than the files' even if it is their only table."""
    is_declared: bool = False
    """Whether a spec has it already, so that its name stays as it is spelled."""


@dataclass
class Structure:
    """Files that one mapping can read."""

    samples: list[Sample]
    format: dict[str, Any]
    """The mapping's format, with its `type`."""
    tables: list[FoundTable] = field(default_factory=lambda: [FoundTable()])
    """Structures that share one list fill the same tables, from files that need different formats."""
    reasons: dict[str, str] = field(default_factory=dict)
    """A comment for any of the format's keys."""
    left_out: list[str] = field(default_factory=list)
    """All that the files hold and no table takes, each as a phrase, such as `the notes in rows 40-44`."""
    doubts: list[Doubt] = field(default_factory=list)
    """With no `tables`, these say why the files have to be laid out by hand."""
    checks: Callable[[Mapping[str, Guess], DraftChecks], None] | None = None
    """Drafts the mapping's checks, given the columns of its first table."""
    needs_tables: bool = False
    """Whether even one table has to be written under `tables`."""
    as_sampled: bool = False
    """Whether each sample's own settings read it just as these do, so that it need not be gone through again."""
    spool: Spool = field(default_factory=Spool)

    @property
    def is_short(self) -> bool:
        """Whether its mapping has `columns` rather than `tables`."""
        return len(self.tables) == 1 and not self.needs_tables

    @property
    def is_plain(self) -> bool:
        """Whether its one table needs no settings beyond the format."""
        return self.is_short and not (self.tables[0].keys or self.tables[0].columns)


Finder = Callable[[Sequence[Sample]], list[Structure]]
"""It is given the samples of the formats that it knows. Those that it does not take go to the next finder."""

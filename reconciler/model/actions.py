"""The lines of a plan, and why one may be held."""

from __future__ import annotations

from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from reconciler.model.files import Content
from reconciler.model.receipts import Receipt

if TYPE_CHECKING:
    from reconciler.row_diff import RowDiff


class Effect(Enum):
    """What an action does to rows."""

    NOTHING = auto()
    LOAD_TAIL = auto()
    LOAD_WHOLE = auto()
    DROP = auto()


_LOADING = (Effect.LOAD_WHOLE, Effect.LOAD_TAIL)


class Kind(StrEnum):
    ADD = "add"
    REPLACE = "replace"
    EXTEND = "extend"
    MOVE = "move"
    DELETE = "delete"


class HoldCause(Enum):
    SHRINK = auto()
    """Too few of a file's rows would be left."""
    ABSENCE = auto()
    """Over half of the mapping's files went at once."""
    RELOCATION = auto()
    """The rows came from where the source was before."""
    UNREADABLE = auto()
    """The rows could not be loaded again."""
    DISPLACEMENT = auto()
    """An earlier plan held the rows of a file that another took the place of."""
    CHANGE_OF_MODE = auto()
    REPEAT = auto()
    """Another mapping has loaded the file into the table."""
    DUPLICATE = auto()
    """The table has the file's rows already."""
    REVISION = auto()
    """The table has most of the file's rows already."""
    ORDER = auto()
    """Nothing says whether the file is later than another."""
    FULL_RELOAD = auto()
    SCHEMA = auto()


class Hold(NamedTuple):
    """Why an action is left undone until `--allow-destroy`."""

    cause: HoldCause
    reason: str
    """As the report words it."""
    remedy: str = ""
    """The setting or the step that settles it for good."""


class Action(NamedTuple):
    """One line of a plan."""

    kind: Kind
    path: str
    effect: Effect
    reason: str
    content: Content | None = None
    recipe: str = ""
    receipt: Receipt | None = None
    """The receipt whose rows this changes."""
    supersedes: Receipt | None = None
    """An earlier version of the path that keeps its rows."""
    moved_from: str | None = None
    duplicate_of: str | None = None
    hold: Hold | None = None
    id: int = -1
    """Unique within the plan of its mapping. An action that is made only to read a file has none."""
    diff: RowDiff | None = None

    @property
    def full_reason(self) -> str:
        return f"{self.reason}, and {self.hold.reason}" if self.hold else self.reason

    @property
    def loads(self) -> bool:
        return self.effect in _LOADING

    @property
    def brings_new_content(self) -> bool:
        if self.content is None:
            return False
        return self.receipt is None or not self.receipt.is_of(self.content)

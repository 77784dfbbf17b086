"""What the parts of the diff share: its rules, and the actions and receipt updates so far."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.engine.plan.versions import Versions
from reconciler.model import Action, Content, Effect, Hold, HoldCause, Kind, Receipt, State
from reconciler.spec import models

RELOCATED = Hold(
    HoldCause.RELOCATION,
    "its rows came from where the source was before",
    "If the source's location is wrong, mend it. If these are other files, give them a mapping of their own.",
)
UNREADABLE = Hold(
    HoldCause.UNREADABLE,
    "the file that gave its rows can no longer be read",
    "Such rows have no other copy. If they are still wanted, copy them elsewhere first, or put the file back.",
)


@dataclass(frozen=True)
class Rules:
    mapping: models.Mapping
    origin: str
    recipe: Callable[[str], str]
    covers: Callable[[str], bool]
    reloads: Callable[[str], bool] | None = None
    initialize: bool = False
    path_matters: bool = False
    recipe_of_delivery: Callable[[str], str] | None = None
    may_be_consumed: bool = False
    can_be_cut: Callable[[str], bool] = lambda _: False
    """Whether a file at this path would load even if it were cut short."""
    known_absent: Collection[str] = ()
    """Paths that `covers` leaves out, and that are known not to exist."""
    at_rest: int = 0
    """How many unchanged files, and their receipts, the diff is not shown."""
    repairs: Mapping[int, str] = field(default_factory=dict)
    """By file id, why its rows have to be loaded again."""
    versions: Versions = field(default_factory=Versions)
    follows_gone: bool = False
    """Whether a gone file's content under another name is that file again, rather than a new one."""
    takes_data_from_names: bool = False
    rowless: Collection[str] = ()
    """Files that are known to give no rows, and so are no one's duplicates."""


@dataclass
class Diff:
    actions: Sequence[Action] = ()
    """In path order. Destructive ones have a `hold`, whether or not they are allowed."""
    receipt_updates: dict[int, Receipt] = field(default_factory=dict)
    """Receipts as they are to be recorded before any row changes: renamed, gone, back, held."""
    unchanged: int = 0
    gone: list[Receipt] = field(default_factory=list)
    went: list[Receipt] = field(default_factory=list)
    """The receipts whose files were there at the last apply, and are absent now."""
    ignored: dict[str, str] = field(default_factory=dict)
    latest: dict[str, str] = field(default_factory=dict)
    """For each ignored snapshot or version, the one that counts."""
    waiting: list[str] = field(default_factory=list)


class DiffBuilder:
    def __init__(
        self, files: Mapping[str, Content], unread: Mapping[str, int], receipts: Sequence[Receipt], rules: Rules
    ) -> None:
        self.files = files
        self.unread = unread
        self.receipts = receipts
        self.rules = rules
        self.mapping = rules.mapping
        self.keeps_versions = rules.mapping.mode in ("append", "accumulate")
        self.skipped: dict[str, str] = {}
        """For each duplicate that is skipped, the path of its original."""
        self.actions: list[Action] = []
        """All but those of the files that are plainly new, which may be too many for memory."""
        self.result = Diff()

    def add(self, action: Action) -> None:
        self.actions.append(action._replace(id=len(self.actions)))

    def addition(self, path: str, content: Content, action_id: int = -1) -> Action:
        return Action(Kind.ADD, path, Effect.LOAD_WHOLE, "new file", content, self.rules.recipe(path), id=action_id)

    def drop(self, kind: Kind, receipt: Receipt, reason: str, hold: Hold | None) -> Hold | None:
        if receipt.row_count and receipt.origin != self.rules.origin:
            hold = hold or RELOCATED
        self.add(Action(kind, receipt.path, Effect.DROP, reason, receipt=receipt, hold=hold))
        return hold

    def set_state(self, receipt: Receipt, state: State) -> Receipt:
        return self.update(receipt, receipt.with_state(state))

    def update(self, old: Receipt, new: Receipt) -> Receipt:
        if new != old:
            self.result.receipt_updates[old.file_id] = new
        return new

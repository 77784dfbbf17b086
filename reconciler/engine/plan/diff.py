"""From today's files and the receipts to actions. A pure function: it reads nothing and writes nothing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler import phrases
from reconciler.engine import holds
from reconciler.engine.plan.matches import Matching, find_duplicates
from reconciler.model import CURRENT_STATES, Action, Content, Effect, Expiry, Hold, HoldCause, Kind, Receipt, State
from reconciler.spec import models

_RELOCATED = Hold(HoldCause.RELOCATION, "its rows came from where the source was before")
_UNREADABLE = Hold(HoldCause.UNREADABLE, "the file that gave its rows can no longer be read")
_DISPLACED = Hold(HoldCause.DISPLACEMENT, "dropping its rows was held")
_FROM_ANOTHER_MODE = Hold(HoldCause.CHANGE_OF_MODE, "its rows are from before that mode")
_WENT_WITH_MANY = Hold(HoldCause.ABSENCE, "it went with over half of the mapping's files")


@dataclass(frozen=True)
class Rules:
    mapping: models.Mapping
    origin: str
    recipe: Callable[[str], str]
    covers: Callable[[str], bool]
    reloads: Callable[[str], bool] | None = None
    initialize: bool = False
    path_matters: bool = False
    may_be_consumed: bool = False
    can_be_cut: Callable[[str], bool] = lambda _: False
    """Whether a file at this path would load even if it were cut short."""
    known_absent: Collection[str] = ()
    """Paths that `covers` leaves out, and that are known not to exist."""
    at_rest: int = 0
    """How many unchanged files, and their receipts, the diff is not shown."""
    repairs: Mapping[int, str] = field(default_factory=dict)
    """By file id, why its rows have to be loaded again."""


@dataclass
class Diff:
    actions: list[Action] = field(default_factory=list)
    """In path order. Destructive ones have a `hold`, whether or not they are allowed."""
    receipt_updates: dict[int, Receipt] = field(default_factory=dict)
    """Receipts as they are to be recorded before any row changes: renamed, gone, back, held."""
    unchanged: int = 0
    gone: list[Receipt] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)


def diff(files: Mapping[str, Content], unread: Mapping[str, int], receipts: Sequence[Receipt], rules: Rules) -> Diff:
    """`unread` has the sizes of the files that are there, but whose content is not known."""
    return _Differ(files, unread, receipts, rules).run()


class _Differ:
    def __init__(
        self, files: Mapping[str, Content], unread: Mapping[str, int], receipts: Sequence[Receipt], rules: Rules
    ) -> None:
        self._files = files
        self._unread = unread
        self._receipts = receipts
        self._rules = rules
        self._mapping = rules.mapping
        self._keeps_versions = rules.mapping.mode in ("append", "accumulate")
        self._largest_unread = max(unread.values(), default=-1)
        self._skipped: dict[str, str] = {}
        self._result = Diff()

    def run(self) -> Diff:
        if self._mapping.mode == "snapshot":
            self._last_file()
        else:
            self._every_file()
        if self._rules.initialize:
            self._drop_the_rest()
        self._result.actions.sort(key=lambda action: action.path)
        return self._result

    def _match(self, files: Mapping[str, Content]) -> tuple[dict[str, Receipt], list[Receipt]]:
        matching = Matching(files, self._receipts, self._can_move)
        return matching.pairs, matching.complete()

    def _can_move(self, receipt: Receipt) -> bool:
        """A file that was gone at the last apply, or that may well still be there, has not been renamed."""
        left_its_path = self._rules.covers(receipt.path) or receipt.path in self._rules.known_absent
        return left_its_path and (receipt.state != "gone" or self._mapping.on_missing == "delete")

    def _duplicates(self, *, path_matters: bool) -> dict[str, str]:
        # A full reload keeps no rows without their file.
        receipts = [
            r
            for r in self._receipts
            if not self._rules.initialize or (r.path in self._files and r.state in CURRENT_STATES)
        ]
        return find_duplicates(self._files, receipts, self._mapping, path_matters=path_matters)

    def _every_file(self) -> None:
        files, result = self._files, self._result
        if self._mapping.on_duplicate == "skip":
            self._skipped = self._duplicates(path_matters=self._rules.path_matters)
            files = {path: content for path, content in files.items() if path not in self._skipped}
            result.ignored = {path: f"same content as {original}" for path, original in self._skipped.items()}
        pairs, loose = self._match(files)
        for path, content in files.items():
            self._file(path, content, pairs.get(path))

        moved = {action.moved_from: action.path for action in result.actions if action.moved_from}
        absent = []
        for receipt in loose:
            if receipt.state == "superseded" and receipt.path in moved:
                self._update(receipt, receipt._replace(path=moved[receipt.path]))
            elif receipt.state == "displaced":
                self._drop(Kind.REPLACE, receipt, "another file took its place", _DISPLACED)
            elif receipt.state == "abandoned" and receipt.path in files:
                if receipt.sha256 in files[receipt.path].grew_from:
                    self._drop(Kind.REPLACE, receipt, "an unfinished upload of it", None)
            elif receipt.state not in CURRENT_STATES:
                continue
            elif receipt.path in pairs and receipt.state != "consuming":
                self._displace(receipt, pairs[receipt.path])
            elif receipt.path in self._skipped and receipt.state != "consuming":
                self._became_duplicate(receipt)
            else:
                absent.append(receipt)
        self._absent(absent)
        if not self._skipped and any(action.brings_new_content for action in result.actions):
            duplicates = self._duplicates(path_matters=False)
            result.actions = [
                a._replace(duplicate_of=duplicates[a.path]) if a.brings_new_content and a.path in duplicates else a
                for a in result.actions
            ]

    def _last_file(self) -> None:
        """The table holds the last file by path, which may be one that is gone."""
        present = {*self._files, *self._unread}
        last = max(present, default=None)
        pairs, _ = self._match(self._files)
        now_at = {receipt.file_id: path for path, receipt in pairs.items()}
        previous = max(
            self._receipts,
            key=lambda r: (now_at.get(r.file_id, r.path), r.state in CURRENT_STATES, r.file_id),
            default=None,
        )
        holder = previous
        if previous and previous.file_id not in now_at and self._outlasts(previous, last):
            last = previous.path
            self._absent([previous] if previous.state in CURRENT_STATES else [])
        elif last is not None and last in self._files:
            holder = pairs.get(last, previous)
            self._file(last, self._files[last], holder)
        else:
            return
        self._result.ignored = {
            path: f"a snapshot holds one file, and {last} comes later" for path in present if path < last
        }
        for receipt in self._receipts:
            if receipt is not holder:
                if receipt.path == last and receipt.state in CURRENT_STATES:
                    receipt = self._set_state(receipt, "displaced")
                self._drop(Kind.DELETE, receipt, "a snapshot holds one file", _FROM_ANOTHER_MODE)

    def _outlasts(self, receipt: Receipt, last: str | None) -> bool:
        if last is None:
            return True
        kept = self._mapping.on_missing == "keep" or receipt.state not in ("present", "gone")
        return receipt.path > last and kept and not self._rules.initialize and self._rules.covers(receipt.path)

    def _file(self, path: str, content: Content, receipt: Receipt | None) -> None:
        rules, result = self._rules, self._result
        recipe = rules.recipe(path)
        if receipt is None:
            result.actions.append(
                Action(Kind.ADD, path, Effect.LOAD_WHOLE, "new file", content, recipe, id=self._next_id)
            )
            return
        same, moved_from = receipt.sha256 == content.sha256, receipt.path
        forced = rules.initialize or (rules.reloads is not None and rules.reloads(path))
        stale = forced or receipt.recipe != recipe or receipt.file_id in rules.repairs
        if same and not stale and moved_from == path and receipt.state != "displaced":
            result.unchanged += 1
            if receipt.state != "present" or receipt.hold or receipt.origin != rules.origin:
                self._found_at(self._update(receipt, holds.with_hold(receipt, None)), path, content)
            return

        grew = receipt.sha256 in content.grew_from
        moves = (same or grew) and (moved_from != path or receipt.state == "displaced")
        if same or grew:
            receipt = self._found_at(receipt, path, content)
        elif moved_from == path and receipt.state == "gone":
            receipt = self._update(receipt, holds.without_absence(receipt).with_state("present"))
        action = Action(Kind.REPLACE, path, Effect.LOAD_WHOLE, "content changed", content, recipe, receipt)

        if same:
            cause = "the target lost some of it" if receipt.expiry is Expiry.LOST else "settings changed"
            reason = "reload asked for" if forced else rules.repairs.get(receipt.file_id, cause)
            action = action._replace(reason=reason, effect=Effect.LOAD_WHOLE if stale else Effect.NOTHING)
        elif self._mapping.mode == "append" and not forced and not (grew and receipt.state == "consuming"):
            if not moves:
                result.ignored[path] = "changed since it was loaded, and the mode is append"
                return
            action = action._replace(effect=Effect.NOTHING)
        elif grew:
            action = action._replace(reason=f"grew by {phrases.size(content.size - receipt.size)}")
            if receipt.resume and not stale:
                action = action._replace(kind=Kind.EXTEND, effect=Effect.LOAD_TAIL)
        elif self._mapping.mode == "accumulate" and not rules.initialize:
            action = Action(Kind.ADD, path, Effect.LOAD_WHOLE, "new version", content, recipe, supersedes=receipt)
        elif content.growing:
            # A file that is being written afresh would look cut short.
            result.waiting.append(path)
            return
        elif moved_from != path:
            action = action._replace(reason=f"comes after {moved_from}")

        if moves:
            also = "" if action.effect is Effect.NOTHING else f"; {'reloads its rows' if same else action.reason}"
            action = action._replace(kind=Kind.MOVE, reason=f"was {moved_from}{also}", moved_from=moved_from)
        if action.receipt and action.effect is Effect.LOAD_WHOLE:
            action = action._replace(hold=self._hold_on_reload(action, receipt, related=same or grew))
        result.actions.append(action._replace(id=self._next_id))

    def _hold_on_reload(self, action: Action, receipt: Receipt, *, related: bool) -> Hold | None:
        if receipt.row_count and not related:
            if receipt.origin != self._rules.origin:
                return _RELOCATED
            if self._keeps_versions:
                return _UNREADABLE
        if self._mapping.mode == "snapshot" and (cut := holds.shrink_hold_of(receipt)) and cut.path != action.path:
            # A later dump may well start with all that was in the one that was cut short.
            return None
        standing = holds.standing_hold(action, self._mapping.max_shrink_percent)
        if standing is None:
            return None
        hold, remembered = standing
        self._update(receipt, holds.with_hold(receipt, remembered))
        return hold

    def _displace(self, receipt: Receipt, newcomer: Receipt) -> None:
        if self._keeps_versions:
            self._set_state(receipt, "superseded")
            return
        size, hold = self._files[receipt.path].size, None
        for table in holds.judged_tables(receipt):
            expected_rows = holds.rows_in(newcomer, table) * size // newcomer.size
            before = holds.rows_in(receipt, table)
            hold = hold or holds.shrinkage(before, expected_rows, self._mapping.max_shrink_percent, table)
        self._drop(Kind.REPLACE, self._set_state(receipt, "displaced"), f"{newcomer.path} took its place", hold)

    def _became_duplicate(self, receipt: Receipt) -> None:
        if not self._keeps_versions:
            hold = holds.shrinkage(receipt.row_count, 0, self._mapping.max_shrink_percent)
            self._drop(Kind.REPLACE, receipt, self._result.ignored.pop(receipt.path), hold)

    def _absent(self, receipts: Sequence[Receipt]) -> None:
        """Receipts of current paths that no file answers to."""
        deletable, deferred = [], 0
        for receipt in receipts:
            if receipt.path in self._unread or not self._rules.covers(receipt.path):
                continue
            if receipt.state == "consuming":
                may_be_cut = receipt.row_count and not receipt.resume and self._rules.can_be_cut(receipt.path)
                self._set_state(receipt, "abandoned" if may_be_cut else "consumed")
            elif receipt.state == "present" and receipt.size <= self._largest_unread:
                # It may turn out to have been renamed to the file that cannot be read yet.
                deferred += 1
                self._result.gone.append(receipt)
            elif self._mapping.on_missing == "delete":
                deletable.append(receipt)
            else:
                if receipt.origin == self._rules.origin:
                    self._update(receipt, holds.without_absence(receipt).with_state("gone"))
                self._result.gone.append(receipt)
        if deletable:
            self._delete(deletable, len(deletable) + deferred)

    def _delete(self, receipts: Sequence[Receipt], absent: int) -> None:
        total = self._rules.at_rest + sum(
            r.state in CURRENT_STATES and self._rules.covers(r.path) for r in self._receipts
        )
        too_many = Hold(HoldCause.ABSENCE, f"that makes {absent:,} of the mapping's {phrases.count(total, 'file')}")
        hold_by_path = {}
        for receipt in receipts:
            hold = None
            if 2 * absent > total or isinstance(holds.hold_of(receipt), holds.AbsenceHold):
                hold = too_many if 2 * absent > total else _WENT_WITH_MANY
                receipt = self._update(receipt, holds.with_hold(receipt, holds.AbsenceHold()).with_state("gone"))
            hold_by_path[receipt.path] = self._drop(Kind.DELETE, receipt, "gone", hold)
        for receipt in self._receipts:
            receipt = self._result.receipt_updates.get(receipt.file_id, receipt)
            if receipt.state == "superseded" and receipt.path in hold_by_path:
                self._drop(Kind.DELETE, receipt, "an earlier version of a gone file", hold_by_path[receipt.path])

    def _drop_the_rest(self) -> None:
        """A full reload leaves only what today's files give, and is held as a whole."""
        result = self._result
        covered = {action.receipt.file_id for action in result.actions if action.receipt}
        for receipt in self._receipts:
            if receipt.file_id not in covered:
                receipt = result.receipt_updates.get(receipt.file_id, receipt)
                self._drop(
                    Kind.DELETE, receipt, "not part of the full reload", _UNREADABLE if receipt.row_count else None
                )
        result.gone = []

    def _drop(self, kind: Kind, receipt: Receipt, reason: str, hold: Hold | None) -> Hold | None:
        if receipt.row_count and receipt.origin != self._rules.origin:
            hold = hold or _RELOCATED
        action = Action(kind, receipt.path, Effect.DROP, reason, receipt=receipt, hold=hold, id=self._next_id)
        self._result.actions.append(action)
        return hold

    def _found_at(self, receipt: Receipt, path: str, content: Content) -> Receipt:
        """The receipt's content is at this path, whole or as its beginning."""
        if (receipt.path, receipt.origin) != (path, self._rules.origin):
            stamp = content.stamp if content.sha256 == receipt.sha256 else None
            moved = receipt._replace(path=path, origin=self._rules.origin, stamp=stamp)
            receipt = self._update(receipt, moved.with_state("present"))
        state: State = "consuming" if receipt.state == "consuming" and self._rules.may_be_consumed else "present"
        return self._update(receipt, holds.without_absence(receipt).with_state(state))

    def _set_state(self, receipt: Receipt, state: State) -> Receipt:
        return self._update(receipt, receipt.with_state(state))

    def _update(self, old: Receipt, new: Receipt) -> Receipt:
        if new != old:
            self._result.receipt_updates[old.file_id] = new
        return new

    @property
    def _next_id(self) -> int:
        return len(self._result.actions)

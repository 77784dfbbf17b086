"""From today's files and the receipts to actions. A pure function: it reads nothing and writes nothing."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter

from reconciler import paged, phrases
from reconciler.engine import holds
from reconciler.engine.plan.matches import Matching, find_duplicates
from reconciler.engine.plan.packings import ACTIONS, CONTENTS
from reconciler.engine.plan.versions import Versions
from reconciler.model import CURRENT_STATES, Action, Content, Effect, Expiry, Hold, HoldCause, Kind, Receipt, State
from reconciler.order import is_reused_by_rotation, is_rotation, rotated_from
from reconciler.spec import models

_RELOCATED = Hold(
    HoldCause.RELOCATION,
    "its rows came from where the source was before",
    "If the source's location is wrong, mend it. If these are other files, give them a mapping of their own.",
)
_UNREADABLE = Hold(
    HoldCause.UNREADABLE,
    "the file that gave its rows can no longer be read",
    "Such rows have no other copy. If they are still wanted, copy them elsewhere first, or put the file back.",
)
_DISPLACED = Hold(
    HoldCause.DISPLACEMENT,
    "dropping its rows was held",
    "If the file that was renamed over is still wanted, put it back under another name.",
)
_FROM_ANOTHER_MODE = Hold(
    HoldCause.CHANGE_OF_MODE,
    "its rows are from before that mode",
    "If the table should keep the rows of every file, set mode back to what it was.",
)
_KEEP_THEM = "If the rows of gone files should stay, set on_missing: keep."
_WENT_WITH_MANY = Hold(HoldCause.ABSENCE, "it went with over half of the mapping's files", _KEEP_THEM)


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


def diff(files: Mapping[str, Content], unread: Mapping[str, int], receipts: Sequence[Receipt], rules: Rules) -> Diff:
    """`unread` has the sizes of the files that are there, but whose content is not known."""
    return _Differ(files, unread, receipts, rules).run()


def _without(files: Mapping[str, Content], paths: Collection[str]) -> Mapping[str, Content]:
    return paged.collect_dict((item for item in files.items() if item[0] not in paths), CONTENTS) if paths else files


def _paths_now(pairs: Mapping[str, Receipt]) -> dict[int, str]:
    return {receipt.file_id: path for path, receipt in pairs.items()}


def _stays(receipt: Receipt | None, path: str, content: Content) -> bool:
    return receipt is not None and receipt.path == path and (receipt.is_of(content) or receipt.is_start_of(content))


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
        self._pairs: Mapping[str, Receipt] = {}
        self._compared: Mapping[str, Content] = {}
        """The files that `_pairs` were found among."""
        self._actions: list[Action] = []
        """All but those of the files that are plainly new, which may be too many for memory."""
        self._result = Diff()

    def run(self) -> Diff:
        files: Mapping[str, Content] = {}
        if self._mapping.mode == "snapshot":
            pairs, _ = self._match(self._files)
            self._absent(self._latest([*self._files, *self._unread], self._receipts, pairs, _paths_now(pairs)))
        else:
            files = self._every_file()
        if self._rules.initialize:
            self._drop_the_rest()
        self._result.actions = paged.collect(self._with_new_files(files), ACTIONS)
        return self._result

    def _with_new_files(self, files: Mapping[str, Content]) -> Iterator[Action]:
        """Adds an action for each of these files that has no receipt, and names the duplicates among them."""
        has_new = any(path not in self._pairs for path in files)
        new = (item for item in paged.sorted_items(files) if item[0] not in self._pairs) if has_new else ()
        additions = (self._addition(path, content, n) for n, (path, content) in enumerate(new, self._next_id))
        path_of = attrgetter("path")
        actions = heapq.merge(additions, sorted(self._actions, key=path_of), key=path_of)
        if self._skipped or not (has_new or any(action.brings_new_content for action in self._actions)):
            return iter(actions)
        duplicates = self._duplicates(files, path_matters=False) if files else {}
        return (
            a._replace(duplicate_of=duplicates[a.path]) if a.path in duplicates and a.brings_new_content else a
            for a in actions
        )

    def _addition(self, path: str, content: Content, action_id: int) -> Action:
        return Action(Kind.ADD, path, Effect.LOAD_WHOLE, "new file", content, self._rules.recipe(path), id=action_id)

    def _match(self, files: Mapping[str, Content]) -> tuple[dict[str, Receipt], list[Receipt]]:
        matching = Matching(files, self._receipts, self._can_move, self._can_return, self._can_be_at)
        return matching.pairs, matching.complete()

    def _can_move(self, receipt: Receipt) -> bool:
        """A file that was gone at the last apply, or that may well still be there, has not been renamed."""
        left_its_path = self._rules.covers(receipt.path) or receipt.path in self._rules.known_absent
        return left_its_path and (receipt.state != "gone" or self._mapping.on_missing == "delete")

    def _can_be_at(self, receipt: Receipt, path: str) -> bool:
        """Where one content comes under many dates, a new date is a new file, though an old one goes as it comes."""
        rules = self._rules
        if not rules.takes_data_from_names or self._mapping.on_missing != "keep" or self._mapping.mode == "snapshot":
            return True
        return self._loaded_copies[receipt.identity] < 2 or rules.recipe(path) == rules.recipe(receipt.path)

    @cached_property
    def _loaded_copies(self) -> Counter[str]:
        return Counter(receipt.identity for receipt in self._receipts)

    def _can_return(self, receipt: Receipt, path: str) -> bool:
        """Where the path shows in the rows, the same content under another name gives other rows."""
        rules = self._rules
        recipe = rules.recipe_of_delivery or rules.recipe
        return rules.follows_gone and recipe(path) == recipe(receipt.path)

    def _duplicates(self, files: Mapping[str, Content], *, path_matters: bool) -> dict[str, str]:
        # A full reload keeps no rows without their file.
        receipts = [
            r
            for r in self._receipts
            if not self._rules.initialize or (r.path in self._files and r.state in CURRENT_STATES)
        ]
        return find_duplicates(files, receipts, self._mapping, path_matters=path_matters)

    def _every_file(self) -> Mapping[str, Content]:
        """Plans all that concerns a receipt or a version. Returns the files that are neither versions nor skipped."""
        files, result = self._files, self._result
        deliveries = self._rules.versions.deliveries(chain(files, self._unread)) if self._mapping.version_of else {}
        if earlier := {path for paths in deliveries.values() for path in paths[:-1]}:
            files = _without(files, earlier)
        if self._mapping.on_duplicate == "skip":
            duplicates = self._duplicates(files, path_matters=self._rules.path_matters)
            self._skipped = {path: first for path, first in duplicates.items() if first not in self._rules.rowless}
            files = _without(files, self._skipped)
            result.ignored = {path: f"same content as {original}" for path, original in self._skipped.items()}
        pairs, loose = self._match(files)
        self._pairs, self._compared = pairs, files
        absent: list[Receipt] = []
        if self._mapping.version_of:
            files, loose, absent = self._versions(deliveries, files, pairs, loose)
        for path, content in files.items() if pairs else ():
            if receipt := pairs.get(path):
                self._file(path, content, receipt)

        moved = {action.moved_from: action.path for action in self._actions if action.moved_from}
        for receipt in loose:
            if receipt.state == "superseded" and receipt.path in moved:
                self._update(receipt, receipt._replace(path=moved[receipt.path]))
            elif receipt.state == "displaced":
                self._drop(Kind.REPLACE, receipt, "another file took its place", _DISPLACED)
            elif receipt.state == "abandoned" and receipt.path in files:
                if receipt.is_start_of(files[receipt.path]):
                    self._drop(Kind.REPLACE, receipt, "an unfinished upload of it", None)
            elif receipt.state not in CURRENT_STATES:
                continue
            elif receipt.path in pairs and receipt.state != "consuming":
                self._displace(receipt, pairs[receipt.path])
            elif receipt.path in self._skipped and receipt.state != "consuming":
                self._became_duplicate(receipt, receipt.path)
            else:
                absent.append(receipt)
        self._absent(absent)
        return files

    def _versions(
        self,
        deliveries: Mapping[str, Sequence[str]],
        files: Mapping[str, Content],
        pairs: Mapping[str, Receipt],
        loose: Sequence[Receipt],
    ) -> tuple[dict[str, Content], list[Receipt], list[Receipt]]:
        """Plans each delivery. Returns the files and loose receipts that are of none, and the absent receipts."""
        delivery_of, now_at = self._rules.versions.delivery_of, _paths_now(pairs)
        loaded: dict[str | None, list[Receipt]] = defaultdict(list)
        for receipt in self._receipts:
            loaded[delivery_of(now_at.get(receipt.file_id, receipt.path))].append(receipt)
        absent = []
        for delivery in sorted(filter(None, {*deliveries, *loaded})):
            absent += self._latest(deliveries.get(delivery, ()), loaded[delivery], pairs, now_at)
        others = {path: content for path, content in files.items() if not delivery_of(path)}
        return others, [receipt for receipt in loose if not delivery_of(receipt.path)], absent

    def _latest(
        self, paths: Sequence[str], receipts: Sequence[Receipt], pairs: Mapping[str, Receipt], now_at: Mapping[int, str]
    ) -> list[Receipt]:
        """Leaves the table with only the latest of these files, which may be one that is gone.

        They are a snapshot's, or the versions of one delivery. Returns the receipt that is absent, if one is.
        """
        rank_of, is_snapshot = self._rules.versions.rank_of, self._mapping.mode == "snapshot"
        last = max(paths, key=rank_of, default=None)
        holder = previous = max(
            receipts,
            key=lambda r: (rank_of(now_at.get(r.file_id, r.path)), r.state in CURRENT_STATES, r.file_id),
            default=None,
        )
        absent = []
        if previous and previous.file_id not in now_at and self._outlasts(previous, last):
            last = previous.path
            absent = [previous] if previous.state in CURRENT_STATES else []
        elif last is None or last not in self._files:
            return []
        else:
            holder = pairs.get(last, previous)
        if self._hold_if_order_is_in_doubt(last, paths, holder, now_at):
            return absent
        if last in paths and last in self._files:
            self._latest_file(last, holder)
        why = "a snapshot holds one file" if is_snapshot else f"an earlier version of {last}"
        self._result.ignored |= {path: f"{last} comes later" for path in paths if path != last}
        self._result.latest |= {path: last for path in paths if path != last}
        for receipt in receipts:
            if receipt is not holder:
                can_be_read = receipt.path in paths and receipt.path != last and receipt.state == "present"
                if receipt.state in CURRENT_STATES and (receipt.path == last or receipt.path in pairs):
                    receipt = self._set_state(receipt, "displaced")
                hold = _FROM_ANOTHER_MODE if is_snapshot else None if can_be_read else _UNREADABLE
                self._drop(Kind.DELETE, receipt, why, hold)
        return absent

    def _latest_file(self, path: str, holder: Receipt | None) -> None:
        if path not in self._skipped:
            if holder:
                self._file(path, self._files[path], holder)
            else:
                self._actions.append(self._addition(path, self._files[path], self._next_id))
        elif holder and not holder.is_of(self._files[path]):
            self._became_duplicate(holder, path)

    def _outlasts(self, receipt: Receipt, last: str | None) -> bool:
        if last is None:
            return True
        rules = self._rules
        is_later = rules.versions.rank_of(receipt.path) > rules.versions.rank_of(last)
        kept = self._mapping.on_missing == "keep" or receipt.state not in ("present", "gone")
        return is_later and kept and not rules.initialize and rules.covers(receipt.path)

    def _hold_if_order_is_in_doubt(
        self, last: str, paths: Sequence[str], holder: Receipt | None, now_at: Mapping[int, str]
    ) -> bool:
        """Holds the one of two files that is not loaded, if their dates may put them the other way round."""
        loaded = [now_at.get(holder.file_id, holder.path)] if holder else []
        if not (doubt := self._rules.versions.doubt_about(last, [*paths, *loaded])):
            return False
        path, other = (doubt.other, last) if last in loaded else (last, doubt.other)
        hold, action = doubt.hold_beside(other), self._load(Kind.REPLACE if holder else Kind.ADD, path, "new file")
        if action:
            self._actions.append(action._replace(receipt=holder, hold=hold, id=self._next_id))
        return action is not None

    def _load(self, kind: Kind, path: str, reason: str) -> Action | None:
        content = self._files.get(path)
        return content and Action(kind, path, Effect.LOAD_WHOLE, reason, content, self._rules.recipe(path))

    def _file(self, path: str, content: Content, receipt: Receipt) -> None:
        rules, result = self._rules, self._result
        recipe = rules.recipe(path)
        same, grew, moved_from = receipt.is_of(content), receipt.is_start_of(content), receipt.path
        forced = rules.initialize or (rules.reloads is not None and rules.reloads(path))
        stale = forced or receipt.recipe != recipe or receipt.file_id in rules.repairs
        if same and receipt.sha256 != content.sha256:
            # The rows of an archive name their member.
            stale = stale or receipt.content.member != content.member
            receipt = self._update(receipt, receipt.with_content(content))
        if same and not stale and moved_from == path and receipt.state != "displaced":
            result.unchanged += 1
            if receipt.state != "present" or receipt.hold or receipt.origin != rules.origin:
                self._found_at(self._update(receipt, holds.with_hold(receipt, None)), path, content)
            return

        moves = (same or grew) and (moved_from != path or receipt.state == "displaced")
        if same or grew:
            receipt = self._found_at(receipt, path, content)
        elif moved_from == path and isinstance(holds.hold_of(receipt), holds.AbsenceHold):
            receipt = self._update(receipt, holds.with_hold(receipt, None).with_state("present"))
        action = Action(Kind.REPLACE, path, Effect.LOAD_WHOLE, "content changed", content, recipe, receipt)

        if same:
            cause = "the target lost some of it" if receipt.expiry is Expiry.LOST else "settings changed"
            reason = "reload asked for" if forced else rules.repairs.get(receipt.file_id, cause)
            action = action._replace(reason=reason, effect=Effect.LOAD_WHOLE if stale else Effect.NOTHING)
        elif grew:
            added = content.unwrapped_size - receipt.content.unwrapped_size
            action = action._replace(reason=f"grew by {phrases.size(added)}" if added > 0 else "grew")
            if receipt.resume and not stale and not content.unwrapped:
                action = action._replace(kind=Kind.EXTEND, effect=Effect.LOAD_TAIL)
        elif self._mapping.mode == "append" and not forced and receipt.state != "gone":
            result.ignored[path] = "changed since it was loaded, and the mode is append"
            return
        elif self._keeps_versions and not (rules.initialize or (forced and self._mapping.mode == "append")):
            action = Action(Kind.ADD, path, Effect.LOAD_WHOLE, "new version", content, recipe, supersedes=receipt)
        elif content.growing:
            # A file that is being written afresh would look cut short.
            result.waiting.append(path)
            return
        elif moved_from != path:
            action = action._replace(reason=f"comes after {moved_from}")
        elif self._was_rotated_away(receipt):
            action = Action(Kind.ADD, path, Effect.LOAD_WHOLE, "new file", content, recipe, supersedes=receipt)
            result.gone.append(receipt)

        if moves:
            also = "" if action.effect is Effect.NOTHING else f"; {'reloads its rows' if same else action.reason}"
            action = action._replace(kind=Kind.MOVE, reason=f"was {moved_from}{also}", moved_from=moved_from)
        if action.receipt and action.effect is Effect.LOAD_WHOLE:
            action = action._replace(hold=self._hold_on_reload(action, receipt, related=same or grew))
        self._actions.append(action._replace(id=self._next_id))

    def _was_rotated_away(self, receipt: Receipt) -> bool:
        """A log that was rotated more than once since the last apply has other content at several of its names."""
        rules = self._rules
        keeps = rules.mapping.on_missing == "keep" and not (
            rules.versions.delivery_of(receipt.path) or rules.initialize
        )
        log = rotated_from(receipt.path)
        # Numbered or dated files that have no live log beside them are deliveries, and may be corrected.
        has_turned = self._is_renewed(log) or log in self._departed or not rules.covers(log)
        is_rotated = has_turned and self._renewed_by_log[log] > 1 and is_reused_by_rotation(receipt.path)
        return keeps and receipt.row_count > 0 and is_rotated

    @cached_property
    def _departed(self) -> set[str]:
        return {receipt.path for receipt in self._receipts if receipt.path not in self._files}

    def _is_renewed(self, path: str) -> bool:
        """Whether a path has another content than was loaded from it."""
        return path in self._compared and not _stays(self._pairs.get(path), path, self._compared[path])

    @cached_property
    def _renewed_by_log(self) -> Counter[str]:
        logs = {rotated_from(receipt.path) for receipt in self._pairs.values()}
        return Counter(log for log in map(rotated_from, filter(self._is_renewed, self._compared)) if log in logs)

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
        if receipt.row_count and is_rotation(newcomer.path, receipt.path):
            self._push_off(receipt)
            return
        size = self._files[receipt.path].unwrapped_size
        is_only_copy = receipt.state == "gone" and receipt.row_count and self._mapping.on_missing == "keep"
        hold = _UNREADABLE if is_only_copy else None
        for table in holds.judged_tables(receipt):
            expected_rows = holds.rows_in(newcomer, table) * size // max(1, newcomer.content.unwrapped_size)
            before = holds.rows_in(receipt, table)
            hold = hold or holds.shrinkage(before, expected_rows, self._mapping.max_shrink_percent, table)
        self._drop(Kind.REPLACE, self._set_state(receipt, "displaced"), f"{newcomer.path} took its place", hold)

    def _push_off(self, receipt: Receipt) -> None:
        """The oldest log of a rotation is gone, though another has its path."""
        if self._mapping.on_missing == "delete":
            self._drop(Kind.DELETE, self._set_state(receipt, "displaced"), "rotated out", None)
        else:
            self._result.gone.append(receipt)
            self._set_state(receipt, "superseded")

    def _became_duplicate(self, receipt: Receipt, path: str) -> None:
        if not self._keeps_versions:
            hold = holds.shrinkage(receipt.row_count, 0, self._mapping.max_shrink_percent)
            self._drop(Kind.REPLACE, receipt, self._result.ignored.pop(path), hold)

    def _absent(self, receipts: Sequence[Receipt]) -> None:
        """Receipts of current paths that no file answers to."""
        deletable, deferred = [], 0
        # Where its rows stay, a revision of half its size would double them.
        largest_successor = self._largest_unread * (2 if self._mapping.on_missing == "keep" else 1)
        for receipt in receipts:
            if receipt.path in self._unread or not self._rules.covers(receipt.path):
                continue
            if receipt.state == "present":
                self._result.went.append(receipt)
            if receipt.state == "consuming":
                may_be_cut = receipt.row_count and not receipt.resume and self._rules.can_be_cut(receipt.path)
                self._set_state(receipt, "abandoned" if may_be_cut else "consumed")
            elif receipt.state == "present" and receipt.size <= largest_successor:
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
        share = f"that makes {absent:,} of the mapping's {phrases.count(total, 'file')}"
        too_many = Hold(HoldCause.ABSENCE, share, _KEEP_THEM)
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
        covered = {action.receipt.file_id for action in self._actions if action.receipt}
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
        self._actions.append(action)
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
        return len(self._actions)

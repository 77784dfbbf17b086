"""Plans the files that have a receipt: unchanged, grown, changed, moved, or in the place of another."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from reconciler import phrases
from reconciler.engine import holds
from reconciler.engine.plan.diff.builder import RELOCATED, UNREADABLE, DiffBuilder
from reconciler.model import Action, Content, Effect, Expiry, Hold, Kind, Receipt, State
from reconciler.order import is_reused_by_rotation, is_rotation, rotated_from


def _stays(receipt: Receipt | None, path: str, content: Content) -> bool:
    return receipt is not None and receipt.path == path and (receipt.is_of(content) or receipt.is_start_of(content))


class PairedFiles:
    def __init__(self, diff: DiffBuilder, pairs: Mapping[str, Receipt], compared: Mapping[str, Content]) -> None:
        """`pairs` were found among the `compared` files. Together they show whether logs have been rotated."""
        self._diff = diff
        self._rules = diff.rules
        self._mapping = diff.mapping
        self._pairs = pairs
        self._compared = compared

    def plan(self, path: str, content: Content, receipt: Receipt) -> None:
        rules, result = self._rules, self._diff.result
        recipe = rules.recipe(path)
        same, grew, moved_from = receipt.is_of(content), receipt.is_start_of(content), receipt.path
        forced = rules.initialize or (rules.reloads is not None and rules.reloads(path))
        stale = forced or receipt.recipe != recipe or receipt.file_id in rules.repairs
        if same and receipt.sha256 != content.sha256:
            # The rows of an archive name their member.
            stale = stale or receipt.content.member != content.member
            receipt = self._diff.update(receipt, receipt.with_content(content))
        if same and not stale and moved_from == path and receipt.state != "displaced":
            result.unchanged += 1
            if receipt.state != "present" or receipt.hold or receipt.origin != rules.origin:
                self._found_at(self._diff.update(receipt, holds.with_hold(receipt, None)), path, content)
            return

        moves = (same or grew) and (moved_from != path or receipt.state == "displaced")
        if same or grew:
            receipt = self._found_at(receipt, path, content)
        elif moved_from == path and isinstance(holds.hold_of(receipt), holds.AbsenceHold):
            receipt = self._diff.update(receipt, holds.with_hold(receipt, None).with_state("present"))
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
        elif self._diff.keeps_versions and not (rules.initialize or (forced and self._mapping.mode == "append")):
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
        self._diff.add(action)

    def _found_at(self, receipt: Receipt, path: str, content: Content) -> Receipt:
        """The receipt's content is at this path, whole or as its beginning."""
        if (receipt.path, receipt.origin) != (path, self._rules.origin):
            stamp = content.stamp if content.sha256 == receipt.sha256 else None
            moved = receipt._replace(path=path, origin=self._rules.origin, stamp=stamp)
            receipt = self._diff.update(receipt, moved.with_state("present"))
        state: State = "consuming" if receipt.state == "consuming" and self._rules.may_be_consumed else "present"
        return self._diff.update(receipt, holds.without_absence(receipt).with_state(state))

    def _hold_on_reload(self, action: Action, receipt: Receipt, *, related: bool) -> Hold | None:
        if receipt.row_count and not related:
            if receipt.origin != self._rules.origin:
                return RELOCATED
            if self._diff.keeps_versions:
                return UNREADABLE
        if self._mapping.mode == "snapshot" and (cut := holds.shrink_hold_of(receipt)) and cut.path != action.path:
            # A later dump may well start with all that was in the one that was cut short.
            return None
        standing = holds.standing_hold(action, self._mapping.max_shrink_percent)
        if standing is None:
            return None
        hold, remembered = standing
        self._diff.update(receipt, holds.with_hold(receipt, remembered))
        return hold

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
        return {receipt.path for receipt in self._diff.receipts if receipt.path not in self._diff.files}

    def _is_renewed(self, path: str) -> bool:
        """Whether a path has another content than was loaded from it."""
        return path in self._compared and not _stays(self._pairs.get(path), path, self._compared[path])

    @cached_property
    def _renewed_by_log(self) -> Counter[str]:
        logs = {rotated_from(receipt.path) for receipt in self._pairs.values()}
        return Counter(log for log in map(rotated_from, filter(self._is_renewed, self._compared)) if log in logs)

    def displace(self, receipt: Receipt, newcomer: Receipt) -> None:
        if self._diff.keeps_versions:
            self._diff.set_state(receipt, "superseded")
            return
        if receipt.row_count and is_rotation(newcomer.path, receipt.path):
            self._push_off(receipt)
            return
        size = self._diff.files[receipt.path].unwrapped_size
        is_only_copy = receipt.state == "gone" and receipt.row_count and self._mapping.on_missing == "keep"
        hold = UNREADABLE if is_only_copy else None
        for table in holds.judged_tables(receipt):
            expected_rows = holds.rows_in(newcomer, table) * size // max(1, newcomer.content.unwrapped_size)
            before = holds.rows_in(receipt, table)
            hold = hold or holds.shrinkage(before, expected_rows, self._mapping.max_shrink_percent, table)
        self._diff.drop(
            Kind.REPLACE, self._diff.set_state(receipt, "displaced"), f"{newcomer.path} took its place", hold
        )

    def _push_off(self, receipt: Receipt) -> None:
        """The oldest log of a rotation is gone, though another has its path."""
        if self._mapping.on_missing == "delete":
            self._diff.drop(Kind.DELETE, self._diff.set_state(receipt, "displaced"), "rotated out", None)
        else:
            self._diff.result.gone.append(receipt)
            self._diff.set_state(receipt, "superseded")

    def became_duplicate(self, receipt: Receipt, path: str) -> None:
        if not self._diff.keeps_versions:
            hold = holds.shrinkage(receipt.row_count, 0, self._mapping.max_shrink_percent)
            self._diff.drop(Kind.REPLACE, receipt, self._diff.result.ignored.pop(path), hold)

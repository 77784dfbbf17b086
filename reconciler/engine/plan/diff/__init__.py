"""From today's files and the receipts to actions. A pure function: it reads nothing and writes nothing."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter

from reconciler import paged
from reconciler.engine.plan.diff.absent import drop_the_rest, plan_absent
from reconciler.engine.plan.diff.builder import Diff, DiffBuilder, Rules
from reconciler.engine.plan.diff.latest import paths_now, plan_latest, plan_versions
from reconciler.engine.plan.diff.paired import PairedFiles
from reconciler.engine.plan.matches import Matching, find_duplicates
from reconciler.model import CURRENT_STATES, Action, Content, Hold, HoldCause, Kind, Receipt
from reconciler.paged import ACTIONS, CONTENTS

__all__ = ["Diff", "Rules", "diff"]

_DISPLACED = Hold(
    HoldCause.DISPLACEMENT,
    "dropping its rows was held",
    "If the file that was renamed over is still wanted, put it back under another name.",
)


def diff(files: Mapping[str, Content], unread: Mapping[str, int], receipts: Sequence[Receipt], rules: Rules) -> Diff:
    """`unread` has the sizes of the files that are there, but whose content is not known."""
    return _Differ(files, unread, receipts, rules).run()


def _without(files: Mapping[str, Content], paths: Collection[str]) -> Mapping[str, Content]:
    return paged.collect_dict((item for item in files.items() if item[0] not in paths), CONTENTS) if paths else files


class _Differ(DiffBuilder):
    """Pairs the files with their receipts, and hands each case to the module that plans it."""

    _pairs: Mapping[str, Receipt] = {}

    def run(self) -> Diff:
        files: Mapping[str, Content] = {}
        if self.mapping.mode == "snapshot":
            pairs, _ = self._match(self.files)
            paired, paths = PairedFiles(self, {}, {}), [*self.files, *self.unread]
            plan_absent(self, plan_latest(self, paired, paths, self.receipts, pairs, paths_now(pairs)))
        else:
            files = self._every_file()
        if self.rules.initialize:
            drop_the_rest(self)
        self.result.actions = paged.collect(self._with_new_files(files), ACTIONS)
        return self.result

    def _with_new_files(self, files: Mapping[str, Content]) -> Iterator[Action]:
        """Adds an action for each of these files that has no receipt, and names the duplicates among them."""
        has_new = any(path not in self._pairs for path in files)
        new = (item for item in paged.sorted_items(files) if item[0] not in self._pairs) if has_new else ()
        additions = (self.addition(path, content, n) for n, (path, content) in enumerate(new, len(self.actions)))
        path_of = attrgetter("path")
        actions = heapq.merge(additions, sorted(self.actions, key=path_of), key=path_of)
        if self.skipped or not (has_new or any(action.brings_new_content for action in self.actions)):
            return iter(actions)
        duplicates = self._duplicates(files, path_matters=False) if files else {}
        return (
            a._replace(duplicate_of=duplicates[a.path]) if a.path in duplicates and a.brings_new_content else a
            for a in actions
        )

    def _match(self, files: Mapping[str, Content]) -> tuple[dict[str, Receipt], list[Receipt]]:
        matching = Matching(files, self.receipts, self._can_move, self._can_return, self._can_be_at)
        return matching.pairs, matching.complete()

    def _can_move(self, receipt: Receipt) -> bool:
        """A file that was gone at the last apply, or that may well still be there, has not been renamed."""
        left_its_path = self.rules.covers(receipt.path) or receipt.path in self.rules.known_absent
        return left_its_path and (receipt.state != "gone" or self.mapping.on_missing == "delete")

    def _can_be_at(self, receipt: Receipt, path: str) -> bool:
        """Where one content comes under many dates, a new date is a new file, though an old one goes as it comes."""
        rules = self.rules
        if not rules.takes_data_from_names or self.mapping.on_missing != "keep" or self.mapping.mode == "snapshot":
            return True
        return self._loaded_copies[receipt.identity] < 2 or rules.recipe(path) == rules.recipe(receipt.path)

    @cached_property
    def _loaded_copies(self) -> Counter[str]:
        return Counter(receipt.identity for receipt in self.receipts)

    def _can_return(self, receipt: Receipt, path: str) -> bool:
        """Where the path shows in the rows, the same content under another name gives other rows."""
        rules = self.rules
        recipe = rules.recipe_of_delivery or rules.recipe
        return rules.follows_gone and recipe(path) == recipe(receipt.path)

    def _duplicates(self, files: Mapping[str, Content], *, path_matters: bool) -> dict[str, str]:
        # A full reload keeps no rows without their file.
        receipts = [
            r
            for r in self.receipts
            if not self.rules.initialize or (r.path in self.files and r.state in CURRENT_STATES)
        ]
        return find_duplicates(files, receipts, self.mapping, path_matters=path_matters)

    def _every_file(self) -> Mapping[str, Content]:
        """Plans all that concerns a receipt or a version. Returns the files that are neither versions nor skipped."""
        files, result = self.files, self.result
        deliveries = self.rules.versions.deliveries(chain(files, self.unread)) if self.mapping.version_of else {}
        if earlier := {path for paths in deliveries.values() for path in paths[:-1]}:
            files = _without(files, earlier)
        if self.mapping.on_duplicate == "skip":
            duplicates = self._duplicates(files, path_matters=self.rules.path_matters)
            self.skipped = {path: first for path, first in duplicates.items() if first not in self.rules.rowless}
            files = _without(files, self.skipped)
            result.ignored = {path: f"same content as {original}" for path, original in self.skipped.items()}
        pairs, loose = self._match(files)
        self._pairs, paired = pairs, PairedFiles(self, pairs, files)
        absent: list[Receipt] = []
        if self.mapping.version_of:
            files, loose, absent = plan_versions(self, paired, deliveries, files, pairs, loose)
        for path, content in files.items() if pairs else ():
            if receipt := pairs.get(path):
                paired.plan(path, content, receipt)

        moved = {action.moved_from: action.path for action in self.actions if action.moved_from}
        for receipt in loose:
            if receipt.state == "superseded" and receipt.path in moved:
                self.update(receipt, receipt._replace(path=moved[receipt.path]))
            elif receipt.state == "displaced":
                self.drop(Kind.REPLACE, receipt, "another file took its place", _DISPLACED)
            elif receipt.state == "abandoned" and receipt.path in files:
                if receipt.is_start_of(files[receipt.path]):
                    self.drop(Kind.REPLACE, receipt, "an unfinished upload of it", None)
            elif receipt.state not in CURRENT_STATES:
                continue
            elif receipt.path in pairs and receipt.state != "consuming":
                paired.displace(receipt, pairs[receipt.path])
            elif receipt.path in self.skipped and receipt.state != "consuming":
                paired.became_duplicate(receipt, receipt.path)
            else:
                absent.append(receipt)
        plan_absent(self, absent)
        return files

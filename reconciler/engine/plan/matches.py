"""Pairs files with receipts, and finds the files whose content another file has."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from reconciler.engine.read.hashes import EarlierContent
from reconciler.model import CURRENT_STATES, Content, Receipt
from reconciler.spec import models


class Matching:
    """Pairs by path and content first, then by content or prefix under another path, and last by path alone."""

    def __init__(
        self, files: Mapping[str, Content], receipts: Sequence[Receipt], can_move: Callable[[Receipt], bool]
    ) -> None:
        self._files = files
        self._current = current = {r.path: r for r in receipts if r.state in CURRENT_STATES}
        self.pairs = {
            path: receipt
            for path, content in files.items()
            if (receipt := current.get(path)) is not None and receipt.sha256 == content.sha256
        }
        self._open = sorted(files.keys() - self.pairs.keys())
        pairs = self.pairs
        self._loose = {r.file_id: r for r in sorted(r for r in receipts if pairs.get(r.path) is not r)}
        self._can_move = can_move

        self._pair_elsewhere(lambda content: (content.sha256,))
        self._pair_in_place(lambda receipt, content: receipt.row_count > 0 and receipt.sha256 in content.grew_from)

    def possible_prefixes(self) -> dict[str, set[EarlierContent]]:
        """What each unpaired file has to be compared with before `complete` can tell whether it moved and grew."""
        by_head: dict[int | None, set[EarlierContent]] = defaultdict(set)
        for receipt in self._movable():
            by_head[receipt.head].add(EarlierContent(receipt.size, receipt.sha256))
        return {
            path: {e for head in {None, content.head} for e in by_head.get(head, ()) if e.size < content.size}
            for path in self._open
            for content in [self._files[path]]
        }

    def complete(self) -> list[Receipt]:
        """Finish `pairs`, and return the receipts that no file answers to."""
        self._pair_elsewhere(lambda content: reversed(content.grew_from))
        # Other content at the path of a file that was being consumed is a new file.
        self._pair_in_place(
            lambda receipt, content: receipt.state != "consuming" or receipt.sha256 in content.grew_from
        )
        return list(self._loose.values())

    def _movable(self) -> list[Receipt]:
        with_data = (r for r in self._loose.values() if r.row_count + r.rejected_count)
        return [r for r in with_data if r.state in (*CURRENT_STATES, "displaced") and self._can_move(r)]

    def _pair_elsewhere(self, hashes_of: Callable[[Content], Iterable[str]]) -> None:
        waiting: dict[str, deque[Receipt]] = defaultdict(deque)
        if self._open:
            for receipt in self._movable():
                waiting[receipt.sha256].append(receipt)
        if waiting:
            for path in self._open:
                if queue := next((waiting[h] for h in hashes_of(self._files[path]) if waiting.get(h)), None):
                    self.pairs[path] = self._loose.pop(queue.popleft().file_id)
        self._open = [path for path in self._open if path not in self.pairs]

    def _pair_in_place(self, fits: Callable[[Receipt, Content], bool]) -> None:
        for path in self._open:
            receipt = self._current.get(path)
            if receipt and receipt.file_id in self._loose and fits(receipt, self._files[path]):
                self.pairs[path] = self._loose.pop(receipt.file_id)
        self._open = [path for path in self._open if path not in self.pairs]


def find_duplicates(
    files: Mapping[str, Content], receipts: Sequence[Receipt], mapping: models.Mapping, *, path_matters: bool
) -> dict[str, str]:
    """For each duplicate, the path under which its content counts.

    That is where it is loaded already, unless the path shows in the rows: then it is the shortest path,
    as in a fresh load, since a copy's name is the original's with something added.
    """
    current = {receipt.path: receipt for receipt in receipts if receipt.state in CURRENT_STATES}
    kept = {r.sha256: r.path for r in receipts if r.row_count and _stays_without_file(r, files, mapping)}
    copies: dict[str, list[str]] = defaultdict(list)
    # Counted first, as a list for each of a million files would be the peak of a plan's memory.
    shared = {sha256 for sha256, count in Counter(c.sha256 for c in files.values()).items() if count > 1}
    for path, content in files.items():
        if content.sha256 not in shared and content.sha256 not in kept:
            continue
        receipt = current.get(path)
        never_loads = mapping.mode == "append" and receipt and receipt.sha256 != content.sha256
        if content.size and not never_loads:
            copies[content.sha256].append(path)

    duplicates = {}
    for sha256, paths in copies.items():
        if len(paths) == 1 and sha256 not in kept:
            continue
        loaded = [path for path in paths if path in current and current[path].sha256 == sha256]
        if loaded and not current[loaded[0]].row_count:
            continue
        if sha256 in kept and not loaded:
            original = kept[sha256]
        else:
            original = min(
                paths if path_matters else loaded or [p for p in paths if p in current] or paths,
                key=lambda p: (len(p), p),
            )
        duplicates.update({path: original for path in paths if path != original or (sha256 in kept and not loaded)})
    return duplicates


def _stays_without_file(receipt: Receipt, files: Mapping[str, Content], mapping: models.Mapping) -> bool:
    if receipt.state == "gone":
        return mapping.on_missing == "keep" and receipt.path not in files
    if receipt.state == "consuming":
        return receipt.path not in files
    return receipt.state in ("consumed", "abandoned", "superseded")

"""Pairs files with receipts: by path and content, then by content or prefix under another path, then by path."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from reconciler.engine.read.fingerprints import Earlier
from reconciler.model import CURRENT_STATES, Content, Receipt


class Matching:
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

    def possible_prefixes(self) -> dict[str, set[Earlier]]:
        """What each unpaired file has to be compared with before `complete` can tell whether it moved and grew."""
        by_head: dict[int | None, set[Earlier]] = defaultdict(set)
        for receipt in self._movable():
            by_head[receipt.head].add(Earlier(receipt.size, receipt.sha256))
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
        for receipt in self._movable() if self._open else ():
            waiting[receipt.sha256].append(receipt)
        for path in self._open if waiting else ():
            if queue := next((waiting[h] for h in hashes_of(self._files[path]) if waiting.get(h)), None):
                self.pairs[path] = self._loose.pop(queue.popleft().file_id)
        self._open = [path for path in self._open if path not in self.pairs]

    def _pair_in_place(self, fits: Callable[[Receipt, Content], bool]) -> None:
        for path in self._open:
            receipt = self._current.get(path)
            if receipt and receipt.file_id in self._loose and fits(receipt, self._files[path]):
                self.pairs[path] = self._loose.pop(receipt.file_id)
        self._open = [path for path in self._open if path not in self.pairs]

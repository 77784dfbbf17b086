"""Pairs files with receipts, and finds the files whose content another file has."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from reconciler import paged
from reconciler.engine.read.hashes import EarlierContent, EarlierContents
from reconciler.model import CURRENT_STATES, Content, Expiry, Receipt
from reconciler.spec import models


class Matching:
    """Pairs by path and content first, then by content or prefix under another path, and last by path alone."""

    def __init__(
        self,
        files: Mapping[str, Content],
        receipts: Sequence[Receipt],
        can_move: Callable[[Receipt], bool],
        can_return: Callable[[Receipt, str], bool] = lambda *_: False,
        can_be_at: Callable[[Receipt, str], bool] = lambda *_: True,
    ) -> None:
        """`can_return` tells whether a gone file that cannot move may yet have come back, unchanged, at a path.

        `can_be_at` tells whether a file that can move is the one that has its content at a path.
        """
        self._files = files
        self._count = len(files)
        self._current = current = {r.path: r for r in receipts if r.state in CURRENT_STATES}
        self.pairs = {
            path: receipt
            for path, content in (files.items() if current else ())
            if (receipt := current.get(path)) is not None and receipt.sha256 == content.sha256
        }
        pairs = self.pairs
        self._open = paged.collect(paged.sort(paged.keys_not_in(files, pairs)))
        self._loose = {r.file_id: r for r in sorted(r for r in receipts if pairs.get(r.path) is not r)}
        self._can_move = can_move

        self._pair_in_place(Receipt.is_of)
        self._pair_elsewhere(lambda content: (content.sha256, content.identity), self._movable, can_be_at)
        self._pair_in_place(lambda receipt, content: receipt.row_count > 0 and receipt.is_start_of(content))
        self._can_return = can_return

    @property
    def unpaired(self) -> Sequence[str]:
        return self._open

    def possible_prefixes(self) -> Callable[[Content], EarlierContents]:
        """What an unpaired file has to be compared with before `complete` can tell whether it moved and grew."""
        by_head: dict[int | None, set[EarlierContent]] = defaultdict(set)
        for receipt in self._movable():
            inside = receipt.unwrapped or receipt
            by_head[inside.head].add(EarlierContent(inside.size, inside.sha256))
        # A short content has no head, so any file may start with it.
        short, nothing = EarlierContents(by_head.pop(None, ())), EarlierContents()
        prepared: dict[int | None, EarlierContents] = {head: short.with_others(own) for head, own in by_head.items()}

        def prefixes_of(content: Content) -> EarlierContents:
            earlier = prepared.get(content.head, short)
            return earlier if earlier.sizes and earlier.sizes[0] < content.size else nothing

        return prefixes_of

    def possible_contents(self) -> dict[int | None, set[EarlierContent]]:
        """By their heads, the contents that an unpaired file may hold or start with, once it is unwrapped."""
        by_head: dict[int | None, set[EarlierContent]] = defaultdict(set)
        for receipt in self._loose.values():
            inside = receipt.unwrapped or receipt
            # A short content has no head, so every file would have to be unwrapped for its sake.
            if receipt.row_count and (inside.head is not None or self._can_move(receipt)):
                by_head[inside.head].add(EarlierContent(inside.size, inside.sha256))
        return by_head

    def complete(self) -> list[Receipt]:
        """Finish `pairs`, and return the receipts that no file answers to."""
        self._pair_elsewhere(lambda content: reversed(content.grew_from), self._movable)
        self._pair_elsewhere(lambda content: (content.sha256, content.identity), self._gone, self._can_return)
        self._pair_elsewhere(lambda content: (content.sha256, content.identity), self._lost, self._is_free)
        # Other content at the path of a file that was being consumed is a new file.
        self._pair_in_place(lambda receipt, content: receipt.state != "consuming" or receipt.is_start_of(content))
        return list(self._loose.values())

    def _movable(self) -> list[Receipt]:
        with_data = (r for r in self._loose.values() if r.row_count + r.rejected_count)
        return [r for r in with_data if r.state in (*CURRENT_STATES, "displaced") and self._can_move(r)]

    def _gone(self) -> list[Receipt]:
        return [r for r in self._loose.values() if r.state == "gone" and r.row_count]

    def _lost(self) -> list[Receipt]:
        """A consumed file that is sent again mends the rows that the target has lost of it."""
        return [r for r in self._loose.values() if r.state in ("consumed", "abandoned") and r.expiry is Expiry.LOST]

    def _is_free(self, receipt: Receipt, path: str) -> bool:
        return path not in self._current and (path == receipt.path or self._can_return(receipt, path))

    def _pair_elsewhere(
        self,
        hashes_of: Callable[[Content], Iterable[str]],
        receipts: Callable[[], Sequence[Receipt]],
        fits: Callable[[Receipt, str], bool] = lambda *_: True,
    ) -> None:
        waiting: dict[str, deque[Receipt]] = defaultdict(deque)
        for receipt in receipts() if self._open else ():
            for sha256 in {receipt.sha256, receipt.identity}:
                waiting[sha256].append(receipt)
        for path in self._open if waiting else ():
            for queue in filter(None, map(waiting.get, hashes_of(self._files[path]))):
                while queue and queue[0].file_id not in self._loose:
                    queue.popleft()
                if found := next((r for r in queue if r.file_id in self._loose and fits(r, path)), None):
                    self.pairs[path] = self._loose.pop(found.file_id)
                    break
        self._drop_paired()

    def _pair_in_place(self, fits: Callable[[Receipt, Content], bool]) -> None:
        for path in self._open if self._loose else ():
            receipt = self._current.get(path)
            if receipt and receipt.file_id in self._loose and fits(receipt, self._files[path]):
                self.pairs[path] = self._loose.pop(receipt.file_id)
        self._drop_paired()

    def _drop_paired(self) -> None:
        if len(self._open) + len(self.pairs) > self._count:
            self._open = paged.collect(path for path in self._open if path not in self.pairs)


def find_duplicates(
    files: Mapping[str, Content], receipts: Sequence[Receipt], mapping: models.Mapping, *, path_matters: bool
) -> dict[str, str]:
    """For each duplicate, the path under which its content counts.

    That is where it is loaded already, unless the path shows in the rows: then it is the shortest path,
    as in a fresh load, since a copy's name is the original's with something added.
    """
    current = {receipt.path: receipt for receipt in receipts if receipt.state in CURRENT_STATES}
    extended = {sha256 for content in (files.values() if receipts else ()) for sha256 in content.grew_from}
    kept = {
        sha256: receipt.path
        for receipt in receipts
        if receipt.row_count and _stays_without_file(receipt, files, mapping, extended)
        for sha256 in (receipt.sha256, receipt.identity)
    }
    copies: dict[str, list[str]] = defaultdict(list)
    shared = paged.repeated(content.identity for content in files.values())
    for path, content in files.items() if shared or kept else ():
        sha256 = content.sha256 if content.sha256 in kept else content.identity
        if sha256 not in shared and sha256 not in kept:
            continue
        receipt = current.get(path)
        never_loads = mapping.mode == "append" and receipt and not receipt.is_of(content)
        if content.size and not never_loads:
            copies[sha256].append(path)

    duplicates = {}
    for sha256, paths in copies.items():
        if len(paths) == 1 and sha256 not in kept:
            continue
        loaded = [path for path in paths if path in current and current[path].is_of(files[path])]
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


def _stays_without_file(
    receipt: Receipt, files: Mapping[str, Content], mapping: models.Mapping, extended: Collection[str]
) -> bool:
    if receipt.state == "gone":
        return mapping.on_missing == "keep" and receipt.path not in files
    if receipt.state == "consuming":
        return receipt.path not in files and receipt.identity not in extended
    return receipt.state == "superseded" or (
        receipt.state in ("consumed", "abandoned") and receipt.expiry is not Expiry.LOST
    )

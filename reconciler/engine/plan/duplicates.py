"""Files whose content another file has."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from reconciler.model import CURRENT_STATES, Content, Receipt
from reconciler.spec import models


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

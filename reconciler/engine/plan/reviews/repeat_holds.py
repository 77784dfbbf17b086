"""Words the holds on files that would double rows: what was seen, what it would cost, and what settles it."""

from __future__ import annotations

import posixpath
from typing import TYPE_CHECKING

from reconciler import phrases
from reconciler.engine.entries import removal_command
from reconciler.engine.plan.compared_files import ComparedFile
from reconciler.model import Hold, HoldCause
from reconciler.order import natural_key, version_pattern

if TYPE_CHECKING:
    from reconciler.engine.plan.reviews.shared_rows import SharedRows

_OR_LOAD = "If such rows are meant to repeat, set on_duplicate: load."
_REMOVE_OR_SKIP = "Remove the copy, or set on_duplicate: skip, which ignores exact copies but holds no revision."


def of_copy(new: ComparedFile, original: ComparedFile, rows: int) -> Hold:
    """For a file with the very content of another of its mapping."""
    cost = f", and would double its {phrases.count(rows, 'row')}" if rows else ""
    return _of_same_content(f"it has the same content as {_named(new, original)}{cost}")


def _of_same_content(reason: str) -> Hold:
    return Hold(HoldCause.DUPLICATE, reason, f"{_REMOVE_OR_SKIP} {_OR_LOAD}")


def of_rows(new: ComparedFile, earlier: ComparedFile, shared: SharedRows) -> Hold:
    rows, other = phrases.count(shared.of, "row"), _named(new, earlier)
    if not shared.is_same:
        part = "all" if shared.rows >= shared.of else f"{shared.rows:,} of"
        about = ("nearly " if part == "all" else "about ") if shared.is_estimate else ""
        reason = f"it repeats {about}{part} the {rows} of {other}, and would double them"
        return Hold(HoldCause.REVISION, reason, _remedy(new, earlier))
    if new.mapping == earlier.mapping and new.content.identity == earlier.content.identity:
        return _of_same_content(f"it has the same content as {other}, and would double its {rows}")
    return Hold(HoldCause.DUPLICATE, f"it has the same {rows} as {other}, and would double them", _remedy(new, earlier))


def _named(new: ComparedFile, earlier: ComparedFile) -> str:
    if new.mapping != earlier.mapping:
        return f'{earlier.path} of "{earlier.mapping}"'
    return "an earlier file of this name" if new.path == earlier.path else earlier.path


def _remedy(new: ComparedFile, earlier: ComparedFile) -> str:
    if new.mapping != earlier.mapping:
        return f'Leave it out of "{new.mapping}" with files or exclude. {_OR_LOAD}'
    return f"{_as_a_correction(new, earlier)} {_OR_LOAD}"


def _as_a_correction(new: ComparedFile, earlier: ComparedFile) -> str:
    mapping, by_name = new.plan.feed.mapping, new.plan.feed.source_options.has_delivery_folders
    own, other = (posixpath.basename(file.path) if by_name else file.path for file in (new, earlier))
    name = "PATH" if "/" in own else "FILE"
    if new.path == earlier.path:
        if mapping.mode == "replace" and not mapping.version_of:
            return f"If a name that is sent again is a correction, set version_of: ${{{name}}}."
        # Both exclude and destroy would take the other deliveries of this name too.
        return "If it is not wanted, remove it from the source."
    # An earlier version would be ignored, and the rows that it was meant to correct would stay.
    is_later = natural_key(new.path) > natural_key(earlier.path)
    is_beside = posixpath.dirname(own) == posixpath.dirname(other)
    can_replace = mapping.mode == "replace" and is_later and is_beside
    if can_replace and own != other and (pattern := version_pattern(own, other)):
        if mapping.version_of:
            return "If it is a correction, widen version_of so that it gives both names one value."
        return f"If it is a correction, set version_of: ${{{name}?match('{pattern}')}}."
    command = removal_command(earlier.mapping, earlier.path)
    is_there = earlier.receipt is None or earlier.receipt.state == "present"
    steps = f"remove that from the source and run {command}" if is_there else f"run {command}"
    remedy = f"If it is not wanted, exclude it. If it replaces {earlier.path}, {steps}."
    if can_replace and own == other and not mapping.version_of:
        return f"If each file of this name replaces the one before, set version_of: ${{FILE}}. {remedy}"
    return remedy


def of_mended_rejects(mended: str, rows: int, mapping: str) -> Hold:
    return Hold(
        HoldCause.REVISION,
        f"it would now load {phrases.count(rows, 'row')} that it had rejected, and {mended} has loaded them since",
        f"Remove that file from the source, and take its rows back with {removal_command(mapping, mended)}.",
    )

"""Report entries for actions and faults."""

import shlex
from collections.abc import Mapping, Sequence

from reconciler.engine.mappings import Feed
from reconciler.engine.report import Entry
from reconciler.errors import FileError, ReconcilerError, RefusedError
from reconciler.model import Action, Content, Effect, Receipt, TableCounts
from reconciler.sources.selection import literal_glob
from reconciler.spec.project import Project


def of_action(
    action: Action,
    rows: int | None = None,
    rejected: int | None = None,
    tables: Mapping[str, TableCounts] | None = None,
) -> Entry:
    content, receipt = action.content, action.receipt or action.supersedes
    removes = action.receipt if action.effect in (Effect.LOAD_WHOLE, Effect.DROP) else None
    return Entry(
        action.path,
        action.full_reason,
        action.kind.value,
        action.moved_from,
        action.duplicate_of,
        content.sha256 if content else None,
        content.size if content else None,
        f"{receipt.sha256[:16]}-{receipt.recipe}-{receipt.row_count}" if receipt else None,
        removes.row_count if removes else None,
        rows,
        rejected or None,
        remedy=(action.hold.remedy or None) if action.hold else None,
        cause=action.hold.cause.name.lower() if action.hold else None,
        recipe=action.recipe or None,
        diff=action.diff,
        tables=counts_as_json(tables) if tables else None,
    )


def counts_as_json(tables: Mapping[str, TableCounts]) -> dict[str, dict[str, int]]:
    return {name: {"rows": own.rows, "rejected_rows": own.rejected} for name, own in tables.items()}


def of_consumed(feed: Feed, path: str, content: Content) -> Entry:
    return Entry(
        path,
        "after: move_to" if feed.mapping.after and feed.mapping.after.move_to else "after: delete",
        sha256=content.sha256,
    )


def removal_command(mapping: str, path: str) -> str:
    return f"`reconciler destroy {shlex.quote(mapping)} --file {shlex.quote(literal_glob(path))}`"


def unselected_note(feed: Feed, receipts: Sequence[Receipt]) -> str:
    first, *others = receipts
    if not others:
        command = removal_command(feed.name, first.path)
        return f"1 loaded file is no longer selected, and stays in the target until {command}"
    return (
        f"{len(receipts):,} loaded files are no longer selected, and stay in the target until "
        f"{removal_command(feed.name, 'GLOB')}. `reconciler drift` lists them"
    )


def printable(path: str) -> str:
    """A name that is not UTF-8 has to be shown, stored and put in JSON all the same."""
    return path.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def place_in_file(entry: Entry) -> list[str]:
    place = [f'in "{entry.part}"'] if entry.part else []
    if entry.line:
        place.append(f"{entry.line_is or 'line'} {entry.line}")
    if entry.table:
        place.append(f'table "{entry.table}"')
    if entry.column:
        place.append(f'column "{entry.column}"')
    return place


def fault_text(entry: Entry) -> str:
    """Returns the place in the file and the reason, without the file's path."""
    return ": ".join(filter(None, (", ".join(place_in_file(entry)), entry.reason)))


def of_fault(project: Project, mapping: str, path: str, error: ReconcilerError) -> Entry:
    path = printable(path)
    reason, remedy = project.redact(error.message), project.redact(error.remedy)
    if isinstance(error, RefusedError):
        return Entry(path, reason, line=error.line, column=error.column, remedy=remedy or None)
    if not isinstance(error, FileError):
        return Entry(path, reason, remedy=remedy or None)
    if remedy and error.setting:
        output = project.outputs_of(mapping).get(error.table or "")
        setting = output.place_of(error.setting) if output else error.setting
        advice, _, rest = remedy.partition("\n\n")
        remedy = f"{advice.removesuffix('.')} ({project.where(mapping, setting, path)}).\n{rest}"
    value = error.value and project.redact(error.value)
    return Entry(
        path,
        reason,
        part=error.part,
        line=error.line,
        line_is=None if error.counts == "line" else error.counts,
        column=error.column,
        value=value,
        remedy=remedy.strip() or None,
        table=error.table,
    )

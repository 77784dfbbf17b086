"""Commits to a lake, whose tables cannot share one.

1. Stage each table's new rows.
2. Replace the head, on the condition that nobody else has. It lists the steps, and this is the commit point.
3. Withdraw the changing files' rows from tables that are parents.
4. Take each step: one commit of the table's own, which has the head's number. Children come first and receipts last.

Anyone may take the steps that a crash left, even at the same time as another, as a table takes each number once.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

from reconciler.errors import StalePlanError, TargetError
from reconciler.model import FILE_ID
from reconciler.targets.lakes.base import Lake, LakeTable, Write
from reconciler.targets.lakes.foreign import with_foreign_values
from reconciler.targets.lakes.head import META, RECEIPTS, REJECTS, Head, Step
from reconciler.targets.lakes.snapshot import Snapshot, fetch_staged, ids_in
from reconciler.targets.lakes.staged import Staged

_ATTEMPTS = 10


class _Finished(Exception):
    """Another apply has finished the commit, and gone on."""


def stale(lake: Lake) -> StalePlanError:
    return StalePlanError(f"{lake.name} was changed by another apply, or rolled back, meanwhile.", "Apply again.")


def _busy(lake: Lake, table: str) -> TargetError:
    return TargetError(f'another program keeps committing to "{table}" in {lake.name}.', "Apply again.")


def _version(table: LakeTable | None) -> object:
    return table and table.version


def publish(before: Snapshot, head: Head) -> None:
    lake, found = before.lake, before
    for _ in range(_ATTEMPTS):
        try:
            return lake.write(META, found.meta, Write(head.as_row(), "", None, None, head.number, head.number))
        except TargetError:
            tried, found = found, Snapshot(lake)
            if _version(found.meta) == _version(tried.meta):
                raise
        # The answer may have been lost, or someone may only have compacted the table.
        if found.head.generation == head.generation:
            return None
        if found.head.generation != before.head.generation:
            raise stale(lake)
    raise _busy(lake, META)


def finish(lake: Lake, head: Head, at_hand: Mapping[str, Staged]) -> None:
    """`at_hand` has the staged rows, by table, that need not be fetched."""
    try:
        for step in reversed(head.steps):
            if step.withdrawn:
                _withdraw(lake, head, step)
        for step in head.steps:
            if step.staged:
                _replace(lake, head, step, at_hand)
            else:
                _drop(lake, head, step)
    except _Finished:
        return
    except TargetError as error:
        remedy = f"{error.remedy} The next apply finishes the commit.".strip()
        raise TargetError(f"the last commit is not finished: {error.message}", remedy) from error
    sweep(lake, head.number)


def _is_superseded(lake: Lake, head: Head) -> bool:
    meta = lake.open(META)
    return meta is None or meta.written != head.number


def _drop(lake: Lake, head: Head, step: Step) -> None:
    """If others have added rows since the step was worked out, the table stays and loses only ours."""

    def files_in(table: LakeTable) -> set[int | None]:
        return ids_in(table.scan([FILE_ID], FILE_ID, None))

    def ours(ids: set[int | None]) -> set[int]:
        return {file_id for file_id in ids if file_id and 0 < file_id < head.next_file_id}

    def is_wanted(table: LakeTable) -> bool:
        if str(table.version) == step.version:
            return False
        return not table.written or (ids := files_in(table)) != ours(ids)

    def write(table: LakeTable | None, mark: int | None) -> None:
        if table:
            nothing, ids = table.schema.empty_table(), sorted(ours(files_in(table)))
            lake.write(step.table, table, Write(nothing, FILE_ID, ids, None, head.number, head.number))

    if _is_superseded(lake, head):
        raise _Finished
    if not lake.drop(step.table, step.version, is_wanted) and (table := lake.open(step.table)) and table.written:
        _once(lake, head, step, head.number, write)


def _withdraw(lake: Lake, head: Head, step: Step) -> None:
    def write(table: LakeTable | None, mark: int | None) -> None:
        if table:
            nothing = table.schema.empty_table()
            lake.write(step.table, table, Write(nothing, step.id_column, step.withdrawn, None, head.number - 1, mark))

    _once(lake, head, step, head.number - 1, write)


def _replace(lake: Lake, head: Head, step: Step, at_hand: Mapping[str, Staged]) -> None:
    def write(table: LakeTable | None, mark: int | None) -> None:
        staged = at_hand.get(step.table) or fetch_staged(lake, step.staged or ())
        rows = with_foreign_values(head, step, table, staged) if table else staged
        mark = head.number if step.cleared is None else mark
        lake.write(
            step.table,
            table,
            Write(rows, step.id_column, step.cleared, step.partition_by, head.number, mark, step.renames),
        )

    _once(lake, head, step, head.number, write)


def _once(
    lake: Lake, head: Head, step: Step, number: int, write: Callable[[LakeTable | None, int | None], None]
) -> None:
    """Has the table written unless it has this number, and again if another program's commit came in between."""
    table = lake.open(step.table)
    for _ in range(_ATTEMPTS):
        if table and table.written >= number:
            return None
        if table is None and _is_superseded(lake, head):
            raise _Finished
        if table and not table.written:
            raise TargetError(f'"{step.table}" in {lake.name} was not made by reconciler.', "Rename it or drop it.")
        mark = table.mark() if table else 0
        # If the table was rolled back or dropped meanwhile, or has lost its history, it has to go on saying so.
        is_unchecked = table is not None and step.table not in (RECEIPTS, REJECTS) and not table.has_history()
        try:
            if mark not in (step.base, head.number - 1):
                return write(table, min(mark, step.base))
            return write(table, None if is_unchecked else number)
        except TargetError:
            tried, table = table, lake.open(step.table)
            if _version(table) == _version(tried):
                raise
    raise _busy(lake, step.table)


def sweep(lake: Lake, number: int) -> None:
    """Removes what was staged for the commits up to this one. What cannot be removed now is tried again next time."""
    with suppress(TargetError):
        staging = lake.staging()
        for name in staging.names():
            if (own := name.partition("-")[0]).isdecimal() and int(own) <= number:
                staging.remove(name)

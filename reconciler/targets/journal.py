"""Journaled commits, for a store in which DDL commits by itself or tables cannot share a commit.

1. Stage the rows where no reader looks.
2. Prepare each table: do all that could be refused, without changing a row.
3. Record the intent together with the receipts. This is the commit point.
4. Replace the files' rows, one table at a time. A parent loses its old rows first and gets its new ones last.
5. Confirm, which removes the intent.

A crash before step 3 leaves only staged rows to discard. After it, `recover` repeats steps 4 and 5.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import orjson

from reconciler.errors import RefusedError, TargetError
from reconciler.model import Commit, Receipt, Reject, Table
from reconciler.targets.cluster_tasks import new_generation
from reconciler.targets.purges import Purge
from reconciler.targets.renames import Renames

if TYPE_CHECKING:
    import pyarrow as pa


class Replacement(NamedTuple):
    """One table's part of a commit: these rows go, and the staged rows come. Doing it twice does no harm."""

    table: str
    files: Collection[int]
    """The files that lose all their rows."""
    tails: Mapping[int, int]
    """For each file that is extended, the first new line. Rows from there on are those of an earlier attempt."""
    drop_if_empty: bool
    prepared: Any = None
    """What the store's `prepare` returned."""
    merged: Any = None
    """What the store's `prepare_merges` found that has to change in the merged table over these rows."""


class TableStore(Protocol):
    """What the journal needs of a target. During an intent, the target reports its tables as they will be."""

    def stage_shape(self, table: Table, *, lossy: bool) -> None: ...

    def stage_purge(self, purge: Purge) -> None:
        """The table is rebuilt without the values, and the rejects lose their text with the intent."""

    def stage_renames(self, table: str, renames: Renames) -> None:
        """The table is rebuilt with the new names."""

    def restore_types(self, table: str) -> None:
        """Lets the next shape undo someone else's change of a column's type."""

    def merge_again(self, table: str) -> None:
        """Has all the rows of a merged table picked afresh."""

    def stage_rows(self, table: str, rows: pa.RecordBatch) -> None: ...

    def stage_rejects(self, rejects: Sequence[Reject]) -> None: ...

    def unstage(self, table: str, file_ids: Collection[int]) -> None:
        """Removes these files' staged rows and rejects."""

    def first_staged_lines(self, table: str) -> Mapping[int, int]: ...

    def last_stored_lines(self, table: str, file_ids: Collection[int]) -> Mapping[int, int]: ...

    def prepare(self, replacement: Replacement) -> Any:
        """Raises if the replacement would be refused. Returns what `replace` needs to know, as data for JSON."""

    def prepare_merges(self, replacements: Sequence[Replacement], commit: Commit) -> Sequence[Replacement]:
        """Prepares the merged tables, by the rule in `merging`, once all the rows are prepared.

        Returns the replacements with their `merged`, and new ones for tables that change though their rows do not.
        """

    def record_intent(self, intent: str, commit: Commit, cleared: Collection[int]) -> None:
        """Stores the intent, the receipts, the rejects and the generation in one durable step.

        The old rejects of the cleared files go. Raises `StalePlanError` if the generation has changed.
        """

    def read_intent(self) -> str | None: ...

    def withdraw(self, replacement: Replacement) -> None:
        """If the table is a parent, takes the rows that `replace` will remove out of sight, in one durable step.

        Then no reader finds a parent without its children. It may be called again after `replace`, which then follows.
        """

    def replace(self, replacement: Replacement) -> None:
        """Changes a table, and then any merged table over it, each in one durable step.

        It may be called by a later process, and more than once.
        """

    def confirm(self) -> None:
        """Removes the intent."""

    def discard(self) -> None:
        """Removes whatever was staged or prepared, unless an intent still needs it."""


def unfinished(intent: str | None) -> list[Replacement]:
    """The replacements of a recorded intent, with those of parents first. Any of them may have been made already."""
    return [
        Replacement(**stored | {"files": set(stored["files"]), "tails": dict(stored["tails"])})
        for stored in orjson.loads(intent or "[]")
    ]


def _as_intent(replacements: Sequence[Replacement]) -> str:
    stored = [r._asdict() | {"files": sorted(r.files), "tails": list(r.tails.items())} for r in replacements]
    return orjson.dumps(stored).decode()


def recover(store: TableStore) -> None:
    """Finishes the last commit, or discards one that never happened. The caller holds the target's lock."""
    if (intent := store.read_intent()) is not None:
        try:
            replacements = unfinished(intent)
            for replacement in replacements:
                store.withdraw(replacement)
            for replacement in reversed(replacements):
                store.replace(replacement)
            store.confirm()
        except RefusedError as error:
            # A refusal would tell the engine that nothing has changed, and that it can go on with other files.
            remedy = error.remedy or "Remove what is in the way, and apply again."
            raise TargetError(f"the last commit cannot be finished: {error.message}", remedy) from error
    store.discard()


class JournaledTransaction:
    def __init__(self, store: TableStore, generation: str) -> None:
        self._store = store
        self._commit = Commit(generation, new_generation(None))
        self._cleared: dict[str, set[int]] = defaultdict(set)
        self._tables: dict[str, None] = {}
        """Those that change, in the order in which the engine names them, which has parents first."""
        self._dropped: set[str] = set()

    def restore_types(self, table: str) -> None:
        self._store.restore_types(table)

    def merge_again(self, table: str) -> None:
        self._store.merge_again(table)

    def shape(self, table: Table, *, lossy: bool = False) -> None:
        self._tables[table.name] = None
        self._store.stage_shape(table, lossy=lossy)

    def purge(self, purge: Purge) -> None:
        self._tables[purge.shape.name] = None
        self._store.stage_purge(purge)

    def rename_columns(self, table: str, renames: Renames) -> None:
        self._tables[table] = None
        self._store.stage_renames(table, renames)

    def drop_if_empty(self, table: str) -> None:
        self._tables[table] = None
        self._dropped.add(table)

    def clear(self, table: str, file_ids: Collection[int]) -> None:
        if file_ids:
            self._tables[table] = None
            self._cleared[table].update(file_ids)
            self._store.unstage(table, file_ids)

    def write(self, table: str, rows: pa.RecordBatch) -> None:
        self._tables[table] = None
        self._store.stage_rows(table, rows)

    def reject(self, rejects: Sequence[Reject]) -> None:
        if rejects:
            self._store.stage_rejects(rejects)

    def record(self, receipts: Sequence[Receipt]) -> None:
        self._commit.record(receipts)

    def forget(self, file_ids: Collection[int]) -> None:
        self._commit.forget(file_ids)

    def commit(self) -> Commit:
        prepared = [r._replace(prepared=self._store.prepare(r)) for r in map(self._replacement, self._tables)]
        replacements = self._store.prepare_merges(prepared, self._commit)
        cleared = {file_id for file_ids in self._cleared.values() for file_id in file_ids}
        self._store.record_intent(_as_intent(replacements), self._commit, cleared)
        recover(self._store)
        return self._commit

    def _replacement(self, table: str) -> Replacement:
        """It covers every staged row, so that a second attempt removes what the first one added."""
        cleared, first = self._cleared[table], self._store.first_staged_lines(table)
        last = self._store.last_stored_lines(table, first.keys() - cleared)
        if any(line >= first[file_id] for file_id, line in last.items()):
            raise RefusedError(
                f'"{table}" already has rows for the lines that were added to the file.',
                "Load the whole file again with `reconciler apply --reload PATH`.",
            )
        tails = {file_id: first[file_id] for file_id in last}
        return Replacement(table, cleared | (first.keys() - tails.keys()), tails, table in self._dropped)

    def rollback(self) -> None:
        self._store.discard()

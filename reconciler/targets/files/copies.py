"""The directory target: one file for each input and table, under the input's path."""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Collection, Generator, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from reconciler.errors import RefusedError
from reconciler.extensions import ARCHIVE_EXTENSIONS, EXTENSIONS, without_wrapper_endings
from reconciler.files import names_to_try
from reconciler.model import CURRENT_STATES, Delivery, Table
from reconciler.targets import Inventory
from reconciler.targets.cluster_tasks import ClusterTask
from reconciler.targets.files.log import Entry, Layout, Log, Output
from reconciler.targets.files.names import Listings, valid
from reconciler.targets.files.receipt_parts import JSON_LINES
from reconciler.targets.files.staging import StagedFile, Steps
from reconciler.targets.files.target import FolderTarget
from reconciler.targets.files.transaction import FolderTransaction
from reconciler.targets.storage import Metadata, Storage

if TYPE_CHECKING:
    import pyarrow as pa

    from reconciler.targets.files.text_copies import TextCopy

_MOST_TRIES = 1000

_Staged = list[tuple[int, Output]]
"""Copies that have yet to get a name, each with its file's id."""


def name_of(path: str, target_path: str, write_as: str | None) -> str:
    if write_as:
        stem, extension = posixpath.splitext(path := without_wrapper_endings(path))
        is_known = extension.lower() in EXTENSIONS or extension.lower() in ARCHIVE_EXTENSIONS
        path = f"{stem if is_known else path}.{write_as}"
    if not (target_path or "/" in path or path == "."):
        return path
    return "/".join(part for part in f"{target_path}/{path}".split("/") if part not in ("", "."))


def _wanted_name(entry: Entry, copy: Output) -> str:
    return name_of(entry.receipt.path, copy.target_path, copy.write_as)


def _placing(settings: Mapping[str, Any], is_raw: bool) -> tuple[str, str | None]:
    return settings.get("target_path", ""), None if is_raw else settings.get("write_as", "csv")


class DirectoryTarget(FolderTarget):
    _receipts_format = JSON_LINES

    def __init__(self, storage: Storage, target_type: str, *, keep_permissions: bool) -> None:
        super().__init__(storage, target_type)
        self._keep_permissions = keep_permissions

    def _transaction(self, task: ClusterTask | None) -> CopyTransaction:
        return CopyTransaction(self._storage, self._log, task, keep_permissions=self._keep_permissions)

    def destination(self, path: str, settings: Mapping[str, Any], *, is_raw: bool) -> str:
        if not name_of(path, "", None):
            raise RefusedError("its path gives no name for a copy.", "Name the file in files, not in the source.")
        return valid(name_of(path, *_placing(settings, is_raw)))

    def occupants(self, names: Collection[str]) -> Mapping[str, int | None]:
        owners, listings = self._log.owners(), Listings(self._storage)
        unfinished = Steps.left_by(self._storage, self._log.head)
        listings.prepare(name for name in names if name not in owners)
        found: dict[str, int | None] = {}
        for name in names:
            if name in owners:
                found[name] = owners[name]
            elif name not in unfinished.park and name not in unfinished.remove:
                # A name that the storage refuses fails its own file, at the commit.
                with suppress(RefusedError):
                    if listings.has(name):
                        found[name] = None
        return found

    def read_rows(self, table: Table, file_ids: Collection[int]) -> Generator[pa.RecordBatch, None, None]:
        """A raw copy has no rows. The others have the columns that they were written with, and `_line` is NULL."""
        from reconciler.targets.files.read_copies import read_copy

        for file_id, copy, location in self._outputs_of(table.name, file_ids):
            if copy.write_as:
                yield from read_copy(self._storage, location, copy.write_as, table, file_id)

    def stored_columns(self, table: str) -> Collection[str]:
        from reconciler.targets.files.read_copies import names_in_json_lines

        names: dict[str, None] = {}
        for _, copy, location in self._outputs_of(table, self._log.entries()):
            own = names_in_json_lines(self._storage, location) if copy.write_as == "jsonl" else copy.columns
            names |= dict.fromkeys(own)
        return names

    def inventory(self, table: str, deep: bool) -> Inventory:
        faults = self._faults(table, deep)
        for file_id, entry in self._log.entries().items():
            if not entry.outputs_in(table) and table in entry.receipt.counts:
                faults[file_id] = ("copy_removed", "its copy is no longer in the target")
        return Inventory(faults=faults)


class CopyTransaction(FolderTransaction):
    def __init__(self, storage: Storage, log: Log, task: ClusterTask | None, *, keep_permissions: bool) -> None:
        super().__init__(storage, log, task)
        self._keep_permissions = keep_permissions
        self._columns: dict[str, Mapping[str, str]] = {}
        """By table."""
        self._raw: dict[int, str] = {}
        self._tails: set[int] = set()
        self._texts: dict[tuple[int, str], TextCopy] = {}
        self._writing: int | None = None
        """The file whose copies are open."""
        self._open: dict[str, StagedFile | TextCopy] = {}
        """By table. A raw copy is under empty text."""
        self._held: tuple[int, bytes] | None = None

    def _metadata(self, file_id: int) -> Metadata:
        metadata = super()._metadata(file_id)
        return metadata if self._keep_permissions else Metadata(metadata.mtime)

    def shape(self, table: Table, *, lossy: bool = False) -> None:
        self._set_layout(table.name, Layout(private=table.private, is_purging=table.is_purging, renamed=table.renamed))
        self._columns[table.name] = table.columns

    def put(self, file_id: int, data: bytes) -> None:
        """The first bytes are held back. Most files have no more, and are then written in one call."""
        if self._held and self._held[0] == file_id:
            draft = self._staging.open(self._metadata(file_id))
            first, self._held, self._raw[file_id] = self._held[1], None, draft.path
            self._writing, self._open = file_id, {"": draft}
            draft.write(first)
        if self._writing == file_id:
            self._open[""].write(data)
        else:
            self._finish_writing()
            self._held = file_id, data

    def _finish_writing(self) -> None:
        if self._held:
            file_id, data = self._held
            self._raw[file_id] = self._staging.write(data, self._metadata(file_id))
        self._close_writers()

    def _close_writers(self) -> None:
        copies, self._open, self._writing, self._held = self._open, {}, None, None
        for copy in copies.values():
            copy.close()

    def write(self, table: str, rows: pa.RecordBatch) -> None:
        from reconciler.targets.files.text_copies import by_file

        nested = [name for name, kind in self._columns[table].items() if kind == "json"]
        for file_id, own in by_file(rows):
            self._text_of(file_id, table).add(own, nested)

    def _text_of(self, file_id: int, table: str) -> TextCopy:
        if self._writing not in (None, file_id):
            self._finish_writing()
        if (file_id, table) not in self._texts:
            self._texts[file_id, table] = self._start_text(self._announced[file_id][table])
        self._writing, self._open[table] = file_id, self._texts[file_id, table]
        return self._texts[file_id, table]

    def _start_text(self, delivery: Delivery) -> TextCopy:
        from reconciler.targets.files.text_copies import TextCopy

        file_id, table = delivery.file_id, delivery.table
        is_csv = _placing(delivery.settings, False)[1] == "csv"
        text = TextCopy(self._staging, self._metadata(file_id), is_csv=is_csv, has_file_id=delivery.has_tables)
        if kept := self._kept(file_id, table):
            old = next((copy for copy in kept.outputs_in(table) if self._names.take_over(copy)), None)
            if kept.receipt.counts[table].rows:
                if old:
                    text.start_with(self._names.location(old.name), old.columns)
                else:
                    self._tails.add(file_id)
                    self._note("where the copy of a file that grew had been removed, the new one has only the new rows")
        return text

    def _discard(self, table: str, file_id: int) -> None:
        self._finish_writing()
        self._raw.pop(file_id, None)
        self._tails.discard(file_id)
        self._texts.pop((file_id, table), None)

    def _arrange(self, changed: dict[int, Entry]) -> None:
        self._rewrite_copies(changed)
        arriving, moving = self._arriving(changed), self._moving(changed)
        self._names.prepare_to_claim(_wanted_name(changed[i], staged) for i, staged in (*arriving, *moving))
        aside: _Staged = []
        for file_id, staged in arriving:
            self._take_name(changed, file_id, staged, aside)
        moving.sort(key=lambda move: (changed[move[0]].receipt.state not in CURRENT_STATES, -move[0]))
        for file_id, staged in moving:
            try:
                self._take_name(changed, file_id, staged, aside)
            except RefusedError:
                # Renames commit together, so one that cannot be made must not fail the others.
                aside.append((file_id, staged))
                self._note(
                    f'"{_wanted_name(changed[file_id], staged)}" is taken, so its copy has a numbered name for now'
                )
                self._load_again(changed, file_id)
        for file_id, staged in sorted(aside, key=itemgetter(0)):
            changed[file_id] = changed[file_id].with_output(self._set_aside(changed[file_id], staged))

    def _rewrite_copies(self, changed: dict[int, Entry]) -> None:
        for table in {*self._purges, *self._renames}:
            from reconciler.targets.files.rewritten_copies import ColumnChanges, rewritten_copy

            purge, renames = self._purges.get(table), self._renames.get(table, {})
            changes = (
                ColumnChanges(purge.dropped, purge.rewritten, renames) if purge else ColumnChanges((), {}, renames)
            )
            for file_id in purge.file_ids if purge else self._entries:
                entry = changed.get(file_id) or self._entries[file_id]
                for copy in entry.outputs_in(table):
                    if copy.write_as and self._names.take_over(copy):
                        staged = rewritten_copy(self._staging, copy, self._names.location(copy.name), changes)
                        changed[file_id] = entry.without([copy]).with_output(self._names.claim(copy.name, staged))

    def _take_name(self, changed: dict[int, Entry], file_id: int, staged: Output, aside: _Staged) -> None:
        """Adds to `aside` the earlier version that has made way, if there is one."""
        entry, name = changed[file_id], _wanted_name(changed[file_id], staged)
        holder_id = self._log.owners().get(name, 0)
        holder = None if holder_id in self._commit.forgotten else changed.get(holder_id) or self._entries.get(holder_id)
        if holder and (theirs := next((copy for copy in holder.outputs if copy.name == name), None)):
            if holder.receipt.state in CURRENT_STATES or entry.receipt.state not in CURRENT_STATES:
                raise RefusedError(
                    f'"{name}" in the target is the copy of {holder.receipt.mapping}: {holder.receipt.path}.',
                    "Tell them apart with target_path, or leave one out with exclude.",
                )
            changed[holder_id] = holder.without([theirs])
            if parked := self._park(theirs):
                aside.append((holder_id, parked))
        changed[file_id] = entry.with_output(self._names.claim(name, staged))

    def _arriving(self, changed: dict[int, Entry]) -> _Staged:
        """Returns the new copies, and takes those that they follow out of the entries."""
        self._finish_writing()
        arriving = []
        for file_id, receipt in self._commit.recorded.items():
            for table, delivery in self._announced.get(file_id, {}).items():
                columns: tuple[str, ...] = ()
                if delivery.is_raw:
                    staged = Output(self._raw[file_id], receipt.sha256, receipt.size)
                elif (file_id, table) in self._texts or not self._kept(file_id, table):
                    text = self._text_of(file_id, table)
                    staged, columns = text.finish(delivery.columns).output, text.columns
                else:
                    continue
                placing = _placing(delivery.settings, delivery.is_raw)
                arriving.append((file_id, Output(*staged[:3], table, *placing, columns)))
                if (entry := changed[file_id]).outputs:
                    changed[file_id] = entry.without(entry.outputs_in(table))
                if file_id in self._tails:
                    changed[file_id] = changed[file_id]._replace(is_partial=True)
        return arriving

    def _moving(self, changed: dict[int, Entry]) -> _Staged:
        """Returns the copies that are to have another name, and takes them out of the entries."""
        misnamed = [(i, copy) for i, entry in changed.items() if entry.outputs for copy in self._misnamed(entry)]
        self._names.prepare_to_vacate(copy.name for _, copy in misnamed)
        moving = []
        for file_id, copy in misnamed:
            changed[file_id] = changed[file_id].without([copy])
            if file_id in self._repaired:
                self._names.vacate(copy, even_if_altered=True)
                self._load_again(changed, file_id)
            elif parked := self._park(copy):
                moving.append((file_id, parked))
            elif copy.name in self._names.left_alone:
                self._load_again(changed, file_id)
        return moving

    def _misnamed(self, entry: Entry) -> list[Output]:
        old, new = self._entries[entry.receipt.file_id].receipt, entry.receipt
        is_back = old.state not in CURRENT_STATES and new.state in CURRENT_STATES
        copies = entry.outputs if old.path != new.path or is_back else ()
        return [copy for copy in copies if _wanted_name(entry, copy) != copy.name]

    def _park(self, copy: Output) -> Output | None:
        if not self._names.vacate(copy):
            return None
        self._names.park(copy, staged := self._staging.new_path())
        return copy._replace(name=staged)

    def _set_aside(self, entry: Entry, staged: Output) -> Output:
        """Beside the name that it cannot have or, if nothing can be there, beside the one that it had."""
        owners, [old] = self._log.owners(), self._entries[entry.receipt.file_id].outputs_in(staged.table)
        for name in (_wanted_name(entry, staged), old.name):
            free = (other for other in names_to_try(name) if other != name and other not in owners)
            for candidate in itertools.islice(free, _MOST_TRIES):
                with suppress(RefusedError):
                    return self._names.claim(candidate, staged)
        raise RefusedError(f'"{old.name}" in the target has to make way, and no name beside it is free.')

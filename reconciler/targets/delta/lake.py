"""Delta Lake tables, through delta-rs."""

import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, Schema, Transaction, write_deltalake
from deltalake.exceptions import TableNotFoundError
from deltalake.transaction import AddAction, create_table_with_add_actions

from reconciler.errors import ReconcilerError, RefusedError, TargetError
from reconciler.model import Table
from reconciler.net.buckets import Bucket
from reconciler.targets.delta import constraints
from reconciler.targets.delta.data_files import add_action
from reconciler.targets.files import notices
from reconciler.targets.files.partitions import NULL
from reconciler.targets.lakes.base import NUMBER, Lake, LakeTable, Write, require_plain_path
from reconciler.targets.lakes.staged import FileLayout, Staged, StagedFile
from reconciler.targets.lakes.staging import FolderStaging
from reconciler.targets.storage import Storage

_APP = "reconciler"
_SETTINGS = {"delta.dataSkippingNumIndexedCols": "-1"}
"""Otherwise only the first 32 columns get statistics, and a correction would read every file to find its rows."""
_DROPPING = ".dropping"
"""A file in the folder of a table that is being removed. What is left of its log would read as an earlier version."""
_PREFIXES = {"s3": "aws_", "gcs": "google_", "azure": "azure_storage_"}


def _among(column: str, ids: Collection[int]) -> str:
    """The range lets files be ruled out by their statistics, however long the list is."""
    return f"{column} >= {min(ids)} AND {column} <= {max(ids)} AND {column} IN ({', '.join(map(str, ids))})"


def _stored_type(kind: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_time(kind) else kind


def _stored_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([column.with_type(_stored_type(column.type)) for column in schema])


def _columns(schema: pa.Schema) -> set[tuple[str, pa.DataType, bool]]:
    return {(column.name, column.type, column.nullable) for column in schema}


def _commit_properties(write: Write) -> CommitProperties:
    """A commit that the library retried would land on top of whatever came in between."""
    number = Transaction(_APP, write.number)
    return CommitProperties(custom_metadata=write.note, max_commit_retries=0, app_transactions=[number])


def _write_rows(place: DeltaTable | str, write: Write, options: dict[str, str] | None = None) -> None:
    schema = _stored_schema(write.rows.schema)
    how: dict[str, Any]
    if isinstance(place, str):
        how = {"mode": "error", "partition_by": list(write.partition_by or ()) or None, "configuration": _SETTINGS}
    elif write.cleared is None:
        keys = list(place.metadata().partition_columns if write.partition_by is None else write.partition_by)
        how = {"mode": "overwrite", "schema_mode": "overwrite", "partition_by": keys}
        # A column keeps the comment and the constraints that others have given it.
        old = {column.name: column for column in pa.schema(place.schema().to_arrow())}
        schema = pa.schema([old.get(column.name, column).with_type(column.type) for column in schema])
    elif write.cleared:
        how = {"mode": "overwrite", "schema_mode": "merge", "predicate": _among(write.id_column, write.cleared)}
    else:
        how = {"mode": "append", "schema_mode": "merge"}
    properties = _commit_properties(write)
    write_deltalake(place, write.reader(schema), storage_options=options, commit_properties=properties, **how)


def _can_take(table: LakeTable | None, write: Write) -> bool:
    """Whether the write only adds rows, and their staged files are what the library would write for this table."""
    schema = write.rows.schema
    if not isinstance(table, _Version):
        return not write.partition_by and schema == _stored_schema(schema)
    is_appended = write.cleared is not None and not write.cleared
    is_whole = not table.handle.metadata().partition_columns
    return (
        is_appended and is_whole and _columns(schema) == _columns(table.schema) and constraints.is_plain(table.handle)
    )


class _Version(LakeTable):
    def __init__(self, handle: DeltaTable, translated: Callable[[], AbstractContextManager[None]]) -> None:
        self.handle = handle
        self._translated = translated
        self.version = (handle.metadata().id, handle.version())
        self.schema = pa.schema(handle.schema().to_arrow())
        self.written = handle.transaction_version(_APP) or 0

    @cached_property
    def recorded_mark(self) -> int | None:
        """RESTORE takes rows back and leaves the transaction's version, so it has to be found in the history."""
        in_effect = latest = self.handle.version()
        with self._translated():
            for limit in (1, 32, None):
                for commit in self.handle.history(limit):
                    if commit["version"] > in_effect:
                        continue
                    if NUMBER in commit:
                        return int(commit[NUMBER])
                    if commit.get("operation") == "RESTORE":
                        in_effect = self._restored(commit)
        return None if in_effect == latest else 0

    @staticmethod
    def _restored(commit: dict[str, Any]) -> int:
        """A table that was restored to a time, and not to a version, is trusted with nothing."""
        version = str(commit.get("operationParameters", {}).get("version"))
        return int(version) if version.isdecimal() else -1

    def check(self, name: str, write: Write) -> None:
        constraints.check(name, self.handle, write, _write_rows)

    def is_empty(self) -> bool:
        with self._translated():
            return not self.handle.file_uris()

    def scan(self, columns: Sequence[str], id_column: str, ids: Collection[int] | None) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([self.schema.field(name) for name in columns])
        with self._translated():
            found = self.handle.scan(list(columns), _among(id_column, ids) if ids else None)
            for rows in pa.RecordBatchReader.from_stream(found):
                yield rows.select(columns).cast(schema)


class DeltaLake(Lake):
    def __init__(self, storage: Storage, root: str, bucket: Bucket | None) -> None:
        self._storage = storage
        self._root = root
        self._bucket = bucket
        self.name = storage.name

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except ReconcilerError as error:
            raise TargetError(error.message, error.remedy) from None
        # The library raises plain exceptions too.
        except Exception as error:
            if self._bucket and "request" in str(error).lower():
                raise TargetError(*self._bucket.explain(str(error), f"cannot use {self.name}")) from None
            raise TargetError(f"cannot use {self.name}: {' '.join(str(error).split()).rstrip('.')}.") from error

    @cached_property
    def _options(self) -> dict[str, str] | None:
        """delta-rs is built on the same library as the bucket's store, so it takes that one's settings."""
        if self._bucket is None:
            return None
        store: Any = self._bucket.connect()
        settings = {**store.config, **(store.credential_provider() if store.credential_provider else {})}
        if self._bucket.type == "s3":
            settings.setdefault("region", os.environ.get("AWS_REGION", "us-east-1"))
        prefix = _PREFIXES[self._bucket.type]
        options = {prefix + key: str(value) for key, value in settings.items() if value is not None}
        seconds = f"{max(1, round(self._bucket.timeout))}s"
        return options | {"allow_http": str(store.client_options["allow_http"]).lower(), "connect_timeout": seconds}

    def _uri(self, name: str) -> str:
        return f"{self._root}/{name}" if self._bucket else Path(self._root, name).as_uri()

    def lock(self) -> AbstractContextManager[None]:
        return self._storage.lock()

    def staging(self) -> FolderStaging:
        return FolderStaging(self._storage, None if self._bucket else Path(self._root))

    def open(self, name: str) -> _Version | None:
        require_plain_path(Path(self._root))
        # The library would create a missing folder.
        if self._storage.is_local and not self._storage.has(f"{name}/_delta_log"):
            return None
        with self._translated():
            try:
                return _Version(DeltaTable(self._uri(name), storage_options=self._options), self._translated)
            except TableNotFoundError:
                return None

    def is_taken(self, name: str) -> bool:
        return bool(self._storage.list(name))

    def stored_type(self, kind: pa.DataType) -> pa.DataType:
        return _stored_type(kind)

    def file_layout(self, table: LakeTable | None, schema: pa.Schema) -> FileLayout:
        return FileLayout(schema, "snappy")

    def check_rows(self, shape: Table, rows: pa.RecordBatch) -> None:
        for key in shape.partition_by:
            if shape.columns[key] == "text" and pc.is_in(rows[key], pa.array(["", NULL])).true_count:
                raise RefusedError(
                    f'Delta Lake would read empty text in the partition_by column "{key}" back as NULL.',
                    'Make it NULL with `null_values: [""]` on that column, or partition by another.',
                    column=key,
                )

    def write(self, name: str, table: LakeTable | None, write: Write) -> None:
        place = table.handle if isinstance(table, _Version) else self._uri(name)
        with self._translated():
            if isinstance(write.rows, Staged) and write.rows.num_rows and _can_take(table, write):
                self._add_files(place, [self._put(name, file) for file in write.rows.files], write)
            else:
                _write_rows(place, write, self._options)
        # The library syncs nothing.
        self._storage.flush()

    def _put(self, table: str, file: StagedFile) -> AddAction:
        name = f"part-{uuid.uuid4()}.snappy.parquet"
        if self._bucket:
            with self._storage.writer(f"{table}/{name}") as copy:
                shutil.copyfileobj(pa.BufferReader(file.content), copy)
        else:
            file.put(Path(self._root, table, name))
        return add_action(file, name)

    def _add_files(self, place: DeltaTable | str, files: list[AddAction], write: Write) -> None:
        # The log must not name files that a power cut could take.
        self._storage.flush()
        properties = _commit_properties(write)
        if isinstance(place, str):
            schema, options = Schema.from_arrow(write.rows.schema), self._options
            create_table_with_add_actions(
                place, schema, files, configuration=_SETTINGS, storage_options=options, commit_properties=properties
            )
        else:
            place.create_write_transaction([*files], "append", place.schema(), commit_properties=properties)

    def drop(self, name: str, version: str | None, is_wanted: Callable[[LakeTable], bool]) -> bool:
        if _DROPPING not in self._storage.list(name) and (table := self.open(name)):
            if is_wanted(table):
                return False
            self._storage.write(f"{name}/{_DROPPING}", b"")
        self._remove(f"{name}/_delta_log")
        self._remove(name)
        self._storage.flush()
        return True

    def _remove(self, folder: str) -> None:
        for name, size in sorted(self._storage.list(folder).items(), reverse=True):
            (self._remove if size is None else self._storage.delete)(f"{folder}/{name}")
        self._storage.prune(folder)

    def read_notices(self, mapping: str) -> str | None:
        return notices.read(self._storage, mapping)

    def write_notices(self, mapping: str, text: str) -> None:
        notices.write(self._storage, mapping, text)

    def close(self) -> None:
        self._storage.close()

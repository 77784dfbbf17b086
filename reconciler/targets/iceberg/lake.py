"""Iceberg tables, through PyIceberg."""

import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import (
    NamespaceAlreadyExistsError,
    NoSuchIcebergTableError,
    NoSuchNamespaceError,
    NoSuchPropertyException,
    NoSuchTableError,
    TableAlreadyExistsError,
)
from pyiceberg.expressions import AlwaysTrue, And, BooleanExpression, GreaterThanOrEqual, In, LessThanOrEqual
from pyiceberg.io import load_file_io
from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
from pyiceberg.schema import make_compatible_name
from pyiceberg.table import Table as IcebergTable
from pyiceberg.table import TableProperties, Transaction
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.utils.properties import property_as_bool

from reconciler.errors import RefusedError, TargetError
from reconciler.model import Table
from reconciler.targets.iceberg import files
from reconciler.targets.iceberg.staging import TableStaging
from reconciler.targets.lakes.base import NUMBER, Lake, LakeTable, Staging, Write, require_plain_path
from reconciler.targets.lakes.head import META, RECEIPTS, Head, altered
from reconciler.targets.lakes.staged import FileLayout, Staged
from reconciler.targets.lakes.staging import FolderStaging
from reconciler.targets.renames import renamed
from reconciler.targets.shapes import changed_types
from reconciler.targets.storage.local import LocalStorage

_NOTICES = "reconciler.notices."
"""With a mapping's name, a property of the head's table."""
_SECRET = re.compile("secret|token|password|credential|key")


def _among(column: Any, ids: Collection[int]) -> BooleanExpression:
    """The range lets files be ruled out by their statistics, however long the list is."""
    terms: tuple[Any, ...] = (GreaterThanOrEqual, min(ids)), (LessThanOrEqual, max(ids)), (In, set(ids))
    return And(*(predicate(column, value) for predicate, value in terms))


def _arrow_schema(schema: Any) -> pa.Schema:
    columns = schema_to_pyarrow(schema, include_field_ids=False)
    types = {pa.large_string(): pa.string()}
    return pa.schema([(own.name, types.get(own.type, own.type), own.nullable) for own in columns])


class _Version(LakeTable):
    def __init__(self, handle: IcebergTable, translated: Callable[[], AbstractContextManager[None]]) -> None:
        self.handle = handle
        self._translated = translated
        self.version = handle.metadata_location
        self.schema = _arrow_schema(handle.schema())
        self.written = int(handle.properties.get(NUMBER, 0))

    @cached_property
    def recorded_mark(self) -> int | None:
        """A snapshot's properties follow a rollback, and the table's outlast the snapshots that expire."""
        oldest = None
        for oldest in ancestors_of(self.handle.current_snapshot(), self.handle.metadata):
            if oldest.summary and (mark := oldest.summary[NUMBER]):
                return int(mark)
        ours = (own for own in self.handle.snapshots() if own.summary and own.summary[NUMBER])
        return 0 if oldest is None or any(own.timestamp_ms > oldest.timestamp_ms for own in ours) else None

    def is_empty(self) -> bool:
        snapshot = self.handle.current_snapshot()
        if snapshot and snapshot.summary and int(snapshot.summary["total-records"] or 0):
            return False
        with self._translated():
            return not list(self.handle.scan().plan_files())

    def scan(self, columns: Sequence[str], id_column: str, ids: Collection[int] | None) -> Iterator[pa.RecordBatch]:
        schema, table = pa.schema([self.schema.field(name) for name in columns]), self.handle
        with self._translated():
            wanted = _among(id_column, ids) if ids else AlwaysTrue()
            reader = ArrowScan(table.metadata, table.io, table.schema().select(*columns), wanted)
            # Given all the files at once, the library would read them all into memory.
            for task in table.scan(wanted).plan_files():
                for rows in reader.to_record_batches([task]):
                    yield rows.select(columns).cast(schema)


class IcebergLake(Lake):
    def __init__(
        self, properties: Mapping[str, str], namespace: str, database: Path | None, warehouse: Path | None
    ) -> None:
        """`database` and `warehouse` are the catalog's file and the tables' folder, where those are local."""
        self._properties = properties
        self._namespace = tuple(namespace.split("."))
        self._database = database
        self._folder = warehouse and warehouse / namespace
        self._connected: Catalog | None = None
        self._staging: Staging | None = None
        self.name = f'the namespace "{namespace}"'

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except TargetError:
            raise
        # Each catalog and each store raises the exceptions of its own client.
        except Exception as error:
            cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
            secrets = [value for key, value in self._properties.items() if _SECRET.search(key)]
            for secret in filter(None, (*secrets, urlsplit(self._properties.get("uri", "")).password)):
                cause = cause.replace(secret, "***")
            remedy = "Check the settings under catalog, and that it and its storage can be reached and written."
            raise TargetError(f"cannot use {self.name}: {cause}.", remedy) from None

    @property
    def _catalog(self) -> Catalog:
        if self._connected is None:
            if self._database:
                self._database.parent.mkdir(parents=True, exist_ok=True)
            properties = {"py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO", **self._properties}
            self._connected = load_catalog(properties.pop("name", "default"), **properties)
        return self._connected

    def lock(self) -> AbstractContextManager[None]:
        return LocalStorage(self._folder, self.name).lock() if self._folder else nullcontext()

    def staging(self) -> Staging:
        if self._staging is None:
            self._staging = self._find_staging()
        return self._staging

    def _find_staging(self) -> Staging:
        """Only the catalog knows where a table is, so the head's table is created first."""
        folder = self._folder
        if folder is None:
            with self._translated():
                table = self._head_table()
                if (folder := files.local_path(table.location())) is None:
                    return TableStaging(table, self._translated)
        return FolderStaging(LocalStorage(folder, self.name), folder)

    def _head_table(self) -> IcebergTable:
        """It is created if the lake is new. One that someone has dropped needs its name free, to be restored."""
        has_receipts = self.open(RECEIPTS) is not None
        if self.open(META) is None:
            if has_receipts:
                raise altered(META, self.name)
            self._create_namespace()
            with suppress(TableAlreadyExistsError):
                self._catalog.create_table((*self._namespace, META), Head().as_row().schema)
        return self._catalog.load_table((*self._namespace, META))

    def _create_namespace(self) -> None:
        if not self._catalog.namespace_exists(self._namespace):
            with suppress(NamespaceAlreadyExistsError):
                self._catalog.create_namespace(self._namespace)

    def open(self, name: str) -> _Version | None:
        for path in filter(None, (self._database, self._folder)):
            require_plain_path(path)
        with self._translated(), suppress(NoSuchTableError, NoSuchNamespaceError):
            # Connecting would create the file.
            if self._database is None or self._database.exists():
                return _Version(self._catalog.load_table((*self._namespace, name)), self._translated)
        return None

    def is_taken(self, name: str) -> bool:
        if self._database and not self._database.exists():
            return False
        with self._translated():
            try:
                self._catalog.load_table((*self._namespace, name))
            except (NoSuchTableError, NoSuchNamespaceError):
                return False
            except (NoSuchIcebergTableError, NoSuchPropertyException):
                # Glue has tables of other formats too.
                pass
        return True

    def file_layout(self, table: LakeTable | None, schema: pa.Schema) -> FileLayout:
        return files.layout(table.handle.metadata if isinstance(table, _Version) else None, schema)

    def check_names(self, shape: Table) -> None:
        spelled: dict[str, str] = {}
        for name in shape.columns:
            if (other := spelled.setdefault(make_compatible_name(name), name)) != name:
                raise RefusedError(
                    f'Iceberg would store the columns "{other}" and "{name}" under one name.',
                    "Give one of them another name with `from`.",
                )

    def check_shape(self, table: LakeTable | None, old: Table, new: Table) -> None:
        """A column gets another type by being dropped and added, which would break the specs that name it."""
        retyped = changed_types(old, new)
        if retyped and isinstance(table, _Version):
            schema, specs = table.handle.schema(), table.handle.specs().values()
            keys = {schema.find_column_name(field.source_id) for spec in specs for field in spec.fields}
            for name in keys.intersection(retyped):
                raise TargetError(
                    f'Iceberg cannot change the type of "{name}", as "{new.name}" is or was partitioned by it.',
                    "Undo the change, or remove the table with `reconciler destroy MAPPING` and apply again.",
                )
            sorted_by = (field.source_id for order in table.handle.sort_orders().values() for field in order.fields)
            for name in {*schema.identifier_field_names(), *map(schema.find_column_name, sorted_by)} & {*retyped}:
                raise TargetError(
                    f'Iceberg cannot change the type of "{name}", as "{new.name}" is identified or was sorted by it.',
                    "Undo the change, or remove the table with `reconciler destroy MAPPING` and apply again.",
                )

    def write(self, name: str, table: LakeTable | None, write: Write) -> None:
        # An id may have no rows, and that is no fault.
        warnings.filterwarnings("ignore", "Delete operation did not match any records")
        with self._translated():
            if isinstance(table, _Version):
                transaction = _without_retries(table.handle).transaction()
                if (write.cleared or write.cleared is None) and not table.is_empty():
                    transaction.delete(_among(write.id_column, write.cleared) if write.cleared else AlwaysTrue())
                _reshape(transaction, table.schema, write)
            else:
                self._create_namespace()
                transaction = self._catalog.create_table_transaction((*self._namespace, name), write.rows.schema)
                _repartition(transaction, write.partition_by or ())
            # Even with no rows there has to be a snapshot, since a stale change of properties alone is not refused.
            _append(transaction, write)
            transaction.set_properties({NUMBER: str(write.number)})
            # The library syncs nothing, and the catalog must not name files that a power cut could take.
            location = transaction.table_metadata.location
            self._flush(location)
            transaction.commit_transaction()
            self._flush(location)

    def _flush(self, location: str) -> None:
        if folder := files.local_path(location):
            LocalStorage(folder, self.name).flush()

    def drop(self, name: str, version: str | None, is_wanted: Callable[[LakeTable], bool]) -> bool:
        table, identifier = self.open(name), (*self._namespace, name)
        if table and is_wanted(table):
            return False
        with self._translated():
            # A REST catalog removes the files itself, and may give out no credentials for a table that is gone.
            is_rest = self._properties["type"] == "rest"
            if table:
                with suppress(NoSuchTableError):
                    (self._catalog.purge_table if is_rest else self._catalog.drop_table)(identifier)
            if version and not is_rest:
                io = load_file_io(self._catalog.properties, version)
                files.remove_all(io, table.version if table else version, version)
        return True

    def read_notices(self, mapping: str) -> str | None:
        meta = self.open(META)
        return meta.handle.properties.get(_NOTICES + mapping) if meta else None

    def write_notices(self, mapping: str, text: str) -> None:
        with self._translated():
            table = self._head_table()
            table.transaction().set_properties({_NOTICES + mapping: text}).commit_transaction()
            self._flush(table.location())

    def close(self) -> None:
        if self._connected:
            self._connected.close()


def _without_retries(table: IcebergTable) -> IcebergTable:
    """A retried commit would land on top of whatever came in between. Only this handle changes, not the table."""
    properties = {**table.properties, TableProperties.COMMIT_NUM_RETRIES: "0"}
    table.metadata = table.metadata.model_copy(update={"properties": properties})
    return table


def _append(transaction: Transaction, write: Write) -> None:
    metadata, rows = transaction.table_metadata, write.rows
    stored = _arrow_schema(metadata.schema())
    if not rows.num_rows:
        transaction.append(stored.empty_table(), write.note)
    elif isinstance(rows, Staged) and set(rows.schema) <= set(stored) and files.can_take(metadata, rows):
        snapshots = transaction.update_snapshot(write.note)
        is_merging = property_as_bool(metadata.properties, TableProperties.MANIFEST_MERGE_ENABLED, False)
        with snapshots.merge_append() if is_merging else snapshots.fast_append() as snapshot:
            for file in rows.files:
                snapshot.append_data_file(files.put(transaction._table.io, metadata, file))
    else:
        # The library refuses a column that may have NULLs for a required one, even if it has none.
        reader = write.reader(pa.schema([own.with_nullable(stored.field(own.name).nullable) for own in rows.schema]))
        transaction.append(reader if metadata.spec().is_unpartitioned() else reader.read_all(), write.note)


def _reshape(transaction: Transaction, stored: pa.Schema, write: Write) -> None:
    """Iceberg promotes few types in place, so a column gets another by being dropped and added where it was."""
    wanted, types = write.rows.schema, dict(zip(renamed(stored.names, write.renames), stored.types, strict=True))
    if renames := [(old, new) for old, new in zip(stored.names, types, strict=True) if old != new]:
        with transaction.update_schema() as update:
            for old, new in renames:
                update.rename_column((old,), new)
    retyped = [own.name for own in wanted if write.cleared is None and types.get(own.name, own.type) != own.type]
    if retyped:
        with transaction.update_schema() as update:
            for name in retyped:
                update.delete_column((name,))
    if added := [own for own in wanted if own.name in retyped or own.name not in types]:
        with transaction.update_schema() as update:
            update.union_by_name(pa.schema(added))
    if retyped:
        with transaction.update_schema() as update:
            for name in reversed(types):
                update.move_first(name)
    if write.partition_by is not None:
        _repartition(transaction, write.partition_by)


def _repartition(transaction: Transaction, keys: Sequence[str]) -> None:
    old = [field.name for field in transaction.table_metadata.spec().fields]
    if set(old) != set(keys):
        with transaction.update_spec() as update:
            for name in (name for name in old if name not in keys):
                update.remove_field(name)
            for name in (name for name in keys if name not in old):
                update.add_identity(name)

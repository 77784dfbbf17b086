"""Where rows go. A target keeps the receipts, and changes them in the same transaction as the rows."""

from __future__ import annotations

import builtins
from abc import abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

from reconciler.errors import TargetError
from reconciler.model import Commit, Delivery, Receipt, Reject, Table
from reconciler.options import Options
from reconciler.overrides import SourceOrTarget
from reconciler.registry import Registry
from reconciler.targets.adoption import UserTable

if TYPE_CHECKING:
    import pyarrow as pa

    from reconciler.targets.cluster_tasks import ClusterTask

Encode = Callable[["pa.RecordBatch"], "pa.RecordBatch"]


def too_new(target: str) -> TargetError:
    return TargetError(f"{target} was written by a newer release.", "Upgrade reconciler.")


@dataclass(frozen=True)
class Retyped:
    """A column that someone else gave a type which does not hold every value of its own."""

    column: str
    made_as: str
    stored_as: str

    REMEDY: ClassVar[str] = (
        "`reconciler apply --repair` restores the type and reloads the files. To have another type, declare it."
    )

    def describe(self, table: str) -> str:
        change = f"was changed to {self.stored_as}, which does not hold every {self.made_as} value"
        return f'the column "{self.column}" of "{table}" {change}'


class MergeFault(NamedTuple):
    """How a merged table differs from what its loaded rows give. Mending it needs no file."""

    kind: str
    """As `drift` calls it."""
    detail: str


@dataclass(frozen=True)
class TargetState:
    """What a target holds, as of one moment."""

    generation: str = ""
    """The random token that the last commit left. Empty before the first."""
    next_file_id: int = 1
    tables: Mapping[str, Table] = field(default_factory=dict)
    """Those of the tables asked about that reconciler made and that still exist."""
    foreign: Collection[str] = ()
    """Those whose name something else has."""
    empty: Collection[str] = ()
    damaged: Collection[str] = ()
    """Those from which someone dropped a column."""
    receipts: Sequence[Receipt] | None = ()
    """None where the generation is the one that the caller knows."""
    retyped: Mapping[str, Sequence[Retyped]] = field(default_factory=dict)
    """By table. In `tables` such a column has the type that it is stored as."""
    merge_faults: Mapping[str, MergeFault] = field(default_factory=dict)
    """By table. The fields above are about a merged table's loaded rows, and this is about the winners."""
    user_tables: Mapping[str, UserTable] = field(default_factory=dict)
    """Those that have been adopted, and the foreign ones that could be."""
    undone: Collection[int] = ()
    """The files that lost rows when someone rolled a table back. Their receipts have expired."""


@dataclass(frozen=True)
class Inventory:
    """What a table holds, whatever its receipts say."""

    rows: Mapping[int | None, int] | None = None
    """By `_file_id`, where rows can be counted."""
    faults: Mapping[int, tuple[str, str]] = field(default_factory=dict)
    """By file id: `copy_removed` or `copy_altered`, and the details."""
    foreign_files: Sequence[str] = ()
    """Those that readers would take for a part of the table."""
    shown: Mapping[int | None, int] | None = None
    """Of a merged table: how many of those rows it shows, by `_file_id`."""
    merge_fault: MergeFault | None = None


class Transaction(Protocol):
    def shape(self, table: Table, *, lossy: bool = False) -> None:
        """Create the table or alter it to match. No column is dropped.

        Values are converted to a column's new type; with `lossy`, one that does not fit becomes NULL.
        """

    def drop_if_empty(self, table: str) -> None:
        """Rows that someone else put in it keep the table."""

    def clear(self, table: str, file_ids: Collection[int]) -> None:
        """Remove these files' rows and rejects."""

    def write(self, table: str, rows: pa.RecordBatch) -> None:
        """The rows come from `encode`. They have `_file_id` and `_line`, and any of the table's other columns."""

    def reject(self, rejects: Sequence[Reject]) -> None: ...

    def record(self, receipts: Sequence[Receipt]) -> None:
        """Add or overwrite receipts, all at once, so that paths may change places."""

    def forget(self, file_ids: Collection[int]) -> None:
        """Remove receipts."""

    def commit(self) -> Commit:
        """Durable when it returns."""

    def rollback(self) -> None: ...


@runtime_checkable
class DeliveryTransaction(Transaction, Protocol):
    """The transaction of a file target or of a send-only target.

    A file is delivered at the commit, if it was both announced and recorded. One that has a receipt and was not
    cleared is extended. `clear` also discards what this transaction was given for the file.
    """

    notes: list[str]
    """For the mapping's report, once committed."""
    undelivered: Mapping[int, TargetError]
    """By file id: why a file that was committed is not in its place yet."""

    def announce(self, files: Sequence[Delivery]) -> None:
        """Each file comes once for each of its tables, before its rows or bytes, and may come again."""

    def repair(self, file_ids: Collection[int]) -> None:
        """These files' copies, if cleared or renamed, go even if someone else has altered them."""

    def put(self, file_id: int, data: bytes) -> None:
        """The next bytes of a raw file."""


@runtime_checkable
class RestoringTransaction(Transaction, Protocol):
    """The transaction of a target whose columns others can give another type."""

    def restore_types(self, table: str) -> None:
        """Lets `shape` convert the table's `Retyped` columns, where it would otherwise refuse the table."""


@runtime_checkable
class MergingTransaction(Transaction, Protocol):
    """The transaction of a target that keeps merged tables. It brings them up to date as it commits."""

    def merge_again(self, table: str) -> None:
        """Has all the table's rows picked afresh, which mends a `MergeFault`."""


class Target(Protocol):
    """Used from one thread, but for `encode`. Every method raises `TargetError` when it fails.

    A target inherits from this class, and leaves out the methods whose default suits it.
    """

    def lock(self) -> AbstractContextManager[None]:
        """Keeps other applies out, whatever their ledger. Raises `LockedError` without waiting."""

    def read_state(self, tables: Collection[str], known_generation: str | None) -> TargetState:
        """Writes nothing, and creates nothing."""

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """The part of writing that needs no connection. Called from the parsing thread, so that the two overlap."""
        return rows

    def begin(self, generation: str, lock_timeout: float) -> Transaction:
        """Raises `StalePlanError` unless the target is at this generation. Waits for other programs' locks."""

    def count_filled(self, table: str, columns: Collection[str]) -> Mapping[int | None, int]:
        """By `_file_id`, how many rows have a value in any of these columns. Needed with `has_schema`."""
        return {}

    def require_retypable(self, table: Table, columns: Collection[str]) -> None:
        """Raises if it is plain beforehand that these columns of a table, as it is now, cannot change their type."""
        return

    def select(self, query: str) -> Sequence[Sequence[object]]:
        """A user's query, which can change nothing."""

    def rejects(self, file_id: int) -> Iterator[Reject]:
        """By part and line."""

    def inventory(self, table: str, deep: bool) -> Inventory:
        """Returns what a table really holds. With `deep`, a copy is compared by its hash however long that takes."""
        return Inventory()

    def destination(self, path: str, settings: Mapping[str, Any], *, is_raw: bool) -> str | None:
        """Returns the name of a file's copy, if the file decides it. Raises `RefusedError` if it can have none."""
        return None

    def occupants(self, names: Collection[str]) -> Mapping[str, int | None]:
        """For each of these names that is taken, returns the copy's file id, or None if someone else wrote it."""
        return {}

    def stop_with(self, check_stop: Callable[[], None]) -> None:
        """Called before first use. A long commit should call `check_stop`, which raises once the work is to stop."""
        return

    def checkpoint(self) -> None:
        """May do now what `close` would have to. It is called while a load of many files is being recorded."""
        return

    def report(self, mapping: str, loaded: int, failed: int, error: str | None) -> None:
        """Called after each apply with how many of a mapping's files it took."""
        return

    def close(self) -> None: ...


@runtime_checkable
class QueriedTarget(Target, Protocol):
    """A target whose rows can be read back."""

    def read_rows(self, table: Table, file_ids: Collection[int]) -> Generator[pa.RecordBatch, None, None]:
        """Yields these files' rows in any order, with `_file_id` and `_line`. Nothing else is called until the end.

        Columns have the table's types. In a batch where a value does not suit its type, that column is text.
        """


@runtime_checkable
class SharedTarget(Target, Protocol):
    """A target that a cluster's workers can write to, if its capabilities say so. See `sharing`."""

    def receipts(self, file_ids: Collection[int]) -> list[Receipt]: ...

    def begin_task(self, task: ClusterTask, lock_timeout: float) -> Transaction:
        """The transaction does not commit unless `task` still holds by then."""


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a type of target can do. The defaults are those of a SQL database that takes one writer."""

    commit: Literal["atomic", "journaled", "at_least_once"] = "atomic"
    """How a file's rows and its receipt are committed.

    `atomic` is one step. `journaled` is several, which the next command completes or undoes after a crash.
    With `at_least_once` the rows are sent first and cannot be taken back, so a crash may send them again.
    """
    is_database: bool = True
    """Whether it keeps rows in tables, which can be merged by key and read back."""
    can_adopt: bool = True
    """For a database: whether it can load into a table that the user made."""
    keeps_records: bool = False
    """Whether a send-only target's `receipts` can name it."""
    takes_raw: bool = False
    """Whether it takes files unparsed, which is then the default."""
    has_schema: bool = True
    """Whether all of a table's rows have to have the same columns."""
    holds_nul: bool = True
    """Whether its text can have a NUL character. If not, a cell that has one is a bad cell."""
    why_unshared: str | None = "it takes one writer at a time"
    """Why a cluster's workers cannot write to it. None for a `SharedTarget`."""
    needs_cluster_lock: bool = False
    """Whether a cluster has to give its workers turns to commit, because the target cannot."""

    @property
    def can_take_back(self) -> bool:
        return self.commit != "at_least_once"


class MappingOptions(Options):
    """The keys that a type of target adds to its mappings. A `Delivery` has their values, filled in for its file.

    Each of a mapping's `tables` takes them too, and has the mapping's where it sets none.
    """

    def defaults_for(self, table: str) -> dict[str, Any]:
        """Returns the keys that one of `tables` gets with another value than the mapping's."""
        return {}

    @property
    def asks_for_rows(self) -> bool:
        """Whether these keys only make sense for parsed files."""
        return False

    @property
    def partition_columns(self) -> tuple[str, ...]:
        return ()


class WriteAs(MappingOptions):
    write_as: Literal["csv", "jsonl"] | None = None
    """For a target that takes whole files: what parsed rows are written as."""

    @property
    def asks_for_rows(self) -> bool:
        return self.write_as is not None


class DeliveredTable(NamedTuple):
    name: str
    settings: Mapping[str, Any]
    """As in `Delivery`, but with placeholders not filled in. Two texts are equal if they are written alike."""
    columns: Mapping[str, str]


class TargetOptions(SourceOrTarget):
    type: str

    capabilities: ClassVar[Capabilities] = Capabilities()
    mapping_options: ClassVar[builtins.type[MappingOptions]] = MappingOptions

    @property
    def receipts_target(self) -> str | None:
        """The name of the SQL target that keeps this one's receipts. Such a target is opened with `open_in`."""
        return None

    def open_in(self, keeper: Target, project: Path, state: Path) -> Target:
        """The two share a connection and a lock, so they are used from one thread and are written in turn."""
        raise NotImplementedError

    def check_delivery(self, settings: Mapping[str, Any], columns: Mapping[str, str]) -> None:
        """Raises `ValueError` unless a table can have these, as in `Delivery`, and these columns and types."""

    def check_tables(self, tables: Sequence[DeliveredTable]) -> None:
        """Raises `ValueError` if one mapping's tables, each of which is sound, would get in each other's way."""

    @abstractmethod
    def address(self, project: Path) -> str:
        """The same text for any two targets that are one place."""

    def local_paths(self, project: Path) -> Collection[Path]:
        """What it writes on this machine, which sources must not list."""
        return ()

    @abstractmethod
    def open(self, project: Path, state: Path) -> Target:
        """`state` is a folder beside the ledger, which may not exist, for a target that can keep no receipts."""


TARGETS: Registry[TargetOptions] = Registry(
    "target",
    {
        "sqlite": "reconciler.targets.sqlite:SqliteOptions",
        "duckdb": "reconciler.targets.duckdb:DuckdbOptions",
        "postgres": "reconciler.targets.postgres:PostgresOptions",
        "mysql": "reconciler.targets.mysql:MysqlOptions",
        "directory": "reconciler.targets.directory:DirectoryOptions",
        "parquet": "reconciler.targets.parquet:ParquetTargetOptions",
        "delta": "reconciler.targets.delta:DeltaOptions",
        "iceberg": "reconciler.targets.iceberg:IcebergOptions",
        "graphite": "reconciler.targets.graphite:GraphiteOptions",
        "influx": "reconciler.targets.influx:InfluxOptions",
        "mqtt": "reconciler.targets.mqtt:MqttOptions",
        "http": "reconciler.targets.http:HttpTargetOptions",
        "atsd": "reconciler.targets.atsd:AtsdOptions",
    },
)

"""Finds out whether a table would refuse a write, by trying it on an empty table with the same definition."""

import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import orjson
from deltalake import DeltaTable

from reconciler.errors import TargetError
from reconciler.targets.lakes.base import Write, broken_constraint
from reconciler.targets.lakes.staged import disk_faults

_CHECK = "delta.constraints."
_RULES = ("delta.invariants", "delta.generationExpression")
"""The keys of a column's metadata that restrict its values."""


def is_plain(table: DeltaTable) -> bool:
    """Whether the table asks nothing of a writer but data files with its columns."""
    protocol = table.protocol()
    features = set(protocol.writer_features or ()) - {"timestampNtz", "appendOnly", "invariants"}
    return protocol.min_writer_version in (1, 2, 7) and not features and not _rules(table)


def _rules(table: DeltaTable) -> dict[tuple[str, str], str]:
    """How messages call each, by its column and key. A CHECK constraint has no column."""
    settings = table.metadata().configuration.items()
    rules = {("", key): f'"{key.removeprefix(_CHECK)}" ({text})' for key, text in settings if key.startswith(_CHECK)}
    for column in table.schema().fields:
        rules |= {(column.name, key): f'{key} on "{column.name}"' for key in _RULES if key in column.metadata}
    return rules


def check(name: str, table: DeltaTable, write: Write, perform: Callable[[DeltaTable, Write], None]) -> None:
    if (write.cleared or write.cleared is None) and table.metadata().configuration.get(
        "delta.appendOnly", ""
    ).lower() == "true":
        raise TargetError(f'"{name}" is append-only, so no row can leave it.', "Unset its property delta.appendOnly.")
    if is_plain(table):
        return
    rules = _rules(table)

    def fault(own: Write, without: Collection[tuple[str, str]]) -> str | None:
        with disk_faults(), tempfile.TemporaryDirectory(prefix="reconciler-") as folder:
            (log := Path(folder, "_delta_log")).mkdir()
            (log / f"{0:020}.json").write_bytes(_definition(table, without))
            try:
                perform(DeltaTable(folder), own)
            # The library raises plain exceptions too.
            except Exception as error:
                return " ".join(str(error).split()).rstrip(".")
        return None

    if cause := fault(write._replace(rows=write.rows.schema.empty_table()), ()):
        raise TargetError(f'"{name}" cannot take this change: {cause}.', "Remove that feature or constraint from it.")
    if rules and write.rows.num_rows and fault(write, ()):
        # The library's message shows the rows' values, so the rule is found by trying each one alone.
        for rule, words in rules.items():
            if fault(write, rules.keys() - {rule}):
                raise broken_constraint(name, words)
        raise TargetError(f'the rows could not be tried against the constraints of "{name}".', "Apply again.")


def _definition(table: DeltaTable, without: Collection[tuple[str, str]]) -> bytes:
    protocol, metadata, schema = table.protocol(), table.metadata(), orjson.loads(table.schema().to_json())
    for column in schema["fields"]:
        column["metadata"] = {k: v for k, v in column["metadata"].items() if (column["name"], k) not in without}
    versions: dict[str, Any] = {
        "minReaderVersion": protocol.min_reader_version,
        "minWriterVersion": protocol.min_writer_version,
        "readerFeatures": protocol.reader_features,
        "writerFeatures": protocol.writer_features,
    }
    definition = {
        "id": metadata.id,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": orjson.dumps(schema).decode(),
        "partitionColumns": metadata.partition_columns,
        "configuration": {key: value for key, value in metadata.configuration.items() if ("", key) not in without},
    }
    actions = (
        {"protocol": {key: value for key, value in versions.items() if value is not None}},
        {"metaData": definition},
    )
    return b"\n".join(map(orjson.dumps, actions))

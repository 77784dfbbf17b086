"""Reads Avro container files. Records flatten, and arrays and maps become JSON."""

import io
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import fastavro
import orjson
import pyarrow as pa

from reconciler import limits
from reconciler.errors import FileError
from reconciler.formats import Ending, Format, RejectFrame, Resume, WantedColumns
from reconciler.formats.avro import AvroOptions
from reconciler.formats.avro.container import MAGIC, Container, damaged
from reconciler.formats.avro.values import Schema, with_our_types
from reconciler.formats.fields import fields_of
from reconciler.formats.flatten import Flattener
from reconciler.formats.records import Key, as_record, flat_json, narrow_flat_json
from reconciler.model import Batch

_BATCH_BYTES = 2 << 20
_MOST_BATCH_ROWS = 10_000


class Avro(Format):
    def __init__(self, options: AvroOptions) -> None:
        self._options = options
        self._fields = fields_of(options)

    def read(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> Iterator[Batch]:
        ending.narrow, ending.frame = narrow_flat_json, RejectFrame(extension=".jsonl")
        if not (start := stream.read(len(MAGIC))):
            return
        if start != MAGIC:
            raise damaged("it does not start as a container file does")
        container = Container(stream, self._options.max_decompressed_size)
        named: dict[str, Schema] = {}
        try:
            schema = fastavro.parse_schema(with_our_types(container.schema), named)
        except Exception:
            # fastavro checks little, so a malformed schema can raise nearly anything.
            raise damaged("its schema is not valid") from None
        keys = list(itertools.islice(self._keys(schema, named, wanted), limits.COLUMNS + 1))
        limits.check_columns(len(keys))
        flattener, first = Flattener(self._options, wanted, iter(()), note=orjson.dumps(keys).decode()), 1
        for records in _records(container, schema):
            for batch in flattener.batches(records, pa.arange(first, first + len(records)), str):
                yield replace(batch, raw=partial(flat_json, batch.names, batch.cells), counts="record")
            first += len(records)

    def _keys(
        self, schema: Schema, named: Mapping[str, Schema], wanted: WantedColumns, key: Key = (), within: Key = ()
    ) -> Iterator[Key]:
        """The columns that the schema promises, even if no record fills them. A record within itself promises none."""
        for branch in schema if isinstance(schema, list) else [schema]:
            branch = named.get(branch, branch) if isinstance(branch, str) else branch
            is_whole = key and (len(key) == self._options.depth or wanted.keeps_whole(".".join(key)))
            if is_whole or not (isinstance(branch, dict) and "fields" in branch):
                if key and branch != "null" and self._fields.takes_value(key):
                    yield key
            elif branch["name"] not in within:
                for field in branch["fields"]:
                    if self._fields.takes(inner := (*key, field["name"])):
                        yield from self._keys(field["type"], named, wanted, inner, (*within, branch["name"]))


def _records(container: Container, schema: Schema) -> Iterator[list[Mapping[str, Any]]]:
    """A batch's worth at a time, and at least one list."""
    records, size = list[Mapping[str, Any]](), 0
    for count, data in container.blocks():
        block = io.BytesIO(data)
        for _ in range(count):
            if len(records) == _MOST_BATCH_ROWS or size > _BATCH_BYTES:
                yield records
                records, size = [], 0
            records.append(_record(block, schema))
            size += len(data) // count
        if block.read(1):
            raise damaged("a block holds more than its records")
    yield records


def _record(block: io.BytesIO, schema: Schema) -> Mapping[str, Any]:
    try:
        return as_record(fastavro.schemaless_reader(block, schema))
    except RecursionError:
        raise limits.too_deep() from None
    except FileError:
        raise
    except Exception:
        # What fastavro raises depends on the type at which the bytes went wrong, and may quote them.
        raise damaged("a record does not fit the file's schema") from None

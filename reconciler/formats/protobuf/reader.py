"""Splits a file into messages, and decodes them."""

import base64
import binascii
import io
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import orjson
import pyarrow as pa
from google.protobuf import descriptor_pb2, json_format, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.formats import Ending, RejectFrame, Resume, WantedColumns
from reconciler.formats.fields import fields_of, parents_of
from reconciler.formats.flatten import Flattener
from reconciler.formats.line_records import BadLine, LineRecords, RecordPerLine, rewound
from reconciler.formats.options import LineOptions
from reconciler.formats.protobuf import ProtobufOptions
from reconciler.formats.records import Key
from reconciler.formats.reject_text import Location, Shown, keys_in, only
from reconciler.model import Batch
from reconciler.names import loosely

_BATCH_ROWS = 2000
_REMEDY = "Check message and framing, and that the schema is the sender's current one."


class Protobuf(RecordPerLine):
    def __init__(self, options: ProtobufOptions) -> None:
        super().__init__(LineOptions(type=options.type), options)
        self._options = options
        self._pool = DescriptorPool()
        self._message = _message_class(options.schema_file, options.message, self._pool)

    def parse(self, line: str) -> Any:
        try:
            message = self._message.FromString(base64.b64decode(line.strip(), validate=True))
            record = json_format.MessageToDict(
                message,
                preserving_proto_field_name=True,
                always_print_fields_with_no_presence=True,
                descriptor_pool=self._pool,
            )
            # An Any comes as an OrderedDict, and records hold only plain ones.
            record = orjson.loads(orjson.dumps(record))
        # The TypeError is for an Any that holds a message which the schema lacks.
        except (binascii.Error, DecodeError, json_format.Error, RecursionError, TypeError, ValueError):
            raise BadLine(f"this is not a {self._options.message} message.", _REMEDY) from None
        _refuse_unknown_fields(message)
        return record

    def narrow(self, wanted: WantedColumns, raw: str, shown: Shown) -> str | None:
        fields = fields_of(self._options)

        def keeps(location: Location, _: Any) -> bool:
            key = keys_in(location)
            return key[-1:] == ("@type",) or (fields.takes(key) and fields.takes_value(key) and shown.has_key(key))

        try:
            message = json_format.ParseDict(only(self.parse(raw), keeps), self._message(), descriptor_pool=self._pool)
        except (BadLine, json_format.Error):
            return None
        return base64.b64encode(message.SerializePartialToString()).decode()

    def read(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> Iterator[Batch]:
        """A declared column that the schema has is NULL, rather than missing, where no message sets it."""
        starts = {form for name in wanted.names for form in (loosely(name), *parents_of(name))}
        keys = filter(fields_of(self._options).takes, _field_keys(self._message.DESCRIPTOR, starts))
        depth = self._options.depth or limits.DEPTH
        declared = [
            ".".join(key)
            for key in keys
            if len(key) <= depth
            and wanted.found_in([".".join(key)])[1]
            and not any(wanted.keeps_whole(".".join(key[:length])) for length in range(1, len(key)))
        ]
        for batch in self._batches(stream, wanted, ending, resume):
            unset = [name for name in declared if name not in batch.names]
            yield _with_nulls(batch, unset) if unset else batch

    def _batches(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None
    ) -> Iterator[Batch]:
        if self._options.framing == "base64":
            yield from super().read(stream, wanted, ending, resume)
            return

        def all_records() -> Iterator[Any]:
            with rewound(stream):
                for found in self._decoded(stream, wanted):
                    yield from found.records

        ending.narrow = partial(self.narrow, wanted)
        flattener = Flattener(self._options, wanted, all_records())
        for found in self._decoded(stream, wanted):
            numbers = pa.array(found.lines, pa.int64())
            for batch in flattener.batches(found.records, numbers, found.raw, broken=found.broken):
                yield replace(batch, counts="record")
        ending.frame = RejectFrame(extension=".base64")

    def _decoded(self, stream: BinaryIO, wanted: WantedColumns) -> Iterator[LineRecords]:
        messages, start = self._messages(stream), 1
        while texts := [base64.b64encode(data).decode() for data in itertools.islice(messages, _BATCH_ROWS)]:
            yield self.parse_all(texts, range(start, start + len(texts)), wanted)
            start += len(texts)

    def complete_size(self, stream: BinaryIO) -> int:
        return super().complete_size(stream) if self._options.framing == "base64" else 0

    def _messages(self, raw: BinaryIO) -> Iterator[bytes]:
        if self._options.framing == "single":
            yield from filter(None, [limits.read_document(raw)])
            return
        stream = io.BufferedReader(raw, 1 << 20)  # type: ignore[type-var]
        try:
            for number in itertools.count(1):
                if not stream.peek(1):
                    return
                size = _varint(stream) if self._options.framing == "varint" else _uint32(stream)
                limits.check_record_size(size or 0, number)
                if size is None or len(data := stream.read(size)) < size:
                    raise FileError(f"the file ends inside message {number:,}.", _REMEDY, setting=("format",))
                yield data
        finally:
            stream.detach()


def _field_keys(message: Any, starts: set[str], above: Key = ()) -> Iterator[Key]:
    """Only those whose loose names are among `starts`, as a message may hold one of its own type."""
    for field in message.fields:
        key = (*above, field.name)
        if len(key) <= limits.DEPTH and loosely(".".join(key)) in starts:
            yield key
            # A well-known type, such as a timestamp, is one value.
            if field.message_type and not field.is_repeated and field.message_type.file.package != "google.protobuf":
                yield from _field_keys(field.message_type, starts, key)


def _with_nulls(batch: Batch, names: list[str]) -> Batch:
    count, own = len(batch.lines), batch.native

    def native(position: int) -> pa.Array:
        return own(position) if own and position < len(batch.names) else pa.repeat(False, count)

    nulls = [pa.nulls(count, pa.string())] * len(names)
    return replace(batch, names=(*batch.names, *names), cells=[*batch.cells, *nulls], native=native)


def _refuse_unknown_fields(message: Any, path: tuple[str, ...] = ()) -> None:
    """Nearly any bytes decode as some message, with the fields that do not fit left unknown."""
    if len(unknown := UnknownFieldSet(message)):
        place = f' in "{".".join(path)}"' if path else ""
        number = unknown[0].field_number
        raise BadLine(f"the message has a field number {number}{place} that does not fit the schema.", _REMEDY)
    if message.DESCRIPTOR.full_name == "google.protobuf.Any" and message.type_url:
        packed = message.DESCRIPTOR.file.pool.FindMessageTypeByName(message.type_url.rpartition("/")[2])
        _refuse_unknown_fields(message_factory.GetMessageClass(packed).FromString(message.value), path)
    for field, value in message.ListFields():
        if field.message_type:
            items = value if field.is_repeated else [value]
            if isinstance(value, Mapping):
                items = value.values()
            for inner in items:
                if isinstance(inner, Message):
                    _refuse_unknown_fields(inner, (*path, field.name))


def _uint32(stream: io.BufferedIOBase) -> int | None:
    return int.from_bytes(prefix) if len(prefix := stream.read(4)) == 4 else None


def _varint(stream: io.BufferedIOBase) -> int | None:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    return None


def _message_class(schema: Path, name: str, pool: DescriptorPool) -> type[Message]:
    setting = ("format", "schema")
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(_compiled(schema)).file
        classes: dict[str, type[Message]] = message_factory.GetMessages(files, pool=pool)
    except (DecodeError, TypeError, KeyError):
        raise FileError(
            "the schema is not a complete descriptor set.", "Name the .proto file.", setting=setting
        ) from None
    fitting = [full for full in classes if name in (full, full.rpartition(".")[2])]
    if len(fitting) != 1:
        remedy = f"Set message to one of {phrases.listed(sorted(fitting or classes))}."
        raise FileError(f'the schema has {"several" if fitting else "no"} "{name}".', remedy, setting=setting)
    return classes[fitting[0]]


def _compiled(schema: Path) -> bytes:
    if schema.suffix != ".proto":
        return schema.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "schema"
        flags = [f"--proto_path={schema.parent}", "--include_imports", f"--descriptor_set_out={out}", str(schema)]
        # In a process of its own, since protoc writes its errors straight to standard error.
        protoc = subprocess.run(
            [sys.executable, "-P", "-m", "grpc_tools.protoc", *flags], capture_output=True, text=True
        )
        if protoc.returncode:
            raise FileError("the schema does not compile.", protoc.stderr.strip(), setting=("format", "schema"))
        return out.read_bytes()

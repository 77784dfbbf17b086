"""Parquet and protobuf, beyond what every format does."""

import json
import struct
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.formats.writers import PROTO, as_parquet, message, with_int96

PROTOBUF = {"type": "protobuf", "schema": "row.proto", "message": "shop.Row"}


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        (pa.array([2**64 - 1], pa.uint64()), "decimal(20,0)", "18446744073709551615"),
        (pa.array([0.1], pa.float32()), "float", 0.1),
        (pa.array([1e15]), "text", "1000000000000000"),
        (pa.array([Decimal("0.00000001")], pa.decimal128(20, 8)), "text", "0.00000001"),
        (pa.array([date(2024, 1, 31)]), {"type": "date", "format": "%Y-%d-%m"}, "2024-01-31"),
        (
            pa.array([datetime(2024, 1, 31, 9, tzinfo=UTC)], pa.timestamp("ns", "Asia/Tokyo")),
            "timestamp",
            "2024-01-31 09:00:00",
        ),
        (
            pa.array([datetime(2024, 1, 31, 9)]),
            {"type": "timestamp", "timezone": "Europe/Berlin"},
            "2024-01-31 08:00:00",
        ),
        (pa.array([[Decimal("1.10")]]), "json", "[1.10]"),
        (pa.array([{"a": 1}]), "json", '{"a":1}'),
        (pa.array(["x"]).dictionary_encode(), "text", "x"),
        (pa.array([b"\xff"]), "text", "/w=="),
        (pa.array(["1.250"], pa.string_view()), {"type": "integer", "thousands": "."}, 1250),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_parquet_values(ws, values, kind, stored):
    assert ws.load(as_parquet(pa.table({"v": values})), "a.parquet", columns={"v": kind}) == [(stored,)]


def test_parquet_structs_flatten(ws):
    ws.load(as_parquet(pa.table({"p": [{"mag": 1, "at": {"x": 2}}, None]})), "a.parquet")
    assert ws.rows("p_mag, p_at_x") == [("1", "2"), (None, None)]


def nested(values):
    """The values as a column, and the first of them within each kind of container. A second row is NULL."""
    nulls = pa.array([False, True])
    lists = pa.ListArray.from_arrays([0, 1, 1], values, mask=nulls)
    return pa.table(
        {
            "plain": values,
            "list": lists,
            "map": pa.MapArray.from_arrays([0, 1, 1], ["k"], values[:1], mask=nulls),
            "struct": pa.StructArray.from_arrays([values, lists], ["a", "b"], mask=nulls),
        }
    )


def assert_nested(ws, content, text, in_json):
    columns = {"plain": "text", "list": "json", "map": "json", "struct": "json"}
    assert ws.load(content, "a.parquet", columns=columns) == [
        (text, f"[{in_json}]", f'[["k",{in_json}]]', f'{{"a":{in_json},"b":[{in_json}]}}'),
        (None,) * 4,
    ]


@pytest.mark.parametrize(
    ("value", "kind", "text", "in_json"),
    [
        (0.1, pa.float32(), "0.1", "0.1"),
        (float("nan"), pa.float64(), "nan", '"NaN"'),
        (float("inf"), pa.float32(), "inf", '"Infinity"'),
        (float("-inf"), pa.float64(), "-inf", '"-Infinity"'),
        (2**64 - 1, pa.uint64(), "18446744073709551615", "18446744073709551615"),
        (1700000000123456789, pa.timestamp("ns"), "2023-11-14 22:13:20.123456789", None),
        (0, pa.timestamp("ms", "Asia/Tokyo"), "1970-01-01 00:00:00.000Z", None),
        (2**63 - 1, pa.timestamp("us"), "294247-01-10 04:00:54.775807", None),
        (2**31 - 1, pa.date32(), "5881580-07-11", None),
        (1, pa.time64("ns"), "00:00:00.000000001", None),
        (-(10**12) - 1, pa.duration("ns"), "-00:16:40.000000001", None),
        (90_000_500, pa.duration("ms"), "25:00:00.500000", None),
        (bytes(16), pa.uuid(), "00000000-0000-0000-0000-000000000000", None),
        (1, pa.bool8(), "true", "true"),
        ([0.1, 2.5], pa.fixed_shape_tensor(pa.float32(), [2]), "[0.1,2.5]", "[0.1,2.5]"),
    ],
    ids=str,
)
def test_a_parquet_value_is_the_same_wherever_it_is_nested(ws, value, kind, text, in_json):
    assert_nested(ws, as_parquet(nested(pa.array([value, None], kind))), text, in_json or json.dumps(text))


@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize(
    ("day", "nanoseconds", "text"),
    [
        (date(9999, 12, 31), 86_400 * 10**9 - 1, "9999-12-31 23:59:59.999999999"),
        (date(1, 1, 1), 0, "0001-01-01 00:00:00.000000"),
        (date(2024, 1, 31), 1, "2024-01-31 00:00:00.000000001"),
        (date(1960, 1, 2), -1000, "1960-01-01 23:59:59.999999"),
    ],
)
def test_int96_timestamps_keep_their_range_and_their_digits(ws, day, nanoseconds, text, dictionary):
    values = pa.array([struct.pack("<qi", nanoseconds, day.toordinal() + 1_721_425), None], pa.binary(12))
    assert_nested(ws, with_int96(nested(values), use_dictionary=dictionary), text, json.dumps(text))


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_timestamps_among_other_columns(ws, store_schema):
    times = [datetime(9999, 12, 31), datetime(1960, 1, 1, 12)]
    table = pa.table({"key": pa.array([bytes(12)] * 2, pa.binary(12)), "valid": [{"to": time} for time in times]})
    content = as_parquet(table, flavor="spark", store_schema=store_schema, row_group_size=1)
    rows = ws.load(content, "a.parquet", columns={"key": "text", "valid_to": "timestamp"})
    assert rows == [("A" * 16, str(time)) for time in times]


@pytest.fixture
def schema(ws):
    (file := ws.folder / "row.proto").write_text(PROTO)
    return file


@pytest.mark.parametrize(("framing", "prefix"), [("uint32", b"\0\0\0\5"), ("single", b"")])
def test_protobuf_framings_and_line_feeds_in_a_message(ws, schema, framing, prefix):
    assert ws.load(prefix + message({"id": "a\nb"}), format=PROTOBUF | {"framing": framing}) == [("a\nb",)]


def test_protobuf_defaults_large_integers_and_a_changed_schema(ws, schema):
    fields = 'syntax = "proto3"; package shop; message Row { uint64 big = 1; int32 %s = 2; }'
    schema.write_text(fields % "zero")
    ws.load(b"\x0b\x08" + b"\xff" * 9 + b"\x01", format=PROTOBUF)
    assert ws.rows("big, zero") == [(str(2**64 - 1), "0")]
    schema.write_text(fields % "renamed")
    assert ws.apply().summary == {"replace": 1}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"\x02\x18\x01", {}, "field number 3"),
        (b"\x05\x0a", {}, "ends inside"),
        (b"\0", {"message": "Rows"}, '"shop.Row"'),
    ],
)
def test_protobuf_faults(ws, schema, content, options, message):
    assert message in ws.fault(content, format=PROTOBUF | options)["text"]


NESTED_PROTO = """syntax = "proto3"; package shop; import "google/protobuf/any.proto";
message Part { int32 n = 1; Part part = 3; }
message Row {
  Part one = 1; repeated Part many = 2; map<string, Part> named = 3; google.protobuf.Any any = 4;
  map<string, string> tags = 5;
}"""


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


@pytest.mark.parametrize(
    ("place", "around"),
    [
        ("one", lambda part: field(1, part)),
        ("one.part", lambda part: field(1, field(3, part))),
        ("many", lambda part: field(2, b"") + field(2, part)),
        ("named", lambda part: field(3, field(1, b"k") + field(2, part))),
        ("any", lambda part: field(4, field(1, b"x/shop.Part") + field(2, part))),
    ],
)
def test_an_unknown_field_in_a_nested_message_makes_a_bad_row(ws, schema, place, around):
    schema.write_text(NESTED_PROTO)
    options, tags = PROTOBUF | {"framing": "single"}, field(5, field(1, b"k") + field(2, b"v"))
    assert f'field number 2 in "{place}"' in ws.fault(tags + around(b"\x08\x05\x10\x07"), format=options)["text"]
    assert "5" in str(ws.load(tags + around(b"\x08\x05"), format=options))


def test_an_any_of_a_type_that_the_schema_lacks_makes_a_bad_row(ws, schema):
    schema.write_text(NESTED_PROTO)
    fault = ws.fault(field(4, field(1, b"x/shop.Other")), format=PROTOBUF | {"framing": "single"})
    assert "the sender's current one" in fault["text"]


def test_a_missing_extra_gives_the_install_command(ws, schema, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc_tools", None)
    ws.spec(format=PROTOBUF)
    command = ws.run("validate", status=1).err.partition('"protobuf" extra. Install it with: ')[2]
    assert sys.executable in command
    assert [word.partition(">")[0] for word in command.split("'")[1::2]] == ["grpcio-tools", "protobuf"]

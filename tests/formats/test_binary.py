"""Parquet and protobuf, beyond what every format does."""

import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.formats.writers import PROTO, as_parquet, message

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
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_parquet_values(ws, values, kind, stored):
    assert ws.load(as_parquet(pa.table({"v": values})), "a.parquet", columns={"v": kind}) == [(stored,)]


def test_parquet_structs_flatten(ws):
    ws.load(as_parquet(pa.table({"p": [{"mag": 1, "at": {"x": 2}}, None]})), "a.parquet")
    assert ws.rows("p_mag, p_at_x") == [("1", "2"), (None, None)]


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


def test_a_missing_extra_gives_the_install_command(ws, schema, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc_tools", None)
    ws.spec(format=PROTOBUF)
    command = ws.run("validate", status=1).err.partition('"protobuf" extra. Install it with: ')[2]
    assert sys.executable in command
    assert [word.partition(">")[0] for word in command.split("'")[1::2]] == ["grpcio-tools", "protobuf"]

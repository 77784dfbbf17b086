"""Which fields of nested records load: `exclude_fields`, `include_fields`, and objects that are null."""

import json

import pyarrow as pa
import pytest

from reconciler.formats import text
from tests.formats.writers import as_parquet

RECORD = {"id": "1", "customer": {"name": "Ann", "SSN": "secret"}, "items": [{"sku": "a", "SSN": "secret"}] * 2}
XML = (
    "<r><o><id>1</id><customer><name>Ann</name><SSN>secret</SSN></customer>"
    '<items sku="a" SSN="secret"/><items sku="a" SSN="secret"/></o></r>'
)
PROTO = """syntax = "proto3";
message Part { optional string name = 1; optional string sku = 2; optional string SSN = 3; }
message Order { string id = 1; Part customer = 2; repeated Part items = 3; }"""
ITEMS = '[{"sku":"a"},{"sku":"a"}]'


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def load(ws, kind, columns=None, **options):
    if kind == "protobuf":
        ws.write_spec(PROTO, "order.proto")
        options |= {"schema": "specs/order.proto", "message": "Order", "framing": "single"}
    secret = field(3, b"secret")
    content = {
        "json": json.dumps([RECORD]),
        "jsonl": json.dumps(RECORD) + "\n",
        "xml": XML,
        "parquet": as_parquet(pa.Table.from_pylist([RECORD])),
        "protobuf": field(1, b"1") + field(2, field(1, b"Ann") + secret) + field(3, field(2, b"a") + secret) * 2,
    }[kind]
    return ws.load(content, "a.data", format={"type": kind, **options}, columns=columns or {})


KINDS = pytest.mark.parametrize("kind", ["json", "jsonl", "xml", "parquet", "protobuf"])


@KINDS
@pytest.mark.parametrize(
    "options",
    [
        {"exclude_fields": ["customer.ssn", "items.ssn"]},
        {"exclude_fields": ["customer_ssn", "$.Items[*].ssn"]},
        {"include_fields": ["ID", "customer_name", "items.SKU"]},
    ],
)
def test_fields_match_as_columns_do_also_within_arrays(ws, kind, options):
    assert load(ws, kind, **options) == [("1", "Ann", ITEMS)]


@KINDS
@pytest.mark.parametrize("whole", [{"depth": 1}, {"columns": {"customer": "json"}}])
def test_an_excluded_field_is_left_out_of_a_value_that_stays_whole(ws, kind, whole):
    load(ws, kind, exclude_fields=["customer.ssn", "items"], **whole)
    assert [value.strip("[]") for value in ws.values("customer")] == ['{"name":"Ann"}']


@pytest.mark.parametrize(
    ("kind", "path", "expected"),
    [
        ("json", "customer", '{"name":"Ann"}'),
        ("jsonl", "customer.*", '["Ann"]'),
        ("json", "^[0].customer", '{"name":"Ann"}'),
        ("json", "items[0]", '{"sku":"a"}'),
        ("json", "customer.SSN", "secret"),
        ("xml", "customer", "Ann"),
        ("xml", "string(.)", "1Ann"),
        ("xml", "customer[SSN]", "Ann"),
        ("xml", "customer/SSN", "secret"),
    ],
)
def test_a_path_gives_an_excluded_field_only_by_naming_it(ws, kind, path, expected):
    load(ws, kind, {"picked": {"path": path}}, exclude_fields=["customer.ssn", "items.ssn"])
    assert ws.values("picked") == [expected]


def test_fields_that_only_resemble_an_excluded_one_load(ws):
    record = {"_id": 1, "id": 2, "CD4+": 3, "CD4-": 4, "customer_id": 5, "customer.x": 6}
    options = {"type": "json", "exclude_fields": ["_id", "cd4+", "customer"]}
    assert ws.load(json.dumps(record), "a.json", format=options) == [("2", "4", "5")]


def test_a_value_whose_name_starts_an_included_one_is_not_included(ws):
    options = {"type": "json", "include_fields": "order_id"}
    assert ws.load('{"order": "x", "order_id": 1}', "a.json", format=options) == [("1",)]


def test_an_entry_of_a_parquet_map_is_a_field(ws):
    table = pa.table({"m": pa.array([[("SSN", "secret"), ("a", "b")]], pa.map_(pa.string(), pa.string()))})
    options = {"type": "parquet", "exclude_fields": "m.ssn"}
    assert ws.load(as_parquet(table), "a.parquet", format=options) == [('[["a","b"]]',)]


def test_mixed_content_does_not_give_away_an_excluded_element(ws):
    options = {"type": "xml", "exclude_fields": "note.ssn"}
    assert ws.load("<r><i><note>a <ssn>secret</ssn>b</note></i></r>", "a.xml", format=options) == [("a b",)]


def test_an_excluded_field_that_first_appears_in_a_later_block_is_left_out(ws, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", 100)
    content = '{"c": {"n": 1}}\n' * 30 + '{"c": {"n": 1, "SSN": 2}}\n' * 30
    assert ws.load(content, "a.jsonl", format={"type": "jsonl", "exclude_fields": "c_ssn"}) == [("1",)] * 60


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '[{"id": 1, "addr": null}]'),
        ("a.json", '[{"id": 1, "addr": {}}]'),
        ("a.jsonl", '{"id": 1, "addr": null}\n'),
        ("a.xml", "<r><i><id>1</id><addr/></i></r>"),
    ],
)
def test_an_object_that_is_null_throughout_gives_nulls(ws, name, content):
    columns = {"id": "integer", "addr_city": "text", "lat": {"type": "float", "from": "addr.geo.lat"}}
    assert ws.load(content, name, columns=columns, extra_columns="fail") == [(1, None, None)]


@pytest.mark.parametrize("column", ["addr_cty", "address"])
def test_a_misspelt_column_is_caught_although_its_object_starts_as_null(ws, monkeypatch, column):
    monkeypatch.setattr(text, "BLOCK_SIZE", 100)
    content = '{"id": 1, "addr": null}\n' * 30 + '{"id": 1, "addr": {"city": "Oslo"}}\n'
    assert (
        f'lacks the column "{column}"' in ws.fault(content, "a.jsonl", columns={"id": "text", column: "text"})["text"]
    )


def test_a_protobuf_field_that_no_message_sets_gives_nulls(ws):
    load(ws, "protobuf", {"customer_sku": "text"})
    assert ws.rows("id, customer_sku") == [("1", None)]

"""Delta Lake and Iceberg tables that others write to as well: their rows, their columns and their constraints."""

import json

import pyarrow as pa
import pytest

from tests.targets.conformance import ID, ids
from tests.targets.families import TABLES, in_jsonl
from tests.targets.lake_warehouses import DeltaWarehouse, IcebergWarehouse, before_each_write
from tests.workspace import Workspace


@pytest.fixture(params=[DeltaWarehouse, IcebergWarehouse], ids=["delta", "iceberg"])
def ws(request, tmp_path):
    is_shared = any(words in request.node.name for words in ("others_add_during_a_rewrite", "grows", "compaction"))
    if request.param is IcebergWarehouse and is_shared and not request.config.getoption("--long"):
        pytest.skip("it shares this code with Delta Lake, so it needs --long")
    return Workspace(tmp_path, request.param)


@pytest.fixture
def delta(tmp_path):
    return Workspace(tmp_path, DeltaWarehouse)


@pytest.fixture
def iceberg(tmp_path):
    return Workspace(tmp_path, IcebergWarehouse)


def before_writing(monkeypatch, table, act):
    """It acts once, after reconciler has worked out its commit."""
    left = [act]
    before_each_write(monkeypatch, lambda name: name == table and left and left.pop()())


def annotate(ws, column="id", table="t"):
    """Each row gets a note that tells which row it was written on."""
    rows = ws.warehouse.frame(table).to_arrow()
    notes = pa.array([f"on {value}" for value in rows[column].to_pylist()])
    ws.warehouse.overwrite(table, rows.append_column("note", notes))


def declare(ws, **how):
    rows = ws.warehouse.frame("t").to_arrow()
    ws.warehouse.overwrite("t", rows.cast(rows.schema.set(0, pa.field("id", pa.int64(), **how))))


def test_rows_that_others_add_during_a_rewrite_are_kept(ws, monkeypatch):
    ws.load("id\n1\n", columns=ID)
    ws.warehouse.append("t", pa.table({"id": [8]}))
    before_writing(monkeypatch, "t", lambda: ws.warehouse.append("t", pa.table({"id": [9], "note": ["mine"]})))
    assert sorted(ws.load("id\n1\n", columns={"id": "text"})) == [("1", None), ("8", None), ("9", "mine")]


def test_rows_that_others_add_during_a_destroy_save_the_table(ws, monkeypatch):
    ws.load("id\n1\n", columns=ID)
    before_writing(monkeypatch, "_reconciler_meta", lambda: ws.warehouse.append("t", pa.table({"id": [9]})))
    ws.run("destroy", "t", "--auto-approve")
    assert (ids(ws), ws.warehouse.receipts()) == ([9], [])
    assert (ws.apply().summary, ws.apply().summary, ids(ws)) == ({"add": 1}, {"unchanged": 1}, [9, 1])


def test_a_compaction_during_a_destroy_does_not_save_the_table(ws, monkeypatch):
    ws.load("id\n1\n", columns=ID)
    before_writing(monkeypatch, "_reconciler_meta", lambda: ws.warehouse.maintain("t"))
    ws.run("destroy", "t", "--auto-approve")
    assert (ws.warehouse.has("t"), list(ws.warehouse.path.rglob("t"))) == (False, [])


def test_values_that_others_write_on_our_rows_during_a_rewrite_are_kept(ws, monkeypatch):
    ws.write("gone.csv", "id\n3\n")
    ws.load("id\n2\n1\n", columns=ID)
    ws.remove("gone.csv")
    before_writing(monkeypatch, "t", lambda: annotate(ws))
    assert sorted(ws.load("id\n2\n1\n", columns={"id": "text"})) == [("1", "on 1"), ("2", "on 2"), ("3", "on 3")]


def test_rows_from_one_line_keep_their_own_values(delta, monkeypatch):
    ws, spec = delta, {"columns": ID | {"name": "text", "v": "text"}, "unpivot": {"names_to": "name", "values_to": "v"}}
    ws.load("id,b,a,c\n1,x,y,z\n", **spec)
    ws.spec(partition_by="id", **spec)
    before_writing(monkeypatch, "t", lambda: annotate(ws, "v"))
    ws.apply()
    assert sorted(ws.rows("v, note")) == [("x", "on x"), ("y", "on y"), ("z", "on z")]


def test_a_winner_that_stays_keeps_the_values_of_others(ws):
    merge = {"columns": ID, "mode": "merge", "key": "id"}
    ws.load("id,v\n1,old\n2,old\n", **merge)
    annotate(ws)
    assert ws.load("id,v\n2,new\n", "b.csv", **merge) == [(1, "old", "on 1"), (2, "new", None)]


def test_a_parent_that_stays_keeps_the_values_of_others(delta):
    merge = {"mode": "merge", "tables": TABLES | {"orders": TABLES["orders"] | {"key": "id"}}}
    delta.load(in_jsonl({1: [10], 2: [20]}), "a.jsonl", **merge)
    annotate(delta, table="orders")
    delta.load(in_jsonl({2: [21]}), "b.jsonl", **merge)
    assert delta.rows("id, note", table="orders") == [(1, "on 1"), (2, None)]


def test_a_file_that_grows_beside_a_correction_keeps_the_values_of_others(ws):
    ws.write("b.csv", "id\n2\n")
    ws.load("id\n1\n", columns=ID)
    annotate(ws)
    ws.write("b.csv", "id\n2\n3\n")
    assert ws.load("id\n4\n", columns=ID) == [(4, None), (2, "on 2"), (3, None)]


def fails_alone(ws, bad_id, words):
    ws.write("bad.csv", f"id,n\n{bad_id},x\n")
    ws.write("good.csv", "id,n\n2,x\n")
    assert (words in ws.apply(status=1).out, ids(ws)) == (True, [1, 2])
    ws.write("bad.csv", "id,n\n3,x\n")
    assert ws.apply().summary == {"add": 1, "unchanged": 2}


def test_a_null_in_a_required_column_fails_its_file_alone(ws):
    ws.load("id,n\n1,x\n", columns=ID)
    declare(ws, nullable=False)
    fails_alone(ws, "", "NOT NULL")
    ws.run("destroy", "t", "--auto-approve")


def test_a_row_that_breaks_a_delta_constraint_fails_its_file_alone(delta):
    delta.load("id,n\n1,x\n", columns=ID)
    delta.warehouse.table("t").alter.add_constraint({"small": "id < 10", "positive": "id > 0"})
    fails_alone(delta, 0, "positive")


def test_a_row_that_breaks_a_delta_invariant_fails_its_file_alone(delta):
    delta.load("id,n\n1,x\n", columns=ID)
    declare(delta, metadata={"delta.invariants": json.dumps({"expression": {"expression": "id > 0"}})})
    fails_alone(delta, 0, "delta.invariants")


def test_an_append_only_table_takes_new_files_and_refuses_a_correction(delta):
    delta.load("id\n1\n", columns=ID)
    delta.warehouse.table("t").alter.set_table_properties({"delta.appendOnly": "true"})
    delta.write("a.csv", "id\n3\n")
    assert "append-only" in delta.apply(status=1).out
    delta.write("a.csv", "id\n1\n")
    assert delta.load("id\n2\n", "b.csv", columns=ID) == [(1,), (2,)]


def test_a_delta_table_with_a_change_feed_is_corrected(delta):
    delta.load("id\n1\n", columns=ID)
    delta.warehouse.table("t").alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    assert delta.load("id\n2\n", columns=ID) == [(2,)]


def test_iceberg_refuses_to_retype_a_column_that_identifies_rows(iceberg):
    iceberg.load("id\n1\n", columns=ID)
    declare(iceberg, nullable=False)
    with iceberg.warehouse.table("t") as table, table.update_schema() as update:
        update.set_identifier_fields("id")
    iceberg.spec(columns={"id": "text"})
    assert "cannot change the type" in iceberg.apply(status=1).out
    assert iceberg.load("id\n2\n", columns=ID) == [(2,)]


def test_destroy_removes_the_files_of_expired_snapshots(iceberg):
    for number in (1, 2):
        iceberg.load(f"id\n{number}\n", columns=ID, partition_by="id")
    with iceberg.warehouse.table("t") as table:
        old = [own.snapshot_id for own in table.snapshots() if own != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(old).commit()
    iceberg.run("destroy", "t", "--auto-approve")
    assert list(iceberg.warehouse.path.glob("lake/t/**/*")) == []


def test_destroy_leaves_the_files_of_a_renamed_table_in_the_same_folder(iceberg):
    iceberg.load("id\n1\n", columns=ID)
    with iceberg.warehouse.catalog() as catalog:
        catalog.rename_table("lake.t", "lake.backup")
    assert iceberg.load("id\n2\n", columns=ID) == [(2,)]
    iceberg.run("destroy", "t", "--auto-approve")
    assert [row["id"] for row in iceberg.warehouse.rows("backup")] == [1]
    assert len(list(iceberg.warehouse.path.glob("lake/t/**/*.parquet"))) == 1

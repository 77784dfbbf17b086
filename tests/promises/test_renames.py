"""A column is renamed in every kind of target, with the rows of the files that are gone."""

import itertools
import json

import pytest

from tests.engine.test_private_columns import KEY, MASKED, UNLOADED, hashed
from tests.promises.conftest import WAREHOUSES
from tests.promises.kills import apply_until_step
from tests.workspace import Workspace

BEFORE = {"id": "integer", "amt": "integer", "mail": MASKED}
AFTER = {
    "number": {"type": "integer", "renamed_from": "id"},
    "amount": {"type": "integer", "renamed_from": "amt"},
    "email": {**MASKED, "renamed_from": "mail"},
}
ROWS = [("1", "10", hashed("ann")), ("2", "20", hashed("bob"))]


def with_a_gone_file(ws, columns=AFTER, *, is_merged=False):
    ws.write("a.csv", "id,amt,mail\n1,10,ann\n"), ws.write("b.csv", "id,amt,mail\n2,20,bob\n")
    ws.spec(columns=BEFORE, mask_key=KEY, **({"mode": "merge", "key": "id", "order_by": "amt"} if is_merged else {}))
    ws.apply()
    ws.remove("a.csv")
    merging = {"mode": "merge", "key": "number", "order_by": "amount"} if is_merged else {}
    ws.spec(columns=columns, mask_key=KEY, **merging)


def assert_renamed(ws):
    assert [tuple(map(str, row)) for row in ws.rows("number, amount, email")] == ROWS
    assert all(row.keys().isdisjoint(BEFORE) for row in ws.warehouse.rows("t"))
    ws.run("plan", "--repair", "--deep", "--detailed-exitcode")


def changes_in(outcome):
    return [change for mapping in outcome.json["mappings"] for change in mapping["schema_changes"]]


@pytest.mark.parametrize(
    ("warehouse", "is_merged"),
    [
        (name, is_merged)
        for name in (*WAREHOUSES, "journaled")
        for is_merged in ([False] if name in ("parquet", "csv-folder") else [False, True])
    ],
    indirect=["warehouse"],
)
def test_a_rename_is_planned_and_keeps_the_rows_of_gone_files(tmp_path, warehouse, is_merged):
    ws = Workspace(tmp_path, warehouse)
    with_a_gone_file(ws, is_merged=is_merged)
    before, plan = ws.generation(), ws.plan("--diff")
    renames = [f'rename column "{old}" to "{new}"' for old, new in zip(BEFORE, AFTER, strict=True)]
    assert (changes_in(plan), ws.generation()) == (renames, before)
    assert [(action["diff"]["changed"], action["diff"]["unchanged"]) for action in plan.json["actions"]] == [(0, 1)]
    assert changes_in(ws.apply()) == renames
    assert_renamed(ws)
    ws.write("c.csv", "number,amount,email\n3,30,cy\n")
    ws.apply()
    assert list(map(str, ws.values("amount"))) == ["10", "20", "30"]


@pytest.mark.slow
@pytest.mark.parametrize("warehouse", ["journaled"], indirect=True)
def test_a_kill_after_any_commit_of_a_journal_loses_nothing(tmp_path, warehouse, request):
    for step in itertools.count(0, 1 if request.config.getoption("--long") else 17):
        ws = Workspace(tmp_path / str(step), warehouse)
        with_a_gone_file(ws, is_merged=True)
        was_killed = apply_until_step(ws, step, steps="commits")
        assert ws.plan().json["lost"] == []
        ws.apply()
        assert_renamed(ws)
        if not was_killed:
            assert step > 5
            break


def test_a_child_table_and_its_merged_parent_are_renamed_together(ws):
    def declare(key, quantity, /, **former):
        columns = {name: {"type": "integer", "renamed_from": former.get(name, [])} for name in (key, quantity)}
        lines = {"parent": "t", "root": "lines", "columns": {quantity: columns[quantity]}}
        ws.spec(mode="merge", tables={"t": {"key": key, "columns": {key: columns[key]}}, "lines": lines})

    ws.write("a.json", json.dumps([{"id": 1, "lines": [{"qty": 2}]}, {"id": 3, "lines": [{"qty": 4}]}]))
    declare("id", "qty"), ws.apply(), ws.remove("a.json")
    ws.write("b.json", json.dumps([{"id": 3, "lines": [{"qty": 5}]}]))
    declare("number", "quantity", number="id", quantity="qty"), ws.apply()
    assert (ws.values("number"), ws.values("quantity", "lines")) == ([1, 3], [2, 5])


def test_a_partition_is_renamed_with_its_folders(tmp_path):
    ws = Workspace(tmp_path, WAREHOUSES["parquet"])
    ws.load("id,zone\n1,n\n", columns={"id": "integer", "zone": "text"}, partition_by="zone"), ws.remove("a.csv")
    ws.spec(columns={"id": "integer", "region": {"renamed_from": "zone"}}, partition_by="region")
    ws.apply()
    assert {name.split("/")[-2] for name in ws.files("out") if "/t/" in f"/{name}"} == {"region=n"}


@pytest.mark.parametrize("lake", ["delta", "iceberg"])
def test_a_lake_renames_the_column_that_it_is_partitioned_by(tmp_path, lake):
    ws = Workspace(tmp_path, WAREHOUSES[lake])
    ws.load("id,zone\n1,n\n", columns={"id": "text", "zone": "text"}, partition_by="zone"), ws.remove("a.csv")
    ws.write("b.csv", "id,zone\n2,s\n")
    ws.spec(columns={"id": "text", "region": {"renamed_from": "zone"}}, partition_by="region")
    ws.apply()
    assert ws.rows() == [("1", "n"), ("2", "s")]
    ws.run("plan", "--detailed-exitcode")


def test_copies_in_json_lines_are_renamed_once(tmp_path):
    ws = Workspace(tmp_path, WAREHOUSES["csv-folder"])
    ws.write("a.csv", "amt\n1.50\n"), ws.spec(columns={"amt": "decimal(4,2)"}, write_as="jsonl"), ws.apply()
    [copy] = (file for file in (ws.folder / "out").rglob("a.jsonl"))
    before = copy.read_text()
    ws.remove("a.csv"), ws.spec(columns={"amount": {"type": "decimal(4,2)", "renamed_from": "amt"}}, write_as="jsonl")
    ws.apply()
    assert copy.read_text() == before.replace("amt", "amount")
    ws.run("plan", "--detailed-exitcode")


@pytest.mark.parametrize("warehouse", ["sqlite", "csv-folder"], indirect=True)
def test_a_new_table_has_nothing_to_rename(tmp_path, warehouse):
    ws = Workspace(tmp_path, warehouse)
    ws.load("id,amt,mail\n1,10,ann\n", columns=AFTER, mask_key=KEY)
    ws.run("plan", "--detailed-exitcode")


@pytest.mark.parametrize("warehouse", ["sqlite", "csv-folder"], indirect=True)
def test_a_column_that_becomes_private_as_it_is_renamed_is_purged(tmp_path, warehouse):
    ws = Workspace(tmp_path, warehouse)
    with_a_gone_file(ws, AFTER | {"amount": {**UNLOADED, "from": "amt", "renamed_from": "amt"}})
    assert "purge" in ws.apply(status=1).out
    ws.apply("--allow-destroy")
    assert [tuple(map(str, row)) for row in ws.rows()] == [(number, email) for number, _, email in ROWS]
    ws.run("plan", "--detailed-exitcode")


def test_a_narrower_type_under_the_new_name_is_still_held(ws):
    with_a_gone_file(ws, AFTER | {"amount": {"type": "boolean", "renamed_from": "amt"}})
    assert "cannot be reloaded" in ws.apply(status=1).out
    assert ws.values("amt") == [10, 20]


def test_a_table_that_has_both_names_is_refused_until_one_is_dropped(ws):
    with_a_gone_file(ws, BEFORE | {"amount": {"type": "integer", "optional": True}})
    ws.apply()
    ws.spec(columns=AFTER, mask_key=KEY)
    assert "To keep both" in ws.apply(status=1).out
    ws.query("ALTER TABLE t DROP COLUMN amount")
    ws.apply(status=None)
    assert ws.values("amount") == [10, 20]


def test_a_later_file_may_use_the_old_name_for_another_column_and_the_key_can_go(ws):
    columns = {"amount": {"type": "integer", "from": "sum", "renamed_from": "amt"}}
    ws.load("sum\n1\n", columns={"amt": {"type": "integer", "from": "sum"}})
    ws.write("b.csv", "sum,amt\n2,x\n"), ws.spec(columns=columns), ws.apply()
    ws.run("plan", "--detailed-exitcode")
    ws.spec(columns={"amount": {"type": "integer", "from": "sum"}})
    ws.run("plan", "--detailed-exitcode")
    assert ws.rows("amount, amt") == [(1, None), (2, "x")]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"columns": {"a": {"renamed_from": "B"}, "b": "text"}}, "is still a column"),
        ({"columns": {"a": {"renamed_from": "c"}, "b": {"renamed_from": "c"}}}, 'is renamed to "a" already'),
        ({"columns": {"a": {"renamed_from": "c"}}, "existing": "adopt"}, "yours to alter"),
    ],
)
def test_a_rename_that_is_unclear_is_refused(ws, mapping, message):
    ws.spec(**mapping)
    assert message in " ".join(ws.run("validate", status=1).err.split())

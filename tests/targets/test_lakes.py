"""What is particular to Delta Lake and Iceberg: other programs' maintenance, crashes between tables, and races."""

import itertools
import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

import reconciler
from reconciler.errors import TargetError
from tests.reading.test_covid import SPEC
from tests.sources.servers import free_port
from tests.targets.conformance import ID, ids
from tests.targets.families import TABLES, families, in_jsonl
from tests.targets.lake_warehouses import DeltaWarehouse, IcebergWarehouse, before_each_write
from tests.workspace import ROOT, Workspace, numbered

BOOKKEEPING = ("_reconciler_meta", "_reconciler_receipts")
SHARED = (
    "cut_short",
    "merge",
    "consumed",
    "only_together",
    "small_files",
    "a_diff",
    "two_writers",
    "filled",
    "covid",
    "join",
)
MERGE = {
    "columns": {"k": "text", "v": "integer", "c": {"value": "x"}},
    "mode": "merge",
    "key": ["k", "c"],
    "on_missing": "delete",
}


@pytest.fixture(params=[DeltaWarehouse, IcebergWarehouse], ids=["delta", "iceberg"])
def ws(request, tmp_path):
    is_shared = any(words in request.node.name for words in SHARED)
    if request.param is IcebergWarehouse and is_shared and not request.config.getoption("--long"):
        pytest.skip("it shares this code with Delta Lake, so it needs --long")
    return Workspace(tmp_path, request.param)


def findings(ws, *flags):
    return [finding["kind"] for finding in ws.run("drift", "--json", *flags, status=None).json["findings"]]


def maintain_elsewhere(ws, *tables):
    kind = type(ws.warehouse).__name__
    script = f"""import pathlib, sys; from tests.targets.lake_warehouses import {kind}
for table in sys.argv[2:]: {kind}(pathlib.Path(sys.argv[1])).maintain(table)"""
    subprocess.run([sys.executable, "-c", script, ws.folder, *tables], cwd=ROOT, check=True)


def test_small_files_share_a_data_file_and_a_correction_rewrites_only_its_own(ws):
    ws.load(numbered(1, 50), "first.csv", columns=ID)
    untouched = ws.warehouse.data_files("t")
    for number in range(100, 400):
        ws.write(f"{number}.csv", f"id\n{number}\n")
    ws.apply()
    before = ws.warehouse.data_files("t")
    assert len(before) <= 3
    ws.write("200.csv", "id\n0\n")
    ws.apply()
    [rewritten] = before - ws.warehouse.data_files("t")
    assert rewritten not in untouched
    assert sorted(ids(ws)) == [*range(51), *range(100, 200), *range(201, 400)]
    assert list(ws.warehouse.path.rglob("*.staged")) == []


def test_receipts_are_a_table_with_real_timestamps(ws):
    ws.load("id\n1\n")
    [receipt] = ws.warehouse.receipts()
    assert timedelta(0) <= datetime.now(UTC) - receipt["arrived_at"] < timedelta(hours=1)
    from_ledger = ws.run("state", "list", "--json").json
    shutil.rmtree(ws.folder / "state")
    assert ws.run("state", "list", "--json").json == from_ledger


def test_the_receipts_do_not_pile_up_in_small_files(ws, request):
    if not request.config.getoption("--long"):
        pytest.skip("it needs --long")
    ws.spec(columns=ID)
    for number in range(52):
        ws.write(f"{number:02}.csv", f"id\n{number}\n")
        ws.apply()
    shutil.rmtree(ws.folder / "state")
    assert (ws.plan().summary, ids(ws)) == ({"unchanged": 52}, list(range(52)))
    assert len(ws.warehouse.data_files("_reconciler_receipts")) < 10


def test_a_catalog_that_is_down_gives_a_clear_error_without_its_secret(tmp_path):
    ws = Workspace(tmp_path, IcebergWarehouse)
    ws.warehouse.spec["catalog"] = {"type": "rest", "uri": f"http://127.0.0.1:{free_port()}", "token": "hunter2"}
    ws.write("a.csv", "id\n1\n")
    ws.spec()
    shown = ws.apply(status=1).out
    assert ("Check the settings under catalog" in shown, "hunter2" in shown) == (True, False)


def test_maintenance_changes_nothing(ws):
    for number, name in enumerate("ab", 1):
        ws.load(in_jsonl({number: [10 * number]}), f"{name}.jsonl", tables=TABLES)
    maintain_elsewhere(ws, "orders", "lines", *BOOKKEEPING)
    shutil.rmtree(ws.folder / "state")
    assert (ws.apply().summary, findings(ws, "--deep")) == ({"unchanged": 2}, [])
    ws.write("a.jsonl", in_jsonl({1: [11, 12]}))
    assert (ws.apply().summary, families(ws)) == ({"replace": 1, "unchanged": 1}, {1: [11, 12], 2: [20]})


def test_a_rollback_is_noticed_and_only_what_it_undid_is_loaded_again(ws):
    ws.write("same.csv", "id\n1\n")
    ws.write("deleted.csv", "id\n2\n")
    ws.load("id\n3\n", "corrected.csv", columns=ID, on_missing="delete")
    version = ws.warehouse.version("t")
    ws.remove("deleted.csv")
    ws.write("corrected.csv", "id\n4\n")
    ws.write("new.csv", "id\n5\n")
    ws.apply()
    ws.warehouse.roll_back("t", version)
    assert sorted(ids(ws)) == [1, 2, 3]
    assert "values_changed" in findings(ws)
    assert ws.plan().actions == ws.apply().actions == [("replace", "corrected.csv"), ("replace", "new.csv")]
    assert (sorted(ids(ws)), ws.plan().summary) == ([1, 4, 5], {"unchanged": 3})


def test_a_rollback_whose_history_is_gone_is_found_in_the_rows(ws):
    spec = {"columns": ID, "on_missing": "delete"}
    for number, name in enumerate(("same", "deleted", "corrected")):
        ws.write(f"{name}.csv", f"id\n{number}\n")
    ws.load("id\n3\n", "settled.csv", **spec)
    ws.load("id\n4\n", "settled.csv", **spec)
    version = ws.warehouse.version("t")
    ws.remove("deleted.csv")
    ws.write("corrected.csv", "id\n5\n")
    ws.load("id\n6\n", "new.csv", **spec)
    ws.warehouse.roll_back("t", version)
    ws.warehouse.maintain("t")
    assert ws.plan().actions == ws.apply().actions == [("replace", "corrected.csv"), ("replace", "new.csv")]
    assert (sorted(ids(ws)), ws.plan().summary) == ([0, 4, 5, 6], {"unchanged": 4})


def test_rows_whose_history_is_gone_are_read_only_until_the_next_apply(ws):
    columns = {"id": "integer", "at": "time", "on": "timestamp", "x": "float"}
    head, rest = "id,at,on,x\n", ",09:00,2024-01-02T03:04:05Z,0.1\n"
    for text in (f"1{rest}", f"2{rest}", f"2{rest}3{rest}"):
        ws.load(head + text, columns=columns)
    ws.warehouse.maintain("t")
    generation = ws.warehouse.generation()
    assert (ws.apply().summary, ws.warehouse.generation()) == ({"unchanged": 1}, generation)
    for file in ws.warehouse.data_files("t"):
        Path(file.removeprefix("file://")).write_bytes(b"")
    assert ws.plan().summary == {"unchanged": 1}


def test_a_corrected_file_is_still_recognised_after_its_table_is_rewritten(tmp_path):
    ws, columns = Workspace(tmp_path, DeltaWarehouse), {"id": "integer", "day": "date", "sum": "decimal(9,2)"}
    for number in (1, 2):
        ws.load(f"id,day,sum\n{number},2024-01-02,1.50\n", columns=columns)
    ws.load("id,day,sum,more\n3,2024-01-03,,x\n", "b.csv", columns=columns, partition_by="day")
    ws.warehouse.maintain("t")
    assert ws.plan().summary == {"unchanged": 2}


def test_a_merge_that_was_rolled_back_is_mended_when_its_history_is_gone(ws):
    ws.load("k,v\na,1\n", **MERGE)
    version = ws.warehouse.version("t")
    ws.load("k,v\na,2\n", **MERGE)
    ws.warehouse.roll_back("t", version)
    for table in ("t", "_reconciler_rows_t"):
        ws.warehouse.maintain(table)
    assert (ws.apply().summary, ws.rows("k, v")) == ({"unchanged": 1}, [("a", 2)])


def test_receipts_that_were_rolled_back_are_refused_when_their_history_is_gone(ws):
    ws.load("id\n1\n", columns=ID)
    version = ws.warehouse.version("_reconciler_receipts")
    ws.load("id\n2\n", "b.csv", columns=ID)
    ws.warehouse.roll_back("_reconciler_receipts", version)
    ws.warehouse.maintain("_reconciler_receipts")
    refused = ws.run("plan", status=1)
    assert "receipts cannot be trusted" in " ".join((refused.out + refused.err).split())


def test_a_rollback_of_the_rejects_is_mended(tmp_path):
    ws, rejects = Workspace(tmp_path, DeltaWarehouse), "_reconciler_rejects"
    ws.spec(columns=ID, on_bad_row="reject", max_bad_percent=100)
    ws.write("a.csv", "id\n1\nx\n")
    ws.apply()
    version = ws.warehouse.version(rejects)
    ws.write("a.csv", "id\n1\n2\n")
    ws.write("b.csv", "id\n3\ny\n")
    ws.apply()
    due = ws.warehouse.rows(rejects)
    ws.warehouse.roll_back(rejects, version)
    assert (ws.apply().actions, ws.warehouse.rows(rejects), ws.plan().actions) == ([("replace", "b.csv")], due, [])


def test_a_rollback_that_loses_a_consumed_file_is_reported(ws):
    ws.load("id\n1\n", columns=ID, after="delete")
    version = ws.warehouse.version("t")
    ws.load("id\n2\n", "b.csv", columns=ID, after="delete")
    ws.warehouse.roll_back("t", version)
    assert [lost["path"] for lost in ws.apply(status=1).json["lost"]] == ["b.csv"]
    ws.run("state", "rm", "t", "b.csv")
    assert ws.apply().summary == {}


def test_undoing_someone_elses_change_is_no_rollback(ws):
    ws.load("id\n1\n2\n", columns=ID)
    version = ws.warehouse.version("t")
    ws.warehouse.delete("t", "id = 1")
    assert findings(ws) == ["rows_missing"]
    ws.warehouse.roll_back("t", version)
    assert (ws.apply().summary, ids(ws)) == ({"unchanged": 1}, [1, 2])


def test_receipts_are_rolled_back_only_together_with_the_head(ws):
    ws.load("id\n1\n", columns=ID)
    versions = [ws.warehouse.version(table) for table in BOOKKEEPING]
    ws.load("id\n2\n", "b.csv", columns=ID)
    ws.warehouse.roll_back(BOOKKEEPING[0], versions[0])
    refused = ws.run("plan", status=1)
    assert "receipts cannot be trusted" in " ".join((refused.out + refused.err).split())
    ws.warehouse.roll_back(BOOKKEEPING[1], versions[1])
    assert (ws.apply().summary, ids(ws)) == ({"add": 1, "replace": 1}, [1, 2])


def test_repair_restores_our_rows_and_leaves_those_of_others(ws):
    ws.load("id\n1\n2\n", columns=ID)
    ws.warehouse.delete("t", "id = 1")
    ws.warehouse.append("t", pa.table({"id": [9]}))
    ws.warehouse.maintain("t")
    assert (ws.apply("--repair").summary, ids(ws)) == ({"replace": 1}, [9, 1, 2])
    assert ws.load("id\n1\n2\n", columns={"id": "text"}) == [("9",), ("1",), ("2",)]
    ws.run("destroy", "t", "--auto-approve")
    assert ids(ws) == [9]


def test_a_column_that_someone_else_filled_is_not_lost(ws):
    ws.load("id\n1\n", columns=ID)
    ws.warehouse.append("t", pa.table({"id": [9], "note": ["mine"]}))
    assert ws.load("id\n2\n", columns=ID) == [(9, "mine"), (2, None)]
    ws.spec(columns={"id": "text"})
    assert "would lose its values" in ws.apply(status=1).out
    assert ids(ws) == [9, 2]


def test_a_table_that_reconciler_did_not_make_is_left_alone(ws):
    ws.load("id\n1\n", columns=ID)
    for table in BOOKKEEPING:
        ws.warehouse.drop(table)
    assert "was not made by reconciler" in ws.apply(status=1).out
    assert len(ws.warehouse.rows("t")) == 1


def test_a_path_that_the_library_would_take_for_another_is_refused(ws):
    refused, usual = (Workspace(ws.folder / name, type(ws.warehouse)) for name in ("a#b", "a é"))
    for own in (refused, usual):
        own.write("a.csv", "id\n1\n")
        own.spec()
    assert "Choose another path" in refused.apply(status=1).out
    assert (usual.apply().summary, usual.apply("--reload", "*").summary) == ({"add": 1}, {"replace": 1})


def test_a_table_cannot_be_adopted(ws):
    ws.spec(columns=ID, existing="adopt")
    assert "adopt needs a SQL database" in ws.run("plan", status=1).err


def test_partitions(ws):
    columns = {"day": "date", "city": "text", "n": "integer"}
    ws.write("b.csv", "day,city,n\n2024-01-02,a/b %20=é,3\n")
    text = "day,city,n\n2024-01-01,a/b %20=é,1\n,,2\n"
    rows = ws.load(text, columns=columns)
    for keys, count in ((["day", "city"], 3), ("city", 2), ([], 1)):
        ws.spec(columns=columns, partition_by=keys)
        ws.apply()
        assert (ws.rows(), len(ws.warehouse.data_files("t"))) == (rows, count)
        if keys == "city":
            assert ws.apply("--reload", "a.csv").summary == {"replace": 1, "unchanged": 1}
            assert (ws.rows(), findings(ws, "--deep")) == (rows, [])


def test_a_partition_that_no_folder_could_be_named_for_fails_its_file_alone(ws):
    longest = "東" * 26 + "~ é" + "x" * 4
    ws.spec(columns={"city": "text"}, partition_by="city")
    ws.write("a.csv", f"city\n{longest}\n")
    ws.write("b.csv", f"city\n{longest}x\n")
    assert "too long for the name of a folder" in ws.apply(status=1).out
    assert ws.values("city") == [longest]


def test_iceberg_refuses_columns_that_it_would_spell_alike(tmp_path):
    ws, columns = Workspace(tmp_path, IcebergWarehouse), {"1x": {"from": "a"}, "_1x": {"from": "b"}}
    assert "under one name" in ws.fault("a,b\n1,2\n", columns=columns)["text"]
    assert ws.load("a,b\n1,2\n", columns={"1x": {"from": "a"}}) == [("1", "2")]


def test_delta_refuses_empty_text_as_a_partition(tmp_path):
    ws, text = Workspace(tmp_path, DeltaWarehouse), 'city,n\n"",1\n'
    assert "null_values" in ws.fault(text, columns={"city": "text"}, partition_by="city")["text"]
    assert ws.load(text, columns={"city": {"null_values": [""]}}, partition_by="city") == [(None, "1")]


def test_iceberg_refuses_to_retype_a_partition(tmp_path):
    ws = Workspace(tmp_path, IcebergWarehouse)
    ws.load("id\n1\n", columns=ID, partition_by="id")
    ws.spec(columns={"id": "text"}, partition_by="id")
    assert ("cannot change the type" in ws.apply(status=1).out, ws.values()) == (True, [1])


def test_a_merge_follows_renames_and_mends_itself(ws):
    ws.write("1.csv", "k,v\na,1\n,1\nb,1\n")
    ws.load("k,v\na,2\n,2\n,3\n", "2.csv", **MERGE)
    assert ws.rows("k, v") == [("b", 1), ("a", 2), (None, 3)]
    version = ws.warehouse.version("t")
    ws.rename("1.csv", "3.csv")
    ws.apply()
    assert ws.rows("k, v") == (due := [("a", 1), (None, 1), ("b", 1)])
    ws.warehouse.roll_back("t", version)
    ws.apply()
    assert ws.rows("k, v") == due
    ws.warehouse.delete("t", "k = 'b'")
    assert findings(ws) == ["rows_missing"]
    ws.apply("--repair")
    assert (ws.rows("k, v"), findings(ws, "--deep")) == (due, [])


def test_merged_children_follow_their_parents(ws):
    tables = TABLES | {"orders": TABLES["orders"] | {"key": "id"}}
    ws.load(in_jsonl({1: [10, 11], 2: [20]}), "a.jsonl", tables=tables, mode="merge", on_missing="delete")
    ws.write("b.jsonl", in_jsonl({1: [12], 3: [30]}))
    ws.apply()
    assert families(ws) == {1: [12], 2: [20], 3: [30]}
    ws.remove("b.jsonl")
    ws.apply()
    assert families(ws) == {1: [10, 11], 2: [20]}


def test_a_diff_reads_the_rows_back(ws):
    columns = {"id": "integer", "at": "time"}
    ws.load("id,at\n1,09:00\n2,10:00:00.5\n", columns=columns)
    ws.write("a.csv", "id,at\n2,10:00:00.5\n1,09:00\n3,11:00\n")
    [action] = ws.plan("--diff").json["actions"]
    assert (action["diff"]["added"], action["diff"]["removed"]) == (1, 0)


def test_a_mask_works_and_a_purge_is_refused(ws):
    masked = {"columns": {"id": "integer", "mail": {"type": "text", "load": False}}}
    ws.load("id,mail\n1,a@b.c\n", columns=ID)
    ws.spec(**masked)
    assert "cannot be purged" in ws.apply("--allow-destroy", status=1).out
    ws.run("destroy", "t", "--auto-approve")
    assert (ws.apply().summary, ws.rows(), ws.plan().actions) == ({"add": 1}, [(1,)], [])
    assert not any(b"a@b.c" in file.read_bytes() for file in ws.warehouse.path.rglob("*") if file.is_file())


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["replace", "merge"])
def test_a_commit_that_is_cut_short_anywhere_is_finished_by_the_next_apply(ws, monkeypatch, request, mode):
    if mode == "merge" and not request.config.getoption("--long"):
        pytest.skip("it needs --long")
    tables = TABLES | {"orders": TABLES["orders"] | ({"key": "id"} if mode == "merge" else {})}
    new = {1: [0], 2: [1]}
    ws.load(in_jsonl(new), "a.jsonl", tables=tables, mode=mode)
    for step in itertools.count():
        # The orders change places, so that the lines of one version do not fit those of another.
        old, new = new, {order: [10 * step + 10 + order] for order in reversed(new)}
        ws.write("a.jsonl", in_jsonl(new))

        def fail(name, left=iter(range(step))):  # noqa: B008
            if next(left, None) is None:
                raise TargetError("the store is down.")

        with monkeypatch.context() as patch:
            before_each_write(patch, fail)
            if ws.apply(status=None).status == 0:
                break
        assert families(ws, may_have_orphans=True) in (old, {}, new)
        assert findings(ws, "--deep") == ([] if step else ["changed"])
        ws.apply()
        assert (families(ws), list(ws.warehouse.path.rglob("*.staged"))) == (new, [])
    assert step >= 5


@pytest.mark.parametrize("meddling", ["compaction", "rollback"])
def test_another_program_may_commit_in_the_middle_of_ours(ws, monkeypatch, meddling):
    ws.load("id\n1\n", columns=ID)
    version = ws.warehouse.version("t")
    ws.load("id\n2\n", "b.csv", columns=ID)
    ws.write("a.csv", "id\n3\n")
    left = {"t", *BOOKKEEPING} if meddling == "compaction" else {"t"}

    def meddle(name):
        if name in left:
            left.remove(name)
            ws.warehouse.maintain(name) if meddling == "compaction" else ws.warehouse.roll_back(name, version)

    before_each_write(monkeypatch, meddle)
    assert (ws.apply().summary, left) == ({"replace": 1, "unchanged": 1}, set())
    assert (ws.apply().summary, ids(ws)) == ({"unchanged" if meddling == "compaction" else "replace": 2}, [3, 2])


def test_of_two_writers_without_a_lock_the_later_is_stopped(ws):
    """An object store has no lock. Here the other apply gets past it since the lock's file is removed."""
    ws.load("id\n1\n", columns=ID)
    ws.write("b.csv", "id\n2\n")

    def overtake(plan):
        for lock in ws.warehouse.path.rglob("*.lock"):
            lock.unlink()
        with ws.start("apply", "--auto-approve", "--state", "other.db") as process:
            return process.communicate() and process.returncode == 0

    result = reconciler.apply(reconciler.load_project(ws.folder), approve=overtake)
    assert ("another apply" in result.mappings[0].error, ids(ws)) == (True, [1, 2])


def test_the_covid_reports_and_their_corrections_give_the_rows_that_duckdb_has(ws, duck, corpus):
    def daily(own):
        return sorted(own.rows(table="daily"), key=repr)

    for own in (ws, duck):
        own.write_spec(SPEC.replace("{type: sqlite, path: out/warehouse.db}", json.dumps(own.warehouse.spec)))
        for folders in (("daily", "as-first-published"), ("daily",)):
            for file in (file for folder in folders for file in (corpus / "covid-jhu" / folder).iterdir()):
                shutil.copyfile(file, own.inbox / file.name)
            summary = own.apply().summary
        assert summary == {"replace": 3, "unchanged": 9}
    assert daily(ws) == (expected := daily(duck))
    maintain_elsewhere(ws, "daily", *BOOKKEEPING)
    assert (daily(ws), len(expected), ws.plan().summary) == (expected, 11963, {"unchanged": 12})


def test_receipts_join_the_rows_as_in_a_sql_target(ws):
    ws.load("id\n1\n", columns=ID)
    joined = ws.warehouse.frame("t").join(ws.warehouse.frame("_reconciler_receipts"), on="_file_id")
    assert joined.select("id", "mapping", "table_name", "path", "state", "row_count").rows() == [
        (1, "t", "t", "a.csv", "present", 1)
    ]


def test_no_statistics_hide_a_row_from_a_reader(ws):
    values = {
        "integer": ["-9223372036854775807", "9007199254740993"],
        "decimal(9,2)": ["-0.05", "1234567.89"],
        "decimal(38,10)": ["-0.0000000001", "1234567890123456789012345678.0123456789"],
        "date": ["0001-01-01", "9999-12-31"],
        "datetime": ["1969-12-31 23:59:59.999999", "2024-01-02 03:04:05.000001"],
        "timestamp": ["1969-12-31T23:59:59.999999Z", "2024-01-02T03:04:05.000001Z"],
        "float": ["-1e300", "0.1"],
        "text": ["a", "é" * 100],
    }
    columns = {f"c{number}": kind for number, kind in enumerate(values)}
    ws.load("\n".join(map(",".join, [columns, *zip(*values.values(), strict=True)])) + "\n", columns=columns)
    for row in ws.warehouse.rows("t"):
        for name in columns:
            assert ws.warehouse.count_equal("t", name, row[name]) == 1, name


def test_a_long_text_late_in_a_data_file_is_found(ws):
    ws.load("v\n" + "a\n" * 300_000 + (long := "z" * 5000) + "\n", columns={"v": "text"})
    assert ws.warehouse.count_equal("t", "v", long) == 1

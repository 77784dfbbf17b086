"""A column that should never have been loaded is taken back out of every kind of target, for good."""

import os
import sqlite3
from contextlib import closing

import pytest

from tests.engine.test_disclosure import MARKER, content_of, rejects
from tests.engine.test_private_columns import KEY, MASKED, UNLOADED, hashed
from tests.promises.kills import apply_until_step
from tests.service.test_notify import Hook
from tests.sources.serving import web_server
from tests.targets.file_warehouses import CsvFolderWarehouse, ParquetWarehouse
from tests.targets.mariadb_server import MysqlWarehouse
from tests.targets.warehouses import PostgresWarehouse, SqliteWarehouse
from tests.workspace import Workspace

SQL = ("sqlite", "duckdb", "postgres", "mysql", "journaled")
BEFORE = {"id": "integer", "email": "text", "born": "date", "ssn": "integer"}
AFTER = BEFORE | {"email": MASKED, "born": {"type": "date", **MASKED}, "ssn": UNLOADED, "note": UNLOADED}
ROWS = [(str(n), hashed(f"{MARKER}{n}"), hashed(f"1980-01-0{n}")) for n in (1, 2)]


def people(n):
    return f"id,email,born,ssn,note\n{n},{MARKER}{n},1980-01-0{n},5,{MARKER}\noops,{MARKER},,{MARKER},{MARKER}\n"


def loaded_plainly(ws, **mapping):
    """One file is gone, one is there, and one has failed with a value in its message."""
    ws.write("c.csv", f"id,email,born,ssn\n3,,,{MARKER}\n")
    ws.spec(columns=BEFORE, **mapping)
    ws.apply(status=1)
    ws.write("a.csv", people(1)), ws.write("b.csv", people(2)), ws.write("c.csv", "id,email,born,ssn,note\n")
    ws.spec(columns=BEFORE, on_bad_row="reject", **mapping)
    ws.apply()
    ws.remove("a.csv")
    ws.spec(columns=AFTER, on_bad_row="reject", mask_key=KEY, **mapping)


def with_marker(ws):
    files = [file for name in ("out", "state") for file in (ws.folder / name).rglob("*") if file.is_file()]
    found = [str(file) for file in files if b"zq7" in content_of(file).lower() or "zq7" in str(file)]
    if isinstance(ws.warehouse, PostgresWarehouse):
        ws.query("CHECKPOINT")
        relations = "SELECT oid, reltoastrelid FROM pg_class WHERE relnamespace = current_schema()::regnamespace"
        paths = f"SELECT pg_relation_filepath(unnest(ARRAY[oid, reltoastrelid])) FROM ({relations}) AS r"
        found += ws.query(f"SELECT * FROM ({paths}) AS f (p) WHERE position('zq7' IN pg_read_binary_file(p)) > 0")
    if isinstance(ws.warehouse, MysqlWarehouse):
        found += [file.name for file in ws.warehouse.flushed_files() if b"zq7" in file.read_bytes()]
    return found


def as_text(rows):
    return [tuple(map(str, row)) for row in rows]


def assert_purged(ws):
    assert with_marker(ws) == []
    assert as_text(ws.rows()) == ROWS
    assert [reject["line"] for reject in rejects(ws)] == [3, 3]
    assert ws.run("plan", "--detailed-exitcode").status == 0


@pytest.mark.parametrize(
    ("warehouse", "is_merged"),
    [*((name, False) for name in (*SQL, "parquet", "csv-folder")), *((name, True) for name in SQL)],
    indirect=["warehouse"],
)
def test_a_purge_is_held_and_then_leaves_the_values_nowhere(tmp_path, warehouse, is_merged):
    ws = Workspace(tmp_path, warehouse)
    loaded_plainly(ws, **({"mode": "merge", "key": ["email", "born"]} if is_merged else {}))
    before = ws.generation(), with_marker(ws)
    assert len(before[1]) >= 3
    held = ws.apply("--diff", status=1)
    assert [entry["action"] for entry in held.json["held"]].count("purge") == 4
    assert "zq7" not in held.out
    assert (ws.generation(), with_marker(ws)) == before

    ws.apply("--allow-destroy")
    assert_purged(ws)
    assert not ws.run("drift", "--deep", "--json").json["has_drift"]


def test_json_lines_keep_their_other_values_and_their_mode(tmp_path):
    ws = Workspace(tmp_path, CsvFolderWarehouse)
    columns = {"n": "decimal(30,2)", "tags": "json", "pin": "integer"}
    ws.write("a.csv", f'n,tags,pin,ssn,é\n12345678901234567890.50,"[1, 2]",7,{MARKER},""\n,,,,\x01\n').chmod(0o640)
    ws.spec(columns=columns, write_as="jsonl")
    ws.apply(), ws.remove("a.csv")
    ws.spec(columns=columns | {"pin": {"type": "integer", **MASKED}, "ssn": UNLOADED}, write_as="jsonl", mask_key=KEY)
    ws.apply("--allow-destroy")
    assert (copy := ws.folder / "out/a.jsonl").read_text().splitlines() == [
        f'{{"n":12345678901234567890.50,"tags":[1, 2],"pin":"{hashed("7")}","é":""}}',
        '{"n":null,"tags":null,"pin":null,"é":"\\u0001"}',
    ]
    assert copy.stat().st_mode & 0o777 == 0o640


def test_the_names_of_partitions_are_purged(tmp_path):
    ws = Workspace(tmp_path, ParquetWarehouse)
    ws.load(f"id,a,b\n1,{MARKER},{MARKER}\n", columns={"a": "text", "b": "text"}, partition_by=["a", "b"])
    ws.remove("a.csv")
    ws.spec(columns={"a": UNLOADED, "b": MASKED}, partition_by="b", mask_key=KEY)
    ws.apply("--allow-destroy")
    assert (with_marker(ws), ws.rows("id, b")) == ([], [("1", hashed(MARKER))])


TYPED = {
    "integer": "-7",
    "float": "1e-7",
    "decimal(20,8)": "0.0000001",
    "boolean": "no",
    "time": "09:30:00.25",
    "datetime": "2024-01-31 09:30",
    "timestamp": "2024-01-31T09:30:00.5+01:00",
    "json": '"{""a"": 1}"',
    "text": '" a""b "',
}


def test_stored_values_get_the_hashes_that_their_file_would(tmp_path, warehouse):
    ws = Workspace(tmp_path, warehouse)
    columns = {f"c{n}": {"type": kind} for n, kind in enumerate(TYPED)}
    content = f"{','.join(columns)},day,id\n{','.join(TYPED.values())},02/01/1980,"
    ws.load(f"{content}1\n", columns=columns)
    ws.remove("a.csv"), ws.write("b.csv", f"{content}2\n")
    columns["day"] = {"type": "date", "format": "%d/%m/%Y"}
    ws.spec(columns={name: column | MASKED for name, column in columns.items()}, mask_key=KEY)
    ws.apply("--allow-destroy")
    purged, read = ws.rows(", ".join(columns))
    assert purged == read
    assert all(len(value) == 64 for value in read)


def test_a_column_is_found_under_the_name_that_it_was_loaded_with(ws):
    ws.load(f"id,Social Security,E-mail,E-mail\n1,{MARKER},{MARKER},{MARKER}\n")
    ws.remove("a.csv")
    ws.spec(columns={"ssn": {"from": "Social Security", **UNLOADED}, "email": MASKED}, mask_key=KEY)
    ws.apply("--allow-destroy")
    assert (with_marker(ws), ws.rows()) == ([], [("1", hashed(MARKER), hashed(MARKER), None)])
    assert ws.run("plan", "--detailed-exitcode").status == 0


@pytest.mark.parametrize("warehouse", SQL, indirect=True)
def test_the_old_key_of_a_merge_can_be_purged(tmp_path, warehouse):
    ws = Workspace(tmp_path, warehouse)
    ws.load(f"id,ssn\n1,{MARKER}\n1,{MARKER}2\n", columns={"id": "integer", "ssn": "text"}, mode="merge", key="ssn")
    ws.remove("a.csv")
    ws.spec(columns={"id": "integer", "ssn": UNLOADED}, mode="merge", key="id")
    ws.apply("--allow-destroy")
    assert (with_marker(ws), ws.rows()) == ([], [(1,)])


def test_a_purge_of_a_child_reaches_the_rejects_of_its_parent(tmp_path, warehouse):
    ws = Workspace(tmp_path, warehouse)
    merging = {"mode": "merge"} if ws.warehouse.can_merge else {}

    def spec(card):
        orders = {"columns": {"id": "integer"}, **({"key": "id"} if merging else {})}
        lines = {"parent": "orders", "root": "lines", "columns": {"card": card}}
        ws.spec(tables={"orders": orders, "lines": lines}, on_bad_row="reject", mask_key=KEY, **merging)

    ws.write("a.jsonl", "".join(f'{{"id": "{n}", "lines": [{{"card": "{MARKER}"}}]}}\n' for n in (1, "oops")))
    spec("text"), ws.apply(), ws.remove("a.jsonl"), spec(MASKED)
    ws.apply("--allow-destroy")
    assert (with_marker(ws), ws.values("card", "lines")) == ([], [hashed(MARKER)])


def test_a_purge_covers_the_rows_of_every_mapping_and_of_consumed_files(ws):
    def declare(ssn):
        own = {"table": "t", "columns": {"id": "integer", "ssn": ssn}, "mask_key": KEY}
        ws.declare({"a": own | {"files": "a.csv", "after": "delete"}, "b": own | {"files": "b.csv"}})

    ws.write("a.csv", f"id,ssn\n1,{MARKER}\n"), ws.write("b.csv", f"id,ssn\n2,{MARKER}\n")
    declare("text"), ws.apply(), declare(MASKED)
    ws.run("plan", "--only", "a", "--allow-destroy", "--out", "saved")
    assert "purge" in ws.run("apply", "saved").out
    assert (with_marker(ws), ws.values("ssn")) == ([], [hashed(MARKER)] * 2)
    assert ws.apply().summary == {"replace": 1}
    assert ws.values("ssn") == [hashed(MARKER)] * 2


@pytest.mark.parametrize("source", ["inbox", "nowhere"])
def test_the_drift_report_withholds_rejects_while_a_purge_is_held(ws, source):
    def report():
        ws.run("drift", "--html", "report.html", status=None)
        return (ws.folder / "report.html").read_text()

    ws.load("id,age\n1,30\n2,zq7\n", columns={"id": "integer", "age": "integer"}, on_bad_row="reject")
    assert "zq7" in report()
    columns = {"id": "integer", "age": {"type": "integer", "load": False}}
    ws.declare({"t": {"columns": columns, "on_bad_row": "reject"}}, source=source)
    assert "zq7" not in report()


def test_a_column_that_was_dropped_by_hand_is_purged_from_the_rejects(ws):
    ws.load(f"id,ssn\n1,{MARKER}\noops,{MARKER}\n", columns={"id": "integer"}, on_bad_row="reject")
    ws.query("ALTER TABLE t DROP ssn")
    ws.spec(columns={"id": "integer", "ssn": UNLOADED}, on_bad_row="reject")
    assert ws.apply(status=1).json["held"][0]["action"] == "purge"
    ws.apply("--allow-destroy")
    assert (with_marker(ws), ws.rows()) == ([], [(1,)])


def test_a_send_only_target_has_its_rejects_purged_once(ws):
    with web_server(Hook) as server:
        server.messages, server.status = [], 200
        ws.warehouse.spec = {"type": "http", "url": server.url}
        mapping = {"write_as": "jsonl", "on_bad_row": "reject"}
        ws.write("a.csv", f"id,ssn\n1,a\noops,{MARKER}\n")
        ws.spec(columns={"id": "integer"}, **mapping)
        ws.apply(), ws.remove("a.csv")
        ws.spec(columns={"id": "integer", "ssn": UNLOADED}, **mapping)
        assert ws.apply(status=1).json["held"][0]["action"] == "purge"
        ws.apply("--allow-destroy")
        ws.write("b.csv", f"id,ssn\n2,{MARKER}\noops,{MARKER}\n")
        ws.apply(), ws.apply()
    assert with_marker(ws) == []
    assert server.messages[-1] == {"id": 2}


@pytest.mark.slow
def test_a_reader_that_keeps_the_old_pages_leaves_the_purge_unfinished(ws, monkeypatch):
    monkeypatch.setattr("reconciler.targets.sqlite.database.LEAST_LOCK_TIMEOUT", 0.01)
    loaded_plainly(ws)
    with closing(sqlite3.connect(ws.warehouse.path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM t").fetchall()
        assert "still in the files" in ws.apply("--allow-destroy", status=1).out
        reader.rollback()
        assert "finish the last purge" in ws.run("plan").out
        ws.apply()
        assert_purged(ws)


@pytest.mark.slow
def test_a_kill_at_any_commit_leaves_a_purge_that_the_next_apply_finishes(tmp_path, journaled, request):
    for step in range(0, 1000, 1 if request.config.getoption("--long") else 11):
        ws = Workspace(tmp_path / str(step), journaled)
        loaded_plainly(ws)
        was_killed = apply_until_step(ws, step, "--allow-destroy", steps="commits")
        if ws.apply(status=None).status:
            assert with_marker(ws)
            ws.apply("--allow-destroy")
        assert_purged(ws)
        if not was_killed:
            break
    assert step > 9


def test_a_folder_whose_old_part_cannot_be_replaced_stays_in_trouble(tmp_path, monkeypatch):
    ws = Workspace(tmp_path, ParquetWarehouse)
    loaded_plainly(ws)
    rename = os.replace

    def refusing(source, place, **options):
        if os.fsdecode(place).endswith(".parquet"):
            raise PermissionError(13, "Permission denied")
        rename(source, place, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refusing), patch.setattr(os, "rename", refusing)
        ws.apply("--allow-destroy", status=1), ws.apply(status=1)
    ws.apply()
    assert_purged(ws)


def test_a_column_that_was_never_loaded_needs_no_purge_but_leaves_the_history(tmp_path, warehouse):
    ws = Workspace(tmp_path, warehouse)
    ws.load("id\n1\n", columns={"id": "integer"})
    ws.write("b.csv", f"id,ssn,email\n2,{MARKER},a\n")
    ws.spec(columns={"id": "integer"}, extra_columns="fail", max_failed_percent=100)
    ws.apply()
    private = {"ssn": {"optional": True, **UNLOADED}, "email": {"optional": True, **MASKED}}
    ws.spec(columns={"id": "integer", **private}, mask_key=KEY)
    ws.apply(), ws.apply()
    assert ws.values("email") == [None, hashed("a")]


def test_a_fault_that_quoted_a_column_leaves_the_ledger_though_no_row_was_loaded(ws):
    ws.fault(f"id,ssn\n1,{MARKER}\n", columns={"ssn": "integer"})
    assert with_marker(ws)
    ws.spec(columns={"ssn": UNLOADED})
    ws.apply()
    assert with_marker(ws) == []


def test_going_back_to_the_old_spec_reloads_a_purged_file_that_returns(ws):
    ws.load("id,ssn\n1,a\n", columns={"ssn": "text"})
    ws.remove("a.csv")
    ws.spec(columns={"ssn": UNLOADED})
    ws.apply("--allow-destroy")
    ws.load("id,ssn\n1,a\n", columns={"ssn": "text"})
    assert ws.rows("id, ssn") == [("1", "a")]


@pytest.mark.parametrize("kind", [SqliteWarehouse, CsvFolderWarehouse])
def test_another_key_reloads_and_is_held_only_for_rows_that_would_keep_the_old_hashes(tmp_path, kind):
    ws = Workspace(tmp_path, kind)
    ws.write("b.csv", "email\nb\n")
    ws.load("email\na\n", columns={"email": MASKED}, mask_key="first")
    ws.spec(columns={"email": MASKED}, mask_key="second")
    assert ws.apply().summary == {"replace": 2}
    ws.remove("a.csv")
    ws.spec(columns={"email": MASKED}, mask_key="third")
    assert "1 row that cannot be reloaded would keep the old hashes" in ws.apply(status=1).out
    ws.apply("--allow-destroy")
    assert ws.values("email") == [hashed("a", "second"), hashed("b", "third")]
    assert ws.apply().summary == {"unchanged": 1, "gone": 1}


def test_unmasking_reloads_and_leaves_no_hash_to_pass_for_a_value(ws):
    ws.write("b.csv", "n\n2\n")
    masked = {"columns": {"n": {"type": "integer", **MASKED}}, "mask_key": KEY}
    ws.load("n\n1\n", **masked)
    assert ws.load("n\n1\n", columns={"n": "integer"}) == [(1,), (2,)]
    ws.spec(**masked), ws.apply("--allow-destroy"), ws.remove("a.csv")
    ws.spec(columns={"n": "text"})
    assert ws.apply(status=1).json["held"][0]["action"] == "purge"
    ws.apply("--allow-destroy")
    assert ws.values("n") == [None, "2"]

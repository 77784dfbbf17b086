"""What each release stored still opens, and means what it meant. `make.py` wrote it."""

import json
import shutil
import sqlite3
import subprocess
import zipfile
from contextlib import closing

import pyarrow.parquet as pq
import pytest

import reconciler
from tests.compatibility.make import RELEASES, SCHEMA, environment, records
from tests.compatibility.reopening import apply_saved_plan, assert_reports_are_as_they_were, each, listed, record_files
from tests.targets.postgres_server import postgres_programs
from tests.targets.receivers import recording
from tests.targets.warehouses import DuckdbWarehouse

TABLE_TARGETS = ("sqlite", "duckdb", "postgres", "parquet")
ORDERS = {f"{target}_orders" for target in TABLE_TARGETS}
LOADED = [1, 2, 3, 4, 5, 7, *range(100, 120), *range(200, 220)]


@pytest.fixture
def receiver():
    with recording() as server:
        yield server


@pytest.fixture(params=sorted(path.name for path in RELEASES.iterdir()))
def stored(request, ws, postgres_server, receiver, monkeypatch):
    with zipfile.ZipFile(RELEASES / request.param / "project.zip") as archive:
        archive.extractall(ws.folder)
    restore = ["-c", f"DROP SCHEMA IF EXISTS {SCHEMA} CASCADE", "-f", RELEASES / request.param / "postgres.sql"]
    psql = [postgres_programs() / "psql", "-X", "-v", "ON_ERROR_STOP=1", *restore, postgres_server.url]
    subprocess.run(psql, check=True, stdout=subprocess.DEVNULL)
    for name, value in environment(postgres_server, receiver).items():
        monkeypatch.setenv(name, value)
    then, now = record_files(ws)
    then.rename(now)
    return ws


def ids_by_target(ws, postgres_server):
    found = {
        "sqlite": ws.query("SELECT id FROM orders"),
        "duckdb": DuckdbWarehouse(ws.folder).query("SELECT id FROM orders"),
        "postgres": postgres_server.connection().execute(f"SELECT id FROM {SCHEMA}.orders").fetchall(),
        "parquet": zip(pq.read_table(ws.folder / "out/lake/orders")["id"].to_pylist()),
    }
    return {target: sorted(id_ for (id_,) in rows) for target, rows in found.items()}


def format_versions(ws, postgres_server):
    query = "SELECT format_version FROM _reconciler_meta"
    [sent] = (ws.folder / "state/sent").glob("*.db")
    with closing(sqlite3.connect(sent)) as connection:
        found = connection.execute(query).fetchall()
    found += ws.query(query) + DuckdbWarehouse(ws.folder).query(query)
    found += postgres_server.connection().execute(query.replace("FROM ", f"FROM {SCHEMA}.")).fetchall()
    heads = (max(ws.folder.glob(f"out/{name}/_reconciler/log/*.json")) for name in ("lake", "copies"))
    return {version for (version,) in found} | {json.loads(head.read_bytes())["format_version"] for head in heads}


def commit_nothing(ws):
    """Migrates every target. Returns the receipts and the rejects that each one had."""
    found = {}
    for name, options in reconciler.load_project(ws.folder).spec.targets.items():
        with closing(options.open(ws.folder, ws.folder / "state/sent")) as target, target.lock():
            state = target.read_state((), None)
            found[name] = {receipt: list(target.rejects(receipt.file_id)) for receipt in state.receipts}
            target.begin(state.generation, 0).commit()
    return found


def test_the_first_write_migrates_and_keeps_every_receipt_and_reject(stored, postgres_server):
    before = commit_nothing(stored)
    assert format_versions(stored, postgres_server) == {2}
    assert commit_nothing(stored) == before
    assert all(before.values())
    assert all(any(before[target].values()) for target in TABLE_TARGETS)


@pytest.mark.parametrize("is_migrated", [False, True])
def test_it_reads_as_it_did_and_plans_as_unchanged(stored, postgres_server, is_migrated):
    if is_migrated:
        commit_nothing(stored)
    versions = format_versions(stored, postgres_server)
    reported = assert_reports_are_as_they_were(stored)
    states = {file["state"] for file in reported["state list"]["files"]}
    assert states >= {"present", "gone", "consumed", "superseded", "displaced"}
    assert {reject["mapping"] for reject in reported["rejects"]["rejects"]} == ORDERS

    # Another release reads a failed file again, and --check shows that it still fails.
    plan = stored.plan("--repair", "--deep", "--check", status=1)
    assert plan.actions == []
    assert [(m["error"], m["schema_changes"]) for m in plan.json["mappings"]] == [(None, [])] * len(
        plan.json["mappings"]
    )
    assert {(mapping, path) for mapping, path, _ in listed(plan, "failed")} == {
        (m, "orders/failed.csv") for m in ORDERS
    }
    assert listed(plan, "held") >= each(ORDERS, "orders/held.csv", "replace")
    assert format_versions(stored, postgres_server) == versions


def test_its_receipts_alone_say_what_is_loaded(stored):
    (stored.folder / "state/ledger.db").unlink()
    plan = stored.plan(status=1)
    # Only the ledger remembers a failure.
    assert listed(plan, "actions") == each(ORDERS, "orders/failed.csv", "add")
    assert listed(plan, "held") >= each(ORDERS, "orders/held.csv", "replace")


def test_its_saved_plan_applies(stored, postgres_server):
    shutil.copytree(stored.folder / "later", stored.inbox / "orders", dirs_exist_ok=True)
    result = apply_saved_plan(stored)
    takers = {*ORDERS, "copies"}
    expected = each(takers, "orders/new.csv", "add") | each(takers, "orders/corrected.csv", "replace")
    assert listed(result, "actions") == expected
    assert ids_by_target(stored, postgres_server) == dict.fromkeys(TABLE_TARGETS, sorted({*LOADED, 8, 9} - {3}))


def test_its_files_extend_and_its_merge_goes_on(stored, postgres_server, receiver):
    stored.append("orders/growing.csv", records(50))
    stored.append("events.jsonl", '{"id": 2}\n')
    stored.append("updates/2.csv", records(1))
    result = stored.apply(status=1)
    assert listed(result, "actions") >= each({*ORDERS, "sent"}, "orders/growing.csv", "extend")
    assert ("events", "events.jsonl", "extend") in listed(result, "actions")
    assert ids_by_target(stored, postgres_server) == dict.fromkeys(TABLE_TARGETS, sorted([*LOADED, 50]))
    assert stored.query("SELECT id, _line FROM events") == [(1, 1), (2, 2)]
    assert stored.query("SELECT id, _line FROM merged ORDER BY id") == [(1, 4), (2, 2), (3, 3)]
    assert [row["id"] for request in receiver.requests for row in json.loads(request.body)] == [50]


def tables_of_ledger(path):
    with closing(sqlite3.connect(path)) as ledger:
        columns = "SELECT t.name, t.wr, c.* FROM pragma_table_list AS t, pragma_table_info(t.name) AS c"
        indexes = """SELECT t.name, i.name, i."unique", c.name
            FROM pragma_table_list AS t, pragma_index_list(t.name) AS i, pragma_index_info(i.name) AS c"""
        return {row for query in (columns, indexes) for row in ledger.execute(query)}


def test_its_ledger_is_migrated_to_the_tables_of_a_new_one(stored):
    stored.run("history")
    stored.run("state", "list", "--state", "new.db")
    assert tables_of_ledger(stored.folder / "state/ledger.db") == tables_of_ledger(stored.folder / "new.db") != set()

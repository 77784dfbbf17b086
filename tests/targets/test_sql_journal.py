"""A journaled commit is cut short after each of the database's own commits. No row may be lost or doubled."""

import itertools
import shutil
import sqlite3
from contextlib import closing

import pytest

from reconciler.errors import TargetError
from tests.promises.kills import apply_until_step
from tests.targets.families import TABLES, families, in_jsonl
from tests.targets.journaled_sqlite import JournaledSqlite
from tests.workspace import Workspace

pytestmark = pytest.mark.slow

INTEGERS, TEXTS = {"k": "integer", "v": "integer"}, {"k": "integer", "v": "text"}


@pytest.fixture
def ws(tmp_path, journaled):
    return Workspace(tmp_path, journaled)


def first_load(ws):
    ws.write("a.csv", "k,v\n1,1\n")
    ws.spec(columns=INTEGERS)
    return [(1, 1)]


def correction_with_a_new_column_and_a_tail(ws):
    ws.write("b.csv", "k,v\n2,2\n")
    ws.load("k,v\n1,1\n", columns=INTEGERS, on_bad_row="reject", extra_columns="add")
    ws.write("a.csv", "k,v,w\n1,10,x\n")
    ws.append("b.csv", "3,3\nbad,4\n")
    return [(1, 10, "x"), (2, 2, None), (3, 3, None)]


def change_of_type(ws):
    ws.write("gone.csv", "k,v\n2,2\n")
    ws.load("k,v\n1,01\n", columns=INTEGERS)
    ws.remove("gone.csv")
    ws.spec(columns=TEXTS)
    return [(1, "01"), (2, "2")]


def change_of_key(ws):
    ws.load("k,v\n1,5\n1,6\n2,6\n", columns=INTEGERS, mode="merge", key="k")
    ws.spec(columns=INTEGERS, mode="merge", key="v")
    return [(1, 5), (2, 6)]


def start_of_merging(ws):
    ws.load("k,v\n1,5\n1,6\n", columns=INTEGERS)
    ws.spec(columns=INTEGERS, mode="merge", key="k")
    return [(1, 6)]


def new_column_in_a_merge(ws):
    ws.load("k,v\n1,5\n", columns=INTEGERS, mode="merge", key="k", extra_columns="add")
    ws.write("b.csv", "k,v,w\n1,6,x\n")
    return [(1, 6, "x")]


def return_of_a_runner_up(ws):
    ws.write("b.csv", "k,v\n1,6\n2,6\n")
    ws.load("k,v\n1,5\n", columns=INTEGERS, mode="merge", key="k")
    ws.write("b.csv", "k,v\n2,7\n3,7\n")
    return [(1, 5), (2, 7), (3, 7)]


def end_of_merging(ws):
    ws.load("k,v\n1,5\n1,6\n", columns=INTEGERS, mode="merge", key="k")
    ws.spec(columns=INTEGERS)
    return [(1, 5), (1, 6)]


def migration(ws):
    ws.load("k,v\n1,1\n", columns=INTEGERS)
    for column in ("tables", "content_sha256", "project", "details"):
        ws.query(f"ALTER TABLE _reconciler_files DROP {column}")
    ws.query("ALTER TABLE _reconciler_rejects DROP table_name")
    ws.query("UPDATE _reconciler_meta SET format_version = 1")
    ws.append("a.csv", "2,2\n")
    return [(1, 1), (2, 2)]


def kill(ws, step, monkeypatch):
    return apply_until_step(ws, step, "--allow-destroy", steps="commits")


def fail(ws, step, monkeypatch):
    steps = itertools.count()

    def after_commit(database):
        if next(steps) == step:
            raise TargetError("the connection was lost.")

    with monkeypatch.context() as patch:
        patch.setattr(JournaledSqlite, "after_commit", after_commit)
        result = ws.apply("--allow-destroy", status=None)
    has_failed = next(steps) > step
    assert result.status == int(has_failed)
    return has_failed


def dump(ws):
    if not ws.warehouse.path.exists():
        return []
    with closing(sqlite3.connect(ws.warehouse.path)) as connection:
        return list(connection.iterdump())


def work_of(outcome):
    return [*outcome.actions, *outcome.json["mappings"][0]["schema_changes"]]


def rows_by_file(ws):
    """Leaves out NULLs, since a new column may come before its rows."""
    found = {}
    for row in ws.warehouse.rows("t"):
        found.setdefault(row["_file_id"], []).append({name: v for name, v in row.items() if v is not None})
    return found


@pytest.mark.parametrize(
    ("change", "cut_short"),
    [
        *((change, kill) for change in (first_load, correction_with_a_new_column_and_a_tail, change_of_type)),
        *((change, kill) for change in (change_of_key, start_of_merging, new_column_in_a_merge, migration)),
        *((change, kill) for change in (return_of_a_runner_up, end_of_merging)),
        *((change, fail) for change in (correction_with_a_new_column_and_a_tail, change_of_type)),
    ],
)
def test_it_can_be_cut_short_after_any_commit(ws, tmp_path_factory, monkeypatch, change, cut_short):
    expected = change(ws)
    for name in ("out", "state"):
        (ws.folder / name).mkdir(exist_ok=True)
    saved = shutil.copytree(ws.folder, tmp_path_factory.mktemp("saved"), dirs_exist_ok=True)
    old, to_do = rows_by_file(ws), work_of(ws.plan("--allow-destroy"))
    ws.apply("--allow-destroy")
    new, rejects, plans = rows_by_file(ws), ws.run("rejects", "--json").json, set()
    for step in itertools.count():
        for name in ("out", "state"):
            shutil.rmtree(ws.folder / name)
            shutil.copytree(saved / name, ws.folder / name)
        if not cut_short(ws, step, monkeypatch):
            break
        assert not ws.warehouse.has("t") or rows_by_file(ws) in (old, new), step

        stored, plan = dump(ws), ws.plan("--allow-destroy")
        assert work_of(plan) in (to_do, []), step
        if not work_of(plan):
            assert work_of(ws.plan("--repair", "--deep")) == [], step
        assert dump(ws) == stored
        plans.add((bool(work_of(plan)), rows_by_file(ws) == new))

        assert ws.apply("--allow-destroy").actions == plan.actions
        assert (ws.rows(), ws.run("rejects", "--json").json) == (expected, rejects), step
        assert [name for name in ws.warehouse.relations() if "scratch" in name] == []
        assert ws.query("SELECT * FROM _reconciler_journal") == []
    # It was cut short before the intent, between the intent and the rows, and after the rows.
    assert plans == {(True, False), (False, False), (False, True)}


@pytest.mark.parametrize("change", ["correction", "change of type", "merge"])
def test_no_parent_is_ever_without_its_children(ws, tmp_path_factory, monkeypatch, change):
    tables = {"baskets": TABLES["orders"], "lines": TABLES["lines"] | {"parent": "baskets"}}
    mode = {"mode": "merge"} if change == "merge" else {}
    tables["baskets"] = tables["baskets"] | ({"key": "id"} if mode else {})
    old, new = {1: [10], 2: [20], 3: [30]}, {1: [11], 2: [21], 3: [30], 4: [40]}
    ws.write("b.jsonl", in_jsonl({3: [30]}))
    ws.load(in_jsonl({1: [10], 2: [20]}), "a.jsonl", tables=tables, **mode)
    ws.write("c.jsonl" if mode else "a.jsonl", in_jsonl({2: [21], 1: [11]}))
    ws.append("b.jsonl", in_jsonl({4: [40]}))
    if change == "change of type":
        ws.spec(tables=tables | {"baskets": {"columns": {"id": "text"}}})
    saved = shutil.copytree(ws.folder, tmp_path_factory.mktemp("saved"), dirs_exist_ok=True)
    for step in itertools.count():
        for name in ("out", "state"):
            shutil.rmtree(ws.folder / name)
            shutil.copytree(saved / name, ws.folder / name)
        has_failed = fail(ws, step, monkeypatch)
        seen = families(ws, parent="baskets", may_have_orphans=has_failed)
        assert all(lines in (old.get(order), new[order]) for order, lines in seen.items()), step
        ws.apply("--allow-destroy")
        assert families(ws, parent="baskets") == new, step
        if not has_failed:
            break


def test_a_correction_that_brings_a_column_and_is_refused_changes_nothing(ws):
    ws.load("k,v\n1,1\n", columns=INTEGERS, extra_columns="add")
    ws.query("CREATE UNIQUE INDEX mine ON t (k)")
    before = dump(ws)
    ws.write("a.csv", "k,v,w\n2,2,x\n2,3,y\n")
    assert ws.apply(status=1).summary == {"failed": 1}
    # The target now knows of the failed file, in case it leaves the source.
    assert all("'pending'" in line or "_reconciler_meta" in line for line in set(dump(ws)) ^ set(before))
    ws.write("a.csv", "k,v,w\n2,2,x\n")
    ws.apply()
    assert ws.rows() == [(2, 2, "x")]


def test_a_change_of_type_keeps_what_users_added_to_the_table(ws):
    expected = change_of_type(ws)
    ws.query("CREATE UNIQUE INDEX mine ON t (k)")
    ws.query("ALTER TABLE t ADD note TEXT")
    ws.query("UPDATE t SET note = 'kept' WHERE k = 2")
    ws.query("CREATE TRIGGER audit AFTER INSERT ON t BEGIN SELECT 1; END")
    assert "would lose its triggers" in ws.apply(status=1).json["mappings"][0]["error"]
    ws.query("DROP TRIGGER audit")
    ws.apply()
    assert (ws.rows("k, v"), ws.values("note")) == (expected, [None, "kept"])
    with pytest.raises(sqlite3.IntegrityError):
        ws.query("INSERT INTO t (k) VALUES (1)")

"""Several projects, and several applies at once, in one database."""

import json
import re

import pytest

from tests.promises.conftest import warehouse  # noqa: F401
from tests.workspace import Workspace, numbered


@pytest.fixture
def projects(tmp_path):
    ours, theirs = Workspace(tmp_path / "sales"), Workspace(tmp_path / "finance")
    targets = {"warehouse": {"type": "sqlite", "path": str(ours.folder / ours.warehouse.spec["path"])}}

    def declare_theirs(mappings, **sections):
        theirs.declare(mappings, targets=targets, **sections)

    ours.write("a.csv", numbered(1, 2)), theirs.write("a.csv", numbered(7, 8))
    return ours, theirs, declare_theirs


@pytest.mark.parametrize("sections", [{"project": "finance"}, {}])
def test_a_mapping_of_the_same_name_from_another_project_is_refused(projects, sections):
    ours, theirs, declare_theirs = projects
    ours.declare({"t": {}}, project="sales")
    ours.apply()
    declare_theirs({"t": {}}, **sections)
    before = ours.generation()
    approved = "--auto-approve"
    for command in (["plan"], ["apply", approved], ["destroy", "t", approved], ["state", "rm", "t", "**"]):
        outcome = theirs.run(*command, status=1)
        text = " ".join((outcome.out + outcome.err).split())
        assert 'belongs to the project "sales"' in text
        assert 'set project: "sales"' in text
    declare_theirs({"u": {"table": "t", "renamed_from": "t"}}, **sections)
    theirs.apply(status=1)
    assert (ours.generation(), ours.values()) == (before, ["1", "2"])


def test_projects_with_other_mappings_share_a_database_and_see_no_orphans(projects):
    ours, theirs, declare_theirs = projects
    ours.declare({"t": {}}, project="sales")
    declare_theirs({"u": {}}, project="finance")
    ours.apply(), theirs.apply()
    assert (ours.values(), ours.values(table="u")) == (["1", "2"], ["7", "8"])
    assert ours.plan().json["orphans"] == theirs.plan().json["orphans"] == []
    ours.run("destroy", "t", "--auto-approve")
    assert (ours.values(), ours.values(table="u")) == ([], ["7", "8"])


def test_a_file_that_only_failed_keeps_the_name_too(projects):
    ours, theirs, declare_theirs = projects
    ours.declare({"t": {"columns": {"id": "date"}}}, project="sales")
    ours.apply(status=1)
    declare_theirs({"t": {}}, project="finance")
    assert "belongs to" in theirs.apply(status=1).out


def test_naming_a_project_later_reloads_nothing_and_marks_its_receipts(ws):
    ws.load(numbered(1, 2))
    ws.write("b.csv", numbered(3, 4)), ws.apply(), ws.remove("b.csv"), ws.apply()
    ws.declare({"t": {}}, project="sales")
    ws.run("plan", "--detailed-exitcode")
    assert ws.apply().actions == []
    assert ws.query("SELECT project FROM _reconciler_files") == [("sales",), ("sales",)]
    before = ws.generation()
    ws.apply()
    assert ws.generation() == before


def test_a_project_is_renamed_as_its_refusal_says_and_nothing_reloads(ws):
    ws.write("a.csv", numbered(1, 2)), ws.write("bad.csv", "id\nx\n")
    mappings = {"t": {"columns": {"id": "integer"}}, "u": {"files": "a.csv"}}
    ws.declare(mappings, project="old")
    ws.apply(status=1)
    ws.declare(mappings, project="new")
    assert 'renamed_from: "old"' in ws.run("plan", status=1).err
    ws.declare({"t": mappings["t"]}, project="new", renamed_from="old")
    assert [orphan["mapping"] for orphan in ws.plan(status=None).json["orphans"]] == ["u"]
    ws.declare(mappings, project="new", renamed_from="old")
    assert ws.apply(status=1).actions == []
    assert ws.query("SELECT project FROM _reconciler_files") == [("new",)] * 3
    ws.declare(mappings, project="new")
    ws.write("bad.csv", "id\n3\n")
    assert (ws.apply().actions, ws.values()) == ([("add", "bad.csv")], [1, 2, 3])


def test_init_gives_folders_of_one_name_different_projects_and_keeps_its_own(tmp_path):
    def name_in(ws):
        ws.write("a.csv", numbered(1, 2))
        ws.run("init", "inbox", "--force")
        return re.search("^project: (.+)$", (ws.folder / "specs/main.yaml").read_text(), re.MULTILINE)[1]

    one, other = Workspace(tmp_path / "one/etl"), Workspace(tmp_path / "other/etl")
    assert name_in(one).startswith("etl-")
    assert name_in(one) == name_in(one) != name_in(other)


@pytest.mark.parametrize("warehouse", ["sqlite", "duckdb", "postgres", "mysql", "csv-folder"], indirect=True)
def test_applies_that_start_together_all_succeed_and_double_nothing(tmp_path, warehouse):  # noqa: F811
    """Two share a ledger, and the third stands for another runner, with a mapping that one of them has too."""
    ws = Workspace(tmp_path, warehouse)
    ws.declare({name: {"files": f"{name}/*.csv"} for name in "abc"})
    for name in "abc":
        ws.write(f"{name}/1.csv", numbered(1, 3))
    runs = [("--only", "a"), ("--only", "b"), ("--only", "b", "--only", "c", "--state", "runner/ledger.db")]
    processes = [ws.start("apply", "--auto-approve", "--json", *flags) for flags in runs]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], outputs
    assert sum(json.loads(out)["summary"]["add"] for out, _ in outputs) == 3
    assert [ws.values(table=name) for name in "abc"] == [["1", "2", "3"]] * 3

import shutil

import pytest

from tests.sources.web_site import serving
from tests.workspace import Workspace, numbered


@pytest.fixture
def saved(ws):
    ws.load("id\n1\n")
    ws.write("a.csv", "id\n2\n")
    ws.write("b.csv", "id\n3\n")
    return ws.run("plan", "--out", "plan.json")


def test_a_saved_plan_shows_as_it_was_and_applies_on_another_machine(ws, saved, tmp_path_factory):
    assert ws.run("show", "plan.json").out == saved.out
    assert "| replace | `a.csv` |" in ws.run("show", "plan.json", "--markdown").out
    clone = tmp_path_factory.mktemp("clone") / "project"
    other = Workspace(shutil.copytree(ws.folder, clone, ignore=shutil.ignore_patterns("state")))
    other.write("c.csv", "id\n4\n")
    assert other.run("apply", "plan.json", "--json").actions == [("replace", "a.csv"), ("add", "b.csv")]
    assert other.values() == ["2", "3"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ws: ws.write("b.csv", "id\n9\n"), "b.csv has changed"),
        (lambda ws: ws.remove("b.csv"), "b.csv no longer needs its add"),
        (lambda ws: ws.spec(columns={"id": "integer"}), "t: the spec has changed"),
        (lambda ws: ws.apply(), "a.csv no longer needs its replace"),
        (lambda ws: ws.query("DROP TABLE t"), "a.csv has been loaded anew"),
        (lambda ws: shutil.rmtree(ws.inbox), "does not exist"),
    ],
)
def test_a_stale_plan_says_what_changed(ws, saved, change, message):
    change(ws)
    before = ws.generation()
    refusal = ws.run("apply", "plan.json", status=1).err
    assert "stale" in refusal
    assert message in refusal
    assert ws.generation() == before


def test_its_holds_stay_held(ws):
    ws.load(numbered(1, 50))
    ws.write("a.csv", "id\n")
    ws.plan("--out", "plan.json", status=1)
    assert "its own options" in ws.run("apply", "plan.json", "--allow-destroy", status=1).err
    assert ws.run("apply", "plan.json", "--json", status=1).summary == {"held": 1}
    ws.plan("--out", "plan.json", "--allow-destroy")
    ws.run("apply", "plan.json")
    assert ws.values() == []


def test_it_carries_its_variables(ws):
    ws.write("a.csv", "id\n1\n")
    ws.declare({"t": {"columns": {"region": {"value": "${var.region}"}}}}, variables={"region": "eu"})
    ws.plan("--out", "plan.json", "--var", "region=us")
    ws.run("apply", "plan.json")
    assert ws.values("region") == ["us"]


def test_a_variable_in_a_header_is_not_saved_and_has_to_be_given_again(ws):
    with serving() as site:
        site.put("a.csv", b"id\n1\n")
        mapping = {"files": "a.csv", "columns": {"stage": {"value": "${var.stage}"}}}
        variables = {"key": "default", "header": "Bearer ${var.key?upper_case}", "stage": "dev"}
        ws.declare({"t": mapping}, site.spec | {"headers": {"X-Key": "${var.header}"}}, variables=variables)
        ws.plan("--out", "plan.json")
        assert "made without --var key" in ws.run("apply", "plan.json", "--var", "key=hunter2", status=1).err
        ws.plan("--out", "plan.json", "--var", "key=hunter2", "--var", "stage=2")
        assert "hunter2" not in (ws.folder / "plan.json").read_text().lower()
        assert "Give it again: --var key=...\n" in ws.run("apply", "plan.json", status=1).err
        ws.run("apply", "plan.json", "--var", "key=hunter2")
    assert ws.values("stage") == ["2"]


def test_it_pins_the_values_that_columns_look_up(ws):
    ws.write("a.csv", "id\n1\n")
    ws.declare({"t": {"columns": {"zone": {"value": "${LOOKUP('zones', FILE)}"}}}}, lists={"zones": {"file": "zones"}})
    (ws.folder / "zones").write_text("a.csv=reviewed")
    ws.plan("--out", "plan.json")
    (ws.folder / "zones").write_text("a.csv=edited")
    assert "a.csv would now load with other values" in ws.run("apply", "plan.json", status=1).err


def test_a_new_file_does_not_spoil_a_planned_change_of_type(ws):
    ws.load("id\n1\n", columns={"id": "text"})
    ws.spec(columns={"id": "integer"})
    ws.plan("--out", "plan.json")
    ws.write("b.csv", "id\n2\n")
    ws.run("apply", "plan.json")
    assert ws.values() == [1]


def test_no_secret_reaches_output_ledger_receipts_or_plan(ws, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-s3cret")
    ws.declare({"t": {"checks": {"contains": "${env.TOKEN}"}}}, source="drop/${env.TOKEN}")
    seen = [ws.run("plan", "--out", "first.json", status=1)]
    (drop := ws.folder / "drop/hunter2-s3cret").mkdir(parents=True)
    (drop / "a.csv").write_text("id\n1\n")
    (drop / "b.csv").write_text("hunter2-s3cret\n")
    seen += [ws.apply(status=1), ws.run("plan", "--out", "second.json", status=1), ws.run("history", "1")]
    assert all("${env.TOKEN}" in outcome.out + outcome.err for outcome in seen)
    stored = [file.read_bytes() for file in ws.folder.rglob("*") if file.is_file() and drop not in file.parents]
    assert not any(b"hunter2-s3cret" in data for data in [*stored, *((o.out + o.err).encode() for o in seen)])


@pytest.mark.parametrize(
    ("content", "message"), [("{}", "not a saved plan"), ("[", "not a saved plan"), ('{"format_version": 9}', "newer")]
)
def test_other_files_are_refused(ws, content, message):
    (ws.folder / "plan.json").write_text(content)
    assert message in ws.run("show", "plan.json", status=1).err

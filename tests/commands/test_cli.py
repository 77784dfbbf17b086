import io
import os
import pty
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

import reconciler
from reconciler.cli.apply import ask
from reconciler.cli.sessions import stop_on_signals
from reconciler.errors import StoppedError
from tests.workspace import COMMAND, numbered


def test_a_plan_on_the_terminal(ws):
    ws.write("orders/01.csv", numbered(1, 8112))
    ws.write("orders/02.csv", "id\n1\n")
    ws.load("id\n0\n", "orders/00.csv")
    ws.write("orders/01.csv", numbered(2, 8113))
    ws.append("orders/02.csv", "2\n" * 7000)
    ws.write("orders/03.csv", "id\n" + "3\n" * 600_000)
    assert ws.run("plan").out == (
        "t: inbox -> warehouse.t\n"
        "  + orders/03.csv   new file, 1.2 MB\n"
        "  ~ orders/01.csv   content changed; replaces 8,112 rows\n"
        "  > orders/02.csv   grew by 14 kB; loads the tail\n"
        "Plan: 1 to add, 1 to replace, 1 to extend. 1 unchanged.\n"
    )


def test_long_lists_are_folded_and_json_has_them_all(ws):
    for number in range(40):
        ws.write(f"{number}.csv", f"id\n{number}\n")
    ws.spec()
    assert "and 30 more" in ws.run("plan").out
    document = ws.plan().json
    assert (document["format_version"], len(document["actions"])) == (1, 40)
    assert list(document["summary"]) == [
        "add",
        "replace",
        "extend",
        "move",
        "delete",
        "unchanged",
        "gone",
        "ignored",
        "held",
        "failed",
        "lost",
        "missing",
    ]
    assert (
        document["actions"][0].items()
        >= {"mapping": "t", "path": "0.csv", "action": "add", "reason": "new file"}.items()
    )


def test_an_error_names_file_line_column_value_and_remedy(ws):
    ws.write("a.csv", 'total\n"1.234,50"\n')
    ws.spec(columns={"total": "decimal(12,2)"})
    assert ws.run("apply", "--auto-approve", status=1).err == (
        'Error: a.csv, line 2, column "total": "1.234,50" is not a decimal(12,2).\n'
        '  If this file writes a decimal comma, set decimal_mark: "," and thousands: "." (specs/main.yaml:20).\n'
        "  Nothing from this file was loaded. To load the other rows, set on_bad_row: reject.\n"
    )


def test_files_that_fail_alike_share_a_remedy(ws):
    for name, content in {"a.csv": "other\n1\n", "b.csv": "other\n2\n", "c.csv": "id\nx\n"}.items():
        ws.write(name, content)
    ws.spec(columns={"id": "integer"})
    shown = ws.run("apply", "--auto-approve", status=1).err
    assert [shown.count(text) for text in ("Error: ", "on_bad_row", "optional: true")] == [3, 1, 1]


def test_an_error_names_its_mapping_if_the_file_fails_in_several(ws):
    ws.write("a.csv", "id\nx\n")
    ws.write("b.csv", "id\ny\n")
    typed = {"columns": {"id": "integer"}}
    ws.declare({"all": typed, "some": typed | {"files": "a.csv"}})
    errors = [line for line in ws.run("apply", "--auto-approve", status=1).err.splitlines() if "Error: " in line]
    assert [line.partition(",")[0] for line in errors] == ["Error: all: a.csv", "Error: b.csv", "Error: some: a.csv"]


def test_a_command_in_a_subfolder_points_to_the_project(ws, monkeypatch):
    ws.spec()
    monkeypatch.chdir(ws.inbox)
    assert 'in the project ".."' in ws.run("plan", "-C", ".", status=1).err


def test_ctrl_c_is_reported_by_every_command(ws):
    os.mkfifo(ws.folder / "variables.yaml")
    with ws.start("validate", "--var-file", "variables.yaml") as process:
        # Python would notice a signal that comes just before the read only once the read ends.
        with (ws.folder / "variables.yaml").open("w"):
            process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.wait()) == ("Error: interrupted.\n", 1)


def test_ctrl_c_just_as_the_question_appears_interrupts(ws, monkeypatch):
    def write(text):
        if "[y/N]" in text:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(sys, "stdin", io.StringIO("yes\n"))
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=write, flush=lambda: None))
    with stop_on_signals(), pytest.raises(StoppedError):
        ask("Apply?")


def test_markdown_keeps_names_as_text(ws):
    ws.write("a|`b`<img>@me.csv", "id\n1\n")
    ws.spec()
    assert "| add | `` a\\|`b`<img>@me.csv `` |" in ws.run("plan", "--markdown").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("aply", "'apply'"),
        ("plan --jsn", "--json"),
        ("plan --parallelism 0", "--parallelism"),
        ("plan --var x", "NAME=VALUE"),
        ("plan --specs nowhere", "reconciler init"),
        ("plan --state inbox", "cannot use the ledger"),
        ("plan -C nowhere", "does not exist"),
        ("plan --out inbox", "cannot write the plan"),
        ("apply", "--auto-approve"),
        ("apply --auto-approve --lock-timeout soon", "not a duration"),
        ("apply nothing.json", "cannot read the plan"),
        ("apply t", "--only t"),
        ("init inbx --force", 'Did you mean "inbox"?'),
        ("init sftp://127.0.0.1/in --force", "has no username"),
        ("preview tt", 'Did you mean "t"?'),
        ("preview t b.csv", 'Did you mean "a.csv"?'),
        ("history 7", "no run 7"),
        ("state show t b.csv", "no record"),
        ("destroy tt --auto-approve", 'Did you mean "t"?'),
    ],
)
def test_a_mistake_gives_a_message_and_status_1(ws, arguments, message):
    ws.write("a.csv", "id\n1\n")
    ws.spec()
    assert message in ws.run(*arguments.split(), status=1).err


def test_preview_shows_rows_as_they_would_load(ws):
    ws.write("a.csv", 'id,day,note\n1,2024/1/31,""\nx,,\n3,,\n4,,\n')
    ws.spec(columns={"id": "integer", "day": "date"}, on_bad_row="reject")
    shown = ws.run("preview", "t", "--limit", "2", "--json").json
    assert shown["rows"] == [
        {"_line": 2, "id": 1, "day": "2024-01-31", "note": ""},
        {"_line": 4, "id": 3, "day": None, "note": None},
    ]
    assert re.search(
        r'2  1 +2024-01-31  ""\n.*line 3, column "id"', ws.run("preview", "t", "inbox/a.csv").out, re.DOTALL
    )
    assert not ws.warehouse.path.exists()


def test_preview_shows_the_good_rows_beside_a_fault(ws):
    ws.write("a.csv", "id\n1\n2\nx\n")
    ws.spec(columns={"id": "integer"})
    shown = ws.run("preview", "t", "--json", status=1).json
    assert (len(shown["rows"]), shown["failed"]["line"]) == (2, 4)


def test_state_and_history(ws):
    ws.load("id\n1\n")
    ws.load("id\n2\n3\n")
    [file] = ws.run("state", "list", "--json").json["files"]
    assert (file["mapping"], file["path"], file["row_count"], file["state"]) == ("t", "a.csv", 2, "present")
    assert [event["outcome"] for event in ws.run("state", "show", "t", "a.csv", "--json").json["events"]] == [
        "add",
        "replace",
    ]
    assert file["sha256"] in ws.run("state", "show", "a.csv").out
    assert [(run["id"], run["status"]) for run in ws.run("history", "--json").json["runs"]] == [(2, "ok"), (1, "ok")]
    assert re.search(r"a\.csv +replace +2", ws.run("history", "2").out)


def on_a_terminal(ws, *arguments, typed="", **environment):
    ours, theirs = pty.openpty()
    variables = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with ws.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=variables | environment) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                shown += os.read(ours, 65536)
    os.close(ours)
    return process.returncode, shown.decode()


def test_an_ascii_locale_changes_nothing(ws):
    ws.load("größe\né\n", "café.csv")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with ws.start("apply", "--auto-approve", "--reload", "*", env=ascii_only) as process:
        assert "1 replaced" in process.communicate()[0]
    assert ws.query("SELECT path, größe FROM t, _reconciler_files") == [("café.csv", "é")]


def test_ctrl_c_while_the_command_is_still_being_imported(tmp_path):
    (tmp_path / "typer.py").write_text("raise KeyboardInterrupt")
    result = subprocess.run([*COMMAND, "--version"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stderr, result.returncode) == ("Error: interrupted.\n", 1)


def test_shell_completion():
    asking = {"_RECONCILER_COMPLETE": "complete_bash", "COMP_WORDS": "reconciler plan --allow", "COMP_CWORD": "2"}
    assert subprocess.check_output(COMMAND, env=os.environ | asking, text=True).split() == ["--allow-destroy"]


@pytest.mark.parametrize(
    ("arguments", "unneeded"), [(["--help"], "pydantic"), (["apply", "--auto-approve"], "pyarrow")]
)
def test_commands_import_only_what_they_need(ws, arguments, unneeded):
    ws.load("id\n1\n", columns={"id": "integer"})
    program = f"import sys; from reconciler.cli import run; sys.exit(run({arguments}) or {unneeded!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=ws.folder, capture_output=True).returncode == 0


def test_the_python_api(ws):
    ws.write("a.csv", "id\n1\n")
    ws.spec()
    project = reconciler.load_project(ws.folder)
    plan = reconciler.plan(project, reconciler.PlanOptions(check=True))
    assert [(entry.action, entry.path, entry.rows) for entry in plan.mappings[0].actions] == [("add", "a.csv", 1)]
    assert reconciler.apply(project, plan).ok
    assert not reconciler.plan(project).has_changes
    assert [removal.rows for removal in reconciler.destroy(project, "t")] == [1]
    assert all(getattr(reconciler, name) for name in reconciler.__all__)

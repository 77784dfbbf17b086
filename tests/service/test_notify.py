import json
import re
import shutil
from http.server import BaseHTTPRequestHandler

import pytest

from reconciler.spec.models import Webhook
from tests.service.running import eventually, loop
from tests.sources.serving import PASSWORD, web_server
from tests.targets.file_warehouses import ParquetWarehouse
from tests.targets.lake_warehouses import DeltaWarehouse, IcebergWarehouse
from tests.workspace import Workspace, numbered


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.messages += [message] * (self.server.status == 200)
        self.send_response(self.server.status)
        self.send_header("Location", "/login")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(ws):
    with web_server(Hook) as server:
        server.messages, server.status = [], 200
        server.declare = lambda **mapping: ws.declare(
            {"t": {"columns": {"id": "integer"}} | mapping}, notify={"ops": f"{server.url}/{PASSWORD}"}
        )
        server.states = lambda: [message["states"] for message in server.messages]
        yield server


def test_each_change_of_state_is_told_once(ws, hook):
    hook.declare()
    for content in (numbered(1, 100), "id\n<!channel>\n", "id\n", numbered(1, 100)):
        ws.write("a.csv", content)
        ws.plan(status=None), ws.apply(status=None), ws.apply(status=None)
    assert hook.states() == [["failing"], ["held"], []]
    texts = [message["text"] for message in hook.messages]
    assert texts[0].startswith('t is failing: 1 file failed. a.csv: line 2, column "id": "&lt;!channel&gt;"')
    assert texts[2] == "t is no longer held."


def test_each_further_failing_or_held_file_is_told_by_name(ws, hook):
    hook.declare()
    ws.write("c.csv", numbered(1, 100)), ws.write("d.csv", numbered(101, 200))
    steps = [("a", "x"), ("b", "x"), ("b", "y"), ("b", "0"), ("b", "z"), ("c", "1"), ("d", "101")]
    for name, value in steps:
        ws.write(f"{name}.csv", f"id\n{value}\n")
        ws.apply(status=1), ws.apply(status=1)
    told = [re.findall(r"is (\w+): .*? (\w)\.csv", message["text"]) for message in hook.messages]
    assert told == [[("failing", "a")], [("failing", "b")], [("failing", "b")], [("held", "c")], [("held", "d")]]


def test_teams_gets_a_card_in_which_a_files_text_is_not_markdown(ws, hook):
    ws.declare({"t": {"columns": {"id": "integer"}}}, notify={"ops": {"url": hook.url, "format": "teams"}})
    ws.write("a.csv", "id\n[a](b)<c>\n")
    ws.apply(status=1)
    [message] = hook.messages
    [attachment] = message["attachments"]
    assert (message["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    [[run]] = [block["inlines"] for block in attachment["content"]["body"]]
    assert (attachment["content"]["type"], run["type"], '"[a](b)<c>"' in run["text"]) == (
        "AdaptiveCard",
        "TextRun",
        True,
    )


@pytest.mark.parametrize(
    ("host", "settings", "is_teams"),
    [
        ("prod-1.westeurope.logic.azure.com:443", {}, True),
        ("a.b.environment.api.powerplatform.com", {}, True),
        ("prod-1.westeurope.logic.azure.com", {"format": "slack"}, False),
        ("hooks.slack.com", {}, False),
    ],
)
def test_teams_is_known_by_its_address(host, settings, is_teams):
    assert Webhook(url=f"https://{host}/x", **settings).is_teams == is_teams


def test_each_further_lost_file_and_missing_period_is_told(ws, hook):
    day = {"type": "date", "value": "${FILE?remove_ending('.csv')}"}
    for number in (1, 2):
        expect = {"every": "month", "column": "day", "since": "2024-01", "except": f"2024-0{number + 1}..2999-12"}
        hook.declare(columns={"id": "integer", "day": day}, expect=expect, max_failed_percent=100)
        file = ws.write(f"2023-01-0{number}.csv", f"id\nx{number}\n")
        ws.apply(status=1), file.unlink(), ws.apply(status=1), ws.apply(status=1)
    assert hook.states() == [["missing"], *[["lost", "missing"]] * 3]
    assert hook.messages[2]["text"] == "t is missing files: no file for 2024-01, 2024-02"
    assert hook.messages[3]["text"].startswith("t has lost files: 2 files.")


def test_the_loop_records_a_loss_while_idle(ws, hook):
    ws.write("a.csv", "id\nx\n")
    hook.declare(schedule="100ms")
    with loop(ws):
        eventually(lambda: hook.messages)
        ws.remove("a.csv")
        eventually(lambda: len(hook.messages) > 1)
    assert hook.states() == [["failing"], ["lost"]]
    assert [receipt["state"] for receipt in ws.warehouse.receipts()] == ["lost"]


@pytest.mark.parametrize("status", [404, 302])
def test_a_message_that_could_not_be_sent_is_sent_by_the_next_run(ws, hook, status):
    hook.declare(expect={"new_file_within": "1d"})
    hook.status = status
    shown = ws.apply(status=1)
    assert ("yet to be notified" in shown.notes, PASSWORD in shown.out + shown.err) == (True, False)
    hook.status = 200
    ws.apply(status=1)
    assert hook.states() == [["overdue"]]


def test_the_loop_tells_of_a_mapping_that_falls_overdue_while_idle(ws, hook):
    ws.write("a.csv", "id\n1\n")
    hook.declare(expect={"new_file_within": "1s"}, schedule="100ms")
    with loop(ws):
        eventually(lambda: hook.messages)
        ws.write("b.csv", "id\n2\n")
        eventually(lambda: len(hook.messages) > 1)
    assert hook.states()[:2] == [["overdue"], []]


@pytest.mark.parametrize("kind", ["ws", "duck", "pg", "my", "folder", "delta", "iceberg", "send-only"])
def test_a_runner_without_state_tells_nothing_twice(request, ws, hook, kind):
    if warehouse := {"folder": ParquetWarehouse, "delta": DeltaWarehouse, "iceberg": IcebergWarehouse}.get(kind):
        ws = Workspace(ws.folder, warehouse)
    elif kind != "send-only":
        ws = request.getfixturevalue(kind)
    targets = {"warehouse": ws.warehouse.spec}
    if kind == "send-only":
        targets["api"] = {"type": "http", "url": hook.url, "receipts": "warehouse"}
    mapping = {"columns": {"id": "integer"}, "target": "api" if kind == "send-only" else "warehouse"}
    ws.declare({"t": mapping}, notify={"ops": hook.url}, targets=targets)
    for content, status in (("id\nx\n", 1), ("id\n", 0)):
        ws.write("a.csv", content)
        for _ in range(2):
            assert "ledger" not in ws.apply(status=status).notes
            shutil.rmtree(ws.folder / "state")
    assert hook.states() == [["failing"], []]


def test_keeping_what_was_told_is_no_commit_and_is_done_once(ws, hook):
    hook.declare(expect={"new_file_within": "1d"})
    ws.apply(status=1)
    assert (hook.states(), ws.warehouse.has("_reconciler_meta")) == ([["overdue"]], False)
    stored = ws.warehouse.path.read_bytes()
    ws.apply(status=1)
    assert ws.warehouse.path.read_bytes() == stored


def test_the_ledger_stands_in_while_the_target_is_down(ws, hook):
    hook.declare()
    ws.write("a.csv", "id\nx\n"), ws.apply(status=1)
    ws.write("a.csv", "id\n1\n"), ws.apply()
    away = ws.warehouse.path.rename(ws.folder / "away")
    ws.warehouse.path.mkdir()
    ws.apply(status=1), ws.apply(status=1)
    ws.warehouse.path.rmdir(), away.rename(ws.warehouse.path)
    ws.apply(), ws.apply()
    assert hook.states() == [["failing"], [], ["failing"], []]

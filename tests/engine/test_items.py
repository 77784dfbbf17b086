"""Item lists: where they come from, what an item can be, and what a list that cannot be read does."""

import os
import sys
from http.server import BaseHTTPRequestHandler

import pytest

from tests.sources.serving import web_server

LINES = "\ufeff# stations\r\nb\r\n\r\n a \r\nb\r\n"
COLUMNS = {"id": "integer", "item": {"value": "${ITEM}"}}


class Lists(BaseHTTPRequestHandler):
    def do_GET(self):
        pages = {"/lines": LINES, "/json": '{"all": [{"id": "a"}, {"id": "b"}, {"id": null}]}'}
        self.send_response(200 if self.path in pages else 404)
        self.end_headers()
        self.wfile.write(pages.get(self.path, "a\n").encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def declare(ws, monkeypatch):
    """Given a list's settings, in which a url is a path on a local server."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for number, name in enumerate("abc"):
        ws.write(f"{name}.csv", f"id\n{number}\n")
    (ws.folder / "list.txt").write_bytes(LINES.encode())
    (ws.folder / "wide.txt").write_bytes("a\n".encode("utf-16-le"))
    ws.query("CREATE TABLE stations AS SELECT 'a' AS name UNION SELECT 'b'")

    def declare(items, **mapping):
        if "url" in items:
            items = items | {"url": server.url + items["url"]}
        mapping = {"files": "${ITEM}.csv", "items": items, "columns": COLUMNS, "on_missing": "delete"} | mapping
        ws.declare({"t": mapping}, lists={"named": ["a", "b"]})

    with web_server(Lists) as server:
        yield declare


def python(code):
    return {"command": [sys.executable, "-c", code]}


def query(sql):
    return {"query": sql, "target": "warehouse"}


@pytest.mark.parametrize(
    "items",
    [
        ["a", "b", "absent"],
        "named",
        {"values": ["a", "b", "c"], "filter": "[ab]"},
        {"file": "list.txt"},
        {"url": "/lines"},
        {"url": "/json", "root": "$.all[*].id"},
        {"command": "cat 'list.txt'"},
        python('print(\'["a", "b"]\')') | {"root": "$"},
        query("SELECT name FROM stations"),
    ],
)
def test_origins(ws, declare, items):
    declare(items)
    ws.apply()
    assert ws.rows() == [(0, "a"), (1, "b")]


@pytest.mark.parametrize(
    ("items", "said"),
    [
        ({"file": "absent.txt"}, '"absent.txt": No such file'),
        ({"file": "wide.txt"}, "not UTF-8"),
        ({"file": "list.txt", "root": "$.all"}, "not JSON"),
        ({"url": "/absent"}, "404"),
        ({"url": "/json", "root": "$.none"}, "does not lead to a list"),
        ({"url": "/json", "root": "$.none[*].id"}, "does not lead to a list"),
        ({"url": "/json", "root": "$.all"}, "does not lead to a list"),
        ({"command": "./absent"}, '"./absent" cannot be run'),
        (python("print('a'); exit('no licence')"), "status 1.\nno licence"),
        ({"command": ["sh", "-c", "echo a; sleep 600; true"], "timeout": "200ms"}, "took too long"),
        (query("SELECT name FROM absent"), "no such table"),
    ],
)
def test_a_list_that_cannot_be_read_is_an_error_and_deletes_nothing(ws, declare, items, said):
    declare(["a", "b"])
    ws.apply()
    ws.remove("a.csv")
    declare(items)
    result = ws.apply("--allow-destroy", status=1)
    assert said in result.json["mappings"][0]["error"]
    assert (result.summary, ws.values()) == ({}, [0, 1])


def test_a_query_changes_nothing(ws, declare):
    declare(query("SELECT name FROM stations"))
    assert ws.plan().summary == {"add": 2}
    declare(query("DELETE FROM stations RETURNING name"))
    assert "readonly database" in ws.run("plan", status=1).err
    assert len(ws.query("SELECT * FROM stations")) == 2


def test_the_columns_of_a_query_are_joined(ws, declare):
    declare(query("SELECT name, NULL, 7 FROM stations") | {"separator": ";"}, files="${ITEM?split(';')[0]}.csv")
    ws.apply()
    assert ws.values("item") == ["a;;7", "b;;7"]


@pytest.mark.parametrize("left", [["b"], []])
def test_dropping_an_item_makes_nothing_gone(ws, declare, left):
    declare(["a", "b"])
    ws.apply()
    ws.remove("a.csv")
    declare(left)
    assert ws.apply("--allow-destroy").summary == ({"unchanged": 1} if left else {})
    assert ws.rows() == [(0, "a"), (1, "b")]
    declare(["a", "b"])
    assert ws.apply().actions == [("delete", "a.csv")]


def test_a_list_is_read_once_for_all_mappings(ws):
    counted = python("open('runs', 'a').write('x'); print('a')")
    ws.write("a.csv", "id\n1\n")
    ws.declare({name: {"files": "${ITEM}.csv", "items": "all"} for name in "tu"}, lists={"all": counted})
    assert ws.apply().summary == {"add": 2}
    assert (ws.folder / "runs").read_text() == "x"


@pytest.mark.parametrize("files", ["${ITEM}.csv", "**/${ITEM}.c*"])
def test_an_item_stays_text(ws, declare, files):
    items = [
        "*",
        "?",
        "[a-c]",
        "**",
        "a..b",
        "${env.HOME}",
        "${ITEM}",
        'it\'s "x"',
        "$(x);",
        "日本 %20",
        "a\\b",
        "x\fy",
    ]
    for number, item in enumerate(items):
        ws.write(f"{item}.csv", f"id\n{number}\n")
    (ws.folder / "list.txt").write_bytes("\n".join(items).encode())
    declare({"file": "list.txt"}, files=files)
    ws.apply()
    assert sorted(ws.rows()) == list(enumerate(items))


def test_only_lines_have_comments(ws, declare):
    ws.write("#1.csv", "id\n1\n")
    declare(["#1"])
    assert ws.plan().actions == [("add", "#1.csv")]


@pytest.mark.parametrize("item", ["../a.csv", "/a.csv", "x?/../../a.csv", "."])
def test_an_item_cannot_leave_the_source_or_stand_for_all_of_it(ws, declare, item):
    declare([item], files="${ITEM}")
    assert "its files cannot be worked out" in ws.plan(status=1).json["mappings"][0]["error"]


def test_every_item_goes_with_every_date_and_may_have_its_own(ws):
    for name in ("a/01", "a/02", "b/01", "b/02", "b/03"):
        ws.write(f"{name}.csv", f"id\n{name[-1]}\n")
    files = "${ITEM}/${DATE_ITEM(LOOKUP('since', ITEM), '2024-01-02', 1, 'day', 'dd')}.csv"
    columns = COLUMNS | {"day": {"type": "date", "value": "${DATE_ITEM('yyyy-MM-dd')}"}}
    mapping = {"files": files, "items": ["a", "b"], "columns": columns}
    ws.declare({"t": mapping}, lists={"since": ["a=2024-01-01", "b=2024-01-02"]})
    ws.apply()
    assert ws.rows() == [(1, "a", "2024-01-01"), (2, "a", "2024-01-02"), (2, "b", "2024-01-02")]


@pytest.mark.parametrize(
    ("mapping", "said"),
    [
        ({"items": "nmed"}, '"named"'),
        ({"items": {"file": "a", "command": "b"}}, "exactly one of"),
        ({"items": {"fil": "a"}}, '"file"'),
        ({"items": {"query": "SELECT 1"}}, "needs a target"),
        ({"items": {"query": "SELECT 1", "target": "other"}}, 'no target "other"'),
        ({"items": {"url": "list.txt"}}, "https://"),
        ({"items": {"command": "echo 'a"}}, "not closed"),
        ({"items": {"values": ["a"], "root": "$"}}, "goes only with"),
        ({"items": {"file": "a", "root": "$.["}}, "JSONPath"),
        ({"items": {"file": "${ITEM}"}}, "cannot be used here"),
        ({"items": ["a"], "files": "*.csv"}, "Put ${ITEM} in files"),
    ],
)
def test_mistakes(ws, mapping, said):
    ws.declare({"t": {"files": "${ITEM}.csv"} | mapping}, lists={"named": ["a"]})
    assert said in " ".join(ws.run("validate", status=1).err.split())

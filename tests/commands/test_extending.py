"""The package that docs/extending.md builds, found through its entry points and used from the command line."""

import json
import os
import socketserver
import sqlite3
import threading
import tomllib
import zlib
from contextlib import closing

import pytest

from tests.manual import DOCS, blocks

pytestmark = pytest.mark.slow


@pytest.fixture
def run(ws):
    """Each block starts with its file's name. The metadata is what installing the package would write."""
    for language in ("toml", "yaml", "python"):
        for text in blocks(DOCS / "extending.md", language):
            file = ws.folder / text.partition("\n")[0].removeprefix("# ")
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)
    project = tomllib.loads((ws.folder / "pyproject.toml").read_text())["project"]
    (installed := ws.folder / "reconciler_acme-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    with (installed / "entry_points.txt").open("w") as stream:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=stream)
    paths = os.pathsep.join(filter(None, (str(ws.folder), os.environ.get("PYTHONPATH"))))

    def command(*arguments, status=0):
        with ws.start(*arguments, env=os.environ | {"PYTHONPATH": paths}) as process:
            out, err = process.communicate()
        assert process.returncode == status, err
        return json.loads(out) if out else err

    return command


@pytest.fixture
def collector():
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            server.headings.append(self.rfile.readline().decode().strip())
            server.rows += map(json.loads, self.rfile)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        server.rows, server.headings = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_worked_example_loads_what_has_changed(ws, run, collector):
    def archive(name, content, stored=bytes):
        with closing(sqlite3.connect(ws.folder / "exports.sqlar")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS sqlar (name TEXT PRIMARY KEY, mode, mtime, sz, data)")
            database.execute("REPLACE INTO sqlar VALUES (?, 33188, 0, ?, ?)", (name, len(content), stored(content)))

    port = f"--var=port={collector.server_address[1]}"
    [mapping] = run("plan", "--json", port, status=1)["mappings"]
    assert "cannot read exports.sqlar" in mapping["error"]

    archive("a.dat", b"bolt    12\nshort\nnut       \n", zlib.compress)
    archive("b.dat", b"screw    7\n")
    archive("notes.txt", b"not for us")
    first = run("apply", "--auto-approve", "--json", port)["actions"]
    assert [(action["path"], action["rows"]) for action in first] == [("a.dat", 2), ("b.dat", 1)]
    assert [tuple(row.values()) for row in collector.rows] == [("bolt", 12), ("nut", None), ("screw", 7)]
    [rejected] = run("rejects", "--json", port)["rejects"]
    assert (rejected["line"], rejected["raw"]) == (2, "short")

    archive("b.dat", b"screw    8\n")
    summary = run("apply", "--auto-approve", "--json", port)["summary"]
    assert (summary["replace"], summary["unchanged"]) == (1, 1)
    assert collector.rows[3:] == [{"item": "screw", "count": 8}]

    assert "in order" in run("schema")["$defs"]["WidthsOptions"]["properties"]["widths"]["description"]


def test_a_target_adds_a_key_to_its_mappings(ws, run, collector):
    with closing(sqlite3.connect(ws.folder / "exports.sqlar")) as database, database:
        database.execute("CREATE TABLE sqlar AS SELECT 'a.dat' name, 11 sz, CAST('bolt    12\n' AS BLOB) data")
    spec, port = ws.folder / "specs/main.yaml", f"--var=port={collector.server_address[1]}"
    text = spec.read_text()

    run("apply", "--auto-approve", "--json", port)
    spec.write_text(text.replace("${FILE}", "stock ${FILE}"))
    [action] = run("apply", "--auto-approve", "--json", port)["actions"]
    assert action["reason"] == "settings changed"
    assert collector.headings == ["# a.dat", "# stock a.dat"]
    assert "For TCP" in run("schema")["$defs"]["Mapping"]["properties"]["heading"]["description"]

    spec.write_text(text.replace("heading:", "headin:"))
    assert "Did you mean" in run("validate", status=1)
    spec.write_text(text.replace('tcp, host: 127.0.0.1, port: "${var.port}"', "sqlite, path: out.db"))
    assert "does not apply to a target of type sqlite" in run("validate", status=1)

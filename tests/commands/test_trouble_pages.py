"""Each hold and each error that the manual explains is provoked, and has the words that its page gives."""

import gzip
import re
import socket

from reconciler.model import HoldCause
from tests.manual import DOCS, prose
from tests.workspace import Workspace, numbered

ID = {"id": "integer"}


def play(ws, steps):
    """Applies each step but the last. A step has the mapping's settings, the files that change, and any other edits."""
    for number, (settings, files, *edits) in enumerate(steps, 1):
        for path, content in files.items():
            ws.remove(path) if content is None else ws.write(path, content)
        ws.spec(**settings)
        for edit in edits:
            edit(ws)
        if number < len(steps):
            ws.apply(status=None)
    return ws


def quoted(page):
    """Returns a pattern for each message that a page quotes, with the text of its section."""
    sections = re.split(r"^#+ ", prose(DOCS / "how-to" / page), flags=re.MULTILINE)
    return {
        re.sub(r"\b(N|FILE|NAME|VALUE|TYPE|PATH)\b", ".+", re.escape(words)).replace("rows", "rows?"): section
        for section in sections
        for words in re.findall(r"^[>|] `([^`]+)`(?:$| \|)", section, re.MULTILINE)
    }


FIFTY = {"a.csv": numbered(1, 50)}
THREE = {f"{name}.csv": numbered(10 * at, 10 * at + 1) for at, name in enumerate("abc")}
MIRROR, SNAPSHOT, KEY = {"on_missing": "delete"}, {"mode": "snapshot"}, {"mask_key": "k" * 32}
MASKED = {"columns": {"id": {"mask": "hash"}}}
REJECTING = {"columns": ID, "on_bad_row": "reject"}
ORDERS = {"a.json": '{"a": [{"id": 1}], "b": [{"id": 2}]}'}


def elsewhere(ws):
    (ws.folder / "other").mkdir()
    (ws.folder / "other/a.csv").write_text(numbered(101, 150))
    ws.declare({"t": {}}, "other")


HOLDS = {
    "shrunk": [({}, FIFTY), ({}, {"a.csv": numbered(1, 5)})],
    "cut": [({}, FIFTY), ({}, {"a.csv": numbered(1, 45)[:-2]})],
    "whole plan": [({}, THREE | {"big.csv": numbered(100, 200)}), (MIRROR, {"big.csv": None})],
    "table removed": [
        ({"tables": {"t": {"root": "a"}, "u": {"root": "b"}}}, ORDERS),
        ({"tables": {"t": {"root": "a"}}}, {}),
    ],
    "copy": [({}, FIFTY), ({}, {"b.csv": numbered(1, 50)})],
    "same rows": [({}, FIFTY), ({}, {"b.csv": numbered(1, 50).replace("\n", "\r\n")})],
    "revision": [({}, FIFTY), ({}, {"a_v2.csv": numbered(2, 51)})],
    "mended twice": [
        (REJECTING, {"a.csv": "id\n1\n2\n3\nx\n"}),
        (REJECTING, {"mended.csv": "id\n4\n"}),
        (REJECTING, {"a.csv": "id\n1\n2\n3\n4\n"}),
    ],
    "mapping renamed": [({}, FIFTY), ({}, {}, lambda ws: ws.declare({"u": {"table": "t"}}))],
    "dates": [(SNAPSHOT, {"s_12-31-2026.csv": "id\n1\n"}), (SNAPSHOT, {"s_01-01-2027.csv": "id\n2\n"})],
    "no year": [
        (SNAPSHOT, {}, lambda ws: ws.write("s_1231.csv", "id\n1\n", 1e9)),
        (SNAPSHOT, {"s_0101.csv": "id\n2\n"}),
    ],
    "absent": [(MIRROR, THREE), (MIRROR, {"a.csv": None, "b.csv": None})],
    "still absent": [(MIRROR, THREE), (MIRROR, {"a.csv": None, "b.csv": None}), (MIRROR, {"a.csv": THREE["a.csv"]})],
    "relocated": [({}, FIFTY), ({}, {}, elsewhere)],
    "name returns": [({}, FIFTY), ({}, {"a.csv": None}), ({}, {"a.csv": numbered(101, 150)})],
    "renamed over": [
        ({}, FIFTY | {"b.csv": numbered(101, 102)}),
        ({}, {}, lambda ws: ws.rename("b.csv", "a.csv")),
        ({}, {}),
    ],
    "mode": [({}, THREE), (SNAPSHOT, {})],
    "initialize": [({}, THREE), ({}, {"a.csv": None})],
    "narrowed": [({}, {"a.csv": "id\nx\n", "b.csv": "id\n1\n"}), ({"columns": ID}, {"a.csv": None})],
    "new key": [
        ({}, {"a.csv": "x\n1\n"}),
        ({"mode": "merge", "key": "id", "columns": ID}, {"a.csv": None, "b.csv": "id,x\n1,2\n"}),
    ],
    "unloaded": [({}, {"a.csv": "id,x\n1,2\n"}), ({"columns": ID | {"x": {"load": False}}}, {})],
    "masked": [({}, FIFTY), (MASKED | KEY, {})],
    "mask key": [(MASKED | KEY, THREE), (MASKED | {"mask_key": "j" * 32}, {"a.csv": None})],
}


def failing(content, name="a.csv", **settings):
    return [(settings, {name: content})]


def declaring(**sections):
    return [({}, FIFTY, lambda ws: ws.declare({"t": {}}, **sections))]


DATED = {"day": {"type": "date", "value": "${FILE?remove_ending('.csv')}"}}
ERRORS = {
    "integer": failing("id\nNA\n", columns=ID),
    "decimal": failing("id\n1.234\n", columns={"id": "decimal(5,2)"}),
    "spelling": failing("id\n$5\n", columns={"id": "decimal(5,2)"}),
    "private": failing("id\nx\n", columns={"id": {"type": "integer", "mask": "hash"}}, **KEY),
    "date": failing("id\n03/04/2026\n", columns={"id": "date"}),
    "required": failing("id,x\n,1\n", columns={"id": {"required": True}}),
    "clock change": failing("id\n2026-10-25 02:30\n", columns={"id": "timestamp"}, timezone="Europe/Oslo"),
    "many bad": failing("id\n" + "x\n" * 20, **REJECTING),
    "cells": failing("id,x\n1,2\n3,4,5\n6,7\n"),
    "quote": failing('id,x\n1,"2\n3,4\n'),
    "lacks": failing("id,y\n1,2\n", columns=ID | {"x": "text"}),
    "extra": failing("id,x\n1,2\n", columns=ID, extra_columns="fail"),
    "unrelated": [({}, FIFTY), ({}, {"b.csv": "x,y\n1,2\n"})],
    "encoding": failing(b"id\ncaf\xe9\n", format={"type": "csv", "encoding": "utf-8"}),
    "html": failing("<!DOCTYPE html>\n<html><body>Log in</body></html>\n", columns=ID),
    "extension": failing("id\n1\n", "a.xyz", columns=ID),
    "json": failing('[{"id": 1}, {"id"', "a.json"),
    "gzip": failing(gzip.compress(numbered(1, 500).encode())[:-30], "a.csv.gz"),
    "encrypted": failing("-----BEGIN PGP MESSAGE-----\n", "a.csv.pgp"),
    "total": failing("x,id\na,1\nb,2\nTotal,3\n", columns=ID),
    "control": failing("id\n1\nEND 2\n", columns=ID, checks={"control": {"line": r"^END (?P<rows>\d+)"}}),
    "no control": failing("id\n1\n", columns=ID, checks={"control": {"line": r"^END (?P<rows>\d+)"}}),
    "lost": [*failing("id\nx\n", columns=ID), ({"columns": ID}, {"a.csv": None})],
    "missing": failing("id\n1\n", "2026-01-01.csv", columns=DATED, expect={"every": "day", "column": "day"}),
    "misspelt": failing("id\n1\n", colums=ID),
    "unset": failing("id\n1\n", mask_key="${env.NO_SUCH_KEY}", **MASKED),
    "yaml": [({}, FIFTY, lambda ws: ws.write_spec("sources:\n  inbox: {type: local, path: ${var.x}}\n"))],
    "no specs": [({}, {}, lambda ws: (ws.folder / "specs/main.yaml").unlink())],
    "no folder": declaring(source="nowhere"),
    "no match": failing("id\n1\n", files="*.tsv"),
    "not ours": [({}, FIFTY, lambda ws: ((ws.folder / "out").mkdir(), ws.query("CREATE TABLE t (id)")))],
    "other project": [({}, FIFTY, lambda ws, name=name: ws.declare({"t": {}}, project=name)) for name in ("a", "b")],
    "orphan": [({}, FIFTY), ({}, {}, lambda ws: ws.declare({"u": {}}))],
}


def test_each_hold_is_explained_by_its_words_and_its_cause(tmp_path):
    sections, held = quoted("holds.md"), set()
    for name, steps in HOLDS.items():
        plan = play(Workspace(tmp_path / name), steps).plan(
            "--check", *["--initialize"] * (name == "initialize"), status=1
        )
        assert plan.json["held"], name
        held |= {(entry["cause"], entry["reason"]) for entry in plan.json["held"]}

    def explains(words, cause, reason):
        return re.search(words, reason) and f"`{cause}`" in sections[words]

    assert {cause for cause, _ in held} == {cause.name.lower() for cause in HoldCause}
    assert [hold for hold in held if not any(explains(words, *hold) for words in sections)] == []
    assert [words for words in sections if not any(explains(words, *hold) for hold in held)] == []


def test_each_error_has_the_words_that_its_page_gives(tmp_path):
    with socket.socket() as deaf:
        # The port is ours, and nothing listens on it.
        deaf.bind(("127.0.0.1", 0))
        postgres = {"type": "postgres", "url": f"postgresql://a@127.0.0.1:{deaf.getsockname()[1]}/a"}
        errors = ERRORS | {"refused": declaring(targets={"warehouse": postgres})}
        projects = (play(Workspace(tmp_path / name), steps) for name, steps in errors.items())
        outcomes = [ws.run("apply", "--auto-approve", status=None) for ws in projects]
    printed, messages = "".join(outcome.out + outcome.err for outcome in outcomes), quoted("errors.md")
    assert len(messages) >= len(errors)
    assert [words for words in messages if not re.search(words, printed)] == []

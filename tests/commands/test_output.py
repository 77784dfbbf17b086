"""What a plan and an apply print when there are many feeds, much trouble, or someone to ask."""

import re

import pytest

from tests.commands.test_cli import on_a_terminal
from tests.workspace import numbered

NAMES = [f"feed_{number:02}" for number in range(40)]


@pytest.fixture
def forty(ws):
    """Forty feeds have loaded a file each, and have 12 new ones."""
    ws.declare({name: {"files": f"{name}/*", "columns": {"id": "integer"}} for name in NAMES})
    for name in NAMES:
        ws.write(f"{name}/first.csv", numbered(1, 100))
    ws.apply()
    for name, number in ((name, number) for name in NAMES for number in range(12)):
        ws.write(f"{name}/{'a_long_name_' * 10}{number}.csv", f"id\n{1000 + number}\n")
    return ws


def test_a_plan_of_forty_feeds_has_its_trouble_first_and_a_line_for_each(forty):
    forty.write("feed_39/first.csv", numbered(1, 2))
    forty.write("feed_38/bad.csv", "id\nx\n")
    forty.write("feed_01/first.csv", numbered(2, 101))
    forty.write("feed_02/wider.csv", "id,coupon\n7,x\n")
    lines = forty.run("plan", "--check", status=1).out.splitlines()
    assert lines[:4] == [
        "feed_38: inbox -> warehouse.feed_38",
        "  x feed_38/bad.csv   failed",
        "feed_39: inbox -> warehouse.feed_39",
        "  ! feed_39/first.csv   replace held: content changed, and would leave 2 of its 100 rows",
    ]
    assert lines[6:11] == [
        "40 mappings -> warehouse",
        "  + feed_00   12 to add; 12 rows in",
        "  ~ feed_01   12 to add, 1 to replace; 112 rows in, 100 out",
        "  + feed_02   13 to add; 13 rows in",
        '      schema: add column "coupon" as text',
    ]
    assert (len(lines), lines[-2]) == (52, 'See the top for "feed_38", "feed_39".')
    assert forty.run("drift", "--only", "feed_3?", "--exclude", "feed_3[1-8]", status=None).out.startswith("feed_39: ")
    markdown = forty.run("plan", "--markdown", status=1).out
    assert markdown.index("| **held** | `feed_39/first.csv` |") < markdown.index("| `feed_00` | 12 to add |")
    assert ("| `feed_39` | 12 to add |" in markdown, "does not fit" in markdown) == (True, False)


def test_what_many_mappings_share_is_said_once(ws):
    for columns in ({}, {"id": "integer"}):
        ws.declare({"${each}": {"for_each": NAMES[:6], "columns": columns}})
        ws.write("a.csv", "id\n1\n")
        shown = ws.run("apply", "--auto-approve").out
    assert shown.count('schema: change column "id" from text to integer (in all 6)') == shown.count("schema") == 1
    ws.write("a.csv", "id\nx\n")
    errors = ws.run("apply", "--auto-approve", status=1).err
    assert (re.findall(r"Error: (\w+): a.csv", errors), errors.count("on_bad_row")) == (NAMES[:6], 1)
    ws.declare({name: {} for name in NAMES[:6]}, source="nowhere")
    errors = ws.run("plan", status=1).err
    assert (errors.count("Error: "), re.findall(r"feed_\d+", errors)) == (1, NAMES[:6])


@pytest.mark.parametrize("column", ["id", "long" * 250], ids=["fits", "too long for a comment"])
def test_holds_and_failures_are_never_cut(ws, column):
    files = 32
    names = [f"{number}{'_' * 220}" for number in range(files)]
    ws.spec(columns={column: {"type": "integer", "from": "id"}}, on_duplicate="load")
    for name in names:
        ws.write(f"held_{name}.csv", numbered(1, 20))
    ws.apply()
    for name in names:
        (
            ws.write(f"held_{name}.csv", "id\n1\n"),
            ws.write(f"bad_{name}.csv", "id\nx\n"),
            ws.write(f"bad_{name}2.csv", "id\ny\n"),
        )
    shown, markdown = ws.run("plan", "--check", status=1), ws.run("plan", "--check", "--markdown", status=1).out
    assert (shown.out.count("  ! held_"), shown.err.count("Error: bad_")) == (files, 2 * files)
    assert len(set(re.findall(r"(?:held|bad)_\w+\.csv", markdown))) == 3 * files
    assert (len(markdown) < 65_536, "Also **failed**" in markdown) == (True, column != "id")


@pytest.mark.parametrize(("mappings", "files"), [(1, 300), (70, 1)])
def test_like_holds_fold_to_fit_a_comment(ws, mappings, files):
    names = [f"{'_' * 200}/{'_' * 200}/{'_' * 200}/{number}{'_' * 200}.csv" for number in range(files)]
    ws.declare({f"t{number}": {"on_duplicate": "load"} for number in range(mappings)})
    for name in names:
        ws.write(name, numbered(1, 30))
    ws.apply()
    for name in names:
        ws.write(name, "id\n")
    markdown = ws.run("plan", "--markdown", status=1).out
    assert len(markdown) < 65_536
    assert all(f"`t{number}" in markdown for number in range(mappings))
    assert ("299 more like it" if files > 1 else "**held**: `t0` (1), ") in markdown


def test_on_a_terminal_no_is_no_error_and_yes_does_not_repeat_the_plan(ws):
    ws.write("a.csv", "id\n1\n"), ws.write("b.csv", "id\nx\n")
    ws.spec(columns={"id": "integer"})
    status, shown = on_a_terminal(ws, "apply", typed="n\n")
    assert (status, "Error" in shown, "Nothing was changed." in shown, ws.values()) == (0, False, True, [])
    assert "\x1b[32m  + a.csv" in shown
    status, shown = on_a_terminal(ws, "apply", typed="y\n", NO_COLOR="1")
    assert (status, ws.values(), "\x1b[32m" in shown) == (1, [1], False)
    assert (shown.count("a.csv"), shown.count("create table")) == (1, 1)
    assert re.search(r"y/N.*x b\.csv +failed.*Applied: 1 added \(1 row\)\. 1 failed\.", shown, re.DOTALL)
    status, shown = on_a_terminal(ws, "destroy", "t", typed="\n")
    assert (status, "Error" in shown, ws.values()) == (0, False, [1])


def test_a_wide_preview_goes_on_below(ws, monkeypatch):
    names = [f"column_{number}" for number in range(20)]
    ws.write("a.csv", f"{','.join(names)}\n{'幅' * 100},{','.join(f'v{number}.' for number in range(1, 20))}\n")
    ws.spec()
    monkeypatch.setenv("COLUMNS", "80")
    shown = ws.run("preview", "t").out
    assert max(len(line) + line.count("幅") for line in shown.splitlines()) <= 80
    assert (re.findall(r"column_\d+", shown), len(re.findall(r"v\d+\.", shown))) == (names, 19)
    assert shown.count("_line") == shown.count("\n    2  ") > 1
    monkeypatch.setenv("COLUMNS", "400")
    assert ws.run("preview", "t").out.count("_line") == 1


@pytest.mark.parametrize("columns", [{}, {"id": "integer"}])
def test_a_plain_plan_shows_a_new_column(ws, columns):
    ws.load("id,note\n0,a\n", "0.csv", columns=columns)
    for number in range(1, 100):
        ws.write(f"{number}.csv", f"id,Note\n{number},a\n")
    assert "schema" not in ws.run("plan").out
    ws.write("100.csv", "id,note,Coupon Code\n100,a,b\n")
    planned = ws.plan().json["mappings"][0]["schema_changes"]
    assert planned == ws.apply().json["mappings"][0]["schema_changes"] == ['add column "coupon_code" as text']


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("csv", "id,cost\n1,2\n", "id,cost,cost\n3,4,5\n"),
        ("csv", "id,Cost $\n1,2\n", "id,Cost %\n3,4\n"),
        ("csv", "id;cost\r\n1;2\r\n", '\ufeff"ID";"Cost"\r\n3;4\r\n'),
        ("jsonl", '{"id": 1}\n', '{"id": 2}\n{"id": 3, "more": {"x": 1}}\n'),
    ],
)
def test_a_plain_plan_foresees_the_columns_that_a_check_finds(ws, name, old, new):
    ws.load(old, f"a.{name}")
    ws.write(f"b.{name}", new)
    plain, checked = (ws.plan(*flags).json["mappings"][0]["schema_changes"] for flags in ([], ["--check"]))
    assert (plain, bool(plain)) == (checked, "ID" not in new)


@pytest.mark.parametrize(
    ("mapping", "content"),
    [
        ({"columns": {"id": "integer"}, "extra_columns": "ignore"}, "id,new\n1,a\n"),
        ({"columns": {"id": "integer"}, "extra_columns": "fail"}, "id,new\n1,a\n"),
        ({}, "unrelated,new\n1,a\n"),
        ({}, b"\x1f\x8b\x08damaged"),
    ],
)
def test_a_plan_foresees_no_column_that_would_not_be_added(ws, mapping, content):
    ws.load("id\n0\n", **mapping)
    ws.write("b.csv", content)
    assert ws.plan().json["mappings"][0]["schema_changes"] == []


def test_history_has_no_variable_that_a_credential_is_made_from(ws):
    ws.write("a.csv", "id\n1\n")
    variables = {"env": "dev", "password": "hunter2-typed", "zip": "none", "unused": None, "copy": "${var.password}!"}
    url = "postgresql://loader:${var.password}@127.0.0.1:1/shop_${var.env}"
    other = {"target": "other", "tags": "${var.copy}", "decrypt": {"password": ["${var.zip}", "${env.NOT_SET}"]}}
    targets = {"warehouse": ws.warehouse.spec, "other": {"type": "postgres", "url": url}}
    ws.declare({"t": {}, "u": other}, variables=variables, targets=targets)
    ws.apply("--only", "t", "--var", "env=prod", "--var", "zip=hunter2-zip", "--var", "unused=hunter2-unused")
    assert ws.run("history", "--json").json["runs"][0]["variables"] == {"env": "prod"}


def test_history_tells_dev_from_prod(ws, monkeypatch):
    ws.write("a.csv", "id\n1\n")
    target = {"warehouse": {"type": "sqlite", "path": "out/${var.env}.db"}}
    ws.declare({"t": {}}, variables={"env": "dev"}, targets=target)
    ws.apply(), ws.apply("--var", "env=prod")
    assert re.search(r"\n +2 .* env=prod .*\n +1 .* env=dev ", ws.run("history").out)
    assert "warehouse: out/prod.db" in ws.run("history", "2").out
    ws.declare({"t": {}}, targets={"warehouse": {"type": "sqlite", "path": "out/${env.DATABASE}.db"}})
    for name in ("secret_dev", "secret_prod"):
        monkeypatch.setenv("DATABASE", name)
        ws.apply()
    shown = ws.run("history", "-n", "2").out
    assert len(set(re.findall(r"#[0-9a-f]{6}", shown))) == 2
    assert "secret_" not in ws.run("history", "--json").out

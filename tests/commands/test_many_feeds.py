"""Included files, templates, `for_each`, and the secrets that a command needs."""

import runpy
import shutil

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.commands.test_specs import ENDS, problems
from tests.workspace import ROOT, Workspace

EXAMPLE = ROOT / "specs/examples/forty-feeds"
FEED = "templates:\n  feed: {source: inbox, target: warehouse, settle: 0}\n"


def resolved(ws, *arguments):
    return ws.run("resolve", "--json", *arguments).json["mappings"]


def include(ws, path, text):
    (ws.folder / "specs" / path).parent.mkdir(parents=True, exist_ok=True)
    ws.write_spec(text, path)


def test_the_example_has_forty_feeds_in_under_forty_lines_for_dev_and_prod(tmp_path):
    ws = Workspace(shutil.copytree(EXAMPLE, tmp_path / "stores"))
    text = (EXAMPLE / "specs/main.yaml").read_text()
    assert len(text.splitlines()) < 40
    ws.write_spec(text.replace("    tags:", "    settle: 0\n    tags:"))
    deliver = runpy.run_path(str(EXAMPLE / "deliver.py"))["deliver"]
    deliver(ws.folder, "dev", "2027-03-01"), deliver(ws.folder, "prod", "2027-03-02")
    assert ws.apply().summary == {"add": 40}
    assert ws.apply("--var", "env=prod", "--only", "oslo").summary == {"add": 2}
    assert ws.plan().summary == {"unchanged": 40}
    for env, day in (("dev", "2027-03-01"), ("prod", "2027-03-02")):
        ws.warehouse.path = ws.folder / f"out/{env}.db"
        assert ws.query("SELECT DISTINCT store, day FROM sales_oslo") == [("oslo", day)]


def test_moving_a_written_out_spec_onto_templates_reloads_nothing(ws):
    written_out = "".join(
        f"  sales_{name}:\n    source: inbox\n    target: warehouse\n    settle: 0\n    files: {name}/*.csv\n"
        f"    timezone: {zone}\n    format: {{type: csv, header: false, delimiter: ';'}}\n    columns:\n"
        f"      id: {{type: integer, required: true}}\n      at: timestamp\n"
        f"      origin: {{value: 'from {name.upper()}/${{FILE}} $${{x}}'}}\n"
        for name, zone in (("north", "Europe/Oslo"), ("south", "Europe/Rome"))
    )
    ws.write_spec(f"{ENDS}mappings:\n{written_out}")
    ws.write("north/a.csv", "1;2027-01-01 10:00\n"), ws.write("south/a.csv", "2;2027-01-01 10:00\n")
    ws.run("plan", "--out", "plan.json")
    ws.write_spec(
        f"include: feeds/*.yaml\n{ENDS}{FEED}  plain: {{format: csv, columns: {{id: integer, at: timestamp}}}}"
    )
    templated = """\
mappings:
  sales_${each.name}:
    extends: [feed, plain]
    for_each: [{name: north, zone: Europe/Oslo}, {name: south, zone: Europe/Rome}]
    files: ${each.name}/*.csv
    timezone: ${each.zone}
    format: {header: false, delimiter: ";"}
    columns:
      id: {required: true}
      origin: {value: "from ${each.name?upper_case}/${FILE} $${x}"}
"""
    include(ws, "feeds/sales.yaml", templated)
    assert ws.run("apply", "plan.json", "--json").summary == {"add": 2}
    assert ws.values("origin", "sales_south") == ["from SOUTH/a.csv ${x}"]
    ws.run("plan", "--out", "plan.json")
    include(ws, "feeds/sales.yaml", templated.replace("Rome", "Athens"))
    assert "sales_south: the spec has changed" in ws.run("apply", "plan.json", status=1).err
    assert ws.plan().summary == {"replace": 1, "unchanged": 1}
    shutil.rmtree(ws.folder / "specs/feeds")
    ws.write_spec(f"{ENDS}mappings:\n{written_out}")
    assert ws.plan().summary == {"unchanged": 2}


def test_how_templates_merge(ws):
    ws.write_spec(f"""{ENDS}{FEED}\
  one: {{extends: feed, settle: 1, tags: [a, b], format: {{type: csv, delimiter: ";"}},
    columns: {{x: date, y: text, z: text}}}}
  two: {{extends: feed, mode: append, columns: {{y: {{type: integer, required: true}}}}}}
mappings:
  t: {{extends: [one, two], tags: [c], format: {{type: json}}, columns: {{x: {{format: iso}}, y: float, z: null}}}}
""")
    assert resolved(ws)["t"] == {
        "source": "inbox",
        "target": "warehouse",
        "settle": "1",
        "tags": ["c"],
        "mode": "append",
        "format": {"type": "json"},
        "columns": {"x": {"type": "date", "format": "iso"}, "y": {"type": "float", "required": "true"}},
    }


@pytest.mark.parametrize(
    ("lists", "for_each", "each"),
    [
        ("{}", "[a, 007]", "each"),
        ("{stores: [a, 007]}", "stores", "each"),
        ("{stores: [{n: a}, {n: 007}]}", "stores", "each.n"),
        ("{dev: {file: stores.txt, filter: '^[a0]'}}", "${var.env}", "each"),
    ],
)
def test_the_kinds_of_items(ws, lists, for_each, each):
    (ws.folder / "stores.txt").write_bytes(b"\xef\xbb\xbfa\r\n# closed\r\n\r\n007 \r\nb\r\n")
    mapping = f"mappings:\n  t_${{{each}}}:\n    extends: feed\n    for_each: {for_each}\n    files: ${{{each}}}/*\n"
    ws.write_spec(f"variables: {{env: dev}}\nlists: {lists}\n{ENDS}{FEED}{mapping}")
    assert {name: own["files"] for name, own in resolved(ws).items()} == {"t_a": "a/*", "t_007": "007/*"}


def test_an_item_can_bring_a_template_a_map_and_the_name_of_a_secret(ws):
    ws.write_spec(f"""{ENDS}{FEED}\
  typed: {{extends: feed, columns: {{id: integer}}}}
mappings:
  ${{each.name}}:
    for_each: [{{name: a, kind: typed, more: {{n: float}}}}]
    extends: ${{each.kind}}
    columns: ${{each.more}}
    mask_key: ${{env.KEY_${{each.name?upper_case}}}}
""")
    own = resolved(ws)["a"]
    assert (own["columns"], own["mask_key"]) == ({"id": "integer", "n": "float"}, "${env.KEY_A}")


def forty(ws, template="", mapping="", last="{name: s39, zone: UTC}"):
    items = "".join(f"      - {{name: s{number}, zone: UTC}}\n" for number in range(39))
    ws.write_spec(
        f"{ENDS}templates:\n  feed:\n    source: inbox\n    target: warehouse\n    {template}\n"
        f"mappings:\n  t_${{each.name}}:\n    extends: feed\n    timezone: ${{each.zone}}\n    {mapping}\n"
        f"    for_each:\n{items}      - {last}\n"
    )


@pytest.mark.parametrize(
    ("mistake", "line", "message", "whose"),
    [
        ({"template": "columns: {id: int}"}, 9, 'templates.feed.columns.id.type: "int" is not', "39 more like it"),
        ({"template": "format: xsv", "mapping": "format: {header: true}"}, 9, "no format type", "39 more like it"),
        ({"template": "format: csv", "mapping": "format: {null_values: NULL}"}, 14, "in quotes", "39 more like it"),
        ({"mapping": "overrides: [{files: a, timezone: x}]"}, 14, "not a time zone", "39 more like it"),
        ({"template": "extends: feed"}, 9, "cannot extend itself: feed -> feed", "39 more like it"),
        ({"mapping": "fils: x"}, 14, 'no such key. Did you mean "files"?', "39 more like it"),
        ({"mapping": "source: in_${each.name}"}, 14, 'there is no source "in_s0"', "39 more like it"),
        ({"mapping": "files: ${each}"}, 14, "write ${each.KEY}", "39 more like it"),
        (
            {"last": "{name: s39, zone: Europe/Rom}"},
            13,
            '"Europe/Rome"',
            "(in t_s39, from item 40 at specs/main.yaml:55)",
        ),
        ({"last": "{name: s39, zon: UTC}"}, 13, 'the item has no "zone"', "(in item 40 at specs/main.yaml:55)"),
        ({"last": "{name: s0, zone: UTC}"}, 11, '"t_s0" is already declared at specs/main.yaml:16', "item 40"),
    ],
)
def test_a_mistake_is_reported_once_at_the_line_that_was_written(ws, mistake, line, message, whose):
    forty(ws, **mistake)
    [problem] = problems(ws)
    assert (problem.split(":")[1], message in problem, whose in problem) == (str(line), True, True), problem


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("t: {extends: fed}", 'Did you mean "feed"?'),
        ("t: {extends: {a: b}}", "the name of a template"),
        ("t: {extends: feed, for_each: [a]}", "a name of its own"),
        ("t: {extends: feed, files: '${each}'}", "needs a mapping with for_each"),
        ("t_${each}: {extends: feed}", "needs for_each"),
        ("t_${each}: {extends: feed, for_each: []}", "has 0 items"),
        ("t_${each}: {extends: feed, for_each: {a: b}}", "must be a list"),
        ("t_${each}: {extends: feed, for_each: stors}", 'Did you mean "stores"?'),
        ("t_${each}: {extends: feed, for_each: stores}", "written out or in a file"),
        ("t_${each}: {extends: feed, for_each: ['${env.HOME}']}", "only of plain text"),
    ],
)
def test_a_misuse_of_templates_is_named(ws, mapping, message):
    ws.write_spec(f"{ENDS}{FEED}lists: {{stores: {{command: ls}}}}\nmappings:\n  {mapping}\n")
    [problem] = problems(ws)
    assert problem.startswith("specs/main.yaml:9: ")
    assert message in problem


def test_a_remedy_points_into_the_template(ws):
    ws.write_spec(f"{ENDS}{FEED}  typed:\n    columns:\n      n: float\nmappings:\n  t: {{extends: [feed, typed]}}\n")
    ws.write("a.csv", 'n\n"1.234,50"\n')
    assert "(specs/main.yaml:9)" in ws.apply(status=1).json["failed"][0]["remedy"]


def test_the_schema_takes_partial_settings_only_where_templates_do(ws):
    is_valid = jsonschema.Draft202012Validator(ws.run("schema").json).is_valid
    assert is_valid(YAML(typ="safe").load(EXAMPLE / "specs/main.yaml"))
    partial = {"format": {"delimiter": ";"}, "columns": {"a": None, "b": {"format": "iso"}}, "checks": "${each.checks}"}
    spec = {"include": "a/*", "lists": {"l": [{"a": 1}]}, "templates": {"feed": partial}}
    assert is_valid(spec | {"mappings": {"t": {"extends": "feed", **partial}}})
    for wrong in ({"mappings": {"t": {"files": "x"}}}, {"templates": {"feed": {"fils": "x"}}}):
        assert not is_valid(wrong)


def test_an_override_has_its_keys_in_the_schema_and_its_lines_in_resolve(ws):
    schema = ws.run("schema").json
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    override = {"files": "new/*", "format": {"delimiter": ";"}, "columns": {"day": {"format": "%d/%m/%Y"}}}
    mapping = {"source": "inbox", "target": "warehouse", "format": "csv", "columns": {"day": "date"}}
    assert "timezone" in schema["$defs"]["Override"]["properties"]
    for section in ("mappings", "templates"):
        assert is_valid({section: {"t": mapping | {"overrides": [override]}}})
        assert not is_valid({section: {"t": mapping | {"overrides": [override | {"mode": "merge"}]}}})
    ws.spec(**mapping, overrides=[override] * 2)
    shown = ws.run("resolve").out
    assert YAML(typ="safe").load(shown)["mappings"]["t"]["overrides"] == [override] * 2
    assert shown.count("      - files: ") == 2


def test_resolve_prints_a_spec_with_each_line_and_no_secret(ws, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-token")
    ws.write_spec(f"""{ENDS}{FEED}variables: {{env: dev, token: "${{env.TOKEN}}"}}
mappings:
  t_${{each}}:
    extends: feed
    for_each: [a, b]
    files: ${{var.env}}/${{each}}/${{var.token}}/*.csv
    mask_key: hunter2-typed
    decrypt: {{password: [hunter2-zip, "${{env.NOT_SET}}"]}}
""")
    shown = ws.run("resolve", "t_b", "--var", "env=prod").out
    assert "hunter2" not in shown
    mappings = YAML(typ="safe").load(shown)["mappings"]
    assert (list(mappings), mappings["t_b"]["files"]) == (["t_b"], "prod/b/${var.token}/*.csv")
    places = {line.split()[0]: line.rpartition(":")[2] for line in shown.splitlines() if "#" in line}
    assert (places["source:"], places["files:"]) == ("6", "12")


# include


def test_include_takes_globs_folders_variables_and_exceptions(ws):
    ws.write_spec(f"{ENDS}{FEED}variables: {{env: dev}}\ninclude: [feeds/**, '!feeds/old/*', 'envs/${{var.env}}.yaml']")
    names = {"feeds/a.yaml": "a", "feeds/x/b.YML": "b", "feeds/old/c.yaml": "c", "envs/dev.yaml": "d"}
    for path, name in (names | {"envs/prod.yaml": "p", "more/m.yaml": "m"}).items():
        include(ws, path, f"include: [more, main.yaml]\nmappings: {{{name}: {{extends: feed}}}}")
    assert list(resolved(ws)) == ["a", "b", "d", "m"]
    assert list(resolved(ws, "--var", "env=prod")) == ["a", "b", "m", "p"]


@pytest.mark.parametrize(
    ("written", "message"),
    [("fed/*.yaml", "no YAML file matches"), ("[!old ]", "needs quotes"), ("{a: b}", "must be a glob")],
)
def test_an_include_that_takes_nothing_is_a_mistake(ws, written, message):
    ws.write_spec(f"include: {written}\n{ENDS}")
    [problem] = problems(ws)
    assert problem.startswith("specs/main.yaml:1: include: ")
    assert message in problem


def test_a_spec_in_a_subfolder_that_nothing_includes_is_reported(ws):
    ws.write_spec(ENDS + FEED)
    include(ws, "feeds/a.yaml", "# North\nmappings:\n  a: {extends: feed}\n")
    [problem] = problems(ws)
    assert problem.startswith("specs/feeds/a.yaml:0: this declares mappings.a, but nothing includes it.")
    ws.run("validate", "--specs", "specs/main.yaml")
    for advised, mappings in (("feeds/*.yaml", "1 mapping"), ("!feeds/**", "0 mappings")):
        assert f'"{advised}"' in problem
        ws.write_spec(f'include: ["{advised}"]\n{ENDS}{FEED}')
        assert mappings in ws.run("validate").out


def test_other_yaml_in_subfolders_is_left_alone(ws):
    ws.declare({"t": {}}, source="specs/data")
    other = "mappings:\n  other: {source: inbox, target: warehouse}\n"
    for path in ("data/x.yaml", ".old/x.yaml", "examples/one/specs/main.yaml", "examples/one/more/x.yaml"):
        include(ws, path, other)
    include(ws, "demo/ends.yaml", ENDS), include(ws, "demo/mappings.yaml", other)
    include(ws, "vars/prod.yaml", "env: prod\nsources: many\n")
    include(ws, "lists/stores.yaml", "- a\n- b\n")
    include(ws, "index/settings.yaml", "settings: {}\nmappings: {properties: {}}\n")
    include(ws, "prod/main.yaml", (ws.folder / "specs/main.yaml").read_text())
    assert "1 mapping" in ws.run("validate").out


# Choosing mappings, and their secrets


def test_only_and_exclude_take_globs(ws):
    ws.declare({"sales_a": {}, "sales_b": {"tags": "daily"}, "stock_a": {}, "s[a]": {}, "sa": {}})

    def chosen(*arguments):
        return [mapping["name"] for mapping in ws.plan(*arguments).json["mappings"]]

    assert chosen("--only", "sales_*") == ["sales_a", "sales_b"]
    assert chosen("--only", "*_?", "--exclude", "dai*") == ["sales_a", "stock_a"]
    assert chosen("--only", "s[a]") == ["s[a]"]
    assert 'no mapping or tag "x*"' in ws.run("plan", "--only", "x*", status=1).err


@pytest.fixture
def two_teams(ws):
    """Everything that `theirs` uses lacks its secrets."""
    ws.write("a.csv", "id\n1\n")
    login = {"host": "${env.NO_HOST}", "port": "${env.NO_PORT}", "username": "${env.NO_USER}", "password": "${var.pw}"}
    theirs = {
        "source": "sftp",
        "target": "pg",
        "decrypt": {"pgp_key": "${file('no.asc')}"},
        "mask_key": "${env.NO_KEY}",
    }
    ws.declare(
        {"t": {}, "theirs": theirs, "web": {"source": "web", "files": "a.csv", "target": "mysql"}},
        variables={"pw": "${env.NO_PASSWORD?trim}"},
        sources={
            "inbox": {"type": "local", "path": "inbox"},
            "sftp": {"type": "sftp", **login},
            "web": {"type": "http", "url": "${env.NO_URL}/daily", "token": "${env.NO_TOKEN}"},
        },
        targets={
            "warehouse": ws.warehouse.spec,
            "pg": {"type": "postgres", "url": "${env.NO_POSTGRES}"},
            "mysql": {"type": "mysql", "url": "${env.NO_MYSQL}"},
        },
        notify={"theirs": {"url": "${env.NO_HOOK}", "only": "the*"}},
    )


def test_a_command_needs_only_the_secrets_of_its_mappings(ws, two_teams):
    ws.run("plan", "--only", "t", "--out", "plan.json"), ws.run("apply", "plan.json")
    assert ws.values() == ["1"]
    for command in ("preview t", "history", "state list t", "drift --only t", "resolve", "destroy t --auto-approve"):
        ws.run(*command.split())


@pytest.mark.parametrize(
    ("command", "named", "unnamed"),
    [
        ("validate", "NO_HOOK", "nothing"),
        ("plan --only theirs", "NO_PASSWORD", "NO_HOOK"),
        ("apply --auto-approve --only theirs", "NO_HOOK", "NO_URL"),
        ("run --only web", "NO_TOKEN", "NO_HOST"),
        ("preview theirs", "no.asc", "NO_URL"),
        ("state list theirs", "NO_POSTGRES", "NO_URL"),
        ("drift", "NO_MYSQL", "NO_HOOK"),
    ],
)
def test_a_secret_that_is_needed_is_named(ws, two_teams, command, named, unnamed):
    shown = ws.run(*command.split(), status=1).err
    assert ("specs/main.yaml:" in shown, named in shown, unnamed in shown) == (True, True, False), shown


def test_the_rows_of_another_environment_are_no_orphans(ws):
    def declare(target):
        targets = {name: {"type": "sqlite", "path": f"out/{name}.db"} for name in ("dev", "prod")}
        ws.declare({"t": {"target": target}}, targets=targets, variables={"env": "dev"})

    ws.write("a.csv", "id\n1\n")
    declare("${var.env}")
    ws.apply("--var", "env=prod")
    assert ws.apply().json["orphans"] == []
    ws.run("drift", "--detailed-exitcode")
    declare("dev")
    assert [orphan["target"] for orphan in ws.plan().json["orphans"]] == ["prod"]


def test_a_target_that_no_mapping_uses_needs_no_secret(ws):
    ws.write("a.csv", "id\n1\n")
    ws.declare({"t": {}}, targets={"warehouse": ws.warehouse.spec, "prod": {"type": "sqlite", "path": "${env.NO_DB}"}})
    assert ws.apply().summary == {"add": 1}
    assert "a.csv" in ws.run("state", "list").out


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"after": "delete"}, {"source": "other"}),
        ({"after": "delete"}, {"files": "${env.NO_VALUE}/*"}),
        ({}, {"error_dir": "${env.NO_VALUE}"}),
        ({}, {"table": "t", "columns": {"v": {"value": "${env.NO_VALUE}"}}}),
    ],
)
def test_what_decides_whether_another_mapping_is_harmed_is_needed(ws, ours, theirs):
    ws.write("a.csv", "id\n1\n")
    sources = {"inbox": {"type": "local", "path": "inbox"}, "other": {"type": "local", "path": "${env.NO_VALUE}"}}
    ws.declare({"t": ours, "u": theirs}, sources=sources if "source" in theirs else {"inbox": sources["inbox"]})
    assert "NO_VALUE is not set" in ws.run("apply", "--auto-approve", "--only", "t", status=1).err
    assert (ws.files(), ws.rows()) == (["a.csv"], [])


def test_after_waits_for_a_mapping_whose_key_is_not_at_hand(ws):
    ws.write("both.csv", "id\n1\n"), ws.write("ours.csv", "id\n2\n")
    ws.declare({"t": {"after": "delete"}, "u": {"files": "both.csv", "decrypt": {"password": "${env.NO_PASSWORD}"}}})
    ws.apply("--only", "t")
    assert (ws.files(), ws.values()) == (["both.csv"], ["1", "2"])

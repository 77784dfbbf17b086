import subprocess
import sys

import pytest

ENDS = """\
sources:
  inbox: {type: local, path: inbox}
targets:
  warehouse: {type: sqlite, path: out/warehouse.db}
"""
START = "mappings:\n  t:\n    source: inbox\n    target: warehouse\n    settle: 0s\n"


def problems(ws):
    return [f"{p['file']}:{p['line']}: {p['message']}" for p in ws.run("validate", "--json", status=1).json["problems"]]


def test_loading_a_plain_spec_reads_no_source_code_and_imports_no_unused_library(ws):
    ws.spec(format="csv", columns={"id": "integer", "at": "timestamp"})
    program = (
        "import linecache, sys, reconciler; reconciler.load_project();"
        "print(*linecache.cache, *{'cronsim', 'httpx', 'pyarrow', 'tenacity'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ws.folder, text=True).split() == []


def test_all_problems_come_at_once_with_file_line_and_suggestion(ws):
    ws.write_spec(ENDS.replace("local", "locl"), "a.yaml")
    ws.write_spec(
        "mappings:\n  t:\n    source: inbx\n    tagret: warehouse\n    mode: replce\n    columns:\n"
        "      id: int\n      n: {type: text, optinal: true}\n    format: {type: csv, delimeter: x}\n",
        "b.yml",
    )
    assert problems(ws) == [
        'specs/a.yaml:2: sources.inbox.type: there is no source type "locl". Did you mean "local"?',
        'specs/b.yml:3: mappings.t.source: there is no source "inbx". Did you mean "inbox"?',
        'specs/b.yml:4: mappings.t.tagret: there is no such key. Did you mean "target"?',
        "specs/b.yml:5: mappings.t.mode: this must be 'replace', 'append', 'accumulate', 'snapshot' or 'merge'. "
        'Did you mean "replace"?',
        'specs/b.yml:7: mappings.t.columns.id.type: "int" is not a column type. Did you mean "integer"?',
        'specs/b.yml:8: mappings.t.columns.n.optinal: there is no such key. Did you mean "optional"?',
        'specs/b.yml:9: mappings.t.format.delimeter: there is no such key. Did you mean "delimiter"?',
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("files: *.csv", "needs quotes"),
        ("files: ../x.csv", "cannot leave"),
        ("files: ${FILE}", "cannot be used here"),
        ("table: ${env.NO_SUCH_VARIABLE}", "is not set"),
        ("table: ${var.x}", "--var x="),
        ("table: _reconciler_files", "cannot start with"),
        ("settle: 1s", "already set on line 9"),
        ("delimiter: ';'", "belongs to the format"),
        ("timezone: Europe/Berln", '"Europe/Berlin"'),
        ("after: remove", "keep, delete or"),
        ("after: {move: x}", '"move_to"'),
        ("expect: {new_file_within: soon}", "not a duration"),
        ("max_bad_rows: many", "a whole number"),
        ("max_failed_percent: 101", "less than or equal to 100"),
        ("exclude_regex: '[[:digit:]]'", "Use \\d"),
        ("exclude_regex: '('", "not a regular expression"),
        ("format: {type: csv, encoding: klingon}", "not a text encoding"),
        ("format: {type: csv, null_values: NULL}", "in quotes"),
        ("format: {type: raw, encoding: klingon}", "not a text encoding"),
        ("format: {type: raw, thousands: ','}", "takes no thousands"),
        ("columns: {a: {type: text, true_values: ja}}", "for booleans"),
        ("columns: {a: {type: boolean, true_values: ja, false_values: JA}}", "cannot be in both"),
        ("format: {delimiter: x}", "must be set to one of"),
        ("columns: [a, b]", "key: value"),
        ("columns: {a: {type: date, format: yyyy-MM-dd}}", "strftime"),
        ("columns: {a: {type: date, format: '%d.%m'}}", "default_date"),
        ("columns: {a: {type: date, format: '%Y-%M-%d'}}", "The month is %m"),
        ("columns: {a: {type: text, thousands: ','}}", "are for numbers"),
        ("columns: {a: {value: '${FILE?keep_befor(\"_\")}'}}", '"keep_before"'),
        ("columns: {a: {value: '${FILE?match(\\d+)}'}}", "must be in quotes"),
        ("columns: {a: {value: '${FILE'}}", "end with }"),
    ],
)
def test_a_mistake_is_named_at_its_line(ws, line, message):
    ws.write_spec(f"{ENDS}{START}    {line}\n")
    [problem] = problems(ws)
    assert problem.startswith("specs/main.yaml:10: ")
    assert message in problem


@pytest.mark.parametrize(
    ("mappings", "message"),
    [
        ({"t": {"mode": "merge"}}, "needs a key"),
        ({"t": {"mode": "merge", "key": "idd", "columns": {"id": "text"}}}, 'Did you mean "id"?'),
        ({"t": {"columns": {"a": "text", "A": "text"}}}, "the same name"),
        ({"t": {"columns": {"a": "text"}}, "u": {"table": "t", "columns": {"a": "date"}}}, "declares this column"),
        ({"t": {}, "u": {"renamed_from": "t"}}, "still declared"),
    ],
)
def test_settings_that_contradict_each_other(ws, mappings, message):
    ws.declare(mappings)
    assert message in problems(ws)[0]


def test_a_name_declared_twice_gives_both_places(ws):
    ws.write_spec(ENDS, "a.yaml")
    ws.write_spec("\n" + ENDS, "b.yaml")
    assert problems(ws)[0] == "specs/b.yaml:3: sources.inbox: this is already declared at specs/a.yaml:2."


def test_yaml_keeps_text_as_written_and_takes_anchors_a_bom_and_crlf(ws):
    columns = """\
    columns:
      a: &a {value: 007}
      b: {<<: *a, type: integer}
      no: {value: 1.10}
      id: {null_values: [NULL]}
"""
    ws.write_spec("\ufeff" + (ENDS + START + columns).replace("\n", "\r\n"))
    ws.write("a.csv", "id\nNULL\n")
    ws.apply()
    assert ws.rows() == [("007", 7, "1.10", None)]


def test_variables_come_from_the_spec_then_files_then_flags_and_stay_text(ws, monkeypatch):
    monkeypatch.setenv("FROM_ENV", "${FILE}")
    variables = {"a": "spec", "b": "spec", "c": "spec", "d": "${env.FROM_ENV}"}
    ws.declare(
        {"t": {"columns": {"v": {"value": "${var.a} ${var.b} ${var.c?upper_case} ${var.d}"}}}}, variables=variables
    )
    (ws.folder / "prod.yaml").write_text("b: file\nc: file\n")
    ws.write("a.csv", "id\n1\n")
    ws.apply("--var-file", "prod.yaml", "--var", "c=flag")
    assert ws.values("v") == ["spec file FLAG ${FILE}"]
    assert 'no variable "e"' in ws.run("plan", "--var", "e=1", status=1).err


def test_aliases_that_expand_without_end_are_refused(ws):
    ws.write_spec("a: &a [*a, *a]\n")
    assert "aliases" in problems(ws)[0]


@pytest.mark.slow
def test_the_schema_accepts_what_validate_does_and_no_unknown_key(ws):
    import jsonschema
    from ruamel.yaml import YAML

    from tests.workspace import ROOT

    schema, spec = ws.run("schema").json, YAML(typ="safe").load(ROOT / "specs/main.yaml")
    spec["mappings"]["orders"] |= {
        "format": "csv",
        "after": {"move_to": "x"},
        "max_bad_rows": "${var.n}",
        "settle": "2s",
    }
    spec["mappings"]["orders"]["columns"]["note"] = "text"
    jsonschema.validate(spec, schema)
    spec["sources"]["inbox"]["pth"] = "x"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(spec, schema)

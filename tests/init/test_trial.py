"""`init` tries its spec, settles the holds that it can, and shows what would load."""

import re
from datetime import date, timedelta

import pytest
import yaml

from tests.workspace import numbered


def init(ws, files, status=0):
    for name, content in files.items():
        ws.write(name, content, mtime=0)
    ws.said = ws.run("init", "inbox", status=status)
    [mapping] = yaml.safe_load((ws.folder / "specs/main.yaml").read_text())["mappings"].values()
    return mapping


def test_a_failure_comes_before_any_number_of_doubts(ws):
    init(ws, {f"notes_{letter}.md": "x" for letter in "abcdefghijklm"} | {"z.csv": 'a,b\n1,x\n2,"y\n3,z\n'}, status=1)
    assert ws.said.err.startswith("Error: z.csv, line 3")
    assert "(specs/main.yaml:" in ws.said.err


def test_the_trial_leaves_nothing_behind(ws):
    init(ws, {"t.csv": numbered(1, 3)})
    assert sorted(path.name for path in ws.folder.iterdir()) == ["inbox", "specs"]


def test_a_damaged_file_that_is_named_like_the_others_stays_in_their_mapping(ws):
    mapping = init(ws, {"t_1.json": '[{"id": 1}]', "t_2.json": '[{"id": 2}, {"i'}, status=1)
    assert (mapping["files"], ws.said.err.startswith("Error: t_2.json")) == ("*.json", True)


def test_the_first_rows_fit_a_terminal(ws):
    header = ",".join(f"a_rather_long_name_of_column_{letter}" for letter in "abcdefghijkl")
    init(ws, {"t.csv": f"{header}\n" + "".join(f"{n}{',some words ' + 'x' * 90}{',y' * 10}\n" for n in range(71, 79))})
    lines = ws.said.out.splitlines()
    assert max(map(len, lines)) <= 80
    assert "t: 1 file, 8 rows, 12 columns" in lines
    assert [line[:2] for line in lines if "some words" in line] == ["71", "72", "73"]


def test_a_copy_is_skipped(ws):
    assert init(ws, {"a.csv": numbered(1, 3), "b.csv": numbered(1, 3)})["on_duplicate"] == "skip"
    ws.apply()
    assert ws.values(table="inbox") == [1, 2, 3]


def test_revisions_replace_what_they_revise(ws):
    files = {"t_1.csv": numbered(1, 4), "t_1_v2.csv": numbered(1, 5), "t_2.csv": numbered(7, 9)}
    assert "version_of" in init(ws, files | {"t_2 (1).csv": numbered(7, 10)})
    assert "t_1.csv and 1 more: ignored, since a revision" in ws.said.err
    ws.write("t_1_v3.csv", numbered(1, 6), mtime=0)
    ws.apply()
    assert ws.values() == list(range(1, 11))


def test_names_like_revisions_whose_rows_differ_all_load(ws):
    assert init(ws, {"t_r1.csv": numbered(1, 3), "t_r2.csv": numbered(4, 6)}).keys().isdisjoint({"version_of"})


def test_a_hold_that_no_setting_would_settle_safely_is_an_error(ws):
    assert "version_of" not in init(ws, {"t.csv": numbered(1, 4), "t_eu.csv": numbered(1, 5)}, status=1)
    assert ws.said.err.startswith("Error: t_eu.csv will be held")


def test_values_in_folders_become_columns(ws):
    init(ws, {"region=EU/year=2024/p.csv": "id\n1\n", "region=EU/year=2024/_SUCCESS": "", "region=EU_$folder$": ""})
    assert ws.said.err == ""
    ws.write("region=US/year=2025/p.csv", "id\n2\n", mtime=0)
    ws.apply()
    assert ws.rows(table="p") == [(1, "EU", 2024), (2, "US", 2025)]


@pytest.mark.parametrize(
    "name", ["t_2024-01-31.csv", "t_20240131_0800.csv", "t_31.01.2024.csv", "t_01-31-2024.csv", "2024/01/31/t.csv"]
)
def test_a_date_that_only_the_name_has_becomes_a_column(ws, name):
    init(ws, {name: "id,born\n1,1990-05-05\n"})
    ws.apply()
    assert ws.values("file_date") == ["2024-01-31"]


@pytest.mark.parametrize(("name", "day"), [("t_2024-01-31.csv", "2024-01-30"), ("t_01-02-2024.csv", "1990-01-01")])
def test_a_date_that_the_rows_have_or_that_reads_two_ways_does_not(ws, name, day):
    assert list(init(ws, {name: f"id,day\n1,{day}\n"})["columns"]) == ["id", "day"]


def test_guess_orders_snapshots_by_their_dates(ws):
    ws.write("t_12-31-2026.csv", "id\n1\n", mtime=0)
    ws.write("t_01-01-2027.csv", "id\n2\n", mtime=0)
    ws.spec(mode="snapshot")
    guessed = ws.run("guess", "t").out
    ws.declare({})
    ws.write_spec(guessed, "guessed.yaml")
    ws.apply()
    assert ws.rows() == [(2, "2027-01-01")]


def test_a_load_passes_over_the_markers_of_spark_and_of_buckets(ws):
    ws.write("_SUCCESS", "")
    ws.write("day_$folder$", "")
    assert ws.load("id\n1\n", "_SUCCESSORS.csv") == [("1",)]


def test_such_a_marker_can_still_say_that_a_folder_is_ready(ws):
    ws.write("a/_SUCCESS", "")
    ws.write("b/p.csv", "id\n2\n")
    assert ws.load("id\n1\n", "a/p.csv", ready_marker="_SUCCESS") == [("1",)]


def named_for(days, start=date(2024, 1, 1), content=lambda day: f"id\n{day.toordinal()}\n"):
    return {f"t_{start + timedelta(count)}.csv": content(start + timedelta(count)) for count in days}


@pytest.mark.parametrize(
    ("days", "every"),
    [
        ([3, 4, 5, 6, 7], "day"),
        ([2, 3, 4, 7, 8], "working_day"),
        ([0, 7, 15], "week"),
        ([30, 59, 90], "month"),
        ([0, 1], None),
        ([0, 1, 40], None),
    ],
)
def test_expect_is_offered_where_the_names_show_a_calendar(ws, days, every):
    assert "expect" not in init(ws, named_for(days))
    offered = re.findall(r"# expect: {every: (\w+), column: file_date}", (ws.folder / "specs/main.yaml").read_text())
    assert offered == [every] * bool(every)


@pytest.mark.parametrize("header", ["id,day", "id,code"], ids=["the rows have the date", "only the names do"])
def test_the_offered_expect_works_once_it_is_uncommented(ws, header):
    def content(day):
        return f"{header}\n{day.toordinal()},{day if 'day' in header else 'x'}\n"

    init(ws, named_for([1, 2, 3, 5, 6], content=content))
    spec = ws.folder / "specs/main.yaml"
    spec.write_text(re.sub("# (expect|file_date):", r"\1:", spec.read_text()))
    assert "2024-01-05" in ws.run("plan", status=1).out.partition("? ")[2]

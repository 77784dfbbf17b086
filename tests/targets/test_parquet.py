"""Datasets as other programs read them."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow.parquet as pq
import pytest

from tests.targets.conformance import as_csv, typed
from tests.targets.file_warehouses import ParquetWarehouse
from tests.workspace import Workspace

KEYED = {"k": "text", "id": "integer"}


@pytest.fixture
def ws(tmp_path):
    return Workspace(tmp_path, ParquetWarehouse)


def in_duckdb(ws, columns):
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
        query = f"SELECT {columns} FROM read_parquet(?) ORDER BY _file_id, _line"
        return connection.execute(query, [f"{ws.folder}/out/t/**/*.parquet"]).fetchall()


def schemas(ws):
    return {str(pq.read_schema(ws.folder / "out/t" / name)) for name in ws.files("out/t")}


@pytest.mark.parametrize("partition_by", [[], ["key", "day"]])
def test_the_widest_steps_between_values_are_read_back_exactly(ws, partition_by):
    """Parts store the differences between neighbours, which overflow here. 600 rows make several blocks of them."""
    extremes = {
        "a.b": ("integer", str(-(2**63)), str(2**63 - 1), "0"),
        "a": ("decimal(18,0)", "-" + "9" * 18, "9" * 18, "1"),
        "x y, 'é'": ("decimal(19,2)", "-" + "9" * 17 + ".99", "9" * 17 + ".99", "0.01"),
        "list.element": ("decimal(9,9)", "-0.999999999", "0.999999999", "0"),
        "[0]": ("date", "0001-01-01", "9999-12-31", "1970-01-01"),
        "at.": ("timestamp", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z", "1970-01-01T00:00:00Z"),
        "key": ("integer", *[str(-(2**31))] * 2, str(2**31 - 1)),
        "day": ("date", *["0001-01-01"] * 2, "9999-12-31"),
    }
    kinds, least, greatest, between = zip(*extremes.values(), strict=True)
    rows = [least, greatest, least, [None] * len(kinds), between, greatest] * 100
    columns = {name: {"type": kinds[n], "from": f"h{n}"} for n, name in enumerate(extremes)}
    ws.write("a.csv", as_csv([f"h{n}" for n in range(len(kinds))] + ["more"], *([*row, "x"] for row in rows)))
    ws.spec(columns=columns, partition_by=partition_by)
    ws.apply()
    in_arrow = sorted(ws.warehouse.rows("t"), key=lambda row: row["_line"])
    as_text = [
        f"""strftime(make_timestamp(epoch_us("{name}")), '%Y-%m-%d %H:%M:%S.%f')"""
        if kind == "timestamp"
        else f'"{name}"'
        for name, kind in zip(extremes, kinds, strict=True)
    ]
    for found in ([map(row.get, extremes) for row in in_arrow], in_duckdb(ws, ", ".join(as_text))):
        assert [list(map(typed, kinds, row)) for row in found] == [list(map(typed, kinds, row)) for row in rows]


def test_a_part_is_written_again_only_when_its_file_changes(ws):
    ws.write("b.csv", "id\n2\n")
    ws.load("id\n1\n")
    first, second = sorted((ws.folder / "out/t").iterdir())
    inode = first.stat().st_ino
    ws.rename("a.csv", "z.csv")
    ws.append("b.csv", "3\n")
    assert ws.apply().summary == {"move": 1, "extend": 1}
    assert (first.stat().st_ino, pq.read_table(second)["id"].to_pylist()) == (inode, ["2", "3"])


def test_every_part_has_a_column_that_came_late_in_one_file(ws):
    ws.load("a\nold\n")
    ws.remove("a.csv")
    ws.write("b.jsonl", f'{{"a": "{"x" * 60}"}}\n' * 150_000 + '{"late": "1"}\n')
    ws.apply()
    rows = in_duckdb(ws, "a, late")
    assert (len(schemas(ws)), len(rows), rows[0], rows[-1]) == (1, 150_002, ("old", None), (None, "1"))


@pytest.mark.parametrize(
    ("old", "text", "new", "value"),
    [
        ("integer", "7", "decimal(30,2)", Decimal(7)),
        ("integer", "7", "float", 7.0),
        ("decimal(20,10)", "0.0000000001", "text", "0.0000000001"),
        ("boolean", "yes", "text", "true"),
        ("text", "true", "boolean", True),
        ("text", "1.5", "integer", None),
        ("text", "x", "decimal(5,1)", None),
        ("date", "2024-02-29", "timestamp", datetime(2024, 2, 29, tzinfo=UTC)),
        ("timestamp", "2024-02-29T00:00Z", "date", date(2024, 2, 29)),
        ("timestamp", "2024-02-29T01:00Z", "date", None),
    ],
)
def test_rows_that_cannot_be_reloaded_are_converted(ws, old, text, new, value):
    ws.load(f"v,w\n{text},\n,1\n", columns={"v": old})
    ws.remove("a.csv")
    ws.spec(columns={"v": new})
    ws.apply("--allow-destroy")
    assert ws.values("v") == [value, None]


def test_a_conversion_that_would_lose_a_value_is_held_or_refused(ws):
    ws.load(f"id\n{2**53 + 1}\n", columns={"id": "integer"})
    ws.remove("a.csv")
    ws.spec(columns={"id": "boolean"})
    assert ws.apply(status=1).summary == {"gone": 1, "held": 1}
    ws.spec(columns={"id": "float"})
    assert "cannot hold" in ws.apply(status=1).err
    assert ws.values() == [2**53 + 1]


def test_any_partition_value_is_read_back(ws):
    keys = ["a/b", "..", "100%41", "x=y", "é 日本", "a+b", " pad ", "two\nlines", "NULL", "_a", "*?[", "c:\\", None]
    ws.load(as_csv(KEYED, *((key, str(n)) for n, key in enumerate(keys))), columns=KEYED, partition_by="k")
    assert ws.values("k") == [key for (key,) in in_duckdb(ws, "k")] == keys
    assert "k=__HIVE_DEFAULT_PARTITION__/part-000001.parquet" in ws.files("out/t")
    ws.remove("a.csv")
    ws.load("k,id\nz,99\n", "b.csv", columns=KEYED)
    assert (ws.values("k"), ws.files("out/t")) == ([*keys, "z"], ["part-000001.parquet", "part-000002.parquet"])


def test_a_value_that_no_folder_can_name_is_reported(ws):
    for name, key in {"long": "x" * 300, "null": "__HIVE_DEFAULT_PARTITION__", "empty": '""'}.items():
        ws.write(f"{name}.csv", f"k,id\n{key},1\n")
    ws.spec(columns=KEYED, partition_by="k")
    result = ws.apply(status=1)
    assert [failed["path"] for failed in result.json["failed"]] == ["long.csv", "null.csv"]
    assert ("stored as NULL" in result.notes, in_duckdb(ws, "k")) == (True, [(None,)])


def test_partitions_follow_a_file_that_grows_and_changes(ws):
    columns = {"day": "date", "ok": "boolean", "id": "integer"}
    ws.load("day,ok,id\n2024-01-01,y,1\n2024-01-02,n,2\n", columns=columns, partition_by=["day", "ok"])
    untouched = ws.folder / "out/t/day=2024-01-02/ok=false/part-000001.parquet"
    inode = untouched.stat().st_ino
    ws.append("a.csv", "2024-01-01,y,3\n2024-01-03,y,4\n")
    ws.apply()
    assert (in_duckdb(ws, "day(day), id"), untouched.stat().st_ino) == ([(1, 1), (2, 2), (1, 3), (3, 4)], inode)
    ws.write("a.csv", "day,ok,id\n2024-01-01,y,5\n")
    ws.apply()
    assert (in_duckdb(ws, "id"), [p.name for p in (ws.folder / "out/t").iterdir()]) == ([(5,)], ["day=2024-01-01"])


def test_a_partition_column_may_change_its_type(ws):
    ws.load("k,id\n01,1\n1,2\n", columns=KEYED, partition_by="k")
    ws.remove("a.csv")
    ws.spec(columns=KEYED | {"k": "integer"}, partition_by="k")
    assert ws.apply(status=1).json["held"][0]["old_rows"] == 2
    ws.apply("--allow-destroy")
    assert (ws.files("out/t"), ws.rows("k, id")) == (["k=1/part-000001.parquet"], [(1, 1), (1, 2)])


def test_more_partitions_than_fit_in_memory_or_stay_open(ws):
    ws.write("a.csv", "k,id,pad\n" + "".join(f"k{n % 70},{n},{'x' * 3000}\n" for n in range(40_000)))
    ws.spec(columns=KEYED, partition_by="k")
    ws.apply()
    assert (len(ws.files("out/t")), ws.files("out/_reconciler/staging")) == (70, [])
    assert in_duckdb(ws, "k, id") == [(f"k{n % 70}", n) for n in range(40_000)]


@pytest.mark.parametrize(("key", "words"), [("kk", 'mean "k"'), ("at", "of type timestamp"), (["k", "k"], "twice")])
def test_partition_by_is_checked(ws, key, words):
    ws.spec(columns=KEYED | {"at": "timestamp"}, partition_by=key)
    assert words in ws.run("validate", status=1).err


@pytest.mark.parametrize("name", ["t", "t/part-000001.parquet", "t/k=1/data.parquet"])
def test_a_foreign_folder_is_refused(ws, name):
    theirs = ws.write(f"../out/{name}", "theirs")
    ws.write("a.csv", "id\n1\n")
    ws.spec()
    assert "not made by reconciler" in ws.apply(status=1).err
    assert theirs.read_text() == "theirs"


def test_a_part_that_someone_changed_is_left_alone(ws):
    ws.load("id\n1\n")
    part = ws.write("../out/t/part-000001.parquet", "theirs")
    ws.write("a.csv", "id\n2\n")
    ws.write("b.csv", "id\n3\n")
    assert (ws.apply(status=1).summary, part.read_text()) == ({"add": 1, "failed": 1}, "theirs")
    part.unlink()
    ws.apply()
    assert ws.values() == ["2", "3"]


def test_a_table_stays_in_its_own_folder(ws):
    ws.write("a.csv", "id\n1\n")
    ws.spec(table="../up")
    ws.apply()
    assert ws.files("out/%2E.%2Fup") == ["part-000001.parquet"]


def test_drift_finds_what_others_did_to_a_dataset_and_repair_mends_it(ws):
    ws.write("b.csv", "k,id\nx,3\n")
    ws.load("k,id\nx,1\ny,2\n", columns=KEYED, partition_by="k")
    (ws.folder / "out/t/k=y/part-000001.parquet").unlink()
    ws.write("../out/t/k=x/part-000002.parquet", "edited")
    theirs = ws.write("../out/t/k=x/theirs.parquet", "theirs")
    ws.write("../out/t/_SUCCESS", "")
    found = {finding["path"]: finding["kind"] for finding in ws.run("drift", "--json").json["findings"]}
    assert found == {"a.csv": "copy_removed", "b.csv": "copy_altered", "t/k=x/theirs.parquet": "foreign_file"}
    assert ws.apply("--repair").summary == {"replace": 2}
    theirs.unlink()
    assert (ws.values(), ws.run("drift", "--json").json["findings"]) == ([1, 2, 3], [])


def test_a_part_found_missing_when_its_file_grows_is_loaded_again(ws):
    ws.write("b.csv", "id\n3\n")
    ws.load("id\n1\n")
    (ws.folder / "out/t/part-000001.parquet").unlink()
    ws.append("a.csv", "2\n")
    ws.apply()
    assert (ws.apply().summary, ws.values()) == ({"replace": 1, "unchanged": 1}, ["1", "2", "3"])


def test_a_new_column_does_not_hide_that_a_gone_files_part_was_removed(ws):
    ws.load("id\n1\n")
    [part] = ws.warehouse.folder_of("t").glob("*.parquet")
    ws.load("id\n2\n", "b.csv")
    ws.remove("a.csv"), part.unlink()
    ws.load("id,more\n3,x\n", "c.csv")
    assert [finding["kind"] for finding in ws.run("drift", "--json").json["findings"]] == ["copy_removed", "gone"]


def test_other_partitions_are_a_change_of_schema_and_can_be_undone(ws):
    content = 'k,id\n"",1\nb,2\n'
    ws.load(content, columns=KEYED)
    ws.remove("a.csv")
    ws.spec(columns=KEYED, partition_by="k")
    assert 'partition by "k"' in ws.run("plan").out
    ws.apply()
    assert [name.partition("=")[0] for name in ws.files("out/t")] == ["k", "k"]
    assert sorted(ws.load(content, columns=KEYED)) == [("", 1), ("b", 2)]

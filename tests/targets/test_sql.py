"""What the SQL targets have in common beyond conformance, and where each is on its own."""

import gzip
import os
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr
from ruamel.yaml import YAML

import reconciler
from reconciler.targets.postgres.database import PostgresDatabase
from tests.reading.test_covid import SPEC
from tests.sources.serving import PASSWORD, free_port
from tests.targets.conformance import as_csv, typed
from tests.targets.file_warehouses import ParquetWarehouse
from tests.targets.warehouses import DuckdbWarehouse, SqliteWarehouse
from tests.workspace import ROOT, Workspace

CHANGES = [
    ("text", "integer", {"7": "7", "1.0": "1", "1.6": None, "x": None, "0x10": None, "1_0": None, "9" * 19: None}),
    ("text", "decimal(4,1)", {"1.50": "1.5", "1.55": None, "1000": None, "NaN": None}),
    ("text", "boolean", {"TRUE": "true", "0": "false", "2": None}),
    ("text", "date", {"2024-02-29": "2024-02-29", "2024-02-29 10:00": None, "today": None}),
    ("text", "timestamp", {"2024-01-01T02:00:00+02:00": "2024-01-01T00:00:00", "infinity": None}),
    ("text", "json", {"[1]": "[1]", "[1,]": None}),
    ("integer", "float", {"7": "7", str(2**53 + 1): None}),
    ("float", "integer", {"2": "2", "2.5": None, "1e300": None}),
    ("float", "decimal(20,2)", {"0.1": "0.1", "0.125": None, "1e17": "1e17"}),
    ("decimal(5,2)", "decimal(4,1)", {"1.50": "1.5", "1.25": None}),
    ("decimal(38,18)", "text", {"0.5": "0.500000000000000000", "0": "0.000000000000000000"}),
    ("decimal(2,2)", "text", {"-0.5": "-0.50"}),
    ("timestamp", "date", {"2024-01-01T00:00:00Z": "2024-01-01", "2024-01-01T00:00:01Z": None}),
    ("timestamp", "text", {"2024-01-01T10:00:00.25Z": "2024-01-01 10:00:00.250000"}),
    ("date", "timestamp", {"2024-01-01": "2024-01-01T00:00:00"}),
    ("float", "text", {"7": "7.0", "1e-7": "1e-07"}),
    ("boolean", "text", {"yes": "true", "no": "false"}),
    ("boolean", "integer", {"yes": "1", "no": "0"}),
    ("json", "text", {'{"b":  1, "a": 2}': '{"b":  1, "a": 2}', '"x"': '"x"'}),
]


def test_a_change_of_type_converts_exactly_or_not_at_all(sql):
    def columns(side):
        return {f"c{number}": change[side] for number, change in enumerate(CHANGES)}

    def table(part):
        return [[(*part(values), *[None] * 7)[index] for _, _, values in CHANGES] for index in range(7)]

    before = sql.load(as_csv(columns(0), *table(dict.keys)), columns=columns(0))
    sql.remove("a.csv")
    sql.spec(columns=columns(1))
    assert (sql.apply(status=1).json["held"] != [], sql.rows()) == (True, before)
    sql.apply("--allow-destroy")
    kinds = columns(1).values()
    assert [list(map(typed, kinds, row)) for row in sql.rows()] == [
        list(map(typed, kinds, row)) for row in table(dict.values)
    ]


def test_a_widening_that_would_round_is_refused(sql):
    sql.load(f"v\n{2**53 + 1}\n", columns={"v": "integer"})
    sql.remove("a.csv")
    sql.spec(columns={"v": "float"})
    assert "cannot hold" in sql.apply(status=1).err
    assert sql.values("v") == [2**53 + 1]


def test_users_views_outlive_every_change_of_shape(sql):
    merge = {"mode": "merge", "key": "k"}
    sql.load("k,v\n1,1\n1,2\n", columns={"k": "integer", "v": "integer"})
    sql.query('CREATE VIEW "mine?%" AS SELECT k, v FROM t')
    sql.query('CREATE VIEW above AS SELECT v FROM "mine?%"')
    for kind, mode, expected in (
        ("float", {}, [1, 2]),
        ("float", merge, [2]),
        ("float", merge | {"order_by": "k"}, [2]),
        ("text", merge, [2]),
        ("text", {}, [1, 2]),
    ):
        sql.spec(columns={"k": "integer", "v": kind}, **mode)
        sql.apply()
        assert sorted(float(v) for (v,) in sql.query("SELECT v FROM above")) == expected
    assert list(sql.warehouse.rows("t")[0]) == ["k", "v", "_file_id", "_line"]


def test_a_merge_takes_any_type_as_its_key_and_the_last_record_of_a_line(sql):
    records = "".join(f"<r><k>[1]</k><v>{number}</v></r>" for number in range(500))
    mapping = {"format": {"type": "xml", "root": "//r"}, "mode": "merge", "key": "k"}
    assert sql.load(f"<a>{records}</a>", "a.xml", columns={"k": "json"}, **mapping) == [("[1]", "499")]


def test_a_column_keeps_its_spelling_when_the_spec_changes_its_case(sql):
    sql.load("äb\n1\n", columns={"Äb": "text"})
    sql.write("b.csv", "äb\n2\n")
    sql.spec(columns={"äB": "text"})
    sql.apply()
    assert sql.values("Äb") == ["1", "2"]


def test_a_table_that_someone_else_made_is_left_alone(sql):
    sql.query("CREATE TABLE t AS SELECT 1 AS theirs")
    sql.write("a.csv", "id\n1\n")
    sql.spec()
    assert "reconciler" in sql.apply(status=1).err
    assert sql.query("SELECT * FROM t") == [(1,)]


def test_the_file_of_rejected_rows_has_them_as_they_were(sql):
    sql.load("id\n1\n\0\uffff0\n", columns={"id": "integer"}, on_bad_row="reject")
    [file] = (sql.folder / "state/rejects").rglob("*.gz")
    assert gzip.decompress(file.read_bytes()).decode() == "id\n\0\uffff0\n"


def test_an_item_query_reads_and_can_change_nothing(sql):
    def plan(query, status):
        listed = {"files": "${ITEM}.csv", "items": {"query": query, "target": "warehouse"}}
        sql.declare({"u": listed})
        return sql.plan(status=status)

    sql.load("id,at\nb,2024-01-01\n", columns={"id": "text", "at": "timestamp"})
    sql.write("b.csv", "id\n1\n")
    assert plan("SELECT id FROM t WHERE id LIKE 'b%' AND id <> '?';", 0).actions == [("add", "b.csv")]
    assert plan('SELECT "at" FROM t', 0).actions == []
    copy = sql.folder / "copy"
    for query in ("DELETE FROM t", "SELECT 1; COMMIT; DELETE FROM t", f"COPY t TO '{copy}'", f"ATTACH '{copy}' AS c"):
        assert "item list cannot be read" in plan(query, 1).err
    assert (sql.values(), copy.exists()) == (["b"], False)


def test_the_covid_feed_and_its_corrections_give_the_same_rows_everywhere(ws, duck, pg, tmp_path, corpus):
    mapping = YAML(typ="safe").load(SPEC)["mappings"]["daily"]
    kinds = [column if isinstance(column, str) else column["type"] for column in mapping["columns"].values()]
    tables = []
    for workspace in (ws, duck, pg, Workspace(tmp_path / "parquet", ParquetWarehouse)):
        workspace.spec(**mapping)
        for folders in (("daily", "as-first-published"), ("daily",)):
            for file in (file for folder in folders for file in (corpus / "covid-jhu" / folder).iterdir()):
                shutil.copyfile(file, workspace.inbox / file.name)
            summary = workspace.apply().summary
        assert summary == {"replace": 3, "unchanged": 9}
        tables.append([tuple(map(typed, kinds, row)) for row in workspace.rows()])
    assert len(tables[0]) == 11963
    assert all(table == tables[0] for table in tables)


NATIVE = {"a": "decimal(12,2)", "b": "timestamp", "c": "json", "d": "boolean", "e": "date", "f": "float"}
TYPES = (
    "SELECT upper(data_type) FROM information_schema.columns WHERE table_schema = current_schema() AND table_name = 't'"
)


def test_columns_have_native_types(duck, pg):
    for ws, decimal, double in ((duck, "DECIMAL(12,2)", "DOUBLE"), (pg, "NUMERIC", "DOUBLE PRECISION")):
        ws.load("a,b,c,d,e,f\n1,2024-01-01T02:00+02:00,1,1,2024-01-01,1\n", columns=NATIVE)
        types = [kind for (kind,) in ws.query(f"{TYPES} ORDER BY ordinal_position")]
        assert types == [decimal, "TIMESTAMP WITH TIME ZONE", "JSON", "BOOLEAN", "DATE", double, "BIGINT", "BIGINT"]
        assert ws.values("b") == [datetime(2024, 1, 1, tzinfo=UTC)]


def test_the_example(pg, monkeypatch):
    shutil.copytree(ROOT / "specs/examples/warehouses", pg.folder, dirs_exist_ok=True)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    pg.apply("--var", f"server=127.0.0.1:{pg.warehouse.server.port}", "--var", "user=test")
    total = [(Decimal("24.90"),)]
    assert pg.query("SELECT sum(total) FROM landing.orders") == total
    assert DuckdbWarehouse(pg.folder).query("SELECT sum(total) FROM orders") == total


class TestDuckdb:
    @contextmanager
    def reader(self, ws):
        script = "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=True); print(flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", script, ws.warehouse.path], **pipes) as process:
            process.stdout.readline()
            yield
            process.communicate(b"\n")

    def test_a_reader_lets_a_plan_through_and_holds_up_an_apply(self, duck, monkeypatch):
        monkeypatch.setattr("reconciler.targets.duckdb.database.LEAST_LOCK_TIMEOUT", 0)
        duck.load("id\n1\n")
        duck.write("b.csv", "id\n2\n")
        before = duck.warehouse.path.read_bytes()
        with self.reader(duck):
            assert duck.plan().summary == {"add": 1, "unchanged": 1}
            assert "Another program is using it" in duck.apply(status=1).err
        assert duck.warehouse.path.read_bytes() == before
        assert (duck.apply().summary["add"], duck.values()) == (1, ["1", "2"])

    def test_a_table_too_wide_for_the_cache_loads(self, duck, monkeypatch):
        monkeypatch.setattr("reconciler.limits.DUCKDB_CACHE", 8 << 20)
        duck.write("a.csv", ",".join(f"c{n}" for n in range(100)) + f"\n{','.join(['x' * 30] * 100)}" * 6000)
        duck.spec()
        duck.apply()
        assert duck.query("SELECT c99, count(*) FROM t GROUP BY c99") == [("x" * 30, 6000)]

    def test_a_users_index_stops_only_a_change_of_type(self, duck):
        duck.load("id\n1\n", columns={"id": "integer"})
        duck.query("CREATE INDEX theirs ON t (id)")
        assert duck.load("id,more\n2,x\n", columns={"id": "integer"}) == [(2, "x")]
        duck.spec(columns={"id": "text"})
        assert ("Drop the index" in duck.apply(status=1).err, duck.values()) == (True, [2])

    @pytest.mark.parametrize("name", ["theirs.csv", "theirs.db", "empty.duckdb"])
    def test_a_file_of_another_kind_is_refused(self, duck, name):
        other = SqliteWarehouse(duck.folder)
        other.query("CREATE TABLE theirs (a)")
        content = {"theirs.csv": b"a,b\n1,2\n", "theirs.db": other.path.read_bytes(), "empty.duckdb": b""}[name]
        (duck.folder / name).write_bytes(content)
        duck.warehouse.spec["path"] = name
        duck.write("a.csv", "id\n1\n")
        duck.spec(after="delete")
        assert "Check the target's path" in duck.apply(status=1).err
        assert ((duck.folder / name).read_bytes(), duck.files()) == (content, ["a.csv"])

    @pytest.mark.parametrize("name", ["md:it's ?a=1 #.csv", "temp.duckdb", "t.db"])
    def test_any_name_is_a_file_that_sources_do_not_list(self, duck, name):
        duck.warehouse.spec["path"] = f"inbox/{name}"
        duck.write("a.csv", "id\n1\n")
        duck.spec()
        duck.apply()
        assert duck.plan().summary == {"unchanged": 1}
        duck.warehouse.path = (duck.inbox / name).rename(duck.folder / "moved.duckdb")
        assert duck.values() == ["1"]


class TestPostgres:
    def test_a_nul_fails_its_file_alone_and_is_located(self, pg):
        pg.write("a.csv", "id,note\n1,x\n")
        pg.write("b.csv", "id,note\n2,x\n3,y\0z\n")
        pg.spec()
        [failed] = pg.apply(status=1).json["failed"]
        assert (failed["path"], failed["line"], failed["column"], pg.values()) == ("b.csv", 3, "note", ["1"])

    @pytest.mark.parametrize(
        ("settings", "rows", "rejected"),
        [
            ({"on_bad_row": "reject"}, [("2", "x")], True),
            ({"on_bad_row": "empty"}, [("2", "x"), ("3", None)], True),
            ({"on_bad_row": "empty", "columns": {"id": "text", "note": {"required": True}}}, [("2", "x")], True),
            ({"where": "id <> '3'"}, [("2", "x")], False),
        ],
    )
    def test_a_nul_is_a_bad_cell_like_any_other(self, pg, settings, rows, rejected):
        pg.write("a.csv", "id,note\n1,x\n")
        assert pg.load("id,note\n2,x\n3,y\0z\n", "b.csv", **settings) == [("1", "x"), *rows]
        rejects = [(r["line"], r["column"], r["value"]) for r in pg.run("rejects", "--json").json["rejects"]]
        assert rejects == [(3, "note", "y\0z")] * rejected

    @settings(max_examples=settings().max_examples // 4)
    @given(st.data())
    def test_binary_rows_mean_what_csv_does(self, postgres_server, data):
        scale = data.draw(st.integers(0, 16))
        precision = data.draw(st.integers(max(scale, 1), min(18, scale + 16)))
        kinds = {
            "BIGINT": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
            "FLOAT8": (pa.float64(), st.floats(allow_nan=False)),
            "BOOLEAN": (pa.bool_(), st.booleans()),
            "DATE": (pa.date32(), st.dates()),
            "TIMESTAMPTZ": (pa.timestamp("us", "UTC"), st.datetimes()),
            "TEXT": (pa.string(), st.text(st.characters(codec="utf-8", min_codepoint=1)) | st.just("a\n\\.\nb")),
            f"NUMERIC({precision},{scale})": (
                pa.decimal128(precision, scale),
                st.integers(1 - 10**precision, 10**precision - 1).map(lambda n: Decimal(n).scaleb(-scale)),
            ),
        }
        names = [f"c{number}" for number in range(len(kinds))]
        columns = [pa.array(data.draw(st.lists(st.none() | v, min_size=6, max_size=6)), t) for t, v in kinds.values()]
        rows = pa.record_batch(columns, names).slice(data.draw(st.integers(0, 2)))
        with closing(PostgresDatabase(SecretStr(postgres_server.url), "public")) as database:
            database.begin(write=True)
            encoded = database.encode(rows)
            assert encoded.num_columns > rows.num_columns
            for table, batch in (("fast", encoded), ("exact", rows)):
                database.execute(f"CREATE TABLE {table} ({', '.join(map('{} {}'.format, names, kinds))})")
                database.insert(table, names, [batch, batch])
            assert database.query("SELECT fast::text FROM fast") == database.query("SELECT exact::text FROM exact")

    def test_a_type_changed_by_hand_is_not_misread(self, pg):
        pg.load("id\n1\n", columns={"id": "integer"})
        pg.query("ALTER TABLE t ALTER id TYPE numeric(30,2)")
        assert pg.load("id\n1234\n", "b.csv", columns={"id": "integer"}) == [(1,), (1234,)]

    def test_names_that_it_would_cut_or_refuse_are_respelled(self, pg):
        long = "x" * 69
        pg.write("a.csv", f"xmin,{long}a,{long}b\n1,2,3\n")
        for mode in ({}, {"mode": "merge", "key": f"{long}a", "columns": {f"{long}a": "integer"}}):
            pg.declare({end: {"table": long + end, **mode} for end in "ab"})
            pg.apply()
            assert pg.plan().summary == {"unchanged": 2}
        names = ["xmin_", f"{long[:54]}_f31f9874", f"{long[:54]}_8821965a"]
        assert [pg.rows(", ".join(names), table) for table in names[1:]] == [[("1", 2, "3")]] * 2

    def test_a_first_load_ends_with_an_index(self, pg):
        pg.load("id\n1\n")
        [(definition,)] = pg.query("SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = 't'::regclass")
        assert definition.endswith("(_file_id)")

    def test_a_users_constraint_fails_only_the_file_that_breaks_it(self, pg):
        pg.load("id\n1\n")
        pg.query("CREATE UNIQUE INDEX ON t (id)")
        pg.write("b.csv", "id\n1\n3\n")
        pg.write("c.csv", "id\n2\n")
        assert ([failed["path"] for failed in pg.apply(status=1).json["failed"]], pg.values()) == (
            ["b.csv"],
            ["1", "2"],
        )

    def test_views_keep_their_owners_grants_options_and_comments(self, pg):
        def facts():
            return pg.query(
                "SELECT relowner::regrole::text, reloptions, obj_description(oid), col_description(oid, 1), "
                "has_table_privilege('pg_monitor', oid, 'SELECT'), has_table_privilege('pg_monitor', 't', 'SELECT') "
                "FROM pg_class WHERE oid = 'mine'::regclass"
            )

        pg.load("id\n1\n", columns={"id": "integer"})
        pg.query(
            "CREATE VIEW mine WITH (security_barrier) AS SELECT id FROM t; GRANT SELECT ON t, mine TO pg_monitor;"
            "COMMENT ON VIEW mine IS 'it''s'; COMMENT ON COLUMN mine.id IS '?%';"
            "ALTER VIEW mine OWNER TO pg_signal_backend"
        )
        before = facts()
        for kind in ("float", "text"):
            pg.spec(columns={"id": kind}, mode="merge", key="id")
            pg.apply()
            assert facts() == before == [("pg_signal_backend", ["security_barrier=true"], "it's", "?%", True, True)]

    @pytest.mark.parametrize("view", ["VIEW mine AS SELECT sum(id)", "MATERIALIZED VIEW mine AS SELECT id"])
    def test_a_view_that_cannot_be_kept_stops_only_a_change_of_type(self, pg, view):
        merge = {"mode": "merge", "key": "id"}
        pg.load("id\n1\n", columns={"id": "integer"}, **merge)
        pg.query(f"CREATE {view} FROM t")
        assert pg.load("id,more\n2,x\n", "b.csv", columns={"id": "integer"}, **merge) == [(1, None), (2, "x")]
        pg.spec(columns={"id": "text"}, **merge)
        errors = pg.apply(status=1).err
        assert ("mine" in errors, "Drop it" in errors, pg.values()) == (True, True, [1, 2])
        assert pg.query("SELECT count(*) FROM mine") == [(1,)]

    def test_row_level_security_is_not_passed_by(self, pg):
        pg.load("id\n1\n", columns={"id": "text"})
        pg.query("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
        pg.spec(columns={"id": "text"}, mode="merge", key="id")
        assert "row-level security" in pg.apply(status=1).err

    def test_a_plan_makes_no_schema_and_any_name_is_one(self, pg):
        pg.warehouse.schema = pg.warehouse.spec["schema"] = "My \"odd\", ?%s 'one'"
        pg.write("a.csv", "id\n1\n")
        pg.spec()
        pg.plan()
        assert pg.query("SELECT current_schema()") == [(None,)]
        pg.apply()
        assert pg.values() == ["1"]

    def test_the_lock_names_its_holder_and_lets_plans_through(self, pg):
        def start_others(plan):
            with pg.start("apply", "--auto-approve", "--state", "other.db", "--lock-timeout", "0") as other:
                assert f"locked by reconciler process {os.getpid()} on" in other.communicate()[1]
            with pg.start("plan", "--state", "other.db") as other:
                return "1 to add" in other.communicate()[0]

        pg.write("a.csv", "id\n1\n")
        pg.spec()
        assert reconciler.apply(reconciler.load_project(pg.folder), approve=start_others).ok

    @pytest.mark.parametrize(
        ("url", "said"),
        [
            ("postgresql://test:{secret}x@127.0.0.1:{port}/postgres", "password authentication failed"),
            ("postgresql://test@127.0.0.1:{port}/postgres?password={secret}x", "password authentication failed"),
            ("postgresql://test:{secret}@127.0.0.1:{closed}/postgres", "refused"),
            ("postgresql://test:{secret}@127.0.0.1:{port}/absent", '"absent" does not exist'),
            ("postgresql://test:{secret}%zz@127.0.0.1:{port}/postgres", "%25"),
            ("postgresql://test:x@{secret}@127.0.0.1:{port}/postgres", "%40"),
            ("postgresql://127.0.0.1:x/{secret}@127.0.0.1:{port}/postgres", "%2F"),
            ("postgresql://127.0.0.1:{secret}", "Check its port"),
            ("postgresql://127.0.0.1:x/{secret}", "Check its port"),
            ("postgresql://test:{secret}@127.0.0.1:{closed},127.0.0.1:{port}/absent", '"absent" does not exist'),
            ("host=127.0.0.1 port={port} password={secret}", "write it like"),
        ],
    )
    def test_a_mistake_in_the_url_is_explained_without_the_password(self, pg, url, said):
        pg.warehouse.spec["url"] = url.format(secret=PASSWORD, port=pg.warehouse.server.port, closed=free_port())
        pg.write("a.csv", "id\n1\n")
        pg.spec()
        for outcome in (pg.run("plan", status=1), pg.apply(status=1)):
            assert said in " ".join(outcome.err.split())
            assert PASSWORD not in outcome.out + outcome.err
        assert not any(PASSWORD.encode() in file.read_bytes() for file in pg.folder.glob("state/*") if file.is_file())

    def test_two_spellings_of_one_place_are_refused(self, pg):
        other = pg.warehouse.spec | {
            "url": pg.warehouse.spec["url"].replace("ql://test", "://other") + "?sslmode=allow"
        }
        pg.declare({"t": {}}, targets={"warehouse": pg.warehouse.spec, "other": other})
        assert "same place" in pg.run("validate", status=1).err


def test_columns_whose_headers_look_alike_are_no_drift(ws):
    ws.load("id,Cost $,Cost %\n1,9,5\n", "b.csv")
    assert ws.load("id,Cost %\n3,7\n") == [("3", None, "7"), ("1", "9", "5")]
    ws.run("drift", "--deep", "--detailed-exitcode")
    ws.remove("b.csv")
    ws.run("drift", "--deep", "--detailed-exitcode")

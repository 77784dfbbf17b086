"""A mapping's `where` and a column's `expr`."""

import os
import subprocess
import sys

import duckdb
import pytest

from reconciler.columns.expressions import connect
from tests.workspace import numbered

READINGS = {"id": "integer", "temperature": "float"}


def computed(kind, expr, **more):
    return {"type": kind, "expr": expr, **more}


def rejects(ws):
    return ws.query("SELECT line, column_name, loaded FROM _reconciler_rejects ORDER BY line")


def receipts(ws):
    return ws.query("SELECT path, row_count FROM _reconciler_files ORDER BY path")


def test_the_database_of_expressions_reads_no_file_and_cannot_be_told_to(ws):
    file = ws.write("a.csv", "id\n1\n")
    with connect() as connection:
        with pytest.raises(duckdb.PermissionException):
            connection.execute("FROM read_text(?)", [str(file)])
        with pytest.raises(duckdb.InvalidInputException, match="locked"):
            connection.execute("SET enable_external_access = true")


def test_where_keeps_the_rows_for_which_it_is_true(ws):
    ws.load("id,temperature\n1,49.5\n2,50.5\n3,\n4,100\n", columns=READINGS, where="Temperature > 50 -- hot")
    assert ws.rows("id, _line") == [(2, 3), (4, 5)]
    assert receipts(ws) == [("a.csv", 2)]


def test_an_expr_uses_the_files_columns_values_and_earlier_exprs_and_where_uses_all(ws):
    columns = {
        "net": computed("decimal(10,2)", "price * quantity"),
        "label": computed("text", "shop.upper() || ':' || net"),
        "price": "decimal(8,2)",
        "quantity": "integer",
        "shop": {"value": "${FILE?keep_before('.')}"},
    }
    rows = ws.load("price,quantity\n1.10,3\n2.50,0\n", columns=columns, where="net > 0 AND shop = 'a'")
    assert rows == [("3.30", "A:3.30", "1.10", 3, "a")]


def test_columns_without_a_header_keep_their_positions(ws):
    columns = {"a": "integer", "both": computed("integer", "a + b"), "b": "integer"}
    assert ws.load("1,2\n", columns=columns, format={"type": "csv", "header": False}) == [(1, 3, 2)]


class TestUndeclaredColumns:
    def test_they_are_text_where_none_of_the_files_are_declared(self, ws):
        ws.load("ID,Home Town\n1,Oslo\n2,Rome\n", columns={"n": computed("integer", "id")}, where="home_town = 'Rome'")
        assert ws.rows("n, id, home_town") == [(2, "2", "Rome")]

    @pytest.mark.parametrize(("name", "content"), [("a.csv", "towns\nOslo\n"), ("a.jsonl", '{"towns": "Oslo"}\n')])
    def test_a_file_that_lacks_one_fails(self, ws, name, content):
        ws.write(f"b{name}", content)
        ws.write(name, content)
        ws.spec(where="town = 'Oslo'")
        failed = ws.apply(status=1).json["failed"]
        assert ['lacks the column "town"' in fault["reason"] for fault in failed] == [True, True]

    def test_a_key_that_only_some_records_have_is_null_in_the_rest(self, ws):
        ws.load('{"id": 1}\n{"id": 2, "tag": "x"}\n', "a.jsonl", where="tag IS NULL")
        ws.append("a.jsonl", '{"id": 3}\n')
        assert ws.apply().summary == {"extend": 1}
        assert ws.values() == ["1", "3"]


class TestResults:
    @pytest.mark.parametrize(
        ("kind", "expr", "expected"),
        [
            ("integer", "n / 2", 6),
            ("float", "n / 7", 12 / 7),
            ("float", "n * 1e300", 12 * 1e300),
            ("decimal(5,2)", "round(n / 7, 2)", "1.71"),
            ("boolean", "n > 5", 1),
            ("text", "n", "12"),
            ("text", "''", ""),
            ("integer", "NULL", None),
            ("integer", "nullif(n, 12)", None),
            ("date", "make_date(2024, n, 31)", "2024-12-31"),
            ("json", "{'n': [n, 1]}", '{"n":[12,1]}'),
            ("integer", """'{"a": {"b": 7}}' -> 'a' ->> 'b'""", 7),
            ("integer", "list_sum(list_transform([1, 2], lambda x: x * n))", 36),
            ("integer", "[x + n FOR x IN [1, 2]][2]", 14),
            (
                "text",
                "CASE WHEN n BETWEEN 1 AND 20 AND n IN (12, 13) THEN coalesce(split_part('a-b', '-', 2)) END",
                "b",
            ),
        ],
    )
    def test_they_take_the_declared_type(self, ws, kind, expr, expected):
        assert ws.load("n\n12\n", columns={"n": "integer", "x": computed(kind, expr)}) == [(12, expected)]

    @pytest.mark.parametrize(
        ("kind", "expr", "reason"),
        [
            ("integer", "n / 8", '"1.5" is not an integer. To round'),
            ("decimal(5,2)", "n / 7", "has too many digits"),
            ("decimal(3,2)", "n", "has too many digits"),
            ("integer", "n::HUGEINT * 9223372036854775807", "does not fit"),
            ("integer", "n * 9223372036854775807", "Overflow"),
            ("float", "n + 9007199254740993", "too many digits for a float"),
            ("float", "'nan'::DOUBLE", "is not a float"),
            ("float", "n / 0", "by zero"),
            ("integer", "n % 0", "by zero"),
            ("date", "make_timestamp(2024, 1, 1, n, 0, 0)", "time of day"),
            ("date", "make_date(2024, n + 1, 1)", "out of range"),
            ("timestamp", "'infinity'::TIMESTAMPTZ", "is not a timestamp"),
            ("text", "date_part('x' || n, DATE '2024-01-01')", "x12"),
        ],
    )
    def test_nothing_is_rounded_cut_or_wrapped(self, ws, kind, expr, reason):
        fault = ws.fault("n\n12\n", columns={"n": "integer", "x": computed(kind, expr)})
        assert (fault["line"], fault["column"]) == (2, "x")
        assert reason in fault["text"]

    def test_the_files_spelling_applies_to_text_results_alone(self, ws):
        columns = {"n": "float", "s": "text", "half": computed("float", "n / 2"), "cut": computed("float", "s[2:]")}
        columns["zero"] = computed("integer", "0")
        spelling = {"type": "csv", "decimal_mark": ",", "thousands": ".", "null_values": ["0"]}
        assert ws.load("n;s\n2,25;x1.000,5\n", columns=columns, format=spelling) == [
            (2.25, "x1.000,5", 1.125, 1000.5, 0)
        ]

    @pytest.mark.parametrize("machine", ["UTC", "Asia/Tokyo"])
    def test_times_are_in_the_mappings_zone_whatever_the_machines(self, ws, machine):
        columns = {
            "seen": "timestamp",
            "h": computed("integer", "hour(seen)"),
            "d": computed("date", "date_trunc('day', seen)"),
            "later": computed("timestamp", "seen + INTERVAL 1 DAY"),
            "noon": computed("timestamp", "d + TIME '12:00'"),
        }
        ws.write("a.csv", "seen\n2024-03-30 00:30\n2024-03-29 23:30\n")
        ws.spec(columns=columns, timezone="Europe/Berlin", where="seen >= '2024-03-30'")
        process = ws.start("apply", "--auto-approve", env=os.environ | {"TZ": machine, "LC_ALL": "th_TH.UTF-8"})
        assert (process.communicate()[1], process.returncode) == ("", 0)
        assert ws.rows() == [("2024-03-29 23:30:00", 0, "2024-03-30", "2024-03-30 23:30:00", "2024-03-30 11:00:00")]


class TestBadRows:
    CODES = "id,code\n1,7\n2,x\n3,9\n"
    COLUMNS = (("id", "integer"), ("code", "text"), ("n", computed("integer", "code::INTEGER")))

    def test_a_failing_expr_fails_the_file_at_its_line_and_column(self, ws):
        fault = ws.fault(self.CODES, columns=dict(self.COLUMNS))
        assert (fault["line"], fault["column"]) == (3, "n")
        assert "Could not convert string 'x'" in fault["reason"]

    @pytest.mark.parametrize(("policy", "values", "loaded"), [("reject", [7, 9], 0), ("empty", [7, None, 9], 1)])
    def test_on_bad_row_applies(self, ws, policy, values, loaded):
        ws.load(self.CODES, columns=dict(self.COLUMNS), on_bad_row=policy)
        assert (ws.values("n"), rejects(ws)) == (values, [(3, "n", loaded)])

    def test_a_required_result_cannot_be_null(self, ws):
        fault = ws.fault("id\n1\n", columns={"id": "integer", "n": computed("integer", "NULL", required=True)})
        assert "required" in fault["reason"]

    @pytest.mark.parametrize("policy", ["reject", "empty"])
    def test_a_row_on_which_where_fails_is_set_aside(self, ws, policy):
        ws.load(self.CODES, where="code::INTEGER > 8", on_bad_row=policy)
        assert (ws.values(), rejects(ws)) == (["3"], [(3, None, 0)])

    def test_a_row_that_is_left_out_on_good_cells_may_have_bad_ones(self, ws):
        ws.load("id,code\n1,7\n2,x\n", columns=dict(self.COLUMNS) | {"code": "integer"}, where="id = 1")
        assert (ws.values(), rejects(ws)) == ([1], [])

    def test_where_can_leave_out_the_empty_cells_of_a_required_column(self, ws):
        columns = {"id": {"type": "integer", "required": True}, "n": "text"}
        assert ws.load("id,n\n,a\n1,b\n", columns=columns, where="id IS NOT NULL") == [(1, "b")]

    @pytest.mark.parametrize("where", ["temperature > 50", "hot"])
    @pytest.mark.parametrize("policy", ["fail", "reject", "empty"])
    def test_a_bad_cell_never_drops_a_row_in_silence(self, ws, policy, where):
        columns = READINGS | {"hot": computed("boolean", "coalesce(temperature, 0) > 50")}
        content, mapping = "id,temperature\n1,9O\n2,90\n", {"columns": columns, "where": where, "on_bad_row": policy}
        if policy == "fail":
            assert ws.fault(content, **mapping)["value"] == "9O"
        else:
            ws.load(content, **mapping)
            assert (ws.values(), rejects(ws)) == ([2], [(2, "temperature", 0)])

    def test_an_emptied_row_that_passes_is_loaded(self, ws):
        ws.load("id,temperature\n1,9O\n", columns=READINGS, where="temperature IS NULL", on_bad_row="empty")
        assert (ws.rows(), rejects(ws)) == ([(1, None)], [(2, "temperature", 1)])

    def test_where_can_leave_out_a_row_of_totals(self, ws):
        content = "town,n\nOslo,1\nRome,2\nTotal,3\n"
        assert ws.load(content, where="town <> 'Total'") == [("Oslo", "1"), ("Rome", "2")]

    def test_failures_keep_their_lines_across_batches(self, ws):
        columns = {"id": "integer", "n": computed("integer", "(CASE WHEN id % 1000 = 0 THEN 'x' ELSE '1' END)::INT")}
        ws.write("a.csv", numbered(1, 300_000))
        ws.spec(columns=columns, where="id % 100 = 0", on_bad_row="reject")
        ws.apply()
        assert ws.values() == [n for n in range(100, 300_000, 100) if n % 1000]
        assert [line for line, _, _ in rejects(ws)] == list(range(1001, 300_002, 1000))


class TestPlans:
    EVEN = (("columns", {"id": "integer", "half": computed("integer", "id / 2")}), ("where", "id % 2 = 0"))

    def test_small_files_that_are_read_together_are_counted_apart(self, ws):
        for name, content in {"a": numbered(1, 4), "b": numbered(5, 5), "c": "id\n6\nx\n", "d": numbered(7, 8)}.items():
            ws.write(f"{name}.csv", content)
        ws.spec(**dict(self.EVEN), on_bad_row="reject")
        checked = [(action["path"], action.get("rows")) for action in ws.plan("--check").json["actions"]]
        ws.apply()
        assert checked == receipts(ws) == [("a.csv", 2), ("b.csv", 0), ("c.csv", 1), ("d.csv", 1)]
        assert ws.values("half") == [1, 2, 3, 4]
        assert ws.plan().summary == {"unchanged": 4}

    def test_a_growing_file_is_extended(self, ws):
        ws.load(numbered(1, 1), **dict(self.EVEN))
        for tail, values in (("2\n3\n", [2]), ("5\n", [2]), ("6\n", [2, 6])):
            ws.append("a.csv", tail)
            assert ws.apply().summary == {"extend": 1}
            assert (ws.values(), receipts(ws)) == (values, [("a.csv", len(values))])

    def test_preview_shows_the_rows_that_would_load(self, ws):
        ws.write("a.csv", numbered(1, 5))
        ws.spec(**dict(self.EVEN))
        rows = ws.run("preview", "t", "--json").json["rows"]
        assert rows == [{"_line": 3, "id": 2, "half": 1}, {"_line": 5, "id": 4, "half": 2}]

    def test_a_changed_expression_reloads_and_a_much_narrower_one_is_held(self, ws):
        def apply(where, expr, *flags, status=0):
            ws.spec(columns={"id": "integer", "n": computed("integer", expr)}, where=where)
            return ws.apply(*flags, status=status).summary

        ws.write("a.csv", numbered(1, 100))
        apply("id > 0", "id")
        assert apply("id > 0", "-id") == apply("id > 10", "-id") == {"replace": 1}
        assert apply("id > 99", "-id", status=1) == {"held": 1}
        assert len(ws.values()) == 90
        apply("id > 99", "-id", "--allow-destroy")
        assert ws.rows() == [(100, -100)]


class TestValidate:
    def problem(self, ws, where="true", expr="1"):
        ws.write_spec(
            "sources: {inbox: {type: local, path: inbox}}\n"
            "targets: {warehouse: {type: sqlite, path: out/warehouse.db}}\n"
            "mappings:\n  t:\n    source: inbox\n    target: warehouse\n"
            f"    where: |-\n      {where}\n"
            "    columns:\n      id: integer\n      seen: timestamp\n"
            f"      x:\n        expr: |-\n          {expr}\n"
            "      y: {expr: id}\n"
        )
        return ws.run("validate", status=1).err

    @pytest.mark.parametrize(
        ("expr", "reason"),
        [
            ("id +", "not a SQL expression"),
            ("idd", 'Did you mean "id"?'),
            ("uper(id)", 'Did you mean "upper"?'),
            ("seen * 2", "No function matches"),
            ("x", "cannot use itself"),
            ("y", "computed after"),
            *(
                (sql, "one SQL expression")
                for sql in ("1, 2", "1 AS a", "1; SELECT 2", "1; DROP TABLE t", "DISTINCT 1")
            ),
            *(
                (sql, "one SQL expression")
                for sql in ("1 FROM 'a.csv'", "1 WHERE false", "1 UNION SELECT 2", "1 LIMIT 1")
            ),
            ("1) + (2", "not a SQL expression"),
            ("(SELECT content FROM read_text('specs/main.yaml'))", "a subquery"),
            ("row_number() OVER ()", "a window function"),
            *((sql, "one value for one row") for sql in ("sum(id)", "count(*)", "unnest([1])", "unlist([1])")),
            *((sql, "one row at a time") for sql in ("*", "COLUMNS('i')", "#1", "$1")),
            *(
                (sql, "the row alone")
                for sql in ("random()", "uuid()", "now()", "today()", "current_date", "age(seen)")
            ),
            *((sql, "the row alone") for sql in ("seen.age()", "ago(INTERVAL 1 DAY)", "geomean(id)", "localtimestamp")),
            *((sql, "the row alone") for sql in ("current_setting('threads')", "generate_subscripts([1], 1)")),
            ("${FILE}", "differs from file to file"),
        ],
    )
    def test_a_faulty_expr_is_reported_with_its_line(self, ws, expr, reason):
        problem = self.problem(ws, expr=expr)
        assert "specs/main.yaml:13: mappings.t.columns.x.expr" in problem
        assert reason in problem

    def test_where_must_be_a_condition(self, ws):
        assert "specs/main.yaml:7: mappings.t.where: this must be true or false" in self.problem(ws, where="id")

    @pytest.mark.parametrize(
        ("mapping", "reason"),
        [
            ({"where": "temperature > 50"}, "A column that is not declared is text."),
            ({"where": "true", "format": "raw"}, "raw"),
            ({"columns": {"x": {"expr": "1", "value": "1"}}}, "only one of value and expr"),
            ({"columns": {"x": {"expr": "1", "from": "y"}}}, "not read from the file"),
        ],
    )
    def test_settings_that_do_not_go_together(self, ws, mapping, reason):
        ws.spec(**mapping)
        assert reason in ws.run("validate", status=1).err

    def test_duckdb_is_needed_only_for_expressions(self, ws):
        def apply_without_duckdb():
            code = (
                "import sys; sys.modules['duckdb'] = None; from reconciler import cli; sys.exit(cli.run(sys.argv[1:]))"
            )
            command = [sys.executable, "-c", code, "apply", "--auto-approve"]
            return subprocess.run(command, cwd=ws.folder, capture_output=True, text=True, check=False)

        ws.write("a.csv", "id\n1\n")
        ws.spec(columns={"id": "integer"})
        assert apply_without_duckdb().returncode == 0
        ws.spec(columns={"id": "integer"}, where="id > 0")
        assert 'needs the "duckdb" extra' in apply_without_duckdb().stderr

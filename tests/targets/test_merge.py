"""A merged table is a real table, which stays equal to the latest of the rows that were loaded."""

import csv
import io
import json
import random
import re
import zipfile

import pytest

from tests.workspace import Workspace

COLUMNS = {"k": "integer", "v": "text"}
MERGE = {"mode": "merge", "key": "k", "columns": COLUMNS, "on_missing": "delete"}


@pytest.fixture(params=["ws", "duck", "pg", "journaled"])
def db(request, tmp_path):
    """A project with each SQL target in turn, and then with one that commits through the journal."""
    found = request.getfixturevalue(request.param)
    return Workspace(tmp_path, found) if request.param == "journaled" else found


def shown(ws, columns="k, v", table="t"):
    return sorted(ws.query(f"SELECT {columns} FROM {table}"), key=repr)


def findings(ws, *flags):
    return [finding["kind"] for finding in ws.run("drift", "--json", *flags).json["findings"] if finding["is_drift"]]


def load_two_files(ws):
    ws.write("dump_10.csv", "k,v\n1,new\n3,new\n")
    ws.load("k,v\n1,old\n2,old\n", "dump_9.csv", **MERGE)
    return [(1, "new"), (2, "old"), (3, "new")]


def latest(files, order_by):
    """Works out the table from rows of (a, b, version, serial), without any of the product's code."""
    best = {}
    for name in sorted(files, key=lambda name: int(re.search(r"\d+", name)[0])):
        for row in files[name]:
            version = -1 if row[2] is None or not order_by else row[2]
            if version >= best.get(row[:2], (-1,))[0]:
                best[row[:2]] = (version, row)
    return sorted((row for _, row in best.values()), key=repr)


def test_it_equals_an_independent_merge_after_any_history(db):
    dice, serials, files = random.Random(db.warehouse.spec["type"]), iter(range(10**6)), {}
    keys = [(a, b) for a in (None, 1, 2) for b in (None, "x", "X") if (a, b) != (None, None)]

    def some_rows():
        return [(*dice.choice(keys), dice.choice([None, 9, 10]), next(serials)) for _ in range(dice.randint(1, 5))]

    def as_text(rows):
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        return text.getvalue()

    columns = {"a": "integer", "b": "text", "version": "integer", "serial": "integer"}
    for step in range(20):
        order_by = ["version"] if step >= 10 else []
        db.spec(mode="merge", key=["a", "b"], order_by=order_by, columns=columns, on_missing="delete")
        for _ in range(dice.randint(1, 3)):
            unused = dice.choice([name for n in range(5, 120, 3) if (name := f"d_{n}.csv") not in files])
            act = dice.choice(["add", "replace", "extend", "rename", "delete"]) if len(files) > 2 else "add"
            name = unused if act == "add" else dice.choice(sorted(files))
            if act in ("add", "replace"):
                files[name] = some_rows()
                db.write(name, as_text([list(columns), *files[name]]))
            elif act == "extend":
                db.append(name, as_text(tail := some_rows()))
                files[name] += tail
            elif act == "rename":
                db.rename(name, unused)
                files[unused] = files.pop(name)
            else:
                db.remove(name)
                del files[name]
        db.apply("--allow-destroy")
        assert shown(db, ", ".join(columns)) == latest(files, order_by), step
    assert findings(db, "--deep") == []


def test_it_is_a_table_whose_size_drift_reports(db):
    expected = load_two_files(db)
    assert (shown(db), db.warehouse.relations()["t"].lower().split()[-1]) == (expected, "table")
    assert [health["rows"] for health in db.run("drift", "--json").json["mappings"]] == [3]
    assert [name for name in db.warehouse.relations() if "scratch" in name] == []
    db.apply("--initialize", "--allow-destroy")
    assert shown(db) == expected
    db.run("destroy", "t", "--auto-approve")
    assert [name for name in db.warehouse.relations() if name in ("t", "_reconciler_rows_t")] == []


def test_a_look_up_by_key_uses_an_index(ws, pg):
    for project in (ws, pg):
        load_two_files(project)
    assert "USING INDEX" in ws.query("EXPLAIN QUERY PLAN SELECT * FROM t WHERE k = 1")[0][-1]
    indexes = pg.query("SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = 't'::regclass")
    assert any(definition.endswith("(k)") for (definition,) in indexes)


def test_duckdb_has_the_winners_in_the_order_of_their_keys(duck):
    keys = random.Random(1).sample(range(4000), 4000)
    for name, own in (("a.csv", keys[:2000]), ("b.csv", keys[2000:])):
        duck.load("k,v\n" + "".join(f"{key},x\n" for key in own), name, **MERGE)
    assert [key for (key,) in duck.query("SELECT k FROM t ORDER BY rowid")] == sorted(keys[:2000]) + sorted(keys[2000:])


def test_a_backlog_of_versions_does_not_bloat_it_in_postgres(pg):
    # Each file is large enough for a transaction of its own.
    for version in "abcdef":
        pg.write(f"{version}.csv", "k,v\n" + "".join(f"{key},{version * 800}\n" for key in range(1500)))
    pg.spec(**MERGE)
    pg.apply()
    assert pg.query("SELECT count(*), min(v) FROM t") == [(1500, "f" * 800)]
    [(shown, loaded)] = pg.query("SELECT pg_relation_size('t'), pg_relation_size('_reconciler_rows_t')")
    assert shown < loaded * 0.4


def test_a_key_may_have_more_columns_than_an_index(pg):
    names = [f"c{number}" for number in range(40)]
    lines = [",".join(names), *("x," * 39 + last for last in "aab")]
    assert len(pg.load("\n".join(lines) + "\n", mode="merge", key=names)) == 2


def test_only_the_rows_that_change_are_written(ws):
    ws.load("k,v\n1,a\n2,a\n3,a\n", "5.csv", **MERGE)
    ws.query("CREATE TABLE written (k)")
    ws.query("CREATE TRIGGER audit AFTER INSERT ON t BEGIN INSERT INTO written VALUES (new.k); END")
    ws.load("k,v\n1,loses\n", "4.csv", **MERGE)
    ws.load("k,v\n2,wins\n", "6.csv", **MERGE)
    ws.append("5.csv", "4,a\n")
    ws.apply()
    ws.rename("5.csv", "5-checked.csv")
    ws.apply()
    assert ws.query("SELECT k FROM written") == [(2,), (4,)]


def test_the_members_of_an_archive_go_by_natural_order(db):
    with zipfile.ZipFile(db.inbox / "a.zip", "w") as archive:
        for name in ("it's\\?%_10.csv", "it's\\?%_9.csv"):
            archive.writestr(name, f"k,v\n1,{name[-6:-4]}\n")
    db.spec(**MERGE)
    db.apply()
    assert shown(db) == [(1, "10")]


def test_mappings_that_share_it_can_be_destroyed_one_by_one(db):
    expected = load_two_files(db)
    db.write("later/fix.csv", "k,v\n1,fixed\n")
    db.declare({"t": MERGE | {"files": "*.csv"}, "fixes": MERGE | {"files": "later/*", "table": "t"}})
    db.apply()
    assert shown(db)[0] == (1, "fixed")
    db.run("destroy", "fixes", "--auto-approve")
    assert shown(db) == expected


def test_what_others_do_to_it_is_found_and_mended_without_the_files(db):
    expected = load_two_files(db)
    db.spec(**MERGE | {"on_missing": "keep"})
    db.remove("dump_9.csv")
    for tampering, kind, flags in (
        ("DROP TABLE t", "missing_table", []),
        ("DELETE FROM t", "rows_missing", []),
        ("ALTER TABLE t DROP v", "missing_column", []),
        ("DELETE FROM t WHERE k = 1", "rows_missing", ["--repair"]),
        ("INSERT INTO t (k) VALUES (7)", "rows_added", ["--repair"]),
        ("UPDATE t SET k = 8 WHERE k = 2", "values_changed", ["--repair"]),
        ("UPDATE t SET v = 'edited'", "values_changed", ["--repair", "--deep"]),
    ):
        db.query(tampering)
        assert findings(db, *flags[1:]) == [kind], tampering
        applied = db.apply(*flags)
        assert (applied.actions, shown(db)) == ([], expected), tampering
        assert "merge the loaded rows again" in applied.json["mappings"][0]["schema_changes"][0]
    assert findings(db, "--deep") == []


def test_a_column_may_be_widened_and_any_other_type_is_put_back(pg):
    settings = MERGE | {"columns": {"k": "integer", "v": "decimal(5,2)"}}
    pg.load("k,v\n1,1.25\n", **settings)
    pg.query("ALTER TABLE t ALTER v TYPE numeric(9,4)")
    pg.load("k,v\n2,2.25\n", "b.csv", **settings)
    assert findings(pg, "--deep") == []
    pg.query("ALTER TABLE t ALTER v TYPE integer; CREATE VIEW mine AS SELECT * FROM t")
    assert findings(pg) == ["column_retyped"]
    pg.apply()
    assert shown(pg, "v::text", "mine") == [("1.25",), ("2.25",)]


def test_it_is_loaded_again_if_the_loaded_rows_are_dropped(db):
    expected = load_two_files(db)
    db.query("DROP TABLE _reconciler_rows_t")
    db.apply()
    assert shown(db) == expected


def test_another_key_type_or_mode_picks_the_rows_again(db):
    db.load("k,v\n9,1\n10,1\n10,2\n", **MERGE)
    for settings, expected in (
        ({"key": "v", "order_by": "k"}, ["10 1", "10 2"]),
        ({"key": "v", "order_by": "k", "columns": {"k": "text", "v": "json"}}, ["10 2", "9 1"]),
        ({"key": [], "mode": "replace"}, ["10 1", "10 2", "9 1"]),
        ({}, ["10 2", "9 1"]),
    ):
        db.spec(**MERGE | settings)
        db.apply()
        assert sorted(f"{k} {v}" for k, v in shown(db)) == expected
        assert findings(db, "--deep") == []


def test_users_indexes_and_constraints_stay_on_the_table_and_fail_only_their_file(db):
    db.load("k,v\n1,a\n", columns=COLUMNS)
    db.spec(**MERGE)
    db.apply()
    db.query("CREATE UNIQUE INDEX mine ON t (v)")
    db.write("b.csv", "k,v\n2,a\n")
    db.write("c.csv", "k,v\n3,c\n3,c\n")
    assert [failed["path"] for failed in db.apply(status=1).json["failed"]] == ["b.csv"]
    assert shown(db) == [(1, "a"), (3, "c")]


def test_a_trigger_that_skips_a_winner_fails_the_file(ws):
    expected = load_two_files(ws)
    ws.query("CREATE TRIGGER skip BEFORE INSERT ON t BEGIN SELECT RAISE(IGNORE); END")
    ws.write("dump_11.csv", "k,v\n1,newer\n")
    assert (ws.apply(status=1).summary["failed"], shown(ws)) == (1, expected)


def test_a_change_of_mode_does_not_wipe_a_column_of_the_users(ws):
    ws.load("k,v\n1,a\n", columns=COLUMNS)
    ws.query("ALTER TABLE t ADD note TEXT DEFAULT 'mine'")
    ws.spec(**MERGE)
    assert '"note" that reconciler did not make' in " ".join(ws.apply(status=1).err.split())
    ws.query("UPDATE t SET note = NULL")
    ws.apply()


def test_a_table_that_someone_put_in_its_place_is_left_alone(ws):
    load_two_files(ws)
    ws.query("DROP TABLE t")
    ws.query("CREATE VIEW t AS SELECT 1 AS theirs")
    assert "not made by reconciler" in ws.apply(status=1).err
    ws.run("destroy", "t", "--auto-approve")
    assert ws.query("SELECT * FROM t") == [(1,)]


class TestAViewOfAnEarlierRelease:
    @staticmethod
    def make(ws):
        """The view goes by the code points of the paths, as it then did, so `dump_9` wins."""
        expected = load_two_files(ws)
        ws.query("DROP TABLE t")
        ws.query("DROP INDEX IF EXISTS _reconciler_key__reconciler_rows_t")
        ws.query(
            "CREATE VIEW t AS SELECT k, v, _file_id, _line FROM ("
            "SELECT r.*, row_number() OVER (PARTITION BY k ORDER BY path DESC) AS n "
            "FROM _reconciler_rows_t AS r JOIN _reconciler_files ON file_id = _file_id) AS ranked WHERE n = 1"
        )
        ws.query("""UPDATE _reconciler_tables SET shape = replace(shape, ',"is_table":true', '')""")
        ws.query("CREATE VIEW mine AS SELECT k, v FROM t")
        return expected

    def test_it_plans_as_unchanged_and_a_repair_puts_it_in_natural_order(self, db):
        expected = self.make(db)
        db.run("plan", "--detailed-exitcode")
        assert (shown(db)[0], findings(db)) == ((1, "old"), ["values_changed"])
        db.apply("--repair")
        assert (shown(db, table="mine"), findings(db, "--deep")) == (expected, [])

    @pytest.mark.parametrize("change", ["add", "delete", "another mode"])
    def test_the_first_write_makes_it_a_table(self, db, change):
        expected = self.make(db)
        if change == "add":
            db.write("dump_11.csv", "k,v,more\n4,added,x\n")
            expected.append((4, "added"))
        elif change == "delete":
            db.remove("dump_9.csv")
            expected.remove((2, "old"))
        else:
            db.spec(columns=COLUMNS)
            expected.insert(1, (1, "old"))
        db.apply("--allow-destroy")
        assert (shown(db, table="mine"), db.warehouse.relations()["t"].lower().split()[-1]) == (expected, "table")
        assert not db.warehouse.has("_reconciler_view_t")

    def test_postgres_keeps_grants_comments_and_materialized_views(self, pg):
        expected = self.make(pg)
        pg.query(
            "CREATE MATERIALIZED VIEW fast AS SELECT k, v FROM t; GRANT SELECT ON t, mine TO pg_monitor;"
            "COMMENT ON VIEW t IS 'it''s'; COMMENT ON COLUMN t.k IS 'the key'"
        )
        pg.apply("--repair")
        pg.query("REFRESH MATERIALIZED VIEW fast")
        assert shown(pg, table="fast") == expected
        assert pg.query(
            "SELECT has_table_privilege('pg_monitor', 't', 'SELECT'),"
            "has_table_privilege('pg_monitor', 'mine', 'SELECT'),"
            "obj_description('t'::regclass), col_description('t'::regclass, 1), pg_get_viewdef('mine') LIKE '%FROM t;'"
        ) == [(True, True, "it's", "the key", True)]
        pg.query("DROP MATERIALIZED VIEW fast; DROP VIEW mine")
        pg.run("destroy", "t", "--auto-approve")
        assert not pg.warehouse.has("t")

    def test_duckdb_keeps_comments(self, duck):
        self.make(duck)
        duck.query("COMMENT ON VIEW t IS 'it''s'")
        duck.apply("--repair")
        assert duck.query("SELECT comment FROM duckdb_tables() WHERE table_name = 't'") == [("it's",)]


class TestChildren:
    TABLES = {  # noqa: RUF012
        "orders": {"root": "orders", "key": "id", "columns": {"id": "integer"}, "extra_columns": "ignore"},
        "lines": {"parent": "orders", "root": "lines", "columns": {"sku": "text"}, "extra_columns": "ignore"},
        "lots": {"parent": "lines", "root": "lots", "columns": {"lot": "text"}},
    }

    @staticmethod
    def write(ws, name, orders):
        lines = {id_: [{"sku": sku, "lots": [{"lot": sku.upper()}]} for sku in skus] for id_, skus in orders.items()}
        ws.write(name, json.dumps({"orders": [{"id": id_, "lines": own} for id_, own in lines.items()]}))

    @staticmethod
    def skus(ws):
        joined = "lines AS l JOIN orders AS o ON (o._file_id, o._row) = (l._file_id, l._parent_row)"
        found = sorted(sku for (sku,) in ws.query(f"SELECT sku FROM {joined}"))
        assert found == sorted(ws.values("sku", "lines")) == sorted(map(str.lower, ws.values("lot", "lots")))
        return "".join(found)

    def test_a_child_without_a_key_shows_the_rows_of_the_winning_parents(self, db):
        db.spec(mode="merge", tables=self.TABLES, on_missing="delete")
        for change, expected in (
            (lambda: self.write(db, "5.json", {1: "ab", 2: "c"}), "abc"),
            (lambda: self.write(db, "10.json", {1: "d", 3: "e"}), "cde"),
            (lambda: self.write(db, "1.json", {2: "f", 4: "g"}), "cdeg"),
            (lambda: db.rename("1.json", "11.json"), "defg"),
            (lambda: db.query("DELETE FROM lines"), "defg"),
            (lambda: db.remove("10.json"), "abfg"),
            (lambda: self.write(db, "11.json", {1: "", 2: ""}), ""),
        ):
            change()
            db.apply("--allow-destroy")
            assert self.skus(db) == expected
        db.run("drift", "--deep", "--detailed-exitcode")
        db.spec(tables=self.TABLES | {"orders": self.TABLES["orders"] | {"key": []}})
        db.apply()
        assert self.skus(db) == "abc"

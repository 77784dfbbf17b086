"""Postgres behind a real PgBouncer in transaction mode, which lends each connection to other clients too."""

from contextlib import closing
from functools import partial

import psycopg
import pytest

import reconciler
from reconciler.errors import LockedError
from tests.targets.warehouses import PostgresWarehouse
from tests.workspace import Workspace

STATE = """
SELECT array(SELECT name || '=' || setting FROM pg_settings WHERE name <> 'application_name' ORDER BY 1),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'),
    (SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema()),
    (SELECT count(*) FROM pg_proc WHERE pronamespace = pg_my_temp_schema()),
    (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors)
"""


@pytest.fixture
def pooled(tmp_path, postgres_server, pools):
    """Its pool has one connection, so whatever it leaves there the next client finds."""
    return Workspace(tmp_path, partial(PostgresWarehouse, server=postgres_server, url=pools["one"]))


@pytest.fixture
def neighbour(pools):
    with closing(psycopg.connect(pools["one"], autocommit=True, prepare_threshold=None)) as connection:
        yield connection
        connection.execute("DISCARD ALL")


def apply_with(ws, meanwhile):
    return reconciler.apply(reconciler.load_project(ws.folder), approve=lambda _: meanwhile() or True)


def test_nothing_is_left_on_the_connection(pooled, neighbour):
    def look():
        assert neighbour.execute(STATE).fetchall() == before

    before = neighbour.execute(STATE).fetchall()
    pooled.write("a.csv", "id\n1\nx\n")
    for kind in ("integer", "float"):
        pooled.spec(columns={"id": kind}, on_bad_row="reject")
        assert apply_with(pooled, look).ok
    assert pooled.values() == [1.0]
    for command in (("rejects",), ("drift", "--deep"), ("destroy", "t", "--auto-approve")):
        pooled.run(*command)
        look()


def test_what_another_client_leaves_on_the_connection_changes_no_row(pooled, neighbour):
    def litter():
        neighbour.execute("SET search_path = public; SET TimeZone = 'Asia/Tokyo'; SET extra_float_digits = -5")
        neighbour.execute("CREATE TEMP TABLE IF NOT EXISTS t (LIKE pg_class)")

    pooled.spec(columns={"id": "decimal(38,0)", "at": "timestamp", "v": "float"})
    for number in (1, 2):
        pooled.write(f"{number}.csv", f"id,at,v\n{number},2024-01-01T00:00:00Z,0.30000000000000004\n")
        assert apply_with(pooled, litter).summary["add"] == 1
    assert pooled.query("SELECT id, at::text FROM t ORDER BY id") == [(n, "2024-01-01 00:00:00+00") for n in (1, 2)]
    assert pooled.query("SELECT to_regclass('public._reconciler_files')") == [(None,)]
    pooled.run("drift", "--deep", "--detailed-exitcode")


def test_of_two_applies_the_one_that_is_overtaken_stops(pooled):
    def overtake():
        with pooled.start("apply", "--auto-approve", "--state", "other/ledger.db") as other:
            assert "1 added" in other.communicate()[0]

    pooled.write("a.csv", "id\n1\n")
    pooled.spec()
    [report] = apply_with(pooled, overtake).mappings
    assert "changed by another apply meanwhile.\nApply again" in report.error
    assert (pooled.apply().summary, pooled.values()) == ({"unchanged": 1}, ["1"])


def test_applies_in_one_process_take_turns_and_a_direct_one_keeps_them_out(pooled, postgres_server):
    def target(url):
        pooled.declare({"t": {}}, targets={"warehouse": pooled.warehouse.spec | {"url": url}})
        options = reconciler.load_project(pooled.folder).spec.targets["warehouse"]
        return closing(options.open(pooled.folder, pooled.folder))

    through_pool = pooled.warehouse.spec["url"]
    for url in (through_pool, postgres_server.url):
        with target(url) as first, target(through_pool) as second:
            with first.lock(), pytest.raises(LockedError), second.lock():
                pass
            with second.lock():
                pass


def test_an_apply_that_another_runner_overtakes_plans_again(pooled):
    class Overtake(reconciler.Progress):
        def begin(self, activity, files, size):
            if activity == "Loading" and not pooled.warehouse.has("b"):
                with pooled.start("apply", "--auto-approve", "--only", "b", "--state", "other/ledger.db") as other:
                    other.communicate()

    pooled.write("1.csv", "id\n1\n")
    pooled.declare({"a": {}, "b": {}})
    options, runtime = reconciler.PlanOptions(only=("a",)), reconciler.Runtime(progress=Overtake())
    result = reconciler.apply(reconciler.load_project(pooled.folder), options=options, runtime=runtime)
    assert (result.ok, result.summary["add"], result.run) == (True, 1, 2)
    assert pooled.values(table="a") == pooled.values(table="b") == ["1"]

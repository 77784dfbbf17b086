"""Real processes, killed, interrupted, raced and starved."""

import itertools
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

import reconciler
from tests.targets.families import TABLES, families, in_jsonl
from tests.targets.postgres_server import postgres_programs, running_postgres
from tests.targets.warehouses import PostgresWarehouse, SqlWarehouse
from tests.workspace import COMMAND, Workspace

pytestmark = pytest.mark.slow

COLUMNS = {"file": "integer", "version": "integer", "n": "integer"}
SIZES = [90_000 if number % 15 == 7 else 200 for number in range(45)]
PATIENT = ("--lock-timeout", "1m")
"""A server takes a moment to notice that its client was killed."""


def write_files(ws, version, numbers):
    for number in numbers:
        ws.write(
            f"{number:02}.csv", "file,version,n\n" + "".join(f"{number},{version},{n}\n" for n in range(SIZES[number]))
        )


def versions_seen(ws):
    """What a reader sees now. Each file must be there whole, and once."""
    if not ws.warehouse.has("t"):
        return set()
    if isinstance(ws.warehouse, SqlWarehouse):
        counts = ws.query("SELECT file, version, count(*), sum(n) FROM t GROUP BY file, version")
    else:
        numbers = defaultdict(list)
        for row in ws.warehouse.rows("t"):
            numbers[int(row["file"]), int(row["version"])].append(int(row["n"]))
        counts = [(*key, len(found), sum(found)) for key, found in numbers.items()]
    assert all((rows, total) == (SIZES[file], sum(range(SIZES[file]))) for file, _, rows, total in counts)
    return {(file, version) for file, version, _, _ in counts}


def until(condition, process):
    while process.poll() is None and not condition():
        time.sleep(0.002)


def runs_started(ws):
    try:
        with closing(sqlite3.connect(f"file:{ws.folder}/state/ledger.db?mode=rw", uri=True)) as ledger:
            return ledger.execute("SELECT count(*) FROM runs").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


def apply_and_kill(ws, delay, *, from_start):
    """Reads the table meanwhile, if it can. Returns whether the kill came in time, and how long the writing lasted."""
    runs = runs_started(ws)
    with ws.start("apply", "--auto-approve", *PATIENT) as process:
        until(lambda: from_start or runs_started(ws) > runs, process)
        start = time.monotonic()
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(until, lambda: not ws.warehouse.is_live or versions_seen(ws) is None, process)
            until(lambda: time.monotonic() - start > delay, process)
            process.kill()
            errors = process.communicate()[1]
            reading.result()
    assert process.returncode in (0, -signal.SIGKILL), errors
    return process.returncode != 0, time.monotonic() - start


@pytest.mark.parametrize("after", ["keep", "delete"])
def test_a_kill_at_any_moment_loses_and_doubles_nothing(tmp_path, request, warehouse, is_brief, after):
    long = request.config.getoption("--long")
    chance, everything = random.Random(None if long else 7), range(len(SIZES))
    kills, duration = 0, None
    for version in itertools.count():
        if version % 3 == 0:
            shutil.rmtree(tmp_path)
            ws, expected = Workspace(tmp_path, warehouse), set()
            ws.spec(columns=COLUMNS, after=after)
        write_files(ws, version, everything)
        before = expected
        expected = {(file, version) for file in everything} | (before if after == "delete" else set())
        for _ in range(2):
            # The first apply is left alone, to time it. Most later kills fall within the writing.
            delay = chance.uniform(0, duration) if duration else 600
            killed, lasted = apply_and_kill(ws, delay, from_start=bool(duration) and chance.random() < 0.15)
            kills, duration = kills + killed, duration or lasted
            if not ws.warehouse.is_atomic:
                continue
            seen = versions_seen(ws)
            assert {file for file, _ in before} <= {file for file, _ in seen}
            assert all((file, version) in seen or (ws.inbox / f"{file:02}.csv").exists() for file in everything)
        ws.apply(*PATIENT)
        assert versions_seen(ws) == expected
        assert len(ws.files()) == (0 if after == "delete" else len(SIZES))
        if kills >= (100 if long else 2 if is_brief else 4):
            break


def test_a_kill_at_any_moment_leaves_no_parent_without_its_children(tmp_path, request, warehouse):
    long = request.config.getoption("--long")
    chance, ws = random.Random(None if long else 7), Workspace(tmp_path, warehouse)
    ws.spec(tables=TABLES)
    kills, duration = 0, None
    for version in itertools.count():
        # Each version has its orders in another sequence, so that its lines fit no other version's.
        files = [chance.sample(range(first, first + 150), 150) for first in range(0, 3000, 150)]
        for number, own in enumerate(files):
            ws.write(f"{number:02}.jsonl", in_jsonl({order: [order, 10_000 + version] for order in own}))
        delay = chance.uniform(0, duration) if duration else 600
        killed, lasted = apply_and_kill(ws, delay, from_start=False)
        kills, duration = kills + killed, duration or lasted
        seen = families(ws, may_have_orphans=killed and not ws.warehouse.commits_tables_together)
        assert all(len(lines) == 2 and lines[0] == order for order, lines in seen.items())
        if kills >= (100 if long else 1):
            break
    ws.apply(*PATIENT)
    assert families(ws) == {order: [order, 10_000 + version] for order in range(3000)}


def test_a_postgres_server_that_dies_in_mid_load_loses_and_doubles_nothing(tmp_path, require):
    require(postgres_programs(), "Postgres")
    copying = "SELECT 1 FROM pg_stat_progress_copy WHERE tuples_processed > 1000"
    with running_postgres() as server:
        # A server that commits lazily forgets in a crash what it has confirmed, and `after` has deleted.
        server.connection().execute("ALTER ROLE test SET synchronous_commit = off")
        ws = Workspace(tmp_path, partial(PostgresWarehouse, server=server))
        ws.spec(columns=COLUMNS, after="delete")
        write_files(ws, 1, range(7))
        ws.apply()
        server.kill()
        server.start()
        write_files(ws, 1, range(7, len(SIZES)))
        with ws.start("apply", "--auto-approve") as process:
            until(lambda: ws.query(copying), process)
            server.kill()
            errors = process.communicate()[1]
        assert (process.returncode, "Traceback" in errors, "apply again" in errors) == (1, False, True), errors
        server.start()
        assert 7 <= len(versions_seen(ws)) < len(SIZES)
        ws.apply()
        assert (versions_seen(ws), ws.files()) == ({(file, 1) for file in range(len(SIZES))}, [])


@pytest.fixture
def feed(ws):
    ws.spec(columns=COLUMNS)
    write_files(ws, 1, range(len(SIZES)))
    return {(file, 1) for file in range(len(SIZES))}


def test_a_dropped_table_and_a_kill_after_the_first_commit(ws, feed):
    ws.apply()
    ws.warehouse.drop("t")
    with ws.start("apply", "--auto-approve") as process:
        until(lambda: ws.warehouse.has("t"), process)
        process.kill()
    ws.apply()
    assert versions_seen(ws) == feed


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_what_is_committed_and_says_what_is_left(ws, feed, number):
    ws.write("99.csv", "file,version,n\n" + "99,1,0\n" * 3_000_000)
    with ws.start("apply", "--auto-approve", "--json") as process:
        until(lambda: ws.warehouse.has("t"), process)
        process.send_signal(number)
        out, err = process.communicate()
    result = json.loads(out)
    assert (process.returncode, err, result["interrupted"]) == (1, "", True)
    assert len(result["actions"]) == len(versions_seen(ws)) == 46 - len(result["left"])
    assert ws.run("history", "--json").json["runs"][0]["status"] == "interrupted"


@pytest.mark.parametrize("second_ledger", ["state/ledger.db", "other/ledger.db"])
@pytest.mark.parametrize("patience", ["0s", "2m"])
def test_two_applies_started_together_load_each_file_once(ws, feed, second_ledger, patience):
    ledgers = ("state/ledger.db", second_ledger)
    processes = [
        ws.start("apply", "--auto-approve", "--json", "--state", s, "--lock-timeout", patience) for s in ledgers
    ]
    added = 0
    for process in processes:
        out, err = process.communicate()
        assert process.returncode == 0 or (patience == "0s" and "is locked by" in err), err
        added += json.loads(out)["summary"]["add"] if out else 0
    assert (added, versions_seen(ws)) == (len(SIZES), feed)


@pytest.mark.parametrize("ledger", ["state/ledger.db", "other.db"])
def test_a_lock_names_its_holder(ws, ledger):
    def start_another(plan):
        with ws.start("apply", "--auto-approve", "--state", ledger, "--lock-timeout", "0") as process:
            return f"locked by process {os.getpid()} on" in process.communicate()[1]

    ws.spec()
    assert reconciler.apply(reconciler.load_project(ws.folder), approve=start_another).ok


def test_a_commit_that_slips_past_the_lock_is_caught_by_the_generation(ws):
    ws.load("id\n1\n")
    ws.write("b.csv", "id\n2\n")
    meddle = "UPDATE _reconciler_meta SET generation = 'theirs'"
    result = reconciler.apply(reconciler.load_project(ws.folder), approve=lambda plan: ws.query(meddle) == [])
    assert "another apply" in result.mappings[0].error
    assert ws.values() == ["1"]


def in_own_mounts(ws, require, script):
    """Runs a shell script that may mount over the project's folders without anyone else seeing it."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    probe = shutil.which("unshare") and subprocess.run(
        [*unshare, "mount -t tmpfs none inbox"], cwd=ws.folder, capture_output=True
    )
    require(probe and probe.returncode == 0, "a private mount namespace")
    return subprocess.run([*unshare, script, "sh", *COMMAND], cwd=ws.folder, capture_output=True, text=True)


@pytest.mark.parametrize(("folder", "size"), [("out", "1m"), ("state", "16k")])
def test_a_full_disk_gives_a_clear_error_and_loses_nothing(ws, feed, require, folder, size):
    ws.spec(columns=COLUMNS, after="delete")
    script = f"""mkdir -p {folder} kept; mount -t tmpfs -o size={size} none {folder}
        "$@" apply --auto-approve || echo "status $?"; cp -a {folder}/. kept"""
    shown = in_own_mounts(ws, require, script)
    assert "status 1" in shown.stdout
    assert "space" in shown.stderr
    assert "Traceback" not in shown.stderr
    (ws.folder / "kept").replace(ws.folder / folder)
    ws.apply()
    assert (versions_seen(ws), ws.files()) == (feed, [])


def test_a_read_only_target_gives_a_clear_error(ws, require):
    ws.load("id\n1\n", after="delete")
    ws.write("b.csv", "id\n2\n")
    shown = in_own_mounts(ws, require, 'mount --bind -o ro out out; "$@" apply --auto-approve')
    assert (shown.returncode, "writable" in shown.stderr) == (1, True)
    assert (ws.values(), ws.files()) == (["1"], ["b.csv"])


def test_a_target_locked_by_another_program_gives_a_clear_error(ws):
    ws.load("id\n1\n", after="delete")
    ws.write("b.csv", "id\n2\n")
    with closing(sqlite3.connect(ws.warehouse.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        result = ws.apply(status=1)
    assert "Another program is using it" in result.err
    assert ([entry["path"] for entry in result.json["left"]], ws.files()) == (["b.csv"], ["b.csv"])


@pytest.mark.parametrize("offset", [0, 4096])
def test_a_corrupt_ledger_gives_a_clear_error_and_heals_when_deleted(ws, offset):
    ws.load("id\n1\n")
    ledger = ws.folder / "state/ledger.db"
    ledger.write_bytes(ledger.read_bytes()[:offset] + b"\xff" * 60_000)
    assert "is damaged" in ws.run("apply", "--auto-approve", status=1).err
    ledger.unlink()
    assert ws.apply().summary == {"unchanged": 1}


def test_what_a_newer_release_wrote_is_refused(ws):
    ws.load("id\n1\n")
    with closing(sqlite3.connect(ws.folder / "state/ledger.db", isolation_level=None)) as ledger:
        ledger.execute("INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('reconciler', '999_future')")
    assert "newer release" in ws.run("plan", status=1).err
    ws.query("UPDATE _reconciler_meta SET format_version = 99")
    assert "newer release" in ws.run("plan", "--state", "other.db", status=1).err

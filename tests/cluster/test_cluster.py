"""`apply --cluster` on a real scheduler with two worker processes."""

import hashlib
import os
import re
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import distributed
import pytest
from obstore.store import S3Store

import reconciler
from reconciler.errors import StalePlanError
from reconciler.targets.cluster_tasks import ClusterTask, Overtaken
from tests.cluster.dask_servers import running_cluster
from tests.sources import servers
from tests.sources.serving import PASSWORD, free_port
from tests.sources.web_site import Handler, serving
from tests.targets.families import TABLES, families, in_jsonl, orders
from tests.targets.file_warehouses import CopyFolder, CsvFolderWarehouse, ParquetWarehouse
from tests.targets.warehouses import PostgresWarehouse
from tests.workspace import Workspace, numbered

pytestmark = pytest.mark.slow

TYPED = {"columns": {"id": "integer", "note": {"type": "text", "optional": True}}, "on_bad_row": "reject"}


@pytest.fixture(scope="module")
def lasting(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("dask") / "cluster") as cluster:
        yield cluster


@pytest.fixture
def cluster(lasting):
    """With two live workers, whatever an earlier test has killed."""
    lasting.add_workers(2 - sum(worker.poll() is None for worker in lasting.workers), SECRET=PASSWORD, WHO="worker")
    for file in lasting.folder.glob("task-*"):
        file.unlink()
    return lasting


@pytest.fixture
def warehouse(request):
    if request.param == "postgres":
        return partial(PostgresWarehouse, server=request.getfixturevalue("postgres_server"))
    return {"parquet": ParquetWarehouse, "csv-folder": CsvFolderWarehouse}[request.param]


def rows_of(ws, table="t"):
    paths = {int(receipt["file_id"]): receipt["path"] for receipt in ws.warehouse.receipts()}
    rows = ({**row, "_file_id": paths[int(row["_file_id"])]} for row in ws.warehouse.rows(table))
    return sorted(sorted((name, str(value)) for name, value in row.items() if value is not None) for row in rows)


def outcome_of(applied):
    """But for what names the moment."""
    lists = {name: applied.json[name] for name in ("actions", "failed", "held", "left", "gone")}
    return {name: [entry | {"rejects_file": None} for entry in entries] for name, entries in lists.items()}


@pytest.mark.parametrize("point", ["never", "in-commit", "after-commit"])
def test_s3_to_postgres_gives_the_rows_of_one_process_also_when_a_worker_is_killed(
    tmp_path, cluster, postgres_server, monkeypatch, moto, point
):
    servers.make_bucket(moto, bucket := uuid.uuid4().hex)
    keys = {"endpoint": moto, "access_key_id": "test", "region": "us-east-1"}
    store = S3Store(bucket, **keys, secret_access_key=PASSWORD, client_options={"allow_http": True})
    for n in range(24):
        rows = "".join(f"{n * 1000 + i},row text {n}\n" for i in range(500))
        store.put(f"{n:02}.csv", f"id,note\n{rows}{'x,bad' * (n == 7)}".encode())
    monkeypatch.setenv("SECRET", PASSWORD)
    monkeypatch.setenv("WHO", "coordinator")
    alone, spread = (Workspace(tmp_path / name, partial(PostgresWarehouse, server=postgres_server)) for name in "ab")
    for ws in (alone, spread):
        ws.warehouse.spec["url"] = (
            postgres_server.url.replace(PASSWORD, "${env.SECRET}") + "?application_name=${env.WHO}"
        )
        ws.declare({"t": TYPED}, {"type": "s3", "bucket": bucket, "secret_access_key": "${env.SECRET}", **keys})
    expected, of_dead_workers = alone.apply(), set(cluster.folder.rglob("*.kept"))

    (cluster.folder / f"die-{point}").touch()
    applied = spread.apply("--cluster", cluster.address)
    assert sum(worker.poll() is None for worker in cluster.workers) == (2 if point == "never" else 1)
    assert outcome_of(applied) == outcome_of(expected)
    assert rows_of(spread) == rows_of(alone)
    assert len(rows_of(spread)) == 12_000
    assert spread.run("rejects", "--json").out.count("x,bad") == 1
    assert spread.plan().summary == {"unchanged": 24}
    assert b"07.csv" in cluster.traffic
    assert PASSWORD.encode() not in cluster.traffic
    assert b"row text" not in cluster.traffic
    assert not list(spread.folder.glob("state/downloads/*"))
    if point == "never":
        assert set(cluster.folder.rglob("*.kept")) <= of_dead_workers
        assert len({file.name.split("-")[2] for file in cluster.folder.glob("task-load-*")}) == 2


def test_workers_decrypt_with_their_own_keys_and_keep_nothing(tmp_path, cluster, gpg, monkeypatch):
    ws = Workspace(tmp_path, ParquetWarehouse)
    monkeypatch.setenv("SECRET", PASSWORD)
    for n in range(4):
        ws.write(f"{n}.csv.pgp", gpg.encrypt(f"id,note\n{n},decrypted text\n", by="bank"))
    ws.write("4.csv.pgp", gpg.with_password(gpg.sign("id,note\n4,decrypted text\n"), password=PASSWORD))
    ws.write("5.csv.pgp", gpg.encrypt("id\ndecrypted text\n", by="bank"))
    ws.write("6.csv.pgp", gpg.encrypt("id\n6\n"))
    ws.write("7.csv.pgp", gpg.encrypt("id\n7\n", to="other"))
    ws.spec(columns=TYPED["columns"], decrypt=gpg.settings("bank") | {"password": "${env.SECRET}"})
    failed = ws.apply("--cluster", cluster.address, status=1).json["failed"]
    for entry, words in zip(failed, ("does not suit", "it is not signed", "not in pgp_key"), strict=True):
        assert words in entry["reason"]
    ws.remove("0.csv.pgp")
    ws.write("again.csv.pgp", gpg.encrypt("id,note\n0,decrypted text\n", by="bank"))
    assert ws.apply("--cluster", cluster.address, status=1).actions == [("move", "again.csv.pgp")]
    assert sorted(ws.values()) == [0, 1, 2, 3, 4]
    kept = b"".join(file.read_bytes() for file in cluster.folder.rglob("*") if file.is_file())
    for text in ("decrypted text", PASSWORD, gpg.private["ours"].splitlines()[2]):
        assert text.encode() not in cluster.traffic + kept


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with servers.moto(tmp_path_factory.mktemp("moto")) as (url, _):
        yield url


@pytest.mark.parametrize("warehouse", ["postgres", "parquet", "csv-folder"], indirect=True)
def test_a_history_of_changes_ends_as_it_does_in_one_process(tmp_path, cluster, warehouse):
    def new_files(ws):
        for n in range(12):
            ws.write(f"{n:02}.csv", numbered(n * 100, n * 100 + 30))
        ws.write("lacking.csv", "other\n1\n")

    def changes(ws):
        ws.write("00.csv", numbered(5, 40) + "bad\n")
        ws.append("01.csv", "9001\n")
        ws.rename("02.csv", "moved.csv")
        ws.remove("03.csv")
        ws.write("04.csv", "id\n")
        ws.write("05.csv", numbered(1, 1) + " " * 200 + "\n")
        for n, column in ((6, "one"), (9, "two"), (11, "one")):
            ws.write(f"{n:02}.csv", f"id,{column}\n" + "".join(f"{i},x{n}\n" for i in range(30)))

    alone, spread = Workspace(tmp_path / "a", warehouse), Workspace(tmp_path / "b", warehouse)
    for step in (new_files, changes):
        for ws in (alone, spread):
            ws.spec(**TYPED, on_missing="delete")
            step(ws)
        expected, applied = alone.apply(status=1), spread.apply("--cluster", cluster.address, status=1)
        assert outcome_of(applied) == outcome_of(expected)
        assert rows_of(spread) == rows_of(alone)
    assert applied.summary == {
        "replace": 4,
        "extend": 1,
        "move": 1,
        "delete": 1,
        "unchanged": 3,
        "held": 2,
        "failed": 1,
    }
    assert spread.plan(status=1).summary == alone.plan(status=1).summary


@pytest.mark.parametrize("warehouse", ["postgres", "parquet", "csv-folder"], indirect=True)
def test_several_tables_get_the_rows_of_one_process(tmp_path, cluster, warehouse):
    def new_files(ws):
        for n in range(8):
            ws.write(f"{n}.jsonl", in_jsonl(orders(range(n * 100, n * 100 + 20))))

    def changes(ws):
        ws.write("0.jsonl", in_jsonl(orders(range(5, 25)) | {30: [1, "bad"]}))
        ws.append("1.jsonl", in_jsonl(orders([900])))
        ws.rename("2.jsonl", "moved.jsonl")
        ws.remove("3.jsonl")
        ws.write("8.jsonl", '{"id": 901, "lines": [{"qty": 1, "colour": "red"}]}\n')

    alone, spread = Workspace(tmp_path / "a", warehouse), Workspace(tmp_path / "b", warehouse)
    for step in (new_files, changes):
        for ws in (alone, spread):
            ws.spec(tables=TABLES, on_bad_row="reject", on_missing="delete")
            step(ws)
        assert outcome_of(spread.apply("--cluster", cluster.address)) == outcome_of(alone.apply())
        assert [rows_of(spread, table) for table in TABLES] == [rows_of(alone, table) for table in TABLES]
    assert len(families(spread)) == 142


def test_workers_hold_files_to_their_sidecars(pg, cluster):
    for n in range(4):
        pg.write(f"{n}.csv", text := numbered(n * 10, n * 10 + 1))
        pg.write(f"{n}.csv.md5", hashlib.md5(text.encode() * (n != 1)).hexdigest())
        pg.write(f"{n}.csv.ctl", "3" if n == 2 else "2")
    pg.spec(checks={"checksum_file": "${FILE}.md5", "control": {"file": "${FILE}.ctl", "line": r"(?P<rows>\d+)"}})
    failed = pg.apply("--cluster", cluster.address, status=1).json["failed"]
    assert (sorted(fault["path"] for fault in failed), pg.values()) == (["1.csv", "2.csv"], ["0", "1", "30", "31"])


def test_tasks_that_commit_side_by_side_merge_the_same_keys(pg, cluster):
    def write(numbers, first_key):
        for n in numbers:
            pg.write(f"d_{n}.csv", "id,n\n" + "".join(f"{key},{n}\n" for key in range(first_key, 200 - n)))

    pg.spec(mode="merge", key="id", columns={"id": "integer", "n": "integer"})
    write(range(24), 0)
    pg.apply("--cluster", cluster.address)
    assert sorted(pg.rows()) == [(key, min(23, 199 - key)) for key in range(200)]
    write(range(8, 24), 20)
    pg.apply("--cluster", cluster.address)
    assert sorted(pg.rows()) == [(key, 7 if key < 20 else min(23, 199 - key)) for key in range(200)]


@pytest.mark.parametrize("warehouse", ["postgres", "parquet"], indirect=True)
def test_the_coordinator_fetches_nothing_for_a_check_a_reload_or_a_change_of_type(
    tmp_path, cluster, warehouse, monkeypatch
):
    monkeypatch.setenv("WHO", "coordinator")
    alone, spread = Workspace(tmp_path / "a", warehouse), Workspace(tmp_path / "b", warehouse)

    def apply(*flags, kind="text", status=0):
        source = site.spec | {"headers": {"X-Who": "${env.WHO}"}}
        for ws in (alone, spread):
            ws.declare({"t": {"files": [f"{n}.csv" for n in range(6)], "columns": {"id": kind}}}, source)
        expected = alone.apply(*flags, status=status)
        site.requests.clear()
        applied = spread.apply(*flags, "--cluster", cluster.address, status=status)
        assert {request.headers["X-Who"] for request in site.requests} == {"worker"}
        assert (outcome_of(applied), applied.notes) == (outcome_of(expected), expected.notes)
        assert rows_of(spread) == rows_of(alone)
        return applied.summary

    with serving() as site:
        for n in range(5):
            site.put(f"{n}.csv", numbered(n * 100, n * 100 + 29).encode())
        assert apply("--check") == {"add": 5}
        site.put("0.csv", b"id\n1\n")
        assert apply(status=1) == {"held": 1, "unchanged": 4}
        site.put("0.csv", (numbered(0, 28) + "x\n").encode())
        assert apply("--initialize") == {"replace": 5}
        assert apply(kind="integer", status=1) == {"failed": 1}
        site.put("0.csv", numbered(0, 29).encode())
        assert apply(kind="integer") == {"replace": 5}
    assert len(rows_of(spread)) == 150


@pytest.mark.parametrize("is_spread", [False, True])
def test_a_url_that_never_answers_alike_is_downloaded_once_for_all_who_read_it(
    tmp_path, cluster, monkeypatch, is_spread
):
    monkeypatch.setenv("SECRET", PASSWORD)
    ws, files = Workspace(tmp_path, ParquetWarehouse), [f"{n}.csv?key=${{env.SECRET}}" for n in range(8)]
    # More than a worker lends at a time.
    padding = " " * 100_000 + "\n"
    with serving(None) as site:
        ws.declare({"t": {"files": files, "success_dir": "done"}, "u": {"files": files}}, site.spec)
        for first, flags in ((0, []), (100, ["--initialize", "--check"])):
            sent = [numbered(n, n) + padding * (90 * (n == 100)) for n in range(first, first + 8)]
            site.requests, site.script = [], [partial(Handler.reply, status=200, content=s.encode()) for s in sent]
            ws.apply(*flags, *["--cluster", cluster.address] * is_spread)
            assert len(site.requests) == 8
            assert ws.values() == ws.values(table="u")
            assert sorted(map(int, ws.values())) == list(range(first, first + 8))
            assert set(sent) <= {file.read_text() for file in (ws.folder / "done").iterdir()}
    assert PASSWORD.encode() not in cluster.traffic


def test_a_download_is_made_again_when_the_worker_that_has_it_dies(tmp_path, cluster):
    ws = Workspace(tmp_path, ParquetWarehouse)
    with serving() as site:
        for n in range(8):
            site.put(f"{n}.csv", numbered(n, n).encode())
        ws.declare({"t": {"files": list(site.files), "success_dir": "done", **TYPED}}, site.spec)
        (cluster.folder / "die-in-commit").touch()
        assert ws.apply("--initialize", "--cluster", cluster.address).summary == {"add": 8}
        assert not (cluster.folder / "die-in-commit").exists()
        assert (ws.values(), ws.files("done")) == (list(range(8)), list(site.files))


@pytest.mark.parametrize("flags", [[], ["--initialize"]])
def test_a_fault_of_a_workers_machine_is_a_clear_error(tmp_path, cluster, monkeypatch, flags):
    monkeypatch.setenv("SECRET", PASSWORD)
    ws = Workspace(tmp_path, ParquetWarehouse)
    ws.load(numbered(1, 2), "huge.csv", **TYPED, exclude=["${env.SECRET}"])
    ws.write("huge.csv", numbered(3, 4))
    failed = ws.run("apply", "--auto-approve", *flags, "--cluster", cluster.address, status=1)
    assert re.search(r"the worker tcp://127.0.0.1:\d+ failed: .*No space left on device", failed.err)
    assert PASSWORD.encode() not in failed.err.encode() + cluster.traffic
    assert ws.values() == [1, 2]


def test_the_downloads_that_a_killed_coordinator_left_on_workers_go_in_time(tmp_path, cluster):
    with distributed.Client(cluster.address, set_as_default=False) as client:
        folder = Path(client.run(lambda dask_worker: dask_worker.local_directory).popitem()[1])
    for name in ("old", "running"):
        (folder / "reconciler" / name / "downloads").mkdir(parents=True)
    os.utime(folder / "reconciler" / "old", (0, 0))
    ws = Workspace(tmp_path, ParquetWarehouse)
    ws.spec()
    ws.apply("--cluster", cluster.address)
    assert not (folder / "reconciler" / "old").exists()
    assert (folder / "reconciler" / "running").exists()


@pytest.mark.parametrize("warehouse", ["postgres", "parquet"], indirect=True)
@pytest.mark.parametrize("point", ["in-commit", "after-commit"])
def test_a_full_reload_commits_once_when_its_worker_is_killed(tmp_path, cluster, warehouse, point):
    ws = Workspace(tmp_path, warehouse)
    ws.load(numbered(1, 2), **TYPED)
    ws.write("a.csv", numbered(3, 5))
    ws.write("b.csv", numbered(6, 6))
    (cluster.folder / f"die-{point}").touch()
    applied = ws.apply("--initialize", "--cluster", cluster.address)
    assert not (cluster.folder / f"die-{point}").exists()
    assert [(entry["path"], entry["rows"]) for entry in applied.json["actions"]] == [("a.csv", 3), ("b.csv", 1)]
    assert (ws.values(), ws.plan().summary) == ([3, 4, 5, 6], {"unchanged": 2})


@pytest.mark.parametrize("point", ["in-commit", "after-commit"])
def test_copies_are_made_once_when_a_worker_is_killed(tmp_path, cluster, point):
    ws, files = Workspace(tmp_path, CopyFolder), {f"{n % 3}/{n}.txt": f"file {n}" for n in range(20)}
    for path, text in files.items():
        ws.write(path, text)
    ws.spec(after="delete")
    (cluster.folder / f"die-{point}").touch()
    assert ws.apply("--cluster", cluster.address).summary == {"add": 20}
    assert not (cluster.folder / f"die-{point}").exists()
    assert (ws.warehouse.copies(), ws.files(), len(ws.warehouse.receipts())) == (files, [], 20)


@pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_workers_let_go_when_their_coordinator_ends_in_mid_load(tmp_path, cluster, warehouse, number):
    ws = Workspace(tmp_path, warehouse)
    ws.load(numbered(1, 2), "endless.csv", **TYPED)
    ws.write("endless.csv", numbered(3, 4))
    (busy := cluster.folder / "busy").unlink(missing_ok=True)
    with ws.start("apply", "--auto-approve", "--cluster", cluster.address) as process:
        cluster.wait_until(busy.exists)
        process.send_signal(number)
        process.communicate()
    assert ws.values() == [1, 2]
    assert ws.apply("--cluster", cluster.address, "--lock-timeout", "30s").summary == {"replace": 1}
    assert ws.values() == [3, 4]


def test_a_file_that_kills_workers_fails_alone(tmp_path):
    ws = Workspace(tmp_path, ParquetWarehouse)
    ws.load(numbered(0, 0), **TYPED)
    for n in range(1, 24):
        ws.write(f"{n:02}.csv" if n < 23 else "deadly.csv", numbered(n, n))
    with running_cluster(tmp_path / "cluster", DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="0") as cluster:
        cluster.add_workers(4)
        [failed] = ws.apply("--cluster", cluster.address, status=1).json["failed"]
    assert (failed["path"], failed["reason"]) == ("deadly.csv", "workers kept dying while they read it.")
    assert sorted(ws.values()) == list(range(23))


def test_workers_use_the_coordinators_item_lists(tmp_path, cluster):
    ws = Workspace(tmp_path, ParquetWarehouse)
    ws.write("a.csv", numbered(1, 1))
    ws.write("b.csv", numbered(2, 2))
    once = ["sh", "-c", "mkdir asked && echo a && echo b"]
    ws.spec(items={"command": once}, files="${ITEM}.csv", columns={"id": "integer", "item": {"value": "${ITEM}"}})
    ws.apply("--cluster", cluster.address)
    assert ws.rows() == [(1, "a"), (2, "b")]


def test_workers_read_included_files_and_need_no_secret_of_another_mapping(tmp_path, cluster):
    ws = Workspace(tmp_path, ParquetWarehouse)
    ws.write("a.csv", "id\n1\n")
    ws.declare({"other": {"mask_key": "${env.NOT_SET}"}}, include="../shared/*.yaml")
    (tmp_path / "shared").mkdir()
    mapping = "mappings: {'${each}': {for_each: [t], source: inbox, target: warehouse, settle: 0}}"
    (tmp_path / "shared/feeds.yaml").write_text(mapping)
    ws.apply("--only", "t", "--cluster", cluster.address)
    assert ws.values() == ["1"]


def test_a_worker_that_lacks_a_variable_or_has_other_settings_says_so(tmp_path, cluster, monkeypatch):
    ws = Workspace(tmp_path, ParquetWarehouse)
    ws.write("a.csv", numbered(1, 2))
    for name, cause in (("ONLY_HERE", "cannot read the project"), ("WHO", "has other settings")):
        monkeypatch.setenv(name, "coordinator")
        ws.spec(columns={"id": "integer", "who": {"value": f"${{env.{name}}}"}})
        assert cause in ws.apply("--cluster", cluster.address, status=1).err
        assert ws.rows() == []


def test_variables_reach_the_workers_or_are_refused(tmp_path, cluster):
    ws, flags = Workspace(tmp_path, ParquetWarehouse), ["--cluster", cluster.address]
    with serving() as site:
        site.put("a.csv", numbered(1, 1).encode())
        mapping = {"files": "a.csv", "columns": {"stage": {"value": "${var.stage}"}}}
        source = site.spec | {"headers": {"X-Region": "${var.region}"}}
        ws.declare({"t": mapping}, source, variables={"region": "europe", "stage": "dev"})
        assert '"region" is part of' in ws.apply(*flags, "--var", "region=asia", status=1).err
        assert not site.requests
        ws.apply(*flags, "--var", "stage=europe")
    assert ws.values("stage") == ["europe"]


def test_a_worker_that_joins_after_all_have_died_takes_their_downloads_over(tmp_path):
    ws = Workspace(tmp_path / "project", ParquetWarehouse)
    with running_cluster(tmp_path / "cluster") as cluster, serving() as site, ThreadPoolExecutor() as thread:
        site.put("a.csv", numbered(1, 2).encode())
        ws.declare({"t": {"files": "a.csv", **TYPED}}, site.spec)
        cluster.add_workers(1)
        (cluster.folder / "die-in-commit").touch()
        thread.submit(lambda: cluster.workers[0].wait(120) and cluster.add_workers(1))
        assert ws.apply("--cluster", cluster.address).summary == {"add": 1}
        assert (len(cluster.workers), ws.values()) == (2, [1, 2])


def test_workers_that_see_another_folder_load_nothing(tmp_path):
    here, there = (Workspace(tmp_path / name, ParquetWarehouse) for name in ("here", "there"))
    for ws in (here, there):
        ws.spec()
    here.write("a.csv", numbered(1, 2))
    with running_cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers(1, RECONCILER_PROJECT=str(there.folder))
        assert "storage that every worker shares" in here.apply("--cluster", cluster.address, status=1).err
        there.write("a.csv", numbered(1, 2))
        assert "every worker reaches the very same place" in here.apply("--cluster", cluster.address, status=1).err
        assert there.rows() == []
        there.apply()
        assert "every worker reaches the very same place" in here.apply("--cluster", cluster.address, status=1).err
    assert here.rows() == []


def test_local_starts_a_cluster_and_shows_none_of_dasks_warnings(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__ADMIN__LARGE_GRAPH_WARNING_THRESHOLD", "1 B")
    ws = Workspace(tmp_path, ParquetWarehouse)
    for n in range(4):
        ws.write(f"{n}.csv", numbered(n, n))
    ws.spec(columns={"id": "integer"})
    with ws.start("apply", "--auto-approve", "--cluster", "local") as process:
        out, err = process.communicate()
    # On a busy machine, the apply lasts long enough to show its progress.
    assert (process.returncode, re.sub(r"\w+: \d of 4 files.*\n", "", err)) == (0, "")
    assert "4 added" in out
    assert ws.values() == [0, 1, 2, 3]


def test_a_target_that_cannot_be_shared_is_refused_with_the_reason(ws):
    ws.write("a.csv", numbered(1, 2))
    ws.spec()
    assert "only one process can write to" in ws.apply("--cluster", "local", status=1).err
    assert ws.rows() == []


def test_an_address_with_no_scheduler_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("reconciler.limits.SCHEDULER_SILENCE", 0.2)
    ws = Workspace(tmp_path, ParquetWarehouse)
    ws.spec()
    assert "cannot reach a Dask scheduler" in ws.apply("--cluster", f"tcp://127.0.0.1:{free_port()}", status=1).err


@pytest.mark.parametrize("warehouse", ["postgres", "parquet"], indirect=True)
def test_a_second_run_of_a_task_cannot_commit_nor_can_a_worker_after_another_apply(tmp_path, warehouse):
    ws = Workspace(tmp_path, warehouse)
    ws.load(numbered(1, 2))
    options = reconciler.load_project(tmp_path).spec.targets["warehouse"]
    first, second = (options.open(tmp_path, tmp_path) for _ in range(2))
    [receipt] = first.receipts([1])
    task = ClusterTask(first.read_state((), None).generation, 0, (1,), {1: receipt.loaded_at}, False, nullcontext)

    def commit(transaction, loaded_at):
        transaction.record([receipt._replace(loaded_at=loaded_at)])
        transaction.commit()

    one, two, three = (f"2099-01-0{day}T00:00:00.000000Z" for day in (1, 2, 3))
    commit(first.begin_task(task, 0), one)
    with pytest.raises(Overtaken):
        commit(second.begin_task(task, 0), two)

    late = second.begin_task(ClusterTask(task.apply_id, 0, (1,), {1: one}, False, nullcontext), 0)
    ws.write("b.csv", numbered(3, 3))
    ws.apply()
    with pytest.raises(StalePlanError):
        commit(late, three)
    late.rollback()
    assert [receipt.loaded_at for receipt in first.receipts([1])] == [one]
    first.close()
    second.close()


def test_ctrl_c_on_a_terminal_stops_a_local_cluster_without_a_traceback(tmp_path):
    ws = Workspace(tmp_path, ParquetWarehouse)
    ws.write("a.csv", numbered(1, 2))
    ws.spec(settle="1h")
    with ws.start("apply", "--auto-approve", "--cluster", "local", start_new_session=True) as process:
        assert "must hold still" in process.stderr.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate()[1] == "Error: interrupted.\n"


@pytest.mark.parametrize("warehouse", ["parquet"], indirect=True)
def test_workers_follow_overrides_a_renamed_column_and_the_project(tmp_path, cluster, warehouse):
    ws = Workspace(tmp_path, warehouse)
    ws.load("n\n1\n", columns={"n": "integer"}), ws.remove("a.csv")
    ws.write("b.csv", "n\n2\n"), ws.write("c.csv", "title\nn\n3\n")
    overrides = [{"files": "c*", "format": {"type": "csv", "skip_rows": 1}}]
    ws.declare(
        {"t": {"columns": {"id": {"type": "integer", "renamed_from": "n"}}, "overrides": overrides}}, project="p"
    )
    ws.apply("--cluster", cluster.address)
    assert ws.rows() == [(1,), (2,), (3,)]
    assert {receipt["project"] for receipt in ws.warehouse.receipts()} == {"p"}
    ws.run("plan", "--detailed-exitcode")

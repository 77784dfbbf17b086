"""What is particular to MySQL, on a MariaDB whose own settings are lax."""

import json
import os
import shutil
import signal
import socket
import threading
from contextlib import closing, contextmanager, suppress
from functools import partial

import pytest
import trustme

from tests.reading.test_covid import SPEC, expected_totals
from tests.service.running import eventually
from tests.sources.serving import PASSWORD
from tests.targets.families import TABLES, in_jsonl
from tests.targets.mariadb_server import MysqlWarehouse, running_mariadb
from tests.workspace import Workspace

ID = {"id": "integer"}


def findings(ws, *flags):
    return [
        finding["kind"]
        for finding in ws.run("drift", "--json", *flags, status=None).json["findings"]
        if finding["is_drift"]
    ]


def own_tables(ws):
    return {name for name in ws.warehouse.relations() if not name.startswith("_reconciler_") or "scratch" in name}


@contextmanager
def setting(ws, name, value):
    [(before,)] = ws.query(f"SELECT @@GLOBAL.{name}")
    ws.query(f"SET GLOBAL {name} = %s", value)
    try:
        yield
    finally:
        ws.query(f"SET GLOBAL {name} = %s", before)


@pytest.mark.parametrize("local_infile", [1, 0])
def test_a_row_that_the_server_would_change_or_skip_fails_its_file_alone(my, local_infile):
    columns = {"id": "integer", "text": "text", "ratio": "float"}
    odd = "NULL \\N \\ ' \" \0 %s ? é🙂\r\n"
    good = 'id,text,ratio\n1,"{}",0.1\n2,"",1e-300\n3,,\n'.format(odd.replace('"', '""'))
    with setting(my, "local_infile", local_infile), setting(my, "sql_mode", ""):
        assert my.load(good, columns=columns) == [(1, odd, 0.1), (2, "", 1e-300), (3, None, None)]
        my.query("ALTER TABLE t MODIFY id BIGINT NOT NULL UNIQUE, ADD CHECK (ratio < 5), ADD short VARCHAR(1)")
        my.query("CREATE TRIGGER cut BEFORE INSERT ON t FOR EACH ROW SET NEW.short = NEW.text")
        for name, row in {"twice": "1,a,1", "null": ",a,1", "check": "5,a,9", "cut": "6,ab,1", "fine": "7,a,1"}.items():
            my.write(f"{name}.csv", f"id,text,ratio\n{row}\n")
        failed = my.apply(status=1).json["failed"]
    assert sorted(entry["path"] for entry in failed) == ["check.csv", "cut.csv", "null.csv", "twice.csv"]
    assert my.values() == [1, 2, 3, 7]


def test_paths_and_keys_compare_exactly(my):
    keys = ["a", "A", "á", "a ", "x" * 20_000 + "1", "x" * 20_000 + "2"]
    for name, key in zip(["a", "A", "á", "a ", "b", "c"], keys, strict=True):
        my.write(f"{name}/f.csv", f'k,v\n"{key}",old\n')
    my.spec(columns={"k": "text", "v": "text"}, mode="merge", key="k", order_by="v")
    my.apply()
    my.write("z.csv", f"k,v\nA,older\na,Z\n{keys[5]},older\n")
    shutil.rmtree(my.folder / "state")
    assert my.apply().summary == {"add": 1, "unchanged": 6}
    assert dict(my.rows()) == dict.fromkeys(keys, "old") | {"A": "older", keys[5]: "older"}
    assert findings(my, "--deep") == []


def test_a_column_that_turns_up_late_joins_the_same_transaction(my):
    lines = [json.dumps({"id": number, "pad": "x" * 3000}) + "\n" for number in range(4000)]
    late = '{"id": 4000, "late": "y"}\n'
    my.load('{"id": -1}\n', "a.jsonl", columns=ID)
    my.write("a.jsonl", "".join([*lines, late, *lines[:1500], '{"id": "bad"}\n']))
    my.apply(status=1)
    assert (my.rows(), own_tables(my)) == ([(-1,)], {"t"})
    my.write("a.jsonl", "".join([*lines, late]))
    my.apply()
    assert my.query("SELECT count(*), count(DISTINCT id), count(pad), max(late) FROM t") == [(4001, 4001, 4000, "y")]


def test_a_kill_in_mid_load_leaves_what_the_next_plan_and_apply_take_in_stride(my):
    my.write("a.csv", "id\n1\n")
    my.spec(table="other", columns=ID)
    my.apply()
    my.run("destroy", "t", "--auto-approve")
    my.spec(columns=ID)
    # The load gets as far as its receipt, and waits there.
    with closing(my.warehouse.server.connect()) as other, other.cursor() as cursor:
        cursor.execute(f"LOCK TABLES {my.warehouse.database}._reconciler_files READ")
        with my.start("apply", "--auto-approve", "--lock-timeout", "1m") as process:
            waiting = "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE '%lock%'"
            eventually(lambda: my.query(waiting))
            process.kill()
    assert (own_tables(my), my.rows(), my.plan().summary) == ({"t"}, [], {"add": 1})
    my.apply("--lock-timeout", "1m")
    assert my.values() == [1]


def indexed_columns(ws):
    query = "SELECT column_name FROM information_schema.statistics WHERE table_schema = DATABASE() AND table_name = 't'"
    return [name for (name,) in ws.query(query)]


def test_a_new_table_gets_its_index_after_its_rows(my):
    my.load("id\n1\n", columns=ID)
    assert indexed_columns(my) == ["_file_id"]
    # This is what a kill leaves, before and after the index is built.
    my.query("DROP INDEX _reconciler_file_id_t_1 ON t")
    for _ in range(2):
        my.query("INSERT INTO _reconciler_journal VALUES ('unindexed', 't')")
        assert (my.apply().summary, indexed_columns(my)) == ({"unchanged": 1}, ["_file_id"])


def test_a_dropped_table_is_filled_again_in_one_transaction(my):
    my.write("b.csv", "id\n2\n")
    my.load("id\n1\n", columns=ID)
    my.query("DROP TABLE t")
    my.write("a.csv", "id,pad\n" + f"1,{'x' * 3000}\n" * 4000)
    my.apply("--initialize")
    assert (my.query("SELECT count(*), sum(id) FROM t"), indexed_columns(my)) == ([(4001, 4002)], ["_file_id"])


def test_a_change_of_type_keeps_what_the_user_added(my):
    my.load("id,ok\n1,true\n", columns={"id": "integer", "ok": "boolean"})
    my.remove("a.csv")
    my.query("ALTER TABLE t MODIFY id BIGINT NOT NULL COMMENT 'theirs', ADD INDEX mine (id)")
    my.query("CREATE VIEW v AS SELECT id, ok FROM t")
    my.query("CREATE TABLE child (id BIGINT, FOREIGN KEY (id) REFERENCES t (id))")
    my.spec(columns={"id": "decimal(22,2)", "ok": "text"})
    assert "would lose the foreign key" in my.run("apply", "--auto-approve", status=1).err
    my.query("DROP TABLE child")
    my.apply()
    assert [tuple(map(str, row)) for row in my.query("SELECT * FROM v")] == [("1.00", "true")]
    definition = my.query("SHOW CREATE TABLE t")[0][1]
    assert ("NOT NULL COMMENT 'theirs'" in definition, 'KEY "mine"' in definition) == (True, True)


def test_a_column_that_someone_narrowed_is_found_and_repaired(my):
    my.load("v\n1.25\n", columns={"v": "decimal(5,2)"})
    my.query("ALTER TABLE t MODIFY v DECIMAL(9,3)")
    assert findings(my, "--deep") == []
    my.query("ALTER TABLE t MODIFY v DECIMAL(5,1)")
    assert "column_retyped" in findings(my)
    my.apply("--repair")
    assert list(map(str, my.values("v"))) == ["1.25"]


def test_a_table_without_transactions_is_refused(my):
    my.load("id\n1\n", columns=ID)
    my.query("ALTER TABLE t ENGINE = MyISAM")
    my.write("a.csv", "id\n2\n")
    assert ("ENGINE = InnoDB" in my.run("apply", "--auto-approve", status=1).err, my.values()) == (True, [1])


def test_a_query_only_reads(my):
    my.load("id\n1\n", columns=ID)
    my.write("1.csv", "id\n2\n")

    def plan(query, status):
        my.spec(table="u", files="${ITEM}.csv", items={"target": "warehouse", "query": query}, columns=ID)
        return my.plan(status=status)

    assert plan("WITH w AS (SELECT id FROM `t` WHERE \"a\" = 'a') SELECT * FROM w;", 0).actions == [("add", "1.csv")]
    for query in ("DELETE FROM t", "DROP TABLE t", f"SELECT 1 INTO OUTFILE '{my.folder}/written'"):
        plan(query, 1)
    assert (my.values(), (my.folder / "written").exists()) == ([1], False)


def test_a_frozen_server_is_cut_off_and_a_slow_statement_is_not(my):
    my.load("id\n1\n", columns=ID)
    my.query("CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW SET @slept = SLEEP(2)")
    my.write("b.csv", "id\n2\n")
    my.apply("--stall-timeout", "0.5s")
    my.write("c.csv", "id\n3\n")
    with my.start("apply", "--auto-approve", "--stall-timeout", "0.5s") as process:
        eventually(lambda: my.query("SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"))
        os.kill(my.warehouse.server.pid, signal.SIGSTOP)
        try:
            errors = process.communicate(timeout=60)[1]
        finally:
            os.kill(my.warehouse.server.pid, signal.SIGCONT)
    assert (process.returncode, "made no progress" in errors) == (1, True), errors
    my.apply("--lock-timeout", "1m")
    assert my.values() == [1, 2, 3]


@contextmanager
def asking_for(file, port, *, at):
    """A proxy that asks for a file after each statement with `at` in it. Yields its port, and all that it is sent."""
    sent, request = bytearray(), b"\xfb" + bytes(file)

    def forward(client, server):
        with suppress(OSError):
            while data := client.recv(1 << 16):
                sent.extend(data)
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def serve():
        with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
            threading.Thread(target=forward, args=(client, server), daemon=True).start()
            seen = 0
            while data := server.recv(1 << 16):
                is_due, seen = at in sent[seen:], len(sent)
                client.sendall(len(request).to_bytes(3, "little") + b"\1" + request if is_due else data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield listener.getsockname()[1], sent
        thread.join(30)


@pytest.mark.parametrize(("statement", "status"), [(b"LOAD DATA", 0), (b"SELECT GET_LOCK", 1)])
def test_the_server_gets_no_file_that_it_asks_for(my, statement, status):
    (secret := my.folder / "secret").write_text("424242,1,1\n")
    my.write("a.csv", "id\n1\n")
    with asking_for(secret, port := my.warehouse.server.port, at=statement) as (proxy, sent):
        my.warehouse.spec["url"] = my.warehouse.spec["url"].replace(f":{port}/", f":{proxy}/")
        my.spec(columns=ID)
        shown = my.run("apply", "--auto-approve", status=status)
    assert (statement in sent, b"424242" in sent) == (True, False)
    assert "asked for a file" in shown.err if status else my.values() == [1]


def test_tls_is_verified(my, tmp_path):
    def error_with(ws, **settings):
        ws.warehouse.spec |= settings
        ws.spec(columns=ID)
        shown = ws.run("plan", status=1)
        assert PASSWORD not in shown.out + shown.err
        return shown.err

    assert "offers no TLS" in error_with(my, tls=True)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := str(tmp_path / "own.pem"))
    with running_mariadb(f"--ssl-cert={pem}", f"--ssl-key={pem}") as server:
        ws = Workspace(tmp_path / "tls", partial(MysqlWarehouse, server=server))
        url = ws.warehouse.spec["url"]
        # This user has only the rights that the manual names.
        rights = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX, CREATE TEMPORARY TABLES"
        ws.query(f"GRANT {rights} ON {ws.warehouse.database}.* TO own@'127.0.0.1' IDENTIFIED BY 'é@/' REQUIRE SSL")
        assert "is not trusted" in error_with(ws, tls=True)
        assert "mismatch" in error_with(ws, ca_file=ca_file, url=url.replace("127.0.0.1", "localhost"))
        ws.warehouse.spec["url"] = url.replace(f"test:{PASSWORD}", "own:é%40%2F")
        assert ws.load("id\n1\n", columns=ID) == [(1,)]
        assert ws.load("id\n2\n", "b.csv", columns={"id": "text"}, mode="merge", key="id") == [("1",), ("2",)]


def test_the_covid_corpus_and_its_corrections_as_the_client_reads_them(my, corpus):
    covid = corpus / "covid-jhu"
    my.write_spec(SPEC.replace("{type: sqlite, path: out/warehouse.db}", json.dumps(my.warehouse.spec)))
    for folders in (("daily", "as-first-published"), ("daily",)):
        for file in (file for folder in folders for file in (covid / folder).iterdir()):
            shutil.copyfile(file, my.inbox / file.name)
        summary = my.apply().summary
    totals = my.warehouse.read_with_client(
        "SELECT path, count(*), sum(confirmed), sum(deaths), sum(confirmed IS NULL) "
        "FROM daily JOIN _reconciler_files ON file_id = _file_id GROUP BY path ORDER BY path"
    )
    assert summary == {"replace": 3, "unchanged": 9}
    assert totals == [
        tuple(str(value).replace("None", "NULL") for value in row) for row in expected_totals(covid, "daily")
    ]
    assert findings(my, "--deep") == []


def test_child_tables_as_the_client_reads_them(my):
    my.write("b.jsonl", in_jsonl({2: [20]}))
    my.load(in_jsonl({1: [10]}), "a.jsonl", tables=TABLES)
    my.load(in_jsonl({3: [30], 1: [11, 12]}), "a.jsonl", tables=TABLES)
    joined = "orders AS o JOIN `lines` AS l ON (l._file_id, l._parent_row) = (o._file_id, o._row)"
    rows = my.warehouse.read_with_client(f"SELECT id, qty FROM {joined} ORDER BY qty")
    assert rows == [("1", "11"), ("1", "12"), ("2", "20"), ("3", "30")]

"""Postgres as it is run in production: only over TLS, with a client certificate, and publishing all its tables."""

import os
from pathlib import Path
from urllib.parse import urlencode

import psycopg
import pytest
import trustme

from tests.service.running import eventually
from tests.targets.postgres_server import postgres_programs, running_postgres
from tests.targets.warehouses import PostgresWarehouse
from tests.workspace import Workspace

COLUMNS = {"id": "integer", "v": "text"}


@pytest.fixture(scope="module")
def server(require, tmp_path_factory):
    """The tests' own connection was made before TLS was required."""
    require(postgres_programs(), "Postgres")
    folder, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other.pem")
    authority.issue_cert("test").private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    (folder / "client.pem").chmod(0o600)
    with running_postgres() as server:
        run = server.connection().execute
        data = Path(run("SHOW data_directory").fetchone()[0])
        own = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes()
        for name, content in {"server.crt": own, "server.key": own, "ca.crt": authority.cert_pem.bytes()}.items():
            (data / name).write_bytes(content)
            (data / name).chmod(0o600)
            os.chown(data / name, data.stat().st_uid, -1)
        (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 md5 clientcert=verify-ca\n")
        for statement in (
            "ALTER SYSTEM SET ssl = on",
            "ALTER SYSTEM SET ssl_ca_file = 'ca.crt'",
            "SELECT pg_reload_conf()",
        ):
            run(statement)
        eventually(lambda: run("SHOW ssl").fetchone() == ("on",))
        run("CREATE PUBLICATION everything FOR ALL TABLES")
        server.certificates, client = folder, folder / "client.pem"
        server.tls = {"sslmode": "verify-full", "sslrootcert": folder / "ca.pem", "sslcert": client, "sslkey": client}
        yield server


def workspace(folder, server, **tls):
    url = f"{server.url}?{urlencode(server.tls | tls)}"
    return Workspace(folder, lambda folder: PostgresWarehouse(folder, server, url))


@pytest.fixture
def ws(tmp_path, server):
    return workspace(tmp_path, server)


def test_tls_is_verified_both_ways(tmp_path, server):
    for mistake, cause in (
        ({"sslmode": "disable"}, "no encryption"),
        ({"sslrootcert": server.certificates / "other.pem"}, "certificate verify failed"),
        ({"sslcert": tmp_path / "absent"}, "requires a valid client certificate"),
    ):
        ws = workspace(tmp_path, server, **mistake)
        ws.spec()
        result = ws.plan(status=1)
        assert cause in " ".join((result.out + result.err).split())
    assert workspace(tmp_path, server).load("id\n1\n") == [("1",)]


def load(ws, mode):
    ws.write("a.csv", "id,v\n1,a\n2,a\nbad,a\n")
    ws.write("b.csv", "id,v\n3,b\n")
    ws.spec(columns=COLUMNS, on_bad_row="reject", on_missing="delete", max_shrink_percent=100, **mode)
    ws.apply(status=None)
    assert ws.values() == [1, 2, 3]


def correct(ws):
    ws.write("a.csv", "id,v\n1,c\n2,c\n")
    ws.remove("b.csv")
    ws.apply()
    assert ws.rows() == [(1, "c"), (2, "c")]


MODES = pytest.mark.parametrize("mode", [{}, {"mode": "merge", "key": "id"}], ids=["replace", "merge"])


@MODES
def test_published_tables_are_corrected_widened_and_destroyed(ws, mode):
    load(ws, mode)
    correct(ws)
    ws.spec(columns=COLUMNS | {"id": "text"}, **mode)
    ws.apply()
    assert ws.values() == ["1", "2"]
    ws.run("destroy", "t", "--auto-approve")
    assert ws.rows() == []


@MODES
def test_tables_that_were_made_without_a_replica_identity_get_one_but_those_of_others_do_not(ws, mode):
    load(ws, mode)
    ws.query("CREATE TABLE theirs (id int)")
    for (table,) in ws.query("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"):
        ws.query(f"ALTER TABLE {table} REPLICA IDENTITY DEFAULT")
    correct(ws)
    with pytest.raises(psycopg.Error, match="replica identity"):
        ws.query("DELETE FROM theirs")

"""A Postgres server of the tests' own, and a PgBouncer in front of it, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.sources.serving import PASSWORD, free_port


def postgres_programs():
    """Their folder, if Postgres is installed."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def _account_for(folder):
    """Postgres and PgBouncer refuse to run as root."""
    if os.getuid() != 0:
        return {"cwd": folder}
    shutil.chown(folder, "nobody")
    return {"cwd": folder, "user": "nobody"}


class PostgresServer:
    def __init__(self, folder, durable):
        self.port = free_port()
        self.url = f"postgresql://test:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._folder, self._durable, self._connection = folder, durable, None
        self._account = _account_for(folder)
        (folder / "password").write_text(PASSWORD)
        settings = ["-U", "test", "--pwfile=password", "-A", "md5", "-E", "UTF8", "--no-locale", "--no-sync"]
        initdb = [postgres_programs() / "initdb", "-D", "data", *settings]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._account)

    @property
    def pid(self):
        return self._process.pid

    def connection(self):
        """One that all tests share. It gives JSON as text."""
        import psycopg
        from psycopg.types.string import TextLoader

        if self._connection is None or self._connection.closed:
            self._connection = psycopg.connect(
                self.url, autocommit=True, prepare_threshold=None, options="-c TimeZone=UTC"
            )
            self._connection.adapters.register_loader("json", TextLoader)
        return self._connection

    def start(self):
        import psycopg

        log, deadline = self._folder / "log", time.monotonic() + 60
        settings = ["-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        # Autovacuum, at work on the tables of earlier tests, would keep a test's own VACUUM from freeing any space.
        settings += [] if self._durable else ["-F", "-c", "autovacuum=off"]
        with log.open("ab") as output:
            command = [postgres_programs() / "postgres", "-D", "data", *settings]
            self._process = subprocess.Popen(command, stdout=output, stderr=output, **self._account)
        while True:
            with suppress(psycopg.OperationalError):
                self.connection()
                return
            assert self._process.poll() is None, log.read_text()
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def kill(self):
        """Postgres's own way to crash: every process exits at once, and the next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        if self._connection:
            self._connection.close()


@contextmanager
def running_postgres(*, durable=False):
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="reconciler-postgres-") as folder:
        server = PostgresServer(Path(folder), durable)
        try:
            server.start()
            yield server
        finally:
            server.kill()


def pgbouncer_program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


_POOLER = """
[databases]
one = host=127.0.0.1 port={server} dbname=postgres pool_size=1
several = host=127.0.0.1 port={server} dbname=postgres pool_size=3
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
server_round_robin = 1
query_wait_timeout = 30
"""


@contextmanager
def running_pgbouncer(server):
    """Gives the URLs of two transaction pools: `one` has one connection, and `several` goes round three."""
    import psycopg

    port, deadline = free_port(), time.monotonic() + 60
    urls = {name: f"postgresql://test:{PASSWORD}@127.0.0.1:{port}/{name}" for name in ("one", "several")}
    with tempfile.TemporaryDirectory(prefix="reconciler-pgbouncer-") as name, open(f"{name}/log", "wb") as log:
        folder = Path(name)
        (folder / "pgbouncer.ini").write_text(_POOLER.format(server=server.port, port=port))
        (folder / "users").write_text(f'"test" "{PASSWORD}"\n')
        command = [pgbouncer_program(), "pgbouncer.ini"]
        with subprocess.Popen(command, stdout=log, stderr=log, **_account_for(folder)) as process:
            try:
                while True:
                    with suppress(psycopg.OperationalError), ExitStack() as clients:
                        # A transaction each, so that the pool opens all its connections.
                        for _ in range(3):
                            clients.enter_context(psycopg.connect(urls["several"])).execute("SELECT 1")
                        break
                    assert process.poll() is None, (folder / "log").read_text()
                    assert time.monotonic() < deadline
                    time.sleep(0.05)
                yield urls
            finally:
                process.kill()

"""What the conformance suite needs of a source's server, and helpers for starting servers on loopback."""

import atexit
import itertools
import os
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache, partial
from http.server import ThreadingHTTPServer

PASSWORD = "hunter2-s3cret"
"""Wherever a server has a credential, it contains this, so that tests can look for leaks."""


class Served:
    """An empty folder on a server. Each source has a fixture that gives one."""

    spec: dict
    """The source's settings."""
    can_list = True
    can_remove = False
    has_stamps = True
    odd_names = ("a b;$(x)'.csv", " lead & #100%.csv", "日本語 [1].csv", "-rf.csv")
    mistakes: dict
    """For "password", "connection" and "folder", where they apply: settings that are wrong in that way."""
    url = None
    """For `init`: that of the folder."""

    def put(self, path, content):
        raise NotImplementedError

    def delete(self, path):
        raise NotImplementedError

    def paths(self):
        """Needed where the source can remove files."""
        raise NotImplementedError

    def downloads(self):
        """How many times the server has sent a file's content."""
        raise NotImplementedError


class ServedFolder(Served):
    """For a server that shows a folder of this machine."""

    can_remove = True

    def __init__(self, folder):
        self.folder = folder
        self._mtimes = itertools.count(1_700_000_000)
        folder.mkdir(exist_ok=True)

    def put(self, path, content, mtime=None):
        """Old by default, so that tests need not wait for the server's clock to tick."""
        file, mtime = self.folder / path, mtime or next(self._mtimes)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        os.utime(file, (mtime, mtime))

    def delete(self, path):
        (self.folder / path).unlink()

    def paths(self):
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.rglob("*") if path.is_file())


_PORTS_EACH = 500


@cache
def _own_ports():
    """This process holds the first port of a range, so that no other worker or run of the tests takes that range."""
    holder = socket.socket()
    atexit.register(holder.close)
    # Outgoing connections take their ports from above these.
    for first in range(10_000, 32_000, _PORTS_EACH):
        with suppress(OSError):
            holder.bind(("127.0.0.1", first))
            return itertools.cycle(range(first + 1, first + _PORTS_EACH))
    raise RuntimeError("no range of ports is free")


def free_port():
    for port in itertools.islice(_own_ports(), _PORTS_EACH):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no port is free")


@contextmanager
def running(command, port, log, **options):
    """A server process, from when it takes connections."""
    with (
        log.open("ab") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options) as process,
    ):
        try:
            deadline = time.monotonic() + 60
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


@contextmanager
def in_background(server):
    thread = threading.Thread(target=server.serve_forever, args=[0.02])
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()


def _accept_tls(listener, tls):
    connection, address = listener.accept()
    with connection:
        try:
            return tls.wrap_socket(connection.dup(), server_side=True), address
        except OSError:
            # To close with a request unread would send a reset, which can overtake the alert that says why.
            connection.shutdown(socket.SHUT_WR)
            connection.settimeout(2)
            while connection.recv(1 << 16):
                pass
            raise


@contextmanager
def web_server(handler, tls=None):
    """Its `url` is set. Handlers find the test's state on `self.server`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.get_request = partial(_accept_tls, server.socket, tls)
        server.handle_error = lambda *_: None
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        with in_background(server):
            yield server

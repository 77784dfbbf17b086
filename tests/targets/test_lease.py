"""The lease on a remote folder, made short. A local folder stands in, so that its requests can fail."""

import threading
import time
from http.server import BaseHTTPRequestHandler

import httpx
import pytest

from reconciler.errors import LockedError, TargetError
from reconciler.net.stalls import Limits, limited
from reconciler.targets.files import lease
from reconciler.targets.files.lease import Lease
from reconciler.targets.storage import HdfsSettings
from reconciler.targets.storage.hdfs import HdfsStorage
from reconciler.targets.storage.local import LocalStorage
from tests.sources.serving import web_server


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The time of day stands still until a test moves it on, so a busy machine lets no lease run out."""
    now = [time.time()]
    monkeypatch.setattr(lease, "SECONDS", 0.15)
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


class Folder(LocalStorage):
    """The next call of the method that `fails` names does its work, but its answer is lost."""

    def __init__(self, root):
        super().__init__(root, "the folder")
        self.fails, self.attempts = None, threading.Semaphore(0)
        self.is_up, self.has_stalled = threading.Event(), threading.Event()
        self.is_up.set()

    def _answer(self, method, result):
        if self.fails == method:
            self.fails = None
            raise TargetError("the answer was lost.")
        return result

    def create(self, path, data):
        self.attempts.release()
        if not self.is_up.is_set():
            self.has_stalled.set()
            assert self.is_up.wait(30)
        return self._answer("create", super().create(path, data))

    def list(self, folder):
        return self._answer("list", super().list(folder))

    def wait_for_attempts(self, count):
        while self.attempts.acquire(blocking=False):
            pass
        assert all(self.attempts.acquire(timeout=30) for _ in range(count))


def is_locked(root):
    try:
        with Lease(Folder(root)).held():
            return False
    except LockedError:
        return True


@pytest.mark.parametrize("fails", [None, "create", "list"])
def test_a_lease_is_renewed_until_it_is_given_up(tmp_path, clock, fails):
    with Lease(folder := Folder(tmp_path)).held():
        folder.fails = fails
        folder.wait_for_attempts(2)
        clock[0] += 60
        folder.wait_for_attempts(4)
        assert (folder.fails, is_locked(tmp_path)) == (None, True)
    assert not is_locked(tmp_path)
    assert len(list(tmp_path.glob("_reconciler/lease/*"))) == 1


def test_a_holder_that_stalled_neither_takes_back_its_successors_lease_nor_ends_it(tmp_path, clock):
    stalled, successor = Folder(tmp_path), Folder(tmp_path)
    first = Lease(stalled).held()
    first.__enter__()
    stalled.is_up.clear()
    assert stalled.has_stalled.wait(30)
    clock[0] += 60
    with Lease(successor).held():
        successor.wait_for_attempts(3)
        stalled.is_up.set()
        stalled.wait_for_attempts(6)
        first.__exit__(None, None, None)
        assert is_locked(tmp_path)
    assert not is_locked(tmp_path)


class DrippingHdfs(BaseHTTPRequestHandler):
    """It agrees to every change, and takes ten seconds to send a file."""

    def answer(self):
        operation = httpx.URL(self.path).params.get("op")
        while not operation and self.rfile.readline() not in (b"0\r\n", b""):
            pass
        if not operation:
            self.rfile.readline()
        self.send_response_only({"CREATE": 307, None: 201}.get(operation, 200))
        self.send_header("Location", f"{self.server.url}/data")
        self.end_headers()
        for _ in range(100 if operation == "OPEN" else 0):
            self.wfile.write(b" ")
            time.sleep(0.1)
        self.wfile.write(b'{"boolean": true, "FileStatuses": {"FileStatus": []}}')

    do_GET = do_PUT = answer


def test_renewals_do_not_hide_a_download_that_makes_no_progress(tmp_path):
    with web_server(DrippingHdfs) as server, limited(Limits(stall_timeout=2)):
        storage = HdfsStorage(server.url.replace("http", "webhdfs"), HdfsSettings(timeout=1), tmp_path, "the folder")
        with Lease(storage).held(), pytest.raises(TargetError, match="made no progress"):
            storage.read("a.csv")
        storage.close()

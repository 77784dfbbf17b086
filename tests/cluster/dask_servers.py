"""A real Dask scheduler and worker processes on loopback."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.sources.serving import free_port, running

_DASK = [sys.executable, "-m", "dask"]
_SETTINGS = {
    # So that the lock of a worker that was killed is soon given up.
    "DASK_DISTRIBUTED__SCHEDULER__LOCKS__LEASE_TIMEOUT": "5s",
    "DASK_DISTRIBUTED__SCHEDULER__LOCKS__LEASE_VALIDATION_INTERVAL": "1s",
}


class Cluster:
    def __init__(self, folder, port):
        self.folder, self.address, self.workers = folder, f"tcp://127.0.0.1:{port}", []

    def add_workers(self, count, *, watched=True, threads=1, **environment):
        flags = [
            f"--nthreads={threads}",
            "--no-nanny",
            "--no-dashboard",
            "--host=127.0.0.1",
            f"--local-directory={self.folder}",
        ]
        flags += [f"--preload={Path(__file__).with_name('watching.py')}"] * watched
        environment = os.environ | _SETTINGS | {"WATCH_FOLDER": str(self.folder)} | environment
        log = self.folder / "workers.log"
        with log.open("ab") as output:
            command = [*_DASK, "worker", self.address, *flags]
            self.workers += [subprocess.Popen(command, env=environment, stderr=output, cwd="/") for _ in range(count)]
        self.wait_until(lambda: log.read_text().count("Registered to") >= len(self.workers))

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, (self.folder / "workers.log").read_text()
            time.sleep(0.05)

    @property
    def traffic(self):
        """The arguments and the results of all tasks."""
        return b"".join(file.read_bytes() for file in self.folder.glob("task-*"))


@contextmanager
def running_cluster(folder, **settings):
    folder.mkdir(parents=True)
    cluster = Cluster(folder, port := free_port())
    command = [
        *_DASK,
        "scheduler",
        "--host=127.0.0.1",
        "--port",
        port,
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
    ]
    with running(command, port, folder / "scheduler.log", env=_SETTINGS | settings) as cluster.scheduler:
        try:
            yield cluster
        finally:
            for worker in cluster.workers:
                worker.kill()
                worker.wait()

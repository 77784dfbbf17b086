"""Preloaded by the tests' workers: records what tasks carry, and dies or stalls where a test asks for it."""

import errno
import os
import pickle
import signal
import time
import uuid
from functools import wraps
from pathlib import Path

from reconciler.engine.cluster import worker
from reconciler.engine.loader import Loader
from reconciler.targets.files.staging import Steps
from reconciler.targets.sql.transaction import SqlTransaction

FOLDER = Path(os.environ["WATCH_FOLDER"])


def die_if_asked(point):
    try:
        (FOLDER / f"die-{point}").unlink()
    except FileNotFoundError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def recorded(task):
    @wraps(task)
    def call(*arguments):
        result = task(*arguments)
        (FOLDER / f"task-{task.__name__}-{os.getpid()}-{uuid.uuid4()}").write_bytes(pickle.dumps((arguments, result)))
        if getattr(result, "outcomes", None):
            die_if_asked("after-commit")
        return result

    return call


def before_commit(transaction, commit=SqlTransaction.commit):
    transaction._flush()
    die_if_asked("in-commit")
    return commit(transaction)


def writing(loader, transaction, batch, write=Loader._write):
    """Some names of files are special: they kill the worker, fill its disk, or keep it busy in mid-transaction."""
    write(loader, transaction, batch)
    paths = {load.action.path for load in batch.loads}
    if "deadly.csv" in paths:
        os.kill(os.getpid(), signal.SIGKILL)
    if "huge.csv" in paths:
        raise OSError(errno.ENOSPC, "No space left on device", f"/scratch/{os.environ['SECRET']}")
    if "endless.csv" in paths and not (FOLDER / "busy").exists():
        (FOLDER / "busy").touch()
        while True:
            loader._control.check_stop()
            time.sleep(0.01)


def before_placing(steps, *arguments, take=Steps.take, again=False):
    if steps and not again:
        die_if_asked("in-commit")
    return take(steps, *arguments, again=again)


for name in ("list_files", "hash_files", "load", "commit_atomically"):
    setattr(worker, name, recorded(getattr(worker, name)))
SqlTransaction.commit, Steps.take, Loader._write = before_commit, before_placing, writing

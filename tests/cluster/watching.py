"""Preloaded by the tests' workers: records what tasks carry, and dies at a chosen point when a test asks for it."""

import os
import pickle
import signal
import uuid
from functools import wraps
from pathlib import Path

from reconciler.engine.cluster import worker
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


def before_placing(steps, *arguments, take=Steps.take, again=False):
    if steps and not again:
        die_if_asked("in-commit")
    return take(steps, *arguments, again=again)


worker.hash_files, worker.load = recorded(worker.hash_files), recorded(worker.load)
SqlTransaction.commit, Steps.take = before_commit, before_placing

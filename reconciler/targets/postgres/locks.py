"""Keeps other applies out of a schema, without leaving a lock on a connection that a pooler lends to others."""

import hashlib
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress

from reconciler.errors import LockedError, StoppedError, TargetError
from reconciler.targets.sql.database import LOCKED, Database

_HOLDER = """
SELECT application_name, pid FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND datname = current_database() AND (classid::int8 << 32 | objid::int8) = ?
"""

_IN_THIS_PROCESS: dict[Hashable, threading.Lock] = {}


def lock_key(purpose: str, schema: str) -> int:
    return int.from_bytes(hashlib.sha256(f"reconciler {purpose} {schema}".encode()).digest()[:7])


@contextmanager
def session_lock(database: Database, key: int) -> Iterator[None]:
    """On the connection that writes, so that it outlasts the last commit of a process that was killed."""
    _take(database, "pg_try_advisory_lock", key)
    try:
        yield
    finally:
        with suppress(TargetError, StoppedError):
            database.execute("SELECT pg_advisory_unlock(?)", [key])


@contextmanager
def pooled_lock(database: Database, key: int, server: Hashable) -> Iterator[None]:
    """Gives way to an apply that is connected directly, and makes the mappings of one `run` take turns.

    A lock that lasts would tie up a second connection, and a small pool would deadlock. So two processes can both
    get this far. The generation token, which each transaction checks, then stops one of them.
    """
    lock = _IN_THIS_PROCESS.setdefault((server, key), threading.Lock())
    if not lock.acquire(blocking=False):
        raise LockedError(f"{database.name} is locked by another apply in this process.", LOCKED)
    try:
        _take(database, "pg_try_advisory_xact_lock_shared", key)
        yield
    finally:
        lock.release()


def _take(database: Database, function: str, key: int) -> None:
    if database.query(f"SELECT {function}(?)", [key]) != [(True,)]:
        holders = [f"{name or 'a client'} (server process {pid})" for name, pid in database.query(_HOLDER, [key])]
        raise LockedError(f"{database.name} is locked by {next(iter(holders), 'another process')}.", LOCKED)

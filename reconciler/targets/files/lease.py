"""Makes applies to a remote folder take turns. Such storage has no lock that ends with its process.

A lease is a series of numbered files, of which the last says who holds it and until when. Only one apply can create
the next. If a holder stalls and loses it, the log still refuses the slower of two commits.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

import orjson

from reconciler.errors import LockedError, StoppedError, TargetError
from reconciler.locking import this_holder
from reconciler.model import BOOKKEEPING
from reconciler.targets.storage import Storage

SECONDS = 30
"""For how long a lease lasts unless it is renewed."""

_FOLDER = f"{BOOKKEEPING}/lease"


class Lease:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._id = os.urandom(8).hex()
        self._number = 0

    @contextmanager
    def held(self) -> Iterator[None]:
        """Takes it now, or raises `LockedError`."""
        storage, holder, ended = self._storage, this_holder(), threading.Event()
        self._number = max(_numbers(storage), default=0)
        if (other := self._holder()) or not self._advance(storage, holder, SECONDS):
            raise LockedError(
                f"{storage.name} is locked by {other or 'another process'}.",
                f"Wait for it with --lock-timeout. The lock ends within {SECONDS} seconds of its process.",
            )

        def renew() -> None:
            with storage.in_background() as background:
                while not ended.wait(SECONDS / 3):
                    with suppress(TargetError, StoppedError):
                        self._advance(background, holder, SECONDS)

        renewer = threading.Thread(target=copy_context().run, args=[renew], name="lease", daemon=True)
        renewer.start()
        try:
            yield
        finally:
            ended.set()
            renewer.join()
            # If this fails, the lease runs out.
            with suppress(TargetError, StoppedError):
                self._advance(storage, None, 0)

    def _holder(self) -> str | None:
        """A file that is gone has a successor, which `_advance` then meets."""
        last = _read(self._storage, self._number) if self._number else {}
        with suppress(LookupError, TypeError):
            return last["holder"] if time.time() < last["until"] else None
        return None

    def _advance(self, storage: Storage, holder: str | None, seconds: float) -> bool:
        """Returns False if another apply has come first."""
        number = self._number + 1
        content = orjson.dumps({"holder": holder, "until": time.time() + seconds, "id": self._id})
        while not storage.create(f"{_FOLDER}/{number}", content):
            # A renewal that failed may still have made its file.
            if _read(storage, number).get("id") != self._id:
                return False
            number += 1
        # A number is free again once its file is removed, so it also has to be the last.
        if max(numbers := _numbers(storage), default=0) > number:
            return False
        self._number = number
        # Files that cannot be removed do no harm.
        with suppress(TargetError):
            for earlier in (earlier for earlier in numbers if earlier < number):
                storage.delete(f"{_FOLDER}/{earlier}")
        return True


def _numbers(storage: Storage) -> list[int]:
    return [int(name) for name in storage.list(_FOLDER) if name.isdecimal()]


def _read(storage: Storage, number: int) -> dict[str, Any]:
    """A file that is gone or damaged says nothing."""
    with suppress(ValueError, TypeError):
        return dict(orjson.loads(storage.read(f"{_FOLDER}/{number}") or b""))
    return {}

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

import orjson

from reconciler.errors import LockedError, StoppedError, TargetError
from reconciler.locking import this_holder
from reconciler.model import BOOKKEEPING
from reconciler.targets.storage import Storage

_FOLDER = f"{BOOKKEEPING}/lease"
_SECONDS = 30


class Lease:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._number = 0

    @contextmanager
    def held(self) -> Iterator[None]:
        """Takes it now, or raises `LockedError`."""
        holder, ended = this_holder(), threading.Event()
        self._number = max(self._numbers(), default=0)
        if (other := self._holder()) or not self._advance(holder, _SECONDS):
            raise LockedError(
                f"{self._storage.name} is locked by {other or 'another process'}.",
                f"Wait for it with --lock-timeout. The lock ends within {_SECONDS} seconds of its process.",
            )

        def renew() -> None:
            while not ended.wait(_SECONDS / 3):
                with suppress(TargetError, StoppedError):
                    self._advance(holder, _SECONDS)

        renewer = threading.Thread(target=copy_context().run, args=[renew], name="lease", daemon=True)
        renewer.start()
        try:
            yield
        finally:
            ended.set()
            renewer.join()
            # If this fails, the lease runs out.
            with suppress(TargetError, StoppedError):
                self._advance(None, 0)

    def _numbers(self) -> list[int]:
        return [int(name) for name in self._storage.list(_FOLDER) if name.isdecimal()]

    def _holder(self) -> str | None:
        """A file that is gone has a successor, which `_advance` then meets."""
        with suppress(ValueError, LookupError, TypeError):
            last = orjson.loads((self._number and self._storage.read(f"{_FOLDER}/{self._number}")) or b"")
            return last["holder"] if time.time() < last["until"] else None
        return None

    def _advance(self, holder: str | None, seconds: float) -> bool:
        """Returns False if another apply has come first."""
        number = self._number + 1
        # `create` takes a file with the same content for its own.
        content = orjson.dumps({"holder": holder, "until": time.time() + seconds, "id": os.urandom(8).hex()})
        # A number is free again once its file is removed, so it also has to be the last.
        if (
            not self._storage.create(f"{_FOLDER}/{number}", content)
            or max(numbers := self._numbers(), default=0) > number
        ):
            return False
        self._number = number
        for earlier in (earlier for earlier in numbers if earlier < number):
            self._storage.delete(f"{_FOLDER}/{earlier}")
        return True

"""An operating-system lock that dies with its process and names its holder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from reconciler.errors import LockedError


def lock_files(guarded: Path) -> tuple[Path, Path]:
    """Returns the paths of the lock on a file, and the note beside it that names the holder."""
    return guarded.with_name(f".{guarded.name}.lock"), guarded.with_name(f".{guarded.name}.holder")


def this_holder() -> str:
    """How a lock that is taken now names its holder."""
    return f"process {os.getpid()} on {os.uname().nodename}, since {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


@contextmanager
def exclusive(guarded: Path, subject: str) -> Iterator[None]:
    """Takes the lock now, or raises `LockedError`."""
    lock_path, note = lock_files(guarded)
    guarded.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = ""
            with suppress(OSError):
                holder = note.read_text(encoding="utf-8")
            raise LockedError(
                f"{subject} is locked by {holder or 'another process'}.",
                "Wait for it with --lock-timeout. The lock ends with its process, so it never needs removing.",
            ) from None
        try:
            note.write_text(this_holder(), encoding="utf-8")
            yield
        finally:
            with suppress(OSError):
                note.unlink()
            # A child that is just being started shares the descriptor, so closing it might not be enough.
            fcntl.flock(lock, fcntl.LOCK_UN)

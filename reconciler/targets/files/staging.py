"""Files on their way into the folder, and the steps that put them there.

The steps are stored before the commit and removed once done. Whoever finds those of the latest commit finishes it.
"""

import hashlib
import posixpath
from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from reconciler.errors import RefusedError, TargetError
from reconciler.model import BOOKKEEPING
from reconciler.targets.files.log import Head, Output
from reconciler.targets.sharing import team_of
from reconciler.targets.storage import Storage

STAGING = f"{BOOKKEEPING}/staging"


def content_of(storage: Storage, name: str) -> str | None:
    """A file's SHA-256; None if there is none; or empty text if a folder or the like is in the way."""
    try:
        return storage.sha256(name)
    except RefusedError:
        return ""


class Draft:
    """A staged file that is being written. It is enough of a stream for Arrow."""

    def __init__(self, storage: Storage, path: str, mtime: float) -> None:
        self.path = path
        self.closed = False
        self.size = 0
        self._stream = storage.writer(path, mtime)
        self._digest = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self._stream.write(data)
        self._digest.update(data)
        self.size += len(data)

    def close(self) -> None:
        self.closed = True
        self._stream.close()

    @property
    def output(self) -> Output:
        return Output(self.path, self._digest.hexdigest(), self.size)


class Staging:
    """One transaction's files."""

    def __init__(self, storage: Storage, label: str) -> None:
        self.storage = storage
        self._label = label
        self._paths: list[str] = []
        self._drafts: list[Draft] = []

    def new_path(self) -> str:
        self._paths.append(f"{STAGING}/{self._label}-{len(self._paths)}")
        return self._paths[-1]

    def open(self, mtime: float = 0) -> Draft:
        self._drafts.append(Draft(self.storage, self.new_path(), mtime))
        return self._drafts[-1]

    def discard(self, *, but: set[str]) -> None:
        for draft in self._drafts:
            if not draft.closed:
                with suppress(TargetError):
                    draft.close()
        for path in self._paths:
            if path not in but:
                self.storage.delete(path)
        self._paths, self._drafts = [path for path in self._paths if path in but], []


@dataclass
class Steps:
    """In the order in which they are taken. Each file that goes is given with its hash."""

    park: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Files to be renamed, and where in staging they wait. So they may take each other's names."""
    remove: dict[str, str] = field(default_factory=dict)
    """One whose name is in `place` too is replaced in one step."""
    place: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each name, the hash and the staged path of the file that gets it."""

    def __bool__(self) -> bool:
        return bool(self.remove or self.place)

    def store(self, storage: Storage, label: str) -> None:
        if self.park:
            storage.write(f"{STAGING}/{label}.park", orjson.dumps(self.park))
        if self:
            storage.write(f"{STAGING}/{label}.steps", orjson.dumps({"remove": self.remove, "place": self.place}))

    @classmethod
    def left_by(cls, storage: Storage, head: Head) -> "Steps":
        steps = head.number and storage.read(f"{STAGING}/{head.label}.steps")
        if not steps:
            return cls()
        return cls(orjson.loads(storage.read(f"{STAGING}/{head.label}.park") or b"{}"), **orjson.loads(steps))

    def take(self, storage: Storage, label: str, *, again: bool = False) -> None:
        """With `again`, any of them may be done already, and others may have changed the folder since."""
        for name, (sha256, parked) in self.park.items():
            if not again or content_of(storage, name) == sha256:
                storage.rename(name, parked)
        if self.park:
            # Once another file has such a name, a hash no longer tells whether the first has left.
            storage.flush()
            storage.delete(f"{STAGING}/{label}.park")
            storage.flush()
        for name, sha256 in self.remove.items():
            if name not in self.place and (not again or content_of(storage, name) == sha256):
                storage.delete(name)
        waiting = storage.list(STAGING) if again else {}
        for name, (sha256, staged) in self.place.items():
            if again and posixpath.basename(staged) not in waiting:
                continue
            if again and content_of(storage, name) not in (None, sha256, self.remove.get(name)):
                raise TargetError(
                    f'an interrupted apply has yet to write "{name}" in {storage.name}, and something else is there.',
                    "Move that away, and apply again.",
                )
            storage.rename(staged, name)
        for folder in {posixpath.dirname(name) for name in (*self.park, *self.remove) if name not in self.place}:
            if not folder.startswith(f"{BOOKKEEPING}/"):
                storage.prune(folder)
        if self:
            storage.flush()
            storage.delete(f"{STAGING}/{label}.steps")


def finish_last_commit(storage: Storage, head: Head) -> None:
    Steps.left_by(storage, head).take(storage, head.label, again=True)


def sweep(storage: Storage, head: Head) -> None:
    """Where there is no lock, files for the next commit may be those of an apply that is still at work."""
    for name in storage.list(STAGING):
        # A worker can commit until its team is shut out, whatever has become of its coordinator.
        is_a_workers = f"-{team_of(head.generation)}." in name and not name.endswith((".steps", ".park"))
        if (storage.is_local or head.rules_out(name)) and not is_a_workers:
            storage.delete(f"{STAGING}/{name}")

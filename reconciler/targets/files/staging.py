"""Files on their way into the folder, and the steps that put them there.

The steps are stored before the commit and removed once done. Whoever finds those of the latest commit finishes it.
A step that fails stops no other. It becomes a step of the next commit too, and so on until it succeeds or is needless.
"""

import hashlib
import os
import posixpath
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import orjson

from reconciler.errors import RefusedError, TargetError
from reconciler.model import BOOKKEEPING
from reconciler.targets.cluster_tasks import apply_id_of
from reconciler.targets.files.log import Head, Output
from reconciler.targets.storage import NO_METADATA, Metadata, Storage
from reconciler.targets.storage.base import Place, check_and_rename
from reconciler.targets.storage.requests import Requests, side_by_side

STAGING = f"{BOOKKEEPING}/staging"
_MOST_IN_BACKGROUND = 5 << 20
"""Bytes of a file. A larger one is sent in several parts at once, which take memory."""


def stage(storage: Storage, data: bytes) -> str:
    """Writes a file that belongs to no commit, and returns its path. If it is left there, an apply sweeps it up."""
    storage.write(path := f"{STAGING}/0-{os.urandom(16).hex()}.tmp", data)
    return path


def content_of(storage: Storage, name: str) -> str | None:
    """Returns a file's SHA-256, None if there is no file, or empty text if a folder or the like is in the way."""
    try:
        return storage.sha256(name)
    except RefusedError:
        return ""


def contents_of(storage: Storage, names: Collection[str]) -> dict[str, str | None]:
    return side_by_side(storage, partial(content_of, storage), names)


class StagedFile:
    """A staged file that is being written. It is enough of a stream for Arrow."""

    def __init__(self, storage: Storage, path: str, metadata: Metadata, uploads: Requests) -> None:
        self.path = path
        self._uploads = uploads
        self.closed = False
        self.size = 0
        self._stream = storage.writer(path, metadata)
        self._digest = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self._stream.write(data)
        self._digest.update(data)
        self.size += len(data)

    def close(self) -> None:
        was_closed, self.closed = self.closed, True
        if was_closed:
            return
        if self.size <= _MOST_IN_BACKGROUND:
            self._uploads.start(self._stream.close)
        else:
            self._stream.close()

    @property
    def output(self) -> Output:
        return Output(self.path, self._digest.hexdigest(), self.size)


class Staging:
    """One transaction's files. They are all in the storage only after `finish`."""

    def __init__(self, storage: Storage, label: str) -> None:
        self.storage = storage
        self._label = label
        self._paths: list[str] = []
        self._drafts: list[StagedFile] = []
        self._uploads = Requests(storage)

    def new_path(self) -> str:
        self._paths.append(f"{STAGING}/{self._label}-{len(self._paths)}")
        return self._paths[-1]

    def open(self, metadata: Metadata = NO_METADATA) -> StagedFile:
        self._drafts.append(StagedFile(self.storage, self.new_path(), metadata, self._uploads))
        return self._drafts[-1]

    def write(self, data: bytes, metadata: Metadata) -> str:
        """Stages a whole file, and returns its path."""
        self._uploads.start(self.storage.write, path := self.new_path(), data, metadata)
        return path

    def finish(self) -> None:
        self._uploads.finish()

    def local_copy(self, path: str) -> AbstractContextManager[Path]:
        self.finish()
        return self.storage.local_copy(path)

    def discard(self, *, but: set[str]) -> None:
        for draft in self._drafts:
            if not draft.closed:
                with suppress(TargetError):
                    draft.close()
        self._uploads.close()
        side_by_side(self.storage, self.storage.delete, [path for path in self._paths if path not in but])
        self._paths, self._drafts = [path for path in self._paths if path in but], []


@dataclass
class Steps:
    """A commit's changes to the folder, in the order in which they are made. Each file is given with its hash."""

    park: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Files to be renamed, and where in staging they wait. So they may take each other's names."""
    remove: dict[str, str] = field(default_factory=dict)
    """One whose name is in `place` too is replaced in one step."""
    place: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each name, the hash and the staged path of the file that gets it."""
    mappings: dict[str, str] = field(default_factory=dict)
    """The mapping that wrote each file that goes, since no receipt names the file any longer."""
    sequences: list[tuple[Sequence[str], Sequence[str]]] = field(default_factory=list)
    """For each input that has several tables: the names to remove, and then those to place, in order.

    Parents go first and come last, so that no reader finds one without its children, or with another version's.
    """
    faults: dict[str, TargetError] = field(default_factory=dict)
    """Of steps that were tried and are left: why, by name. These are not stored."""

    def __bool__(self) -> bool:
        return bool(self.remove or self.place)

    def store(self, storage: Storage, label: str) -> None:
        if self.park:
            storage.write(f"{STAGING}/{label}.park", orjson.dumps(self.park))
        if self:
            stored = {
                "remove": self.remove,
                "place": self.place,
                "mappings": self.mappings,
                "sequences": self.sequences,
            }
            storage.write(f"{STAGING}/{label}.steps", orjson.dumps(stored))

    @classmethod
    def left_by(cls, storage: Storage, head: Head) -> "Steps":
        steps = head.number and storage.read(f"{STAGING}/{head.label}.steps")
        if not steps:
            return cls()
        return cls(orjson.loads(storage.read(f"{STAGING}/{head.label}.park") or b"{}"), **orjson.loads(steps))

    def fault_of(self, name: str) -> RefusedError:
        """Says why the step for this name could not be taken."""
        cause, verb = self.faults[name], "write" if name in self.place else "remove"
        remedy = f"{cause.remedy} Every apply tries again.".strip()
        return RefusedError(f'reconciler has yet to {verb} "{name}" in the target: {cause.message}', remedy)

    def take(self, storage: Storage, label: str, *, again: bool = False) -> "Steps":
        """Returns the steps that are left.

        With `again`, any of them may be done already, and others may have changed the folder since.
        """
        if not self:
            return Steps()
        runner = _StepRunner(self, storage, label, again)
        runner.park()
        runner.remove_and_place()
        for folder in {posixpath.dirname(name) for name in (*self.park, *self.remove) if name not in self.place}:
            if not folder.startswith(f"{BOOKKEEPING}/"):
                storage.prune(folder)
        storage.flush()
        left = runner.left
        if not left:
            storage.delete(f"{STAGING}/{label}.steps")
        left.mappings = {name: self.mappings[name] for name in self.mappings.keys() & {*left.park, *left.remove}}
        return left


class _StepRunner:
    """Takes one commit's steps, and gathers those that fail."""

    def __init__(self, steps: Steps, storage: Storage, label: str, again: bool) -> None:
        self._steps = steps
        self._storage = storage
        self._label = label
        self._again = again
        self._waiting: set[str] = set()
        self._unparked: dict[str, TargetError] = {}
        self._tried: set[str] = set()
        self._rename: Place = partial(check_and_rename, storage)
        self.left = Steps()

    def _succeeds(self, step: Callable[[str], None], name: str) -> bool:
        try:
            step(name)
        except TargetError as error:
            # If the whole storage is out of reach, this raises too, and the other steps need not be tried.
            self._storage.has(f"{STAGING}/{self._label}.steps")
            self.left.faults[name] = error
            return False
        return True

    def _is_still_there(self, name: str, sha256: str) -> bool:
        return not self._again or content_of(self._storage, name) == sha256

    def park(self) -> None:
        names, park = self._steps.park, partial(self._succeeds, self._park)
        # Where there are sequences, parents come first in the list.
        done = {n: park(n) for n in names} if self._steps.sequences else side_by_side(self._storage, park, names)
        self.left.park = {name: step for name, step in names.items() if not done[name]}
        if self._steps.park and not self.left.park:
            # Once another file has such a name, a hash no longer tells whether the first has left.
            self._storage.flush()
            self._storage.delete(f"{STAGING}/{self._label}.park")
            self._storage.flush()

    def _park(self, name: str) -> None:
        sha256, parked = self._steps.park[name]
        if self._is_still_there(name, sha256):
            self._storage.rename(name, parked)

    def remove_and_place(self) -> None:
        steps = self._steps
        in_sequence = {name for going, coming in steps.sequences for name in going}
        going = [name for name in steps.remove if name not in steps.place and name not in in_sequence]
        side_by_side(self._storage, self._try_to_remove, going)
        self._waiting = set(self._storage.list(STAGING) if self._again else ())
        self._unparked = {parked: self.left.faults[name] for name, (_, parked) in self.left.park.items()}
        in_sequence = {name for going, coming in steps.sequences for name in coming}
        with self._storage.placing() as self._rename:
            side_by_side(self._storage, self._try_to_place, [name for name in steps.place if name not in in_sequence])
        # A sequence tells from a staged file's absence that it is in place.
        self._rename = partial(check_and_rename, self._storage)
        self._take_sequences()

    def _take_sequences(self) -> None:
        sequences, numbers = self._steps.sequences, range(len(self._steps.sequences))
        names = [name for going, coming in sequences for name in {*going, *coming}]
        # Those that share a name have to keep their order.
        if len(set(names)) == len(names):
            faults = side_by_side(self._storage, self._take_sequence, numbers)
        else:
            faults = {number: self._take_sequence(number) for number in numbers}
        self.left.sequences = [sequences[number] for number, fault in faults.items() if fault]

    def _take_sequence(self, number: int) -> TargetError | None:
        steps, (going, coming), fault = self._steps, self._steps.sequences[number], None
        for name in going:
            if name in steps.remove and not self._is_replaced(name):
                fault = self._try_to_remove(name, fault)
        for name in coming:
            if name in steps.place:
                fault = self._try_to_place(name, fault)
        return fault

    def _is_replaced(self, name: str) -> bool:
        """A hash cannot tell, since the new file may have the content of the old."""
        return name in self._steps.place and not self._storage.has(self._steps.place[name][1])

    def _try_to_remove(self, name: str, earlier: TargetError | None = None) -> TargetError | None:
        """Returns why the step is left, if it is. It is not taken after an `earlier` one of its sequence has failed."""
        if earlier:
            self.left.faults[name] = earlier
        elif self._succeeds(self._remove, name):
            return None
        self.left.remove[name] = self._steps.remove[name]
        return self.left.faults[name]

    def _remove(self, name: str) -> None:
        if self._is_still_there(name, self._steps.remove[name]):
            self._storage.delete(name)

    def _try_to_place(self, name: str, earlier: TargetError | None = None) -> TargetError | None:
        steps, left = self._steps, self.left
        sha256, staged = steps.place[name]
        if name in self._tried:
            return earlier or left.faults.get(name)
        self._tried.add(name)
        if staged in self._unparked:
            left.faults[name] = self._unparked[staged]
        elif self._again and posixpath.basename(staged) not in self._waiting:
            return earlier
        elif self._unparked and name in steps.park:
            # No parked file's name is taken while the list of them is still stored.
            left.faults[name] = next(iter(self._unparked.values()))
        elif earlier:
            left.faults[name] = earlier
        elif self._succeeds(self._place, name):
            return None
        left.place[name] = sha256, staged
        if name in steps.remove:
            left.remove[name] = steps.remove[name]
        return left.faults[name]

    def _place(self, name: str) -> None:
        was_just_checked = name in self._steps.remove and not self._again
        self._rename(self._steps.place[name][1], name, None if was_just_checked else self._require_free)

    def _require_free(self, name: str) -> None:
        if self._storage.has(name):
            found = content_of(self._storage, name)
            if not found or found not in (self._steps.place[name][0], self._steps.remove.get(name)):
                raise RefusedError("something else is there.", "Move that away.")


def finish_last_commit(storage: Storage, head: Head) -> Steps:
    """Returns the steps that still fail."""
    return Steps.left_by(storage, head).take(storage, head.label, again=True)


def sweep(storage: Storage, head: Head, left: Steps) -> None:
    """Where there is no lock, files for the next commit may be those of an apply that is still at work."""
    needed = {*left.park, *(staged for _, staged in left.place.values())}
    if left:
        needed |= {f"{STAGING}/{head.label}.steps", f"{STAGING}/{head.label}.park"}
    leftovers = []
    for name in storage.list(STAGING):
        # A worker can commit until its apply is shut out, whatever has become of its coordinator.
        is_a_workers = f"-{apply_id_of(head.generation)}." in name and not name.endswith((".steps", ".park"))
        if (storage.is_local or head.rules_out(name)) and not is_a_workers and f"{STAGING}/{name}" not in needed:
            leftovers.append(f"{STAGING}/{name}")

    def remove(path: str) -> None:
        # A leftover that cannot be removed does no harm.
        with suppress(TargetError):
            storage.delete(path)

    side_by_side(storage, remove, leftovers)

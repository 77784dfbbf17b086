"""Staged files in a folder that a file target could write to."""

import shutil
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path

from reconciler.model import BOOKKEEPING
from reconciler.targets.lakes.staged import disk_faults
from reconciler.targets.storage import Storage

STAGING = f"{BOOKKEEPING}/staging"


class FolderStaging:
    def __init__(self, storage: Storage, root: Path | None) -> None:
        """`root` is the storage's folder, if that is on this machine."""
        self._storage = storage
        self.folder = root and root / STAGING

    def keep(self, files: Collection[Path]) -> None:
        for file in () if self.folder else files:
            with disk_faults(), file.open("rb") as source, self._storage.writer(f"{STAGING}/{file.name}") as copy:
                shutil.copyfileobj(source, copy)
        self._storage.flush()

    def fetch(self, name: str) -> AbstractContextManager[Path]:
        return self._storage.local_copy(f"{STAGING}/{name}")

    def names(self) -> Collection[str]:
        return self._storage.list(STAGING)

    def remove(self, name: str) -> None:
        self._storage.delete(f"{STAGING}/{name}")

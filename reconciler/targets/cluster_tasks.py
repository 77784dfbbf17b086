"""The rules by which the tasks of one apply on a cluster commit to one target side by side.

The coordinator makes an empty commit, whose generation token is the apply's id. Workers' tokens start with that id, and
a worker commits only on top of that apply's own work. So any other commit shuts out those that are still running.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from reconciler.errors import StalePlanError
from reconciler.model import Receipt


class Overtaken(Exception):
    """What the transaction started from has changed, as when its task runs twice. The task has to start again."""


class NeedsExclusive(Exception):
    """A table has to change shape, which can be done only while no other task runs."""


def apply_id_of(generation: str) -> str:
    return generation.partition(".")[0]


def versions_of(receipts: Iterable[Receipt]) -> dict[int, str]:
    return {receipt.file_id: receipt.loaded_at for receipt in receipts}


@dataclass(frozen=True)
class ClusterTask:
    """What a target has to know of the task for which it begins a transaction."""

    apply_id: str
    group: int
    """Tasks that may have a file in common have the same group."""
    file_ids: tuple[int, ...]
    versions: Mapping[int, str]
    """The versions of those files' receipts, as the task last saw them."""
    is_alone: bool
    lock: Callable[[], AbstractContextManager[object]]
    """A lock among the workers, for a target that has none of its own."""
    is_only: bool = False
    """Whether it is the one transaction under its `apply_id`, so that any such commit was another run of it."""

    def require_same_apply(self, generation: str, target: str) -> None:
        if apply_id_of(generation) != self.apply_id:
            raise StalePlanError(
                f"{target} is not as the coordinator left it.",
                "Check that every worker reaches the very same place. If another apply has changed it, apply again.",
            )
        if self.is_only and generation != self.apply_id:
            raise Overtaken

    def require_same(self, receipts: Iterable[Receipt]) -> None:
        if versions_of(receipts) != self.versions:
            raise Overtaken


def new_generation(task: ClusterTask | None) -> str:
    token = os.urandom(16).hex()
    return f"{task.apply_id}.{token}" if task else token


def require_exclusive(task: ClusterTask | None) -> None:
    if task and not task.is_alone:
        raise NeedsExclusive

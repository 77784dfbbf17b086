"""The rules by which the workers of one apply commit to one target side by side.

The coordinator makes an empty commit, whose generation token names the team. Workers' tokens start with that name, and
a worker commits only on top of the team's own work. So any other commit shuts out those that are still running.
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


def team_of(generation: str) -> str:
    return generation.partition(".")[0]


def versions_of(receipts: Iterable[Receipt]) -> dict[int, str]:
    return {receipt.file_id: receipt.loaded_at for receipt in receipts}


@dataclass(frozen=True)
class Share:
    """One task's part in the apply."""

    team: str
    group: int
    """Tasks that may have a file in common have the same."""
    file_ids: tuple[int, ...]
    versions: Mapping[int, str]
    """Of those files' receipts, as the task last saw them."""
    is_alone: bool
    turn: Callable[[], AbstractContextManager[object]]
    """A lock among the workers, for a target that has none of its own."""
    is_only: bool = False
    """Whether it is the team's one transaction, so that any commit of the team's was another run of it."""

    def require_team(self, generation: str, target: str) -> None:
        if team_of(generation) != self.team:
            raise StalePlanError(
                f"{target} is not as the coordinator left it.",
                "Check that every worker reaches the very same place. If another apply has changed it, apply again.",
            )
        if self.is_only and generation != self.team:
            raise Overtaken

    def require_same(self, receipts: Iterable[Receipt]) -> None:
        if versions_of(receipts) != self.versions:
            raise Overtaken


def new_generation(share: Share | None) -> str:
    token = os.urandom(16).hex()
    return f"{share.team}.{token}" if share else token


def require_exclusive(share: Share | None) -> None:
    if share and not share.is_alone:
        raise NeedsExclusive

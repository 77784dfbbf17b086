"""Reads files as a load would, and writes nothing."""

from collections.abc import Callable, Sequence

from reconciler.engine.control import Control
from reconciler.engine.mappings import Feed
from reconciler.engine.options import CHECKING
from reconciler.engine.read.batches import FileLoad, Outcome
from reconciler.engine.read.pipeline import read_batches

Undeclared = dict[tuple[str, str], None]
"""The undeclared columns that files would add, in order, each after its table."""
OnOutcomes = Callable[[Sequence[Outcome]], None]


async def dry_run_files(
    control: Control, feed: Feed, loads: Sequence[FileLoad], on_outcomes: OnOutcomes, *, allow_destroy: bool
) -> Undeclared:
    undeclared: Undeclared = {}
    async with read_batches(control, feed, loads, allow_destroy=allow_destroy) as batches:
        async for batch in batches:
            control.progress.advance(CHECKING, len(batch.outcomes), batch.size)
            on_outcomes(batch.outcomes)
            for rows in batch.rows:
                undeclared.update(dict.fromkeys((rows.table, name) for name in rows.undeclared))
    return undeclared

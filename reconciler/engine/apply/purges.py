"""Carries out purges, and clears the state folder of what may quote a column that has become private."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from reconciler.engine.mappings.config import MappingConfig
from reconciler.engine.plan.plans import GroupPlan, TablePlan
from reconciler.engine.plan.purges import PurgePlan, private_names, purging
from reconciler.engine.session import Session
from reconciler.ledger import translated
from reconciler.model import Table
from reconciler.targets.purges import Purge, PurgingTransaction, Rewrite


async def purge(session: Session, group: GroupPlan) -> None:
    """A table is recorded as purging from the commit until all is erased, so that the next apply finishes the work."""
    open_target = group.open_target
    purged = [table for table in group.tables.values() if table.purge.takes_values or table.purge.is_unfinished]
    if not purged:
        # While a purge is held, nothing goes.
        if not any(plan.report.held for plan in group.mappings):
            _clear_state(session, (plan.feed for plan in group.mappings if not plan.report.error))
        return
    target, names = purging(open_target), {table.name for table in purged}
    if purges := list(filter(None, (_purge_of(group, table) for table in purged))):
        async with open_target.transaction() as transaction:
            assert isinstance(transaction, PurgingTransaction)
            for own in purges:
                await open_target.call(transaction.purge, own)
            await open_target.call(transaction.record, group.expired)
    configs = (config for config in session.mappings.values() if config.mapping.target == open_target.name)
    _clear_state(session, (config for config in configs if names.intersection(config.tables)), always=True)
    shapes = (await open_target.call(open_target.read_tables, names)).values()
    for shape in shapes:
        await open_target.call(target.erase, shape)
    async with open_target.transaction() as transaction:
        for shape in shapes:
            await open_target.call(transaction.shape, replace(shape, is_purging=False))
    await open_target.refresh_shapes(names)


def _purge_of(group: GroupPlan, table: TablePlan) -> Purge | None:
    plan, open_target = table.purge, group.open_target
    if not (table.existing and plan.takes_values):
        return None
    file_ids = [receipt.file_id for receipt in open_target.receipts(table_name=[table.name])]
    return Purge(table.existing, plan.dropped, _rewrites(plan, open_target.state.tables[table.name]), file_ids)


def _rewrites(plan: PurgePlan, before: Table) -> dict[str, Rewrite]:
    import pyarrow as pa

    from reconciler.columns.masks import Mask

    def emptied(texts: pa.Array) -> pa.Array:
        return pa.nulls(len(texts), pa.string())

    rewrites: dict[str, Rewrite] = dict.fromkeys(plan.emptied, emptied)
    for name, column in plan.masked.items():
        is_as_written = before.columns.get(name) == "text"
        rewrites[name] = partial(Mask(plan.key).of_stored, column=column, is_as_written=is_as_written)
    return rewrites


def _clear_state(session: Session, configs: Iterable[MappingConfig], *, always: bool = False) -> None:
    """Each ledger remembers what it has been cleared of, since the purge may have run on another machine."""
    ledger, project = session.ledger, session.project
    for config in configs:
        private = private_names(config.outputs)
        known = ledger.private_columns(config.name)
        if always or private - known:
            with translated(project.ledger_path):
                for folder in filter(Path.exists, map(project.rejects_folder_of, config.names)):
                    shutil.rmtree(folder)
            ledger.erase_faults(config.names)
        if private != known:
            ledger.record_private_columns(config.name, private)

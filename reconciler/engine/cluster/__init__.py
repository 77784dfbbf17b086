"""An apply on a Dask cluster. The plan, the ledger and the lock stay here, and workers read and write the files."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from reconciler.engine.executor import Executor
from reconciler.engine.mappings.config import MappingConfig
from reconciler.engine.session import Session
from reconciler.errors import UsageError
from reconciler.options import require_extra


@asynccontextmanager
async def on_cluster(session: Session, address: str, configs: Iterable[MappingConfig]) -> AsyncIterator[Executor]:
    for config in configs:
        if reason := config.capabilities.why_unshared:
            raise UsageError(
                f'the target "{config.mapping.target}" cannot be shared among a cluster\'s workers: {reason}.',
                f"Leave its mappings out, as with --exclude {config.name}, and apply those without --cluster.",
            )
    if withheld := session.project.withheld_variables:
        raise UsageError(
            f'the variable "{withheld[0]}" is part of a credential, a header or a payload, so no worker gets it.',
            "Set its value in the specs, or write ${env.NAME} in its place and set that on every machine.",
        )
    try:
        require_extra("cluster", "distributed")
    except ValueError as error:
        raise UsageError(f"--cluster: {error}") from None
    from reconciler.engine.cluster.connection import connect
    from reconciler.engine.cluster.coordinator import Coordinator

    async with connect(session.control, address) as connection:
        coordinator = Coordinator(session, connection)
        try:
            with session.downloads.copying_from(coordinator.copy_download):
                yield coordinator
        finally:
            await coordinator.close()

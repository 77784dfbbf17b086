"""An apply on a Dask cluster. The plan, the ledger and the lock stay here; workers fetch, hash, parse and write.

connection    reaches the scheduler, and runs tasks on it
coordinator   the executor: shares the work out, and takes in what came of it
worker        the tasks
briefing      what a task is told of the project, which it reads on its own machine
share_writer  a task's transactions
redacting     what a task sends back, less its secrets
scratch       where a worker keeps downloads, and `lending` how others get them
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from reconciler.engine.feeds.feed import Feed
from reconciler.engine.session import Session
from reconciler.errors import UsageError
from reconciler.options import require_extra


@asynccontextmanager
async def on_cluster(session: Session, address: str, feeds: Iterable[Feed]) -> AsyncIterator[None]:
    for feed in feeds:
        if reason := feed.capabilities.why_unshared:
            raise UsageError(
                f'the target "{feed.mapping.target}" cannot be shared among a cluster\'s workers: {reason}.',
                f"Leave its mappings out, as with --exclude {feed.name}, and apply those without --cluster.",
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

    async with connect(session, address) as connection:
        session.executor = coordinator = Coordinator(session, connection)
        try:
            yield
        finally:
            await coordinator.close()

"""One mapping's turn in the loop. It plans without locks, so a source that is slow or down holds nobody up."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from reconciler.engine.apply.project import carry_out, in_rounds
from reconciler.engine.apply.removals import finish_removals
from reconciler.engine.control import timestamp
from reconciler.engine.executor import Executor
from reconciler.engine.mappings.rounds import Rounds
from reconciler.engine.notify import notify
from reconciler.engine.options import PlanOptions, Runtime
from reconciler.engine.plan.project import describe, make_plan, targets_written
from reconciler.engine.report import MappingReport, Result
from reconciler.engine.session import Session
from reconciler.engine.status import MappingStatus, observe
from reconciler.ledger import lock_ledger
from reconciler.net.stalls import STOP_GRACE
from reconciler.spec.project import Project


class SharedLedgerLock:
    """Held while any of the loop's mappings writes. In between, an apply from the command line can have it."""

    def __init__(self, ledger: Path) -> None:
        self._ledger = ledger
        self._guard = threading.Lock()
        self._holders = 0
        self._held = ExitStack()

    @contextmanager
    def hold(self) -> Iterator[None]:
        with self._guard:
            if not self._holders:
                self._held.enter_context(lock_ledger(self._ledger))
            self._holders += 1
        try:
            yield
        finally:
            with self._guard:
                self._holders -= 1
                if not self._holders:
                    self._held.close()


async def take_turn(
    project: Project,
    mapping: str,
    runtime: Runtime,
    lock: SharedLedgerLock,
    last: MappingReport | None,
    tell: Callable[[MappingStatus], None] | None,
) -> MappingReport:
    """A turn that finds nothing to do, and nothing new to report, leaves no run in the history.

    `tell` hears how the mapping stands once it is planned, and again once that is carried out.
    """
    [report] = (
        await in_rounds(partial(_one_round, project, mapping, runtime, lock, last, tell), runtime.stop)
    ).mappings
    return report


async def _one_round(
    project: Project,
    mapping: str,
    runtime: Runtime,
    lock: SharedLedgerLock,
    last: MappingReport | None,
    tell: Callable[[MappingStatus], None] | None,
    rounds: Rounds,
) -> Result:
    """Each round of a backfill has a session of its own, so that others can have the locks in between."""
    async with Session.open(project, replace(runtime, lock_timeout=math.inf)) as session:
        configs, options, executor = [session.mappings[mapping]], PlanOptions(), Executor(session, rounds=rounds)
        plan = await make_plan(session, executor, options, timestamp(), configs)
        [report] = describe(session, plan).mappings
        if tell:
            tell(observe(plan))
        has_work = report.has_changes or plan.needs_bookkeeping or plan.mappings[0].scan.later
        if has_work or last is None or report.error != last.error:
            if not report.error:
                await session.acquire(lock.hold)
                await session.lock_targets(written := targets_written(session, configs))
                if not all(
                    [
                        not session.open_target(name).error and await session.open_target(name).is_current()
                        for name in written
                    ]
                ):
                    plan = await make_plan(session, executor, options, timestamp(), configs)
                while await finish_removals(session, plan.mappings):
                    plan = await make_plan(session, executor, options, timestamp(), configs)
            [report] = (await carry_out(session, executor, plan, None, command="run")).mappings
            if tell:
                tell(observe(plan, report))
        else:
            await session.control.unless_stopped(notify(session, [report]), STOP_GRACE)
        return Result([report])

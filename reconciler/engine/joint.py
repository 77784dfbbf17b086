"""The changes to a table that have to commit together: renames, a new shape, and reloads that are all or nothing."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from reconciler.engine.loading import Loader, Order, as_delivered
from reconciler.engine.read.parcels import Job, Loaded, Outcome
from reconciler.engine.session import Session
from reconciler.engine.writer import Undo, Writer, notes_of
from reconciler.model import Effect, Receipt
from reconciler.targets import DeliveryTransaction, RestoringTransaction, Transaction


class Joint(NamedTuple):
    order: Order
    reshapes: bool
    marks: Sequence[Receipt] = ()
    """Renames are among them, and one may take the path of another."""
    dropped: Sequence[int] = ()
    """The files whose rows and receipts go."""
    repaired: Collection[int] = ()
    jobs: Mapping[str, Sequence[Job]] = {}
    """By mapping."""


class JointEnd(NamedTuple):
    is_committed: bool
    outcomes: Mapping[str, Sequence[Outcome]]
    """By mapping."""
    notes: Sequence[str] = ()


async def commit_jointly(session: Session, writer: Writer, joint: Joint) -> JointEnd:
    """Rolls back unless every file is loaded."""
    outcomes: dict[str, Sequence[Outcome]] = {}
    with suppress(Undo):
        async with writer.transaction() as transaction:
            await writer.call(_prepare, transaction, joint)
            for mapping, jobs in joint.jobs.items():
                loader = Loader(session, session.feeds[mapping], writer, joint.order)
                outcomes[mapping] = await loader.load_within(transaction, jobs)
            if not all(isinstance(outcome, Loaded) for own in outcomes.values() for outcome in own):
                raise Undo
        delivered = {mapping: as_delivered(transaction, own) for mapping, own in outcomes.items()}
        return JointEnd(True, delivered, notes_of(transaction))
    return JointEnd(False, outcomes)


def _prepare(transaction: Transaction, joint: Joint) -> None:
    """All that needs no file read."""
    table = joint.order.table
    if isinstance(transaction, DeliveryTransaction):
        transaction.repair(joint.repaired)
    transaction.clear(table.name, joint.dropped)
    transaction.record(joint.marks)
    transaction.forget(joint.dropped)
    # Rows that are about to be reloaded need not survive a change of type.
    jobs = (job for own in joint.jobs.values() for job in own if job.action.receipt)
    transaction.clear(table.name, [job.file_id for job in jobs if job.action.effect is Effect.LOAD_WHOLE])
    if joint.reshapes:
        if isinstance(transaction, RestoringTransaction):
            transaction.restore_types(table.name)
        transaction.shape(table, lossy=joint.order.allow_destroy)

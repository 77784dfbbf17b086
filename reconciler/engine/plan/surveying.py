"""Finds the targets that a mapping has written to, so that a broken one stops only the mappings that use it."""

from reconciler.engine.session import Session
from reconciler.engine.store import Store
from reconciler.errors import TargetError


def targets_used(session: Session, mapping: str | None) -> set[str]:
    """The declared targets that the specs or the ledger tie to a mapping, or to any."""
    spec, totals = session.project.spec, session.ledger.totals
    declared = {own.target for name, own in spec.mappings.items() if mapping in (None, name)}
    return declared | {name for name in spec.targets if any(mapping in (None, t.mapping) for t in totals(name))}


async def stores_of(session: Session, mapping: str | None) -> list[Store]:
    """The targets that may have receipts of a mapping, or of any, freshly surveyed.

    Only those that it is known to use have to answer. The others are asked if the ledger cannot rule them out.
    """
    declared, used = session.project.spec.mappings, targets_used(session, mapping)
    stores, errors = [], []
    for name in sorted(session.project.spec.targets):
        if name not in used and mapping in declared and session.ledger.generation(name) is not None:
            continue
        try:
            store = session.store(name)
            await store.refresh()
            stores.append(store)
        except TargetError as error:
            if name in used:
                raise
            errors.append(error)
    if errors and not targets_used(session, mapping):
        raise errors[0]
    return stores

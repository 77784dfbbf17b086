"""How a table has to change to be what its mappings declare."""

from collections.abc import Iterable
from dataclasses import dataclass

from reconciler import phrases
from reconciler.model import Table, decimal_digits

_INTEGER_DIGITS = 19


@dataclass(frozen=True)
class SchemaChange:
    description: str
    narrows: str | None = None
    """The column, if a value that it holds may not survive."""


def combined(tables: Iterable[Table]) -> Table:
    """The table that several mappings declare between them."""
    first, *others = tables
    table = Table(first.name, dict(first.columns), first.merge)
    for other in others:
        added = {name: kind for name, kind in other.columns.items() if not table.find(name)}
        table = Table(table.name, {**table.columns, **added}, table.merge)
    return table


def schema_changes(old: Table | None, new: Table) -> list[SchemaChange]:
    if old is None:
        return [SchemaChange(f'create table "{new.name}"')]
    changes = []
    for name, kind in new.columns.items():
        existing = old.find(name)
        if existing is None:
            changes.append(SchemaChange(f'add column "{name}" as {kind}'))
        elif (before := old.columns[existing]) != kind:
            changes.append(
                SchemaChange(
                    f'change column "{name}" from {before} to {kind}', None if _widens(before, kind) else existing
                )
            )
    if old.merge != new.merge:
        shown = f"one row for each {phrases.listed(new.merge.key)}" if new.merge else "every row"
        order = f", the greatest by {phrases.listed(new.merge.order_by)}" if new.merge and new.merge.order_by else ""
        changes.append(SchemaChange(f"show {shown}{order}"))
    return changes


def _widens(old: str, new: str) -> bool:
    """An integer too large for a float is rare, and the target refuses the change if it meets one."""
    if new == "text" or (old, new) == ("integer", "float"):
        return True
    before, after = (_INTEGER_DIGITS, 0) if old == "integer" else decimal_digits(old), decimal_digits(new)
    return bool(before and after and after[1] >= before[1] and after[0] - after[1] >= before[0] - before[1])

"""What a target needs in order to give a table's columns other names, whichever files their values came from."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Protocol, TypeVar, runtime_checkable

from reconciler.model import Table

T = TypeVar("T")

Renames = Mapping[str, str]
"""The new name of each column, by its old one."""


@runtime_checkable
class RenamingTransaction(Protocol):
    def rename_columns(self, table: str, renames: Renames) -> None:
        """Such a transaction writes no rows. With `has_schema`, the old names are as the table spells them."""


def renamed(names: Iterable[str], renames: Renames) -> list[str]:
    """Returns the names as the renames leave them. No name is given that is taken."""
    result, wanted = list(names), {old.lower(): new for old, new in renames.items()}
    for at, name in enumerate(result):
        if (new := wanted.get(name.lower())) and new.lower() not in map(str.lower, result):
            result[at] = new
    return result


def with_renamed_keys(values: Mapping[str, T], renames: Renames) -> dict[str, T]:
    return dict(zip(renamed(values, renames), values.values(), strict=True))


def with_renamed_columns(table: Table, renames: Renames) -> Table:
    lower = {old.lower(): new.lower() for old, new in renames.items()}
    merge = table.merge and table.merge._replace(
        key=tuple(renamed(table.merge.key, renames)), order_by=tuple(renamed(table.merge.order_by, renames))
    )
    return replace(
        table,
        columns=with_renamed_keys(table.columns, renames),
        merge=merge,
        partition_by=tuple(renamed(table.partition_by, renames)),
        spellings={name: own for name, own in table.spellings.items() if name not in lower},
        private=with_renamed_keys(table.private, lower),
    )

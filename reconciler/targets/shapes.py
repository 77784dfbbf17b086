"""The rules for a table's shape that hold in every target which stores tables."""

from dataclasses import replace

from reconciler.errors import RefusedError, TargetError
from reconciler.model import FILE_ID, LINE, Table
from reconciler.names import to_record
from reconciler.targets import Retyped

LINEAGE_TYPES = {FILE_ID: "integer", LINE: "integer"}


def rows_table(table: Table) -> str:
    """The name of the table that stores the rows. A merged table has only the winners among them."""
    return f"_reconciler_rows_{table.name}" if table.merge else table.name


def changed_types(old: Table, new: Table) -> dict[str, tuple[str, str]]:
    return {
        name: (kind, new.columns[name]) for name, kind in old.columns.items() if new.columns.get(name, kind) != kind
    }


def keeping_columns(old: Table, wanted: Table) -> Table:
    """The wanted shape, which also has every old column, in its place and under its spelling."""
    columns = {**old.columns, **{old.find(name) or name: kind for name, kind in wanted.columns.items()}}
    return replace(wanted, columns=columns, spellings=to_record(old.spellings, wanted.spellings, columns))


def retyped_columns(made: Table, found: Table) -> list[Retyped]:
    return [Retyped(name, *types) for name, types in changed_types(made, found).items()]


def foreign_table(table: str, target: str) -> TargetError:
    return TargetError(f'"{table}" in {target} was not made by reconciler, so it is left alone.')


def foreign_column(table: str, column: str) -> RefusedError:
    return RefusedError(
        f'the table "{table}" has a column "{column}" that reconciler did not make.',
        "Rename that one, or give the file's column another name with `from`.",
    )

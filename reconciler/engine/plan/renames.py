"""Finds the columns of a table that still have a name from their `renamed_from`."""

from collections.abc import Iterator, Sequence

from reconciler.engine.mappings.config import MappingConfig
from reconciler.model import Table
from reconciler.targets.renames import Renames


def declared_renames(table: str, writers: Sequence[MappingConfig]) -> dict[str, str]:
    columns = (pair for config in writers for pair in config.outputs[table].columns.items())
    return {old: name for name, column in columns for old in column.renamed_from}


def _stored_names(existing: Table, declared: Renames) -> Iterator[tuple[str, list[str]]]:
    """Yields each column that is due, with those of its names that the table has.

    Columns are in the order of their making. A former name that follows the new one was brought by a file after the
    rename, and is another column.
    """
    for new in dict.fromkeys(declared.values()):
        names = {new.lower(), *(old.lower() for old, own in declared.items() if own == new)}
        found = [name for name in existing.columns if name.lower() in names]
        if found and found[0].lower() != new.lower():
            yield new, found


def due_renames(existing: Table, declared: Renames, *, has_schema: bool) -> dict[str, str]:
    if not has_schema:
        return {old: new for old, new in declared.items() if existing.renamed.get(old) != new}
    return {found[0]: new for new, found in _stored_names(existing, declared) if len(found) == 1}


def rename_obstacle(existing: Table, declared: Renames) -> str | None:
    for new, (old, other, *_) in (pair for pair in _stored_names(existing, declared) if len(pair[1]) > 1):
        return (
            f'the column "{old}" cannot be renamed to "{new}", since the table "{existing.name}" has "{other}" too.\n'
            f'To keep both, take out renamed_from. Or drop "{other}" from the table, and the files are loaded again.'
        )
    return None


def describe_renames(renames: Renames) -> list[str]:
    return [f'rename column "{old}" to "{new}"' for old, new in renames.items()]

"""Takes the values of columns out of a stored table and out of its rejects."""

from collections.abc import Collection

from reconciler.errors import RefusedError
from reconciler.targets.purges import PURGED, Purge, Rewrite
from reconciler.targets.sql.counts import SKIPPED, count_where, require_visible
from reconciler.targets.sql.database import Database
from reconciler.targets.sql.dialect import REJECTS
from reconciler.targets.sql.retype import text_pairs


def drop_columns(database: Database, stored: str, names: Collection[str]) -> None:
    relation = database.describe(stored)
    for name in names:
        if relation and database.dialect.spelling(name) in relation.columns:
            database.drop_column(stored, name)


def purge_columns(database: Database, stored: str, purge: Purge) -> None:
    """The columns to rewrite are text already."""
    require_visible(database, stored)
    drop_columns(database, stored, purge.dropped)
    for name, rewrite in purge.rewritten.items():
        _rewrite(database, stored, name, rewrite)


def _rewrite(database: Database, stored: str, column: str, rewrite: Rewrite) -> None:
    """The key of a mask never goes to the database, so each distinct value makes the trip to this process."""
    import pyarrow as pa

    def rewritten(texts: list[str]) -> list[tuple[str, str | None]]:
        return list(zip(texts, rewrite(pa.array(texts, pa.string())).to_pylist(), strict=True))

    with text_pairs(database, stored, column, rewritten) as pairs:
        database.analyze(pairs)
        database.execute(database.dialect.replace_texts(stored, column, pairs))
        [(left,)] = database.query(database.dialect.count_unreplaced(stored, column, pairs))
        _require_none(database, stored, left)


def purge_rejects(database: Database, file_ids: Collection[int], table: str = REJECTS) -> None:
    require_visible(database, table)
    dialect = database.dialect
    for where in dialect.among("file_id", file_ids):
        database.execute(dialect.blank_rejects(table, where), [PURGED])
        _require_none(database, table, count_where(database, table, [f"{where} AND raw <> ''"]))


def _require_none(database: Database, stored: str, left: int) -> None:
    if left:
        raise RefusedError(f'"{stored}" in {database.name} kept values that had to be purged.', SKIPPED)

"""The ledger's copy of the targets' receipts."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from reconciler import limits, paged
from reconciler.ledger.state_file import StateFile, translated
from reconciler.model import UNLOADED_STATES, Commit, Receipt, State, as_rows

_IN_TABLES = """(table_name IN (SELECT value FROM json_each(:table_name)) OR tables IS NOT NULL AND EXISTS (
    SELECT 1 FROM json_each(tables) WHERE key IN (SELECT value FROM json_each(:table_name))))"""


class Total(NamedTuple):
    """What one mapping has in one table."""

    table: str
    mapping: str
    files: int
    rows: int
    last_arrival: str
    project: str | None
    without_project: int
    """How many of the files have a receipt that names no project."""


class Receipts(StateFile):
    def targets(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT name FROM targets ORDER BY name")]

    def generation(self, target: str) -> str | None:
        """The generation that the target had when its receipts were copied."""
        return next((token for (token,) in self._rows("SELECT generation FROM targets WHERE name = ?", target)), None)

    def receipts(self, target: str, **wanted: Collection[str | int]) -> list[Receipt]:
        """Returns the receipts that have one of the wanted values in each of the named fields.

        `table_name` stands for any of a receipt's tables.
        """
        return sorted(self.each_receipt(target, **wanted), key=itemgetter(0))

    def each_receipt(self, target: str, **wanted: Collection[str | int]) -> Iterator[Receipt]:
        """Yields the same in no order, for when they may be too many for memory."""
        tests, values = ["target = :target"], {"target": target}
        with translated(self._path), ExitStack() as cleanup:
            for field, choices in wanted.items():
                if field != "table_name" and len(choices) > limits.FILES_LISTED_IN_MEMORY:
                    tests.append(f"{field} IN {cleanup.enter_context(self._temporary_table(field, choices))}")
                else:
                    among = f"{field} IN (SELECT value FROM json_each(:{field}))"
                    tests.append(_IN_TABLES if field == "table_name" else among)
                    values[field] = orjson.dumps(list(choices)).decode()
            query = f"SELECT {', '.join(Receipt._fields)} FROM receipts WHERE {' AND '.join(tests)}"
            yield from map(Receipt._make, self._connection.execute(query, values))

    @contextmanager
    def _temporary_table(self, field: str, values: Iterable[str | int]) -> Iterator[str]:
        table = f"temp.wanted_{field}"
        self._rows(f"CREATE TABLE IF NOT EXISTS {table} (value)")
        try:
            for some in paged.chunks(values):
                self._rows(f"INSERT INTO {table} SELECT value FROM json_each(?)", orjson.dumps(some).decode())
            yield table
        finally:
            self._rows(f"DELETE FROM {table}")

    def has_receipts(self, target: str, mapping: str, states: Iterable[State]) -> bool:
        query = "SELECT 1 FROM receipts WHERE target = ? AND mapping = ? AND state = ? LIMIT 1"
        return any(self._rows(query, target, mapping, state) for state in states)

    def paths(self, target: str, mappings: Collection[str]) -> Iterator[str]:
        query = "SELECT path FROM receipts WHERE target = ? AND mapping IN (SELECT value FROM json_each(?))"
        return map(itemgetter(0), self._each_row(query, [target, orjson.dumps(list(mappings)).decode()]))

    def details(self, target: str, tables: Collection[str], key: str) -> Iterator[tuple[Any, int]]:
        """Yields one of `Receipt.details` with the file id, for each receipt that has it."""
        query = f"""
            SELECT json_extract(details, :path) AS detail, file_id FROM receipts
            WHERE target = :target AND instr(details, :quoted) AND {_IN_TABLES} AND detail IS NOT NULL"""
        values = {"path": f"$.{key}", "quoted": f'"{key}"', "table_name": orjson.dumps(list(tables)).decode()}
        return self._each_row(query, values | {"target": target})

    def stamps(
        self, target: str, tables: Sequence[str], mapping: str, origin: str
    ) -> Iterator[tuple[int, str, str, str | None]]:
        """Yields each receipt's id, path and recipe, and the stamp that means there is nothing to do.

        A hash that was cached later comes first: it has the stamp of a touched file, or shows an edit.
        They are read at once, unless they are too many for memory.
        """
        query = f"""
            SELECT file_id, path, recipe, CASE
                WHEN state != 'present' OR hold IS NOT NULL OR r.origin != :origin THEN NULL
                WHEN h.sha256 IS NULL THEN r.stamp
                WHEN h.sha256 = r.sha256 AND h.origin = :origin THEN h.stamp END AS token
            FROM receipts AS r LEFT JOIN hashes AS h USING (mapping, path)
            WHERE target = :target AND mapping = :mapping AND {_IN_TABLES}"""
        values = {"target": target, "table_name": orjson.dumps(tables).decode(), "mapping": mapping, "origin": origin}
        if (
            sum(total.files for total in self.totals(target) if total.mapping == mapping)
            > limits.FILES_LISTED_IN_MEMORY
        ):
            return self._each_row(query, values)
        # As one row they take half the time, and leave the interpreter to a listing meanwhile.
        arrays = ", ".join(f"json_group_array({column})" for column in ("file_id", "path", "recipe", "token"))
        [columns] = self._each_row(f"SELECT {arrays} FROM ({query})", values)
        return zip(*map(orjson.loads, columns), strict=True)

    def tokens(self, target: str, mapping: str, origin: str) -> dict[str, str]:
        """By path, the latest stamp whose content is known."""
        query = """
            SELECT path, stamp FROM receipts
            WHERE target = ? AND mapping = ? AND origin = ? AND stamp IS NOT NULL AND state IN ('present', 'gone')
            UNION ALL SELECT path, stamp FROM hashes WHERE mapping = ? AND origin = ?"""
        return dict(self._rows(query, target, mapping, origin, mapping, origin))

    def totals(self, target: str) -> list[Total]:
        """They are kept until the next commit, since adding them up reads every receipt.

        So a change to `Total` needs a migration that clears them.
        """
        for generation, kept in self._rows("SELECT generation, totals FROM targets WHERE name = ?", target):
            if kept is None:
                kept = orjson.dumps(self._added_up(target)).decode()
                self._rows("UPDATE targets SET totals = ? WHERE name = ? AND generation = ?", kept, target, generation)
            return list(map(Total._make, orjson.loads(kept)))
        return []

    def _added_up(self, target: str) -> list[Any]:
        query = """
            SELECT table_name, mapping, count(*), sum(row_count), max(arrived_at),
                max(project), count(*) - count(project), count(tables)
            FROM receipts WHERE target = ? GROUP BY 1, 2"""
        rows = self._rows(query, target)
        if not any(row[-1] for row in rows):
            return [row[:-1] for row in rows]
        # Some files have several tables. This query takes three times as long.
        query = """
            SELECT coalesce(key, table_name), mapping, count(*),
                sum(coalesce(json_extract(value, '$.rows'), row_count)), max(arrived_at),
                max(project), count(*) - count(project)
            FROM receipts LEFT JOIN json_each(tables) WHERE target = ? GROUP BY 1, 2"""
        return self._rows(query, target)

    def replace_receipts(
        self,
        target: str,
        before: str | None,
        generation: str,
        receipts: Collection[Receipt],
        next_file_id: int,
        address: str | None,
    ) -> None:
        """Does nothing if another process has moved the copy on from `before`, as that one has later news.

        `address` tells a target that has forgotten files from another of the same name. It is None for a target that
        loses no rows with its receipts.
        """
        with self._writing() as connection:
            if self.generation(target) != before:
                return
            # A copy at the same generation under another name is of this target before it was renamed.
            former = self._rows("SELECT name FROM targets WHERE generation = ? AND generation != ''", generation)
            if address is not None:
                self._keep_undone(target, address, receipts, next_file_id)
            for table in ("receipts", "unloaded"):
                connection.executemany(f"DELETE FROM {table} WHERE target = ?", [(target,), *former])
            connection.executemany("DELETE FROM targets WHERE name = ?", former)
            _store_receipts(connection, target, generation, receipts)

    def follow(self, target: str, commit: Commit) -> None:
        """Bring the copy up to a commit, unless a plan has read it from the target already."""
        with self._writing() as connection:
            if self.generation(target) == commit.before:
                gone = [(target, file_id) for file_id in commit.forgotten]
                for table in ("receipts", "unloaded"):
                    connection.executemany(f"DELETE FROM {table} WHERE target = ? AND file_id = ?", gone)
                _store_receipts(connection, target, commit.after, commit.recorded.values())

    # Receipts that stand for no rows, and those that a target has forgotten

    def unloaded(self, target: str, mappings: Collection[str] | None = None) -> list[Receipt]:
        """Returns the receipts in `UNLOADED_STATES`, which `receipts` and `totals` leave out."""
        return self._decoded("unloaded", target, mappings)

    def undone(self, target: str, mappings: Collection[str]) -> list[Receipt]:
        """Returns the receipts that the target had before it was rolled back, until an apply has recorded the loss."""
        return self._decoded("undone", target, mappings)

    def forget_undone(self, target: str, mappings: Collection[str]) -> None:
        with self._writing() as connection:
            connection.executemany(
                "DELETE FROM undone WHERE target = ? AND mapping = ?", [(target, m) for m in mappings]
            )

    def _decoded(self, table: str, target: str, mappings: Collection[str] | None) -> list[Receipt]:
        rows = self._rows(f"SELECT mapping, receipt FROM {table} WHERE target = ?", target)
        return [Receipt(*orjson.loads(text)) for mapping, text in rows if mappings is None or mapping in mappings]

    def _keep_undone(self, target: str, address: str, receipts: Collection[Receipt], next_file_id: int) -> None:
        connection = self._connection
        if self._rows("SELECT 1 FROM addresses WHERE target = ? AND address != ?", target, address):
            connection.execute("DELETE FROM undone WHERE target = ?", [target])
        else:
            forgotten = _rolled_back([*self.receipts(target), *self.unloaded(target)], receipts, next_file_id)
            rows = ((target, r.mapping, _encoded(r)) for r in forgotten)
            connection.executemany("INSERT INTO undone VALUES (?, ?, ?)", rows)
        connection.execute("INSERT OR REPLACE INTO addresses VALUES (?, ?)", [target, address])


def _encoded(receipt: Receipt) -> str:
    return orjson.dumps(tuple(receipt)).decode()


def _store_receipts(
    connection: sqlite3.Connection, target: str, generation: str, receipts: Collection[Receipt]
) -> None:
    if unloaded := [(target, r.file_id, r.mapping, _encoded(r)) for r in receipts if r.state in UNLOADED_STATES]:
        connection.executemany("INSERT OR REPLACE INTO unloaded VALUES (?, ?, ?, ?)", unloaded)
        receipts = [receipt for receipt in receipts if receipt.state not in UNLOADED_STATES]
    columns, rows = as_rows(receipts)
    insert = f"INSERT OR REPLACE INTO receipts (target, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})"
    connection.executemany(insert, ((target, *row) for row in rows))
    vouched = ((receipt.mapping, receipt.path, receipt.stamp, receipt.sha256) for receipt in receipts)
    if connection.execute("SELECT 1 FROM hashes LIMIT 1").fetchall():
        connection.executemany(
            "DELETE FROM hashes WHERE mapping = ? AND path = ? AND stamp = ? AND sha256 = ?", vouched
        )
    connection.execute("INSERT OR REPLACE INTO targets VALUES (?, ?, NULL)", [target, generation])


def _rolled_back(earlier: Iterable[Receipt], receipts: Collection[Receipt], next_file_id: int) -> Iterator[Receipt]:
    """Yields the earlier receipts that no apply or destroy can have turned into today's.

    A target never takes a file id back, and never goes back to an earlier load. So the work of another runner is
    not mistaken for a rollback.
    """
    by_id = {receipt.file_id: receipt for receipt in receipts}
    for old in earlier:
        new = by_id.get(old.file_id)
        if new is None:
            if old.file_id >= next_file_id:
                yield old
        elif new.sha256 != old.sha256 and (new.loaded_at < old.loaded_at or old.state in ("consumed", "superseded")):
            yield old

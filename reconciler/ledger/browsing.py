"""What the live page asks of the ledger. Each answer is short, however many files there are."""

from collections.abc import Collection
from typing import NamedTuple

import orjson

from reconciler.ledger import Ledger
from reconciler.model import Kind, Receipt

_OF_MAPPINGS = "mapping IN (SELECT value FROM json_each(?))"
_FAULTS = "('failed', 'held', 'lost')"


class Contents(NamedTuple):
    """What a mapping has loaded."""

    files: int
    rows: int
    rejected_rows: int
    last_arrival: str | None


class PastEvent(NamedTuple):
    """What a run did with a file. A fault that stood for several runs in a row is one event."""

    at: str
    run: int
    mapping: str
    path: str
    outcome: str
    reason: str
    rows: int | None
    rejected_rows: int | None
    last_run: int


class BrowsedLedger(Ledger):
    def contents(self, target: str, mappings: Collection[str]) -> Contents:
        where, values = self._matching(target, mappings)
        query = f"""
            SELECT count(*), coalesce(sum(row_count), 0), coalesce(sum(rejected_count), 0), max(arrived_at)
            FROM receipts WHERE {where}"""
        return Contents(*self._rows(query, *values)[0])

    def count_receipts(self, target: str, mappings: Collection[str], search: str) -> int:
        where, values = self._matching(target, mappings, search)
        return int(self._rows(f"SELECT count(*) FROM receipts WHERE {where}", *values)[0][0])

    def latest_receipts(
        self, target: str, mappings: Collection[str], search: str, first: int, most: int
    ) -> list[Receipt]:
        where, values = self._matching(target, mappings, search)
        query = f"SELECT file_id FROM receipts WHERE {where} ORDER BY loaded_at DESC, file_id DESC LIMIT ? OFFSET ?"
        file_ids = [file_id for (file_id,) in self._rows(query, *values, most, first)]
        return sorted(self.receipts(target, file_id=file_ids), key=lambda receipt: file_ids.index(receipt.file_id))

    def _matching(self, target: str, mappings: Collection[str], search: str = "") -> tuple[str, list[str]]:
        """The condition for the mappings' receipts whose paths have every word of `search`, and its values."""
        words = search.split()
        tests = ["target = ?", _OF_MAPPINGS]
        tests += ["instr(lower(path), lower(?))"] * len(words)
        return " AND ".join(tests), [target, _array(mappings), *words]

    def latest_actions(self, mappings: Collection[str], most: int) -> list[PastEvent]:
        query = f"""
            SELECT started_at, id, mapping, path, outcome, reason, row_count, rejected_count, id
            FROM events CROSS JOIN runs ON id = run_id
            WHERE {_OF_MAPPINGS} AND outcome IN (SELECT value FROM json_each(?)) ORDER BY events.rowid DESC LIMIT ?"""
        return [PastEvent(*row) for row in self._rows(query, _array(mappings), _array(list(Kind)), most)]

    def history_of(self, mappings: Collection[str], path: str, most: int) -> list[PastEvent]:
        """Returns a file's latest events, the latest first. A fault is dated by the first run that met it."""
        query = f"""
            WITH own AS (
                SELECT rowid AS place, *, NOT (
                    outcome IN {_FAULTS} AND outcome IS lag(outcome) OVER past AND reason IS lag(reason) OVER past
                ) AS is_news
                FROM events WHERE {_OF_MAPPINGS} AND path = ? WINDOW past AS (ORDER BY rowid)),
            numbered AS (SELECT *, sum(is_news) OVER (ORDER BY place) AS number FROM own)
            SELECT min(started_at), min(id), mapping, path, outcome, reason, row_count, rejected_count, max(id)
            FROM numbered JOIN runs ON id = run_id GROUP BY number ORDER BY number DESC LIMIT ?"""
        return [PastEvent(*row) for row in self._rows(query, _array(mappings), path, most)]


def _array(values: Collection[str]) -> str:
    return orjson.dumps(list(values)).decode()

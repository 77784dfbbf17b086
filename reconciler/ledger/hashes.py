"""The hashes of files for which no receipt's stamp vouches."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

import orjson

from reconciler import paged
from reconciler.ledger.state_file import StateFile
from reconciler.model import Content, Refuted, Unwrapped

_REFUTED = "refuted"
"""How `Refuted` is stored, in place of a stamp."""


class Hashes(StateFile):
    def hashed_paths(self, mapping: str) -> Iterator[str]:
        return (
            path for (path,) in self._each_row("SELECT path FROM hashes WHERE mapping = ? ORDER BY path", [mapping])
        )

    def hashes(self, mapping: str, origin: str, paths: Iterable[str]) -> Iterator[tuple[str, Content | Refuted]]:
        query = """
            SELECT path, sha256, size, head, stamp, grew_from, compared_with, unwrapped FROM hashes
            WHERE mapping = ? AND origin = ? AND path IN (SELECT value FROM json_each(?))"""
        if self._rows("SELECT 1 FROM hashes WHERE mapping = ? LIMIT 1", mapping):
            for some in paged.chunks(paths):
                for row in self._rows(query, mapping, origin, orjson.dumps(some).decode()):
                    yield row[0], _cached_content(*row[1:])

    def update_hashes(self, mapping: str, origin: str, new: Mapping[str, Content], stale: Collection[str]) -> None:
        if not new and not stale:
            return
        rows = _hash_rows(mapping, origin, new)
        with self._writing() as connection:
            connection.executemany("DELETE FROM hashes WHERE mapping = ? AND path = ?", ((mapping, p) for p in stale))
            connection.executemany("INSERT OR REPLACE INTO hashes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def add_hashes(self, mapping: str, origin: str, new: Mapping[str, Content]) -> None:
        """A path that has a hash keeps it, since it may have been refuted meanwhile."""
        if new:
            rows = _hash_rows(mapping, origin, new)
            with self._writing() as connection:
                connection.executemany("INSERT OR IGNORE INTO hashes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def refute(self, mapping: str, origin: str, path: str, content: Content) -> None:
        self.update_hashes(mapping, origin, {path: content._replace(stamp=_REFUTED)}, ())


def _hash_rows(mapping: str, origin: str, contents: Mapping[str, Content]) -> Iterator[tuple[object, ...]]:
    for path, c in contents.items():
        inside = orjson.dumps(list(c.unwrapped)).decode() if c.unwrapped else ""
        yield mapping, path, origin, c.sha256, c.size, c.head, c.stamp, " ".join(c.grew_from), c.compared_with, inside


def _cached_content(
    sha256: str, size: int, head: int | None, stamp: str, grew_from: str, compared_with: str, inside: str | None
) -> Content | Refuted:
    if stamp == _REFUTED:
        return Refuted()
    unwrapped = Unwrapped(*orjson.loads(inside)) if inside else None
    return Content(sha256, size, head, stamp, tuple(grew_from.split()), compared_with, False, unwrapped)

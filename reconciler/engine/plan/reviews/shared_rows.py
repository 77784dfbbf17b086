"""Counts the rows that files have in common, whether they are loaded or about to be."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.engine.compare.hashes import HASH, mixed, row_hashes
from reconciler.engine.plan.compared_files import ComparedFile, Key, TakeRows, read_planned, read_stored
from reconciler.engine.plan.plans import GroupPlan
from reconciler.engine.read.batches import Loaded, ReadResult
from reconciler.engine.session import Session
from reconciler.model import FILE_ID, LINE, Effect

_SAMPLE = 16_384
"""A file with more distinct rows than this is judged by a sample of them."""
_ROWS_AT_ONCE = 1 << 20
_SMALL_BATCH = 500
_ALL = 1 << 64
_CHILD = pa.scalar(1, HASH)
"""The lowest bit of a row's hash tells whether it is a child."""
_NEARLY_ALL = 0.9


class SharedRows(NamedTuple):
    """How much of an earlier file a new one repeats."""

    rows: int
    of: int
    is_estimate: bool
    is_same: bool
    """Whether the two would load exactly the same rows, in any order."""


class Comparison(NamedTuple):
    result: ReadResult
    shared: Mapping[Key, SharedRows]
    """For each earlier file of whose rows it repeats at least half."""


@dataclass
class _Summary:
    rows: int = 0
    digest: int = 0
    """The sum of its rows' hashes, with the columns that only name the file."""
    below: int = _ALL
    """The sample is of the hashes below this, so the same rows are picked in any order."""
    hashes: list[pa.Array] = field(default_factory=list)
    kept: int = 0
    filled: set[str] = field(default_factory=set)

    def count(self, whole: pa.Array) -> None:
        self.rows, self.digest = self.rows + len(whole), (self.digest + pc.sum(whole).as_py()) % _ALL

    def sample(self, hashes: pa.Array) -> None:
        self.hashes.append(self._picked(hashes))
        self.kept += len(self.hashes[-1])
        while self.kept > _SAMPLE and pc.count_distinct(pa.chunked_array(self.hashes)).as_py() > _SAMPLE // 2:
            self.below //= 2
            self.hashes = [self._picked(pa.concat_arrays(self.hashes))]
            self.kept = len(self.hashes[0])

    def drop_common_children(self) -> None:
        """Children that repeat within a file, such as one of a product, repeat between files by chance."""
        hashes = pa.chunked_array(self.hashes, HASH).combine_chunks()
        is_child = pc.equal(pc.bit_wise_and(hashes, _CHILD), _CHILD)
        children = hashes.filter(is_child)
        if len(children) < len(hashes) and len(children.unique()) < _NEARLY_ALL * len(children):
            self.hashes, self.kept = [hashes.filter(pc.invert(is_child))], len(hashes) - len(children)

    def _picked(self, hashes: pa.Array) -> pa.Array:
        return hashes if self.below == _ALL else hashes.filter(pc.less(hashes, pa.scalar(self.below, HASH)))

    def counted(self) -> Counter[int]:
        counts = pc.value_counts(pa.chunked_array(self.hashes, HASH))
        return Counter(dict(zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True)))


class HashedRows(NamedTuple):
    """Some rows of one file."""

    table: str
    hashes: pa.Array
    whole: pa.Array
    """The hashes with the columns that only name the file."""
    lines: pa.Array
    filled: Collection[str]
    """The columns that have a value in these rows, or in those that were read with them."""


class RowHasher:
    """Reads the files of a group of tables. The columns that are `left_out` are not compared."""

    def __init__(self, session: Session, group: GroupPlan, left_out: Collection[str] = ()) -> None:
        self._session = session
        self._group = group
        feeds = [plan.feed for plan in group.mappings]
        self._left_out = {*left_out, *(name for feed in feeds for name in feed.incidental_columns)}
        self.children = {name for feed in feeds for name, output in feed.outputs.items() if output.parent}
        self._naming = {name for feed in feeds for name in feed.naming_columns}

    async def read(
        self,
        files: Sequence[ComparedFile],
        take: Callable[[Key, HashedRows], None],
        only: Collection[str] | None = None,
    ) -> dict[Key, ReadResult]:
        """Returns the results of the files that would load. Columns beyond `only` count just in the `whole` hashes."""
        results: dict[Key, ReadResult] = {}
        for plan in self._group.mappings:
            own, name = [file for file in files if file.plan is plan], plan.feed.name
            if file_ids := {file.key[1] for file in own if not file.action}:
                with _gathered(partial(self._split, "", take, only)) as gather:
                    await read_stored(self._session, plan.feed, file_ids, gather)
            if actions := [file.action._replace(effect=Effect.LOAD_WHOLE) for file in own if file.action]:
                with _gathered(partial(self._split, name, take, only)) as gather:
                    outcomes = await read_planned(self._session, plan, actions, gather)
                results |= {(name, o.load.file_id): o.result for o in outcomes if isinstance(o, Loaded)}
        return results

    def _split(
        self,
        owner: str,
        take: Callable[[Key, HashedRows], None],
        only: Collection[str] | None,
        table: str,
        rows: pa.RecordBatch,
    ) -> None:
        filled = {name.lower() for name in rows.schema.names if rows[name].null_count < len(rows)} - self._left_out
        hashes, whole = self._hashes(table, rows, filled, filled if only is None else only)
        order = pc.sort_indices(rows[FILE_ID])
        arrays, start = [array.take(order) for array in (hashes, whole, rows[LINE].cast(pa.int64()))], 0
        runs = pc.value_counts(rows[FILE_ID].take(order))
        for file_id, count in zip(runs.field(0).to_pylist(), runs.field(1).to_pylist(), strict=True):
            own, own_whole, lines = (array.slice(start, count) for array in arrays)
            take((owner, file_id), HashedRows(table, own, own_whole, lines, filled))
            start += count

    def _hashes(
        self, table: str, rows: pa.RecordBatch, names: set[str], only: Collection[str]
    ) -> tuple[pa.Array, pa.Array]:
        declared = {name.lower(): kind for name, kind in self._group.tables[table].declared.columns.items()}
        compared = names.intersection(only) - self._naming
        data, naming = (
            row_hashes(rows, {name: declared.get(name, "text") for name in own}) for own in (compared, names - compared)
        )
        data = pc.add(data, pa.scalar(list(self._group.tables).index(table), HASH))
        hashes = pc.bit_wise_or(mixed(data), _CHILD)
        return hashes if table in self.children else pc.subtract(hashes, _CHILD), mixed(pc.add(data, naming))


@contextmanager
def _gathered(take: TakeRows) -> Iterator[TakeRows]:
    """Passes small batches on together, since hashing one costs as much as hashing thousands of rows."""
    waiting: dict[str, list[pa.RecordBatch]] = defaultdict(list)

    def flush(table: str) -> None:
        if batches := waiting.pop(table, None):
            take(table, pa.concat_batches(batches))

    def gather(table: str, rows: pa.RecordBatch) -> None:
        if (batches := waiting[table]) and batches[0].schema != rows.schema:
            flush(table)
        waiting[table].append(rows)
        if len(rows) > _SMALL_BATCH or len(waiting[table]) > _SMALL_BATCH:
            flush(table)

    yield gather
    for table in list(waiting):
        flush(table)


async def compare(
    hasher: RowHasher, new: Sequence[ComparedFile], earlier: Sequence[ComparedFile]
) -> dict[Key, Comparison]:
    """Compares each new file with each earlier one. A new file that would fail to load is left out.

    A column that no earlier file fills hides no repeat, whether the sender or the spec has added it.
    """
    samples: dict[Key, _Summary] = defaultdict(_Summary)

    def take_earlier(key: Key, rows: HashedRows) -> None:
        samples[key].count(rows.whole)
        samples[key].sample(rows.hashes)
        samples[key].filled.update(rows.filled)

    sound = await hasher.read(earlier, take_earlier)
    samples = defaultdict(_Summary, {key: sample for key, sample in samples.items() if key in sound or not key[0]})
    # A file whose reload would fail keeps the rows that it has.
    failing = (file for file in earlier if file.key not in sound)
    kept = {s.key: ComparedFile(s.plan, None, s.action.receipt) for s in failing if s.action and s.action.receipt}
    keys = {file.key: key for key, file in kept.items()}
    await hasher.read(list(kept.values()), lambda key, rows: take_earlier(keys[key], rows))
    for sample in samples.values() if hasher.children else ():
        sample.drop_common_children()
    finder = _SampleSearch(pa.chunked_array([part for sample in samples.values() for part in sample.hashes], HASH))
    results = await hasher.read(new, finder.take, {name for sample in samples.values() for name in sample.filled})
    finder.flush()

    hits = {key: summary.counted() for key, summary in finder.summaries.items()}
    found = {hashed for own in hits.values() for hashed in own}
    owners: dict[int, list[tuple[Key, int]]] = defaultdict(list)
    for key, sample in samples.items():
        common = {hashed: count for hashed, count in sample.counted().items() if hashed in found}
        # A row that every file has would otherwise pair them all.
        if 2 * sum(common.values()) >= sample.kept:
            for hashed, count in common.items():
                owners[hashed].append((key, count))

    comparisons = {}
    for key, result in results.items():
        repeated, summary = Counter[Key](), finder.summaries[key]
        for hashed, count in hits.get(key, {}).items():
            for other, theirs in owners.get(hashed, ()):
                repeated[other] += min(count, theirs)
        shared = {
            other: SharedRows(
                count * sample.rows // sample.kept,
                sample.rows,
                sample.kept < sample.rows,
                (summary.rows, summary.digest) == (sample.rows, sample.digest),
            )
            for other, count in repeated.items()
            if other != key and 2 * count >= (sample := samples[other]).kept
        }
        comparisons[key] = Comparison(result, shared)
    return comparisons


class _SampleSearch:
    """Keeps those rows of the new files that are in a sample."""

    def __init__(self, wanted: pa.ChunkedArray) -> None:
        self._wanted = wanted.unique()
        self._waiting: list[tuple[Key, pa.Array]] = []
        self._rows = 0
        self.summaries: dict[Key, _Summary] = defaultdict(_Summary)

    def take(self, key: Key, rows: HashedRows) -> None:
        self.summaries[key].count(rows.whole)
        self._waiting.append((key, rows.hashes))
        self._rows += len(rows.hashes)
        if self._rows > _ROWS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        """Each search builds its table of the wanted rows anew, so many rows are searched at once."""
        all_hashes = pa.chunked_array([hashes for _, hashes in self._waiting], HASH).combine_chunks()
        is_wanted, start = pc.is_in(all_hashes, value_set=self._wanted), 0
        for key, hashes in self._waiting:
            self.summaries[key].hashes.append(hashes.filter(is_wanted.slice(start, len(hashes))))
            start += len(hashes)
        self._waiting, self._rows = [], 0


class SharedStart(NamedTuple):
    """Of a file whose rows, but perhaps for the last, are the first rows of an earlier one."""

    rows: int
    is_last_row_whole: bool


async def start_of(hasher: RowHasher, new: ComparedFile, earlier: ComparedFile) -> SharedStart | None:
    read: dict[Key, dict[str, list[HashedRows]]] = {new.key: defaultdict(list), earlier.key: defaultdict(list)}
    if new.key not in await hasher.read([new, earlier], lambda key, rows: read[key][rows.table].append(rows)):
        return None
    total = changed = 0
    for table, parts in read[new.key].items():
        own, theirs = _in_order(parts), _in_order(read[earlier.key][table])
        if len(own) > len(theirs) or not own[:-1].equals(theirs[: len(own) - 1]):
            return None
        total, changed = total + len(own), changed + (own[-1] != theirs[len(own) - 1])
    return SharedStart(total, not changed) if total and changed <= 1 else None


def _in_order(parts: Sequence[HashedRows]) -> pa.Array:
    """A target that keeps no line numbers gives a file's rows in order."""
    lines = pa.chunked_array([part.lines for part in parts], pa.int64())
    return pa.chunked_array([part.hashes for part in parts], HASH).take(pc.sort_indices(lines)).combine_chunks()

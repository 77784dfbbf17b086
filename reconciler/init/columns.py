"""Drafts the columns of one table from all of its files."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.columns.names import column_names, name_with_signs, unused
from reconciler.engine.options import GUESSING, Progress
from reconciler.init.samples import Sample
from reconciler.init.types import Chunk, Guess, guess_columns
from reconciler.names import loosely, normalise, signs_in
from reconciler.options import did_you_mean

_CHUNK_ROWS = 50_000


class _Values:
    """All the values of a table's files, by column."""

    def __init__(self, samples: Sequence[Sample], progress: Progress) -> None:
        self._samples = samples
        self._progress = progress
        headers = list(dict.fromkeys(sample.table.names for sample in samples))
        self.spelled_out = _look_alikes(headers)
        own = {header: self._names(header) for header in headers}
        # Names that match loosely are one column, unless some file has two of them.
        twice = {key for names in own.values() for key, count in Counter(map(loosely, names)).items() if count > 1}
        self.spellings: dict[str, str] = {}
        self.names_of = {
            header: [
                self.spellings.setdefault(name if loosely(name) in twice else loosely(name), name) for name in names
            ]
            for header, names in own.items()
        }
        self.errors: dict[str, set[str]] = defaultdict(set)
        self.patchy: set[str] = set()
        """The columns that some records leave out, so that a whole file may."""

    def _names(self, header: Sequence[str]) -> list[str]:
        names = zip(header, column_names(header), strict=True)
        return [self.spelled_out.get(written, name) if header.count(written) == 1 else name for written, name in names]

    def chunks(self) -> Iterator[Chunk]:
        self._progress.begin(GUESSING, len(self._samples), 0)
        pending: dict[tuple[str, bool], list[pa.Array]] = defaultdict(list)
        rows = 0
        for sample in self._samples:
            for columns in self._columns_of(sample):
                for key, cells in columns.items():
                    pending[key].append(cells)
                if (rows := rows + max(map(len, columns.values()), default=0)) >= _CHUNK_ROWS:
                    yield {key: pa.concat_arrays(pending.pop(key)) for key in list(pending)}
                    rows = 0
            self._progress.advance(GUESSING, 1, 0)
        yield {key: pa.concat_arrays(parts) for key, parts in pending.items()}

    def _columns_of(self, sample: Sample) -> Iterator[Chunk]:
        names, start = self.names_of[sample.table.names], 0
        totals = pa.array(sample.totals, pa.int64())
        for batch in sample.batches():
            positions = dict(zip(names, range(len(batch.names)), strict=False)) | dict(batch.picked)
            columns = {name: batch.cells[position] for name, position in positions.items()}
            for position, indexes in batch.errors.items():
                name = names[position]
                self.errors[name].update(columns[name].take(indexes).to_pylist())
                columns[name] = pc.if_else(pc.is_in(columns[name], pa.array(self.errors[name])), None, columns[name])
            if batch.sparse:
                self.patchy.update(
                    name for name in (*names, *batch.picked) if name not in columns or columns[name].null_count
                )
            is_data = pc.invert(pc.is_in(pa.arange(start, start := start + len(batch.lines)), totals))
            chunk = {}
            for name, cells in columns.items():
                is_native = batch.native(positions[name]) if batch.native else False
                chunk[name, False] = cells.filter(pc.and_not(is_data, is_native))
                if batch.native:
                    chunk[name, True] = cells.filter(pc.and_(is_data, is_native))
            yield chunk


def draft_columns(samples: Sequence[Sample], progress: Progress) -> dict[str, Guess]:
    values = _Values(samples, progress)
    commas = all(sample.table.found.get("delimiter", ",") == "," for sample in samples)
    guesses = guess_columns(values.chunks, samples[0].given, commas_separate=commas)
    named = {
        name
        for header, names in values.names_of.items()
        for written, name in zip(header, names, strict=True)
        if written or not any(header)
    }
    guesses = {name: guess for name, guess in guesses.items() if name in named or not guess.is_empty}
    for header, names in values.names_of.items():
        for written, name in zip(header, names, strict=True):
            is_spelled_out = values.spelled_out.get(written) == name or (written and not normalise(written))
            if name in guesses and is_spelled_out:
                guesses[name].settings["from"] = written

    paths = {name: path for sample in samples for name, path in sample.table.paths.items()}
    files_with = Counter(name for s in samples for name in {*values.names_of[s.table.names], *s.table.paths})
    for name, guess in guesses.items():
        remarks = []
        if name in paths:
            guess.settings["path"] = paths[name]
        if name in values.errors:
            guess.settings["null_values"] = sorted({*guess.settings.get("null_values", ()), *values.errors[name]})
            guess.doubtful = False
            remarks.append("the spreadsheet's errors load as NULL")
        if files_with[name] < len(samples):
            apart = [
                other for other in guesses if not any({name, other} <= set(names) for names in values.names_of.values())
            ]
            remarks.append(f"in {files_with[name]:,} of {phrases.count(len(samples), 'file')}{_twin(name, apart)}")
        if files_with[name] < len(samples) or name in values.patchy:
            guess.settings["optional"] = True
        guess.comment = "; ".join(filter(None, [*remarks, guess.comment]))
    return {name: guesses[name] for name in (*paths, *values.spellings.values()) if name in guesses}


def _look_alikes(headers: Sequence[Sequence[str]]) -> dict[str, str]:
    """A name for each spelling that only `from` tells from another, as with `Price ($)` and `Price (%)`."""
    spellings: dict[str, dict[str, None]] = defaultdict(dict)
    apart = set()
    for header in headers:
        once = [written for written, count in Counter(header).items() if count == 1 and normalise(written)]
        for written in once:
            spellings[normalise(written)][written] = None
        counts = Counter(map(normalise, set(header)))
        apart |= {name for name in map(normalise, once) if counts[name] > 1}
    apart |= {name for name, own in spellings.items() if len(set(map(signs_in, own)) - {()}) > 1}
    repeated = {name for header in headers for name, count in Counter(header).items() if count > 1}
    taken = {name for header in headers for name in map(normalise, header)} - apart
    taken |= {name for header in headers for w, name in zip(header, column_names(header), strict=True) if w in repeated}
    names = {}
    for written in (written for name, own in spellings.items() if name in apart for written in own):
        names[written] = unused(name_with_signs(written), taken)
        taken.add(names[written])
    return names


def _twin(name: str, never_together: list[str]) -> str:
    others = [other for other in never_together if other != name]
    alike = (o for o in others if len(min(name, o, key=len)) > 2 and (o.startswith(name) or name.startswith(o)))
    twin = next(alike, None) or next((other for other in others if did_you_mean(name, [other])), None)
    return f"; if it is {twin} renamed, join the two with `from`" if twin else ""

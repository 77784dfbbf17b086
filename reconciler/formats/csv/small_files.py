"""Parses runs of small files that start with the same header as one block."""

import codecs
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.errors import FileError
from reconciler.formats import Joined, WantedColumns, text
from reconciler.formats.charsets import Encoding, can_start_at_any_line
from reconciler.formats.csv import CsvOptions
from reconciler.formats.csv.layout import CsvLayout, find_layout
from reconciler.formats.csv.plain import parse_plain
from reconciler.formats.csv.rows import batch_of_plain
from reconciler.formats.headers import LEADING_ROWS, with_values
from reconciler.formats.text import Block
from reconciler.formats.wrappers import signatures

_FEWEST_TO_SPLIT = 8


@dataclass
class _Run:
    layout: CsvLayout
    head: bytes
    files: list["_File"] = field(default_factory=list)


class _File(NamedTuple):
    number: int
    body: bytes
    chosen: str
    """What the place of its end says of its encoding."""


def join_files(contents: Sequence[bytes], options: CsvOptions, wanted: WantedColumns) -> Iterator[Joined]:
    is_cut = options.skip_footer or options.stop_at or options.is_stacked or options.column_range
    if is_cut or not can_start_at_any_line(options.encoding):
        return
    quote = (options.quote or "").encode()
    runs: list[_Run] = []
    for index, content in enumerate(contents):
        if b"\0" in content[:4] or signatures.kind_of(content[: signatures.START_SIZE]):
            continue
        try:
            data, chosen = _as_utf8(content, options.encoding)
            if not (runs and data.startswith(runs[-1].head)) and (run := _start_run(data, options, wanted)):
                runs.append(run)
        except (UnicodeError, FileError):
            continue
        if runs and data.startswith(runs[-1].head):
            body = data[len(runs[-1].head) :]
            # With its quotes in pairs, a file cannot leave a value open for the next one to close.
            if body and not body.isspace() and not (quote and quote in body and body.count(quote) % 2):
                runs[-1].files.append(_File(index, body, chosen))
    for run in runs:
        yield from _parse(run.layout, run.files)


def _as_utf8(content: bytes, encoding: Encoding) -> tuple[bytes, str]:
    """Text that is said to be UTF-8 is checked once it is joined."""
    if encoding == "utf-8":
        return content.removeprefix(codecs.BOM_UTF8), ""
    lines = text.Lines(io.BytesIO(content), encoding)
    data = b"".join(lines.pieces())
    return data, lines.chosen


def _start_run(data: bytes, options: CsvOptions, wanted: WantedColumns) -> _Run | None:
    lead, _ = text.leading_lines(iter([Block(data, 1)]), (options.skip_rows or 0) + LEADING_ROWS)
    layout = find_layout([line.decode() for line in lead], options, wanted)
    if layout is None or not layout.evident:
        return None
    head = "".join(layout.head).encode()
    return _Run(layout, head) if not head or head.endswith(b"\n") else None


def _parse(layout: CsvLayout, files: Sequence[_File]) -> Iterator[Joined]:
    if len(files) < 2:
        return
    bodies = [body if body.endswith(b"\n") else body + b"\n" for _, body, _ in files]
    lengths = [body.count(b"\n") for body in bodies]
    data = b"".join(bodies)
    fits = sum(lengths) <= text.BLOCK_LINES and text.is_utf8(data)
    rows = parse_plain(Block(data, 0), layout.dialect, layout.usual) if fits else None
    batch = batch_of_plain(rows, layout) if rows else None
    if batch is None or layout.repeats.found_in(batch):
        if len(files) >= _FEWEST_TO_SPLIT:
            yield from _parse(layout, files[: len(files) // 2])
            yield from _parse(layout, files[len(files) // 2 :])
        return

    first_line = len(layout.head) + 1
    starts = pa.array([0, *itertools.accumulate(lengths)], pa.int32())
    by_file = pa.ListArray.from_arrays(starts, pa.nulls(sum(lengths)))
    owners = pc.list_parent_indices(by_file).take(batch.lines)
    lines = pc.add(pc.subtract(batch.lines, starts.take(owners)), first_line)
    resumes = [
        f"{first_line + length}{chosen}:{layout.signature}" if body.endswith(b"\n") else None
        for length, (_, body, chosen) in zip(lengths, files, strict=True)
    ]
    batch = with_values(replace(batch, lines=lines), layout.above)
    yield Joined([file.number for file in files], resumes, batch, owners)

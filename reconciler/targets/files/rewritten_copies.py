"""Writes a CSV or JSON Lines copy again, with columns purged or renamed. The other values keep their text."""

import stat
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import orjson
import pyarrow as pa

from reconciler.targets.files.log import Output
from reconciler.targets.files.read_copies import csv_blocks, members_of, reading
from reconciler.targets.files.staging import Staging
from reconciler.targets.purges import Rewrite
from reconciler.targets.renames import Renames, renamed, with_renamed_keys
from reconciler.targets.row_text import csv_header, csv_lines
from reconciler.targets.storage import NO_METADATA, Metadata

_BLOCK = 2 << 20


class ColumnChanges(NamedTuple):
    dropped: Collection[str]
    rewritten: Mapping[str, Rewrite]
    renames: Renames


def rewritten_copy(staging: Staging, copy: Output, location: str, changes: ColumnChanges) -> Output:
    """Returns the staged copy."""
    storage, columns = staging.storage, tuple(name for name in copy.columns if name not in changes.dropped)
    with storage.local_copy(location) as file, reading(storage, copy.name, copy.write_as):
        found = file.stat()
        draft = staging.open(Metadata(found.st_mtime, stat.S_IMODE(found.st_mode)) if storage.is_local else NO_METADATA)
        for data in _csv(file, columns, changes) if copy.write_as == "csv" else _json_lines(file, changes):
            draft.write(data)
        draft.close()
    return copy._replace(
        name=draft.path, sha256=draft.output.sha256, size=draft.size, columns=tuple(renamed(columns, changes.renames))
    )


def _csv(file: Path, columns: tuple[str, ...], changes: ColumnChanges) -> Iterator[bytes]:
    yield csv_header(renamed(columns, changes.renames))
    with file.open("rb") as stream:
        for block in csv_blocks(stream):
            rewritten = {name: rewrite(block[name]) for name, rewrite in changes.rewritten.items() if name in block}
            yield csv_lines(pa.record_batch({**block, **rewritten}), columns)


def _json_lines(file: Path, changes: ColumnChanges) -> Iterator[bytes]:
    with file.open("rb") as stream:
        while lines := stream.readlines(_BLOCK):
            rows = [members_of(line.decode(), lambda name: name not in changes.rewritten) for line in lines]
            for name, rewrite in changes.rewritten.items():
                having = [row for row in rows if name in row]
                texts = rewrite(pa.array([row[name] for row in having], pa.string())).to_pylist()
                for row, text in zip(having, texts, strict=True):
                    row[name] = orjson.dumps(text)
            for row in rows:
                kept = {
                    name: text and orjson.Fragment(text) for name, text in row.items() if name not in changes.dropped
                }
                yield orjson.dumps(with_renamed_keys(kept, changes.renames), option=orjson.OPT_APPEND_NEWLINE)

"""One file's rows as CSV or JSON Lines."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import pyarrow as pa

from reconciler.model import FILE_ID, LINE
from reconciler.targets.files.rows import runs
from reconciler.targets.files.staging import StagedFile, Staging
from reconciler.targets.row_text import csv_header, csv_lines, json_lines
from reconciler.targets.storage import Metadata

_BLOCK = 1 << 20


def by_file(rows: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    for own in runs(rows, [FILE_ID]):
        yield own.column(FILE_ID)[0].as_py(), own


class TextCopy:
    """Rows that bring a new column start a new piece. The pieces are joined at the end, under the last header."""

    def __init__(self, staging: Staging, metadata: Metadata, *, is_csv: bool, has_file_id: bool) -> None:
        self._left_out = [LINE] if has_file_id else [FILE_ID, LINE]
        self._staging = staging
        self._metadata = metadata
        self._is_csv = is_csv
        self.columns: tuple[str, ...] = ()
        self._pieces: list[tuple[StagedFile, int]] = []

    def start_with(self, name: str, columns: tuple[str, ...]) -> None:
        """Starts with the rows of an earlier copy."""
        self.columns = columns
        self._pieces.append((self._staging.open(self._metadata), len(columns)))
        self._copy(name)

    def _copy(self, name: str) -> None:
        with self._staging.local_copy(name) as file, file.open("rb") as stream:
            for data in iter(partial(stream.read, _BLOCK), b""):
                self.write(data)

    def _start_piece(self) -> None:
        self.close()
        self._pieces.append((self._staging.open(self._metadata), len(self.columns)))
        if self.columns:
            self.write(csv_header(self.columns))

    def write(self, data: bytes) -> None:
        self._pieces[-1][0].write(data)

    def add(self, rows: pa.RecordBatch, nested: Collection[str]) -> None:
        rows = rows.drop_columns(self._left_out)
        names = rows.schema.names
        new = [name for name in names if name not in self.columns] if self._is_csv else []
        if new or not self._pieces or self._pieces[-1][0].closed:
            self.columns += tuple(new)
            self._start_piece()
        if self._is_csv:
            self.write(csv_lines(rows, self.columns))
        else:
            self.write(b"\n".join([*json_lines(rows, nested), b""]))

    def close(self) -> None:
        if self._pieces:
            self._pieces[-1][0].close()

    def finish(self, header_without_rows: Sequence[str]) -> StagedFile:
        if not self._pieces and self._is_csv:
            self.columns = tuple(name for name in (*header_without_rows, FILE_ID) if name not in self._left_out)
        if len(pieces := list(self._pieces)) != 1:
            self._start_piece()
            for draft, width in pieces:
                if self._is_csv:
                    self._copy_widened(draft.path, width)
                else:
                    self._copy(draft.path)
        self.close()
        return self._pieces[-1][0]

    def _copy_widened(self, name: str, width: int) -> None:
        ending, in_header, in_quotes = b"," * (len(self.columns) - width) + b"\n", width > 0, False
        with self._staging.local_copy(name) as file, file.open("rb") as lines:
            for line in lines:
                in_quotes ^= line.count(b'"') % 2 == 1
                if in_header:
                    in_header = in_quotes
                else:
                    self.write(line if in_quotes else line[:-1] + ending)

"""The limits that keep memory and waits bounded, whatever arrives."""

from typing import BinaryIO

from reconciler import phrases
from reconciler.errors import FileError

RECORD_SIZE = 32_000_000
"""Bytes in one line or record."""

COLUMNS = 10_000
DEPTH = 200
MEMBERS = 100_000
WRAPPERS = 8
"""Layers of compression and archives around any one piece of data. A `.tar.gz` has two."""

DOCUMENT_SIZE = 1_000_000_000
"""Bytes of a file that has to be in memory all at once."""

SIDECAR_SIZE = 16_000_000
"""Bytes of a checksum file or a control file."""

EXPANSION = 200
"""How many times its size a compressed file may grow to, if that is more than `DECOMPRESSED_SIZE`."""
DECOMPRESSED_SIZE = 256_000_000

DELIVERIES_COMPARED = 100
ROWS_COMPARED = 200_000
"""A file is compared with the latest deliveries that a name has had, until either of these is reached."""

FILES_IN_MEMORY = 20_000
"""Of the files that a mapping has work for. With more, its plan is kept in temporary files."""
FILES_LISTED_IN_MEMORY = 200_000
"""It is higher because most listed files are unchanged, and are set aside at once."""

DOWNLOAD_SPACE = 2_000_000_000
"""Bytes of one command's downloads, beside its largest files."""

RUNS_KEPT_WHOLE = 1000
DAYS_OF_HISTORY = 400
"""For how long the runs before those are kept, if they have anything to tell."""

BATCH_CELLS = 5_000_000
"""In one batch of nested records. Every record takes a cell in every column, however few keys it has itself."""
DUCKDB_CACHE = 64 << 20
"""Bytes of written rows that DuckDB may keep in memory."""

SCHEDULER_SILENCE = 10
"""Seconds for which a Dask scheduler may leave a new connection unanswered."""
UPLOAD_PARTS = 10_000
"""Parts of one upload to S3 or Google Cloud Storage, which set this limit. Azure's is wider."""

MAPPINGS_AT_ONCE = 64
"""How many mappings may take a turn in the loop at the same time."""
UPLOAD_SILENCE = 60
"""Seconds for which an upload may send nothing."""


def check_columns(count: int, line: int | None = None) -> None:
    if count > COLUMNS:
        raise FileError(
            f"there are more than {COLUMNS:,} columns, which is the limit.",
            "Check the format. If keys are data, such as ids or dates, set root or depth.",
            line=line,
        )


def check_members(count: int) -> None:
    if count > MEMBERS:
        raise FileError(f"the archive has more than {MEMBERS:,} members, which is the limit.", "Unpack it beforehand.")


def check_wrappers(count: int) -> None:
    if count > WRAPPERS:
        raise FileError(
            f"it has more than {WRAPPERS} layers of archives and compression, which is the limit.",
            "Unpack it beforehand.",
        )


def too_deep() -> FileError:
    return FileError(f"it is nested more than {DEPTH} levels deep, which is too deep to read.")


def check_document_size(size: int) -> None:
    if size > DOCUMENT_SIZE:
        raise FileError(
            f"it has to be read all at once, and is larger than the limit of {phrases.size(DOCUMENT_SIZE)}.",
            "Ask for it in several files, or in a format that streams, such as JSON Lines, Parquet or plain CSV.",
        )


def check_record_size(size: int, line: int) -> None:
    if size > RECORD_SIZE:
        raise FileError(
            f"the record is longer than the limit of {phrases.size(RECORD_SIZE)}.",
            "Check that the file is in the format that the mapping says.",
            line=line,
        )


def read_document(stream: BinaryIO) -> bytes:
    pieces: list[bytes] = []
    size = 0
    while piece := stream.read(1 << 24):
        check_document_size(size := size + len(piece))
        pieces.append(piece)
    return b"".join(pieces)


def most_decompressed(packed_size: int, chosen: int | None = None) -> int:
    return chosen or max(DECOMPRESSED_SIZE, EXPANSION * packed_size)


def check_decompressed_size(size: int, limit: int) -> None:
    if size > limit:
        raise FileError(
            f"it decompresses to more than the limit of {phrases.size(limit)}.",
            "If that is to be expected, raise max_decompressed_size in the format.",
            setting=("format",),
        )

"""What a file's name says of its format."""

import posixpath

EXTENSIONS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), "csv"),
    **dict.fromkeys((".json", ".geojson"), "json"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    ".xml": "xml",
    ".parquet": "parquet",
    ".ltsv": "ltsv",
    ".log": "lines",
}
COMPRESSED_EXTENSIONS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tzst")


def without_compression(path: str) -> str:
    stem, extension = posixpath.splitext(path)
    return stem if extension.lower() in COMPRESSED_EXTENSIONS else path


def extension_of(path: str) -> str:
    return posixpath.splitext(without_compression(path))[1].lower()


def type_by_extension(path: str) -> str | None:
    last = path.rpartition("/")[2]
    # Asked for each file, and most have one plain extension.
    return (not last.startswith(".") and EXTENSIONS.get(last[last.rfind(".") :])) or EXTENSIONS.get(extension_of(path))

"""The files of an Iceberg table: adds staged ones to it, and removes them all once it is dropped."""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs
from pyiceberg.catalog import delete_data_files
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PYARROW_PARQUET_FIELD_ID_KEY as FIELD_ID
from pyiceberg.io.pyarrow import PyArrowFileIO, parquet_file_to_data_file
from pyiceberg.manifest import DataFile
from pyiceberg.schema import make_compatible_name
from pyiceberg.serializers import FromInputFile
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.metadata import TableMetadata

from reconciler.targets.lakes.staged import FileLayout, Staged, StagedFile

_USUAL = {"write.parquet.compression-codec": "zstd", "write.format.default": "parquet"}
_OF_FILES = ("write.parquet.", "write.format.", "write.target-file-size")


def local_path(location: str) -> Path | None:
    place = location.removeprefix("file://").removeprefix("file:")
    return Path(place) if place.startswith("/") else None


def reach(io: FileIO, location: str) -> tuple[Any, str]:
    """Returns Arrow's file system for the place, and its path there."""
    own = PyArrowFileIO(io.properties)
    scheme, host, path = own.parse_location(location, own.properties)
    return own.fs_by_scheme(scheme, host), path


def layout(metadata: TableMetadata | None, schema: pa.Schema) -> FileLayout:
    """Readers find a column by its id. A new column gets the id that it is likely to have, which `can_take` checks."""
    ids = {column.name: column.field_id for column in metadata.schema().fields} if metadata else {}
    new = [name for name in schema.names if name not in ids]
    ids |= {name: number for number, name in enumerate(new, (metadata.last_column_id if metadata else 0) + 1)}
    return FileLayout(pa.schema([own.with_metadata({FIELD_ID: str(ids[own.name])}) for own in schema]), "zstd")


def can_take(metadata: TableMetadata, staged: Staged) -> bool:
    """Whether the files are what the library would write for this table."""
    columns = metadata.schema().fields
    due = {column.name: str(column.field_id).encode() for column in columns}
    return (
        metadata.spec().is_unpartitioned()
        and all(_USUAL.get(key) == value for key, value in metadata.properties.items() if key.startswith(_OF_FILES))
        and all(own.optional and own.field_type.is_primitive for own in columns)
        and all(make_compatible_name(name) == name for name in due)
        and due == {own.name: own.metadata[FIELD_ID] for own in staged.files[0].schema}
    )


def put(io: FileIO, metadata: TableMetadata, file: StagedFile) -> DataFile:
    place = load_location_provider(metadata.location, metadata.properties).new_data_location(f"{uuid.uuid4()}.parquet")
    if path := local_path(place):
        file.put(path)
    else:
        with io.new_output(place).create(overwrite=True) as copy:
            copy.write(file.content)
    described = parquet_file_to_data_file(io, metadata, place)
    for number, column in enumerate(file.schema):
        if not file.has_bounds(number):
            for bounds in (described.lower_bounds, described.upper_bounds):
                bounds.pop(int(column.metadata[FIELD_ID]), None)
    return described


def remove_all(io: FileIO, metadata_file: str, last: str) -> None:
    """It can be repeated from the metadata file `last`, which goes last.

    Nothing names the files of expired snapshots, so the whole folder is emptied. But a table that someone has renamed
    keeps its folder, and a new one may share it. Then only the files that this table names are removed.
    """
    try:
        metadata = FromInputFile.table_metadata(io.new_input(metadata_file))
    except FileNotFoundError:
        return
    named = [metadata_file, *(entry.metadata_file for entry in metadata.metadata_log)]
    for snapshot in metadata.snapshots:
        with suppress(FileNotFoundError):
            named += [snapshot.manifest_list, *(own.manifest_path for own in snapshot.manifests(io))]
    store, folder = reach(io, metadata.location)
    listed = store.get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True))
    found = {metadata.location + own.path.removeprefix(folder) for own in listed if own.is_file}
    others = (own for own in found.difference(named) if own.endswith(".metadata.json"))
    is_shared = any(_table_of(io, own) not in (None, metadata.table_uuid) for own in others)
    if is_shared or any(key.startswith("write.") and key.endswith("path") for key in metadata.properties):
        with suppress(FileNotFoundError):
            delete_data_files(io, list({own for snapshot in metadata.snapshots for own in snapshot.manifests(io)}))
    for file in sorted({*named, *(() if is_shared else found)}, key=lambda file: file == last):
        with suppress(FileNotFoundError):
            io.delete(file)
    if local_path(metadata.location):
        folders = {folder, *(own.path for own in listed if not own.is_file)}
        for path in sorted(folders, reverse=True):
            with suppress(OSError):
                Path(path).rmdir()


def _table_of(io: FileIO, metadata_file: str) -> uuid.UUID | None:
    """A kill can leave a file that is empty."""
    source = io.new_input(metadata_file)
    return FromInputFile.table_metadata(source).table_uuid if len(source) else None

"""Finds an upload's `columns_to_process` in its header."""

from collections.abc import Sequence
from contextlib import closing
from typing import BinaryIO

from reconciler import phrases
from reconciler.columns.names import column_names, match_header
from reconciler.columns.options import Column
from reconciler.errors import FileError
from reconciler.formats import Ending, NoColumns, containers
from reconciler.service.upload_requests import Refusal
from reconciler.sources.selection import Selection
from reconciler.sources.upload_settings import UploadSettings
from reconciler.spec.models import Mapping
from reconciler.spec.uploads import format_of, members_of


def with_columns_found(settings: UploadSettings, mapping: Mapping, name: str, content: BinaryIO) -> UploadSettings:
    """As in Skyline, `columns_to_metrics` names them in the file's order, whatever order they were picked in."""
    header = _header(settings, mapping, name, content)
    positions = sorted(_position(column, header) for column in settings.columns_to_process)
    spare = column_names(header)
    names = [header[at] if header[at] and header.index(header[at]) == at else spare[at] for at in positions]
    columns = {f"{at}": Column.model_validate({"from": name}) for at, name in zip(positions, names, strict=True)}
    if [*match_header(header, columns).positions.values()] != [[at] for at in positions]:
        raise Refusal("columns_to_process picks a column twice, or columns whose names cannot be told apart.")
    return settings.model_copy(update={"columns_to_process": tuple(names)})


def _position(column: int | str, header: Sequence[str]) -> int:
    if column in header:
        return header.index(column)
    if isinstance(column, int) and 0 <= column < len(header):
        return column
    asked = phrases.quoted(column) if isinstance(column, str) else f"at position {column}, counting from 0"
    raise Refusal(f"columns_to_process: there is no column {asked}. The header has {phrases.listed(header)}.")


def _header(settings: UploadSettings, mapping: Mapping, name: str, content: BinaryIO) -> Sequence[str]:
    """Of an archive, that of the first member. The others are matched by its names."""
    options, takes = format_of(mapping, settings), Selection(members_of(mapping, settings)).covers
    try:
        with closing(containers.parts_of(content, name, options, takes)) as parts:
            for part in parts:
                for batch in options.open().read(part.stream, NoColumns(), Ending()):
                    return batch.names
    except FileError as error:
        raise Refusal(f"{name}: {error.message}") from None
    finally:
        content.seek(0)
    raise Refusal(f"{name} has no header to find columns_to_process in.")

"""A file's bytes, unparsed, for the targets that take whole files."""

from typing import Literal, Self

from pydantic import model_validator

from reconciler.errors import FileError
from reconciler.formats import Format
from reconciler.formats.options import TextOptions
from reconciler.options import CellOptions


class RawOptions(TextOptions):
    """Keys about rows and values are refused. `encoding` and `compression` say only how `checks` read the file."""

    type: Literal["raw"]

    @model_validator(mode="after")
    def _says_nothing_of_rows(self) -> Self:
        if idle := sorted(self.model_fields_set & {*CellOptions.model_fields, "total_rows"}):
            raise ValueError(f"a raw file has no rows, so it takes no {' or '.join(idle)}.")
        return self

    def open(self) -> Format:
        raise FileError("a raw file has no rows.", "To have it parsed, set format.", setting=("format",))

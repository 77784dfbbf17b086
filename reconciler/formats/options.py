"""The options that several formats share."""

import codecs
import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from reconciler.formats import FormatOptions
from reconciler.formats.charsets import Encoding, likely_encodings
from reconciler.model import HEADINGS, SECTION
from reconciler.options import Count, Name, OneOrMany, Options, Regex

_JAVA_NAMES = {"windows-31j": "cp932", "windows-874": "cp874", "x-windows-874": "cp874", "x-windows-949": "cp949"}


def _codec_name(name: str) -> str:
    name = _JAVA_NAMES.get(name.lower(), name)
    try:
        "".encode(name)
        return codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise ValueError(f'"{name}" is not a text encoding. Try utf-8, cp1252 or utf-16.') from None


class TextOptions(FormatOptions):
    encoding: str | tuple[str, ...] = "utf-8"
    """The text's encoding, such as cp1252 or utf-16; a list to choose from for each file; or `auto` for any."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: Encoding) -> Encoding:
        if isinstance(encoding, str):
            return encoding if encoding == "auto" else _codec_name(encoding)
        if not encoding:
            raise ValueError("the list of encodings is empty.")
        names = tuple(map(_codec_name, encoding))
        for name in names:
            try:
                likely_encodings(b"", [name])
            except ValueError:
                raise ValueError(f"{name} cannot be detected, so it cannot be in a list.") from None
        return names

    @property
    def text_encoding(self) -> Encoding:
        return self.encoding


class Flattening(Options):
    depth: Count = 0
    """How many levels of objects become columns; deeper ones stay whole as JSON. 0 is all."""
    include_fields: OneOrMany[Name] = ()
    """Only these fields, and what is in them. Nested ones are named with dots, also within arrays."""
    exclude_fields: OneOrMany[Name] = ()
    """Not these fields, nor what is in them. Names match as those of columns do."""

    @property
    def chooses_fields(self) -> bool:
        return bool(self.depth or self.include_fields or self.exclude_fields)


def column_index(letters: str) -> int:
    """Counts from 0 for A."""
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


def _check_column_range(written: str) -> str:
    found = re.fullmatch("([A-Z]{1,3}):([A-Z]{1,3})", written.upper())
    if not found or column_index(found[1]) > column_index(found[2]):
        raise ValueError("write the first and last column as a spreadsheet does, such as B:F.")
    return found[0]


class TableOptions(Options):
    header: bool = True
    """Whether a row names the columns. Without one, they are matched by position."""
    header_rows: Annotated[int, Field(ge=1, le=50)] = 1
    """How many rows the header has, blank ones included. A column's name joins its cells from the top down."""
    skip_after_header: Annotated[int, Field(ge=0, le=50)] = 0
    """Rows to skip right under the header, such as units or column numbers. Blank ones count."""
    column_range: Annotated[str, AfterValidator(_check_column_range)] | None = None
    """The columns that the table takes up, such as B:F. What stands beside it is not read."""
    label_columns: Count = 0
    """How many columns at the left hold labels. A row with nothing further right is a heading or a note, not data."""
    section: Regex | None = None
    """For stacked tables: a regular expression that matches each title or header that starts this one."""
    ignore_sections: OneOrMany[Regex] = ()
    """Like `section`, for the stacked tables that are not wanted."""
    may_be_empty: bool = False
    """A file or a sheet in which no row matches `section` has no rows, and does not fail."""
    trim: bool = True
    """Remove spaces and tabs around text that is not in quotes."""
    skip_rows: Count | None = None
    """Physical lines or sheet rows to skip at the top. Not needed where declared columns find the header."""
    skip_footer: Count = 0
    """Non-blank lines or rows to leave out at the end."""
    stop_at: Regex | None = None
    """The table ends before the first row whose first cell matches this regular expression."""
    footer_pattern: Regex | None = None
    """A regular expression that the footer's first value has to match. Without it, no row may look like a record."""
    repeated_header: Literal["skip", "load"] | None = None
    """What becomes of a row that repeats the header. Default: skipped, but bad in a table of one text column."""

    @model_validator(mode="after")
    def _has_header_if_needed(self) -> Self:
        if not self.header and (self.header_rows > 1 or self.skip_after_header):
            raise ValueError("header_rows and skip_after_header need a header. Without one, set skip_rows.")
        return self

    def check_cell(self, cell: str) -> None:
        if cell == SECTION and not self.section:
            raise ValueError("cell: section needs a section, which matches the titles.")
        if cell in HEADINGS and not self.label_columns:
            raise ValueError(f"cell: {cell} needs label_columns, which tells the rows that are headings.")

    @property
    def is_stacked(self) -> bool:
        return bool(self.section or self.ignore_sections)

    @property
    def is_laid_out(self) -> bool:
        return bool(self.is_stacked or self.column_range or self.header_rows > 1 or self.skip_after_header)

    @property
    def columns_taken(self) -> range | None:
        if self.column_range is None:
            return None
        first, last = map(column_index, self.column_range.split(":"))
        return range(first, last + 1)

    @property
    def by_position(self) -> bool:
        return not self.header


class RecordOptions(Options):
    records: Regex | None = None
    """A regular expression that the table's lines match, in a file with several types of record. Others are bad."""
    ignore_records: Regex | None = None
    """A regular expression for the lines to leave out, of those that no table's `records` matches."""

    child_picker: ClassVar[str | None] = "records"


class LineOptions(TextOptions):
    skip_rows: Count = 0
    """Physical lines to skip at the top."""
    skip_footer: Count = 0
    """Non-blank lines to leave out at the end."""
    footer_pattern: Regex | None = None
    """A regular expression that the footer's first line has to match. Without it, no line may look like a record."""
    comment: Name | None = None
    """Lines that start with this are skipped."""

"""Delimited text."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import StringConstraints, field_validator, model_validator

from reconciler.formats.options import RecordOptions, TableOptions, TextOptions
from reconciler.options import Count, Name

Character = Annotated[str, StringConstraints(min_length=1, max_length=1)]


class CsvOptions(RecordOptions, TableOptions, TextOptions):
    type: Literal["csv"]
    delimiter: Name | None = None
    """What separates cells: any text, `tab`, or `whitespace`. Default: found among , ; tab and |."""
    quote: Character | None = '"'
    """The character around a quoted value. `null` turns quoting off."""
    escape: Character | None = None
    """Makes the next quote or escape literal and, outside quotes, the next delimiter. A doubled quote always works."""
    stray_quotes: bool = False
    """Let a quote close a value only before a delimiter or a line end."""
    multiline: Literal["check", "trust"] = "check"
    """A quoted value whose lines each look like a row makes a bad row, or is trusted to be one value."""
    comment: Name | None = None
    """Lines that start with this are skipped."""
    short_rows: Literal["bad", "pad"] = "bad"
    """A row with too few cells is bad, or is padded with NULL."""
    long_rows: Literal["bad", "trim", "cut"] = "bad"
    """A row with too many cells is bad. `trim` drops the extra cells if they are empty, and `cut` in any case."""
    max_quoted_size: Count | None = None
    """A quoted value with more characters than this makes a bad row."""

    reader_class: ClassVar[str] = "reconciler.formats.csv.reader:CsvFormat"

    @property
    def by_position(self) -> bool:
        return bool(self.records) or not self.header

    @model_validator(mode="after")
    def _suits_records(self) -> Self:
        if self.records and self.stop_at:
            raise ValueError("stop_at does not go with records. Leave lines out with ignore_records.")
        if self.records and self.is_laid_out:
            raise ValueError("records does not go with section, column_range, header_rows or skip_after_header.")
        return self

    @field_validator("delimiter")
    @classmethod
    def _spelled_tab(cls, delimiter: str | None) -> str | None:
        return "\t" if delimiter in ("tab", "\\t") else delimiter

    @model_validator(mode="after")
    def _marks_are_distinct(self) -> Self:
        if any(end in (mark or "") for mark in (self.delimiter, self.quote, self.escape) for end in "\r\n"):
            raise ValueError("delimiter, quote and escape cannot hold a line end.")
        if self.quote and (self.quote in (self.delimiter or ",;|") or self.quote.isspace()):
            raise ValueError("the quote cannot be a space or part of the delimiter.")
        return self

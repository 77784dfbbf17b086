"""Plain lines, and LTSV."""

from typing import ClassVar, Literal

from reconciler.formats.options import LineOptions, RecordOptions
from reconciler.options import Regex


class LinesOptions(RecordOptions, LineOptions):
    type: Literal["lines"]
    pattern: Regex | None = None
    """A regular expression whose named groups are the columns. Without it, the one column is `line`."""

    reader_class: ClassVar[str] = "reconciler.formats.lines.reader:PlainLines"


class LtsvOptions(LineOptions):
    type: Literal["ltsv"]

    reader_class: ClassVar[str] = "reconciler.formats.lines.reader:Ltsv"

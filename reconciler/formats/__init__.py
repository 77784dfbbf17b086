"""Formats turn bytes into batches of text cells with line numbers. A parser is imported only when it is used."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Literal, NamedTuple, Protocol

import orjson

from reconciler.errors import FileError
from reconciler.formats.charsets import Encoding
from reconciler.formats.reject_text import Narrow
from reconciler.model import BadRow, Batch, part_name
from reconciler.options import CellOptions, Count
from reconciler.registry import Registry

if TYPE_CHECKING:
    import pyarrow as pa

    from reconciler.formats.outline import Node


class WantedColumns(Protocol):
    """What a format needs to know of the declared columns."""

    @property
    def declared(self) -> int:
        """The number of declared columns that are matched to the file's own columns."""

    @property
    def required(self) -> int:
        """The number of declared columns that every file must have."""

    @property
    def names(self) -> Sequence[str]:
        """Every name that a declared column may have in a file's header."""

    @property
    def paths(self) -> Mapping[str, str]:
        """The `path` of each column that has one, by column name."""

    @property
    def json_paths(self) -> Collection[str]:
        """Which of the `paths` are declared `json`."""

    @property
    def cells(self) -> Mapping[str, str]:
        """The `cell` of each column that has one, such as `B1`, by column name."""

    @property
    def places(self) -> Mapping[str, slice]:
        """The `at` of each column that has one, by column name."""

    @property
    def numbers(self) -> Collection[str]:
        """The declared columns that are numbers."""

    def found_in(self, header: Sequence[str]) -> tuple[int, int]:
        """How many required columns, and how many declared ones, these names match."""

    def fits(self, names: Sequence[str], cells: Sequence[str | None]) -> bool:
        """Whether one record under this header casts without a fault, and has every required value."""

    def keeps_whole(self, name: str) -> bool:
        """Whether an object of this name is declared `json`, and so is not to be flattened."""


@dataclass(frozen=True)
class NoColumns:
    """The `WantedColumns` of a mapping that declares none."""

    paths: Mapping[str, str] = field(default_factory=dict)
    cells: Mapping[str, str] = field(default_factory=dict)
    declared: int = 0
    required: int = 0
    names: Sequence[str] = ()
    json_paths: Collection[str] = ()
    places: Mapping[str, slice] = field(default_factory=dict)
    numbers: Collection[str] = ()

    def found_in(self, header: Sequence[str]) -> tuple[int, int]:
        return 0, 0

    def fits(self, names: Sequence[str], cells: Sequence[str | None]) -> bool:
        return len(names) == len(cells)

    def keeps_whole(self, name: str) -> bool:
        return False


class Row(NamedTuple):
    """A row of a CSV file or a sheet, before the header is known."""

    line: int
    cells: Sequence[str | None]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class NumberedLines(NamedTuple):
    """Consecutive lines, without their line ends."""

    sheet: str | None
    """It is named only where batches name it."""
    first: int
    texts: list[str]


class Resume(NamedTuple):
    offset: int
    note: str


class CannotResume(Exception):
    """Reading the tail alone would not give what reading the whole file does."""


class RejectFrame(NamedTuple):
    """What has to surround the raw text of records to make a file like the one they came from."""

    before: str = ""
    between: str = "\n"
    after: str = "\n"
    encoding: str = "utf-8"
    extension: str = ""
    """A binary format's rejects are written as text, in a file with this extension."""


@dataclass
class Ending:
    """What a format reports about a file besides its rows. It is complete after the last batch."""

    resume: str | None = None
    """A note with which to read on if the file grows, if that is possible."""
    frame: RejectFrame = field(default_factory=RejectFrame)
    parts: dict[str, Ending] = field(default_factory=dict)
    """A batch that has a `part` takes its `frame` and `narrow` from these."""
    notes: list[str] = field(default_factory=list)
    narrow: Narrow | None = None
    """Set before the first batch. Without it, a rejected record has no raw text if anything in it is kept out."""
    is_top_taken: bool = False
    """Whether another of the file's tables has no `section`, and so takes the rows above the first."""

    def note_table_above(self, sheet: str | None, line: int) -> None:
        if not self.is_top_taken:
            place = f'row {line:,} of the sheet "{sheet}"' if sheet else f"line {line:,}"
            self.notes.append(f"no table takes what looks like one at {place}; to pass it, set ignore_sections")

    def for_part(self, sheet: str | None, section: str | None = None) -> Ending:
        return self.parts.setdefault(part, Ending()) if (part := part_name(sheet, section)) else self

    def of(self, batch: Batch) -> Ending:
        return self.parts.get(batch.part or "", self)


class WantedTable(NamedTuple):
    """One of the tables that a file is read for."""

    name: str
    options: FormatOptions
    """The mapping's format, with the table's own keys."""
    wanted: WantedColumns
    parent: str | None
    ending: Ending
    """It gets what concerns the table's rejects."""


def _sheets_of(table: WantedTable) -> object:
    return getattr(table.options, "sheet", None)


@contextmanager
def concerning(table: str | None) -> Iterator[None]:
    """Makes a fault say which table it concerns."""
    try:
        yield
    except FileError as error:
        error.table = error.table or table
        raise


@dataclass(frozen=True)
class Joined:
    """The records of several small files in one batch, since parsing and casting cost most per call."""

    members: Sequence[int]
    """Which of the given files are in it."""
    resumes: Sequence[str | None]
    batch: Batch
    owners: pa.Array
    """For each record, the index into `members` of its file."""


@dataclass
class TableGuess:
    """What one table in a file looks like, for `init` to write down. Settings are as a spec spells them."""

    settings: dict[str, Any] = field(default_factory=dict)
    """The settings that the file needs even when its columns are declared."""
    found: dict[str, Any] = field(default_factory=dict)
    """The settings that declared columns make unnecessary."""
    reasons: dict[str, str] = field(default_factory=dict)
    """The reason for each setting."""
    outline: Node | None = None
    """Of a format with nested records: what the file has, in which `init` finds its tables."""
    doubts: dict[str, str] = field(default_factory=dict)
    """Guesses that leave something out, which the user should hear of, by setting."""
    names: tuple[str, ...] = ()
    rows: int = 0
    broken: BadRow | None = None
    counts: str = "line"
    """What the broken record's number counts, such as lines or rows."""

    def count(self, batches: Iterator[Batch]) -> TableGuess:
        for batch in batches:
            self.names, self.rows = batch.names, self.rows + len(batch.lines)
            self.broken, self.counts = self.broken or next(iter(batch.broken), None), batch.counts
        return self


_NO_CONTROL = "In checks.control, line is for text and spreadsheets, and paths for JSON and XML."


class Format(ABC):
    @abstractmethod
    def read(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> Iterator[Batch]:
        """Batches in file order, and at least one if there is a header. Then it fills in `ending`.

        Raises `FileError` for a fault that is not confined to a record.
        """

    def read_tables(
        self, stream: BinaryIO, tables: Sequence[WantedTable], ending: Ending, resume: Resume | None = None
    ) -> Iterator[Sequence[Batch]]:
        """Groups of batches, each of which names its `table`. By default, the file is read for each table in turn.

        A format that has a `child_picker` reads it once, and gives `rows` and `parent_rows`. In a group, a parent's
        batch comes before its children's. A child's parent is in the same group, or is the last of its table so far.
        """
        notes = orjson.loads(resume.note) if resume else {}
        for table in tables:
            stream.seek(0)
            beside = (other.options for other in tables if _sheets_of(other) == _sheets_of(table))
            table.ending.is_top_taken = not all(getattr(options, "section", None) for options in beside)
            own = resume and resume._replace(note=notes[table.name])
            with concerning(table.name):
                for batch in table.options.open().read(stream, table.wanted, table.ending, own):
                    yield [replace(batch, table=table.name)]
            ending.notes += [note for note in table.ending.notes if note not in ending.notes]
        notes = {table.name: table.ending.resume for table in tables}
        ending.resume = orjson.dumps(notes).decode() if all(notes.values()) else None

    def read_as_one_table(self, stream: BinaryIO, table: WantedTable, resume: Resume | None) -> Iterator[Batch]:
        """Serves as `read` in a format that overrides `read_tables`."""
        return (batch for group in self.read_tables(stream, [table], table.ending, resume) for batch in group)

    def join(self, contents: Sequence[bytes], wanted: WantedColumns) -> Iterator[Joined]:
        """A shortcut that gives just what `read` would. Files that it leaves out are read one by one."""
        return iter(())

    def numbered_lines(self, stream: BinaryIO) -> Iterator[NumberedLines]:
        """All the file's lines, numbered as batches number them, in which to look for control lines."""
        raise FileError("its format has no lines.", _NO_CONTROL, setting=("checks", "control"))

    def values_at(self, stream: BinaryIO, paths: Mapping[str, str]) -> dict[str, list[str | bytes]]:
        """What each path finds from the top of the document. A number that the file typed comes as bytes."""
        raise FileError(
            "its format has no document for paths to start from.", _NO_CONTROL, setting=("checks", "control")
        )

    def guess_tables(self, stream: BinaryIO) -> list[TableGuess]:
        """Guess the settings that were not given, for each table in the file. Nothing else in a format guesses."""
        return [TableGuess().count(self.read(stream, NoColumns(), Ending()))]

    def complete_size(self, stream: BinaryIO) -> int:
        """How much of a file that is still growing holds complete records. 0 if that cannot be known."""
        return 0


Compression = Literal["auto", "none", "gzip", "zstd", "bzip2", "xz"]


class FormatOptions(CellOptions):
    type: str
    compression: Compression = "auto"
    """How the file is compressed. `auto` goes by its first bytes."""
    max_decompressed_size: Count | None = None
    """The most bytes that a file may decompress to. Default: 200 times the file's size, and at least 256 MB."""
    total_rows: Literal["bad", "skip", "load"] = "bad"
    """What becomes of a row that is labelled as a total and adds up the rows above it."""

    reader_class: ClassVar[str]
    """The `Format` that `open` makes, as `module:Class`. It is imported on first use, and given these options."""
    is_container: ClassVar[bool] = False
    """Whether its files are archives themselves, as an xlsx file is a zip. Only a name such as `a.zip` is unpacked."""
    seeks: ClassVar[bool] = False
    """Whether it jumps about in a file, which is slow in a compressed one."""
    shows_its_end: ClassVar[bool] = False
    """Whether a file that is cut short always fails."""
    child_picker: ClassVar[str | None] = None
    """The option by which a table that has a parent picks its records, if the format can link them."""
    nests_children: ClassVar[bool] = False
    """Whether a child's text lies within its parent's."""
    shared_options: ClassVar[tuple[str, ...]] = ()
    """The options that all of a file's tables share, so that none can set its own."""

    @property
    def by_position(self) -> bool:
        """Whether columns are matched by their order rather than their names."""
        return False

    @property
    def text_encoding(self) -> Encoding | None:
        """A binary format has no encoding."""
        return None

    def check_path(self, path: str) -> None:
        """Raises `ValueError` unless a column can have this `path`."""
        raise ValueError(f"a column's path needs a format with nested records, which {self.type} is not.")

    def check_place(self, place: slice | None) -> None:
        """Raises `ValueError` unless a column that is read can have this `at`, or lack one."""
        if place:
            raise ValueError(f"at needs the format fixed, not {self.type}.")

    def check_cell(self, cell: str) -> None:
        """Raises `ValueError` unless a column can have this `cell`."""
        raise ValueError(f"a cell needs a table with a header, which {self.type} is not.")

    def open(self) -> Format:
        reader: Format = resolve_name(self.reader_class)(self)
        return reader


FORMATS: Registry[FormatOptions] = Registry(
    "format",
    {
        "avro": "reconciler.formats.avro:AvroOptions",
        "csv": "reconciler.formats.csv:CsvOptions",
        "excel": "reconciler.formats.excel:ExcelOptions",
        "fixed": "reconciler.formats.fixed:FixedOptions",
        "json": "reconciler.formats.json:JsonOptions",
        "jsonl": "reconciler.formats.json:JsonLinesOptions",
        "lines": "reconciler.formats.lines:LinesOptions",
        "ltsv": "reconciler.formats.lines:LtsvOptions",
        "parquet": "reconciler.formats.parquet:ParquetOptions",
        "protobuf": "reconciler.formats.protobuf:ProtobufOptions",
        "raw": "reconciler.formats.raw:RawOptions",
        "xml": "reconciler.formats.xml:XmlOptions",
    },
)

"""Finds the parts of an xlsx file, and cuts a large sheet into pieces that are read one at a time."""

import copy
import itertools
import posixpath
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import IO, Literal
from zipfile import BadZipFile, ZipFile

from lxml import etree

from reconciler.concurrency import Prefetch
from reconciler.formats.excel.durations import elapsed_xlsx_styles
from reconciler.formats.excel.formulas import FormulaSearch

TOP_LINKS = "_rels/.rels"


class Package:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}

    def __contains__(self, part: str) -> bool:
        return part.lower() in self._members

    def open(self, part: str) -> IO[bytes]:
        if part not in self:
            raise BadZipFile(f"its part {part} is missing")
        return self._archive.open(self._members[part.lower()])

    def parse(self, part: str) -> etree._Element:
        with self.open(part) as stream:
            return etree.fromstring(stream.read(), etree.XMLParser(resolve_entities=False, no_network=True))

    @property
    def workbook(self) -> str | None:
        """The part that lists the sheets. None for ods and xlsb, which are zip files too."""
        links = self.parse(TOP_LINKS) if TOP_LINKS in self else ()
        part = next((target_of(link, "") for link in links if kind_of(link) == "officeDocument"), None)
        return None if part is None or part.lower().endswith(".bin") else part


def kind_of(link: etree._Element) -> str:
    """The last word of its type, which is the same in strict OOXML."""
    return (link.get("Type") or "").rpartition("/")[2]


def target_of(link: etree._Element, folder: str) -> str:
    return posixpath.normpath(posixpath.join("/", folder, link.get("Target", ""))).lstrip("/")


_PIECE_SIZE = 4 << 20
_START, _END = b"<sheetData>", b"</sheetData></worksheet>"
_NUMBERED_ROW = re.compile(rb'\s*<row\s(?:[^>]*\s)?r="')
_LINK_TO_WORKBOOK = (
    '<Relationships><Relationship Id="workbook" Target="xl/workbook.xml" '
    'Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"/></Relationships>'
)

Styles = Literal["own", "elapsed", "none"]


@dataclass
class Repacked:
    later_pieces: dict[str, list[str]] = field(default_factory=dict)
    """By sheet, the names of those that follow it."""
    unsaved_formulas: dict[str, str | None] = field(default_factory=dict)
    """By sheet, the cell of the first."""
    never_negative: set[str] = field(default_factory=set)
    """The sheets that have no number below zero."""
    has_times: bool = False
    """Whether some style shows only a time."""

    def pieces_of(self, sheet: str) -> list[str]:
        return [sheet, *self.later_pieces.get(sheet, ())]


def repack(
    package: Package, main: str, into: ZipFile, is_wanted: Callable[[str, bool], bool], *, may_cut: bool, styles: Styles
) -> Repacked:
    """Writes only what the library reads, under the names at which it looks.

    `main` is the workbook's part. `is_wanted` is given a sheet's name and whether it is visible.
    With no `styles`, dates and times are read as the numbers that they are stored as.
    """
    folder, file = posixpath.split(main)
    workbook, links = package.parse(main), package.parse(posixpath.join(folder, "_rels", f"{file}.rels"))
    calculation = next((dict(element.attrib) for element in workbook.iter("{*}calcPr")), {})
    worksheets, repacked = {link.get("Id"): link for link in links if kind_of(link) == "worksheet"}, Repacked()
    for entry in list(workbook.iterfind("{*}sheets/{*}sheet")):
        name, key = entry.get("name", ""), next((key for key in entry.attrib if str(key).endswith("}id")), "id")
        link = worksheets.get(entry.get(key))
        if link is None or not is_wanted(name, entry.get("state", "visible") == "visible"):
            continue
        search, later = FormulaSearch(calculation), repacked.later_pieces.setdefault(name, [])
        repacked.never_negative.add(name)
        with package.open(target_of(link, folder)) as stream, closing(Prefetch(_runs(stream), 2)) as runs:
            for number, piece in itertools.groupby(_numbered(map(search.look, runs), may_cut), lambda pair: pair[0]):
                label = uuid.uuid4().hex
                part = f"xl/worksheets/{label}.xml"
                _add_beside(link, {"Id": label, "Target": f"/{part}"})
                if number:
                    later.append(label)
                    _add_beside(entry, {"name": label, key: label})
                else:
                    entry.set(key, label)
                with into.open(part, "w", force_zip64=True) as output:
                    for _, xml in piece:
                        output.write(xml)
                        if b"-" in xml and b"v>-" in xml:
                            repacked.never_negative.discard(name)
        repacked.unsaved_formulas[name] = search.unsaved

    def part_for(kind: str) -> str:
        linked = (target_of(link, folder) for link in links if kind_of(link) == kind)
        return next(linked, posixpath.join(folder, f"{kind}.xml"))

    if (part := part_for("sharedStrings")) in package:
        with package.open(part) as stream, into.open("xl/sharedStrings.xml", "w", force_zip64=True) as output:
            shutil.copyfileobj(stream, output)
    if styles != "none" and (part := part_for("styles")) in package:
        with package.open(part) as stream:
            elapsed = elapsed_xlsx_styles(own := stream.read())
        repacked.has_times = elapsed is not None
        into.writestr("xl/styles.xml", elapsed if elapsed and styles == "elapsed" else own)
    into.writestr(TOP_LINKS, _LINK_TO_WORKBOOK)
    into.writestr("xl/workbook.xml", etree.tostring(workbook, encoding="utf-8"))
    into.writestr("xl/_rels/workbook.xml.rels", etree.tostring(links, encoding="utf-8"))
    return repacked


def _add_beside(element: etree._Element, attributes: dict[str | bytes, str]) -> None:
    element.addnext(twin := copy.copy(element))
    for name, value in attributes.items():
        twin.set(name, value)


def _runs(stream: IO[bytes]) -> Iterator[bytes]:
    """A sheet's XML, cut only after the tag of a row."""
    rest = b""
    while chunk := stream.read(_PIECE_SIZE):
        run, mark, rest = (rest + chunk).rpartition(b"row>")
        if mark:
            yield run + mark
    yield rest


def _numbered(runs: Iterator[bytes], may_cut: bool) -> Iterator[tuple[int, bytes]]:
    """The XML of each piece, with the piece's number. One starts only at a row that says where it is."""
    first = next(runs)
    head, start, _ = first.partition(_START)
    number, last = 0, first
    yield number, first
    for run in runs:
        # What looks like a row may be within a comment, or within CDATA.
        may_cut = may_cut and bool(start) and not (b"!" in last and b"<!" in last)
        if may_cut and last.endswith(b"</row>") and _NUMBERED_ROW.match(run):
            yield number, _END
            yield (number := number + 1), head + start
        yield number, (last := run)

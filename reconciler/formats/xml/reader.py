"""Reads XML elements as records, with their line numbers. A large document is read in pieces if it can be."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple
from xml.sax.saxutils import quoteattr

from lxml import etree

from reconciler import phrases
from reconciler.formats import (
    Ending,
    Format,
    NoColumns,
    RejectFrame,
    Resume,
    TableGuess,
    WantedColumns,
    WantedTable,
    concerning,
    text,
)
from reconciler.formats.nesting import outside_root
from reconciler.formats.outline import Node
from reconciler.formats.spans import DocumentText
from reconciler.formats.xml import XmlOptions
from reconciler.formats.xml.long_documents import LongDocument
from reconciler.formats.xml.outline import outline_of, outline_of_pieces
from reconciler.formats.xml.parsing import Element, lines_of, parse, wide_encoding, with_declaration_first
from reconciler.formats.xml.paths import compile_path, evaluate, last_name, local_name, parent_of, prefixes_in
from reconciler.formats.xml.reach import selects_piecewise
from reconciler.formats.xml.roots import TopRoot, count_with_fields
from reconciler.formats.xml.scanner import NeedsWholeDocument, Scanner
from reconciler.formats.xml.tables import Records, XmlTable, batches_of, top_tables, value_of
from reconciler.model import Batch


class _Reading(NamedTuple):
    top: Element
    """Of the document, or of its skeleton."""
    records: list[Records]
    """What each table has there."""
    groups: Iterator[Iterable[Batch]]
    elements: Iterator[list[Element]]
    """All the first table's records, some at a time."""
    holders: Collection[Element] = ()
    """Elements whose records the skeleton may lack."""


class _File:
    def __init__(self, stream: BinaryIO, options: XmlOptions) -> None:
        given = options.encoding if "encoding" in options.model_fields_set else None
        self._stream, self._text = stream, DocumentText(stream, given)
        self._start = self._text.at(0, text.BLOCK_SIZE + 1)
        self._encoding = "utf-8" if given else None
        """None if the document is to declare that itself."""

    def scanner(self, whole_names: Sequence[str] = ()) -> Scanner:
        if len(self._start) <= text.BLOCK_SIZE:
            raise NeedsWholeDocument
        if not self._encoding and (wide := wide_encoding(self._start)):
            return Scanner(DocumentText(self._stream, wide), "utf-8", whole_names)
        return Scanner(self._text, self._encoding, whole_names)

    def content(self) -> tuple[bytes, str | None]:
        data = self._start if len(self._start) <= text.BLOCK_SIZE else self._text.whole()
        return with_declaration_first(data), self._encoding


class Xml(Format):
    def __init__(self, options: XmlOptions) -> None:
        self._options = options

    def read(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> Iterator[Batch]:
        if reading := self._start(stream, [WantedTable("", self._options, wanted, None, ending)]):
            if (records := reading.records[0].elements) and self._options.root:
                ending.notes += outside_root(_lists_beside(records), wanted)
            yield from itertools.chain.from_iterable(_groups_of(reading))

    def read_tables(
        self, stream: BinaryIO, tables: Sequence[WantedTable], ending: Ending, resume: Resume | None = None
    ) -> Iterator[Sequence[Batch]]:
        if reading := self._start(stream, tables):
            ending.notes += [note for own in reading.records for note in own.table.search.conclude()]
            ending.notes += _left_out(reading)
            yield from map(list, _groups_of(reading))

    def _start(self, stream: BinaryIO, tables: Sequence[WantedTable]) -> _Reading | None:
        """Surveys all the records. None if the file is blank."""
        file = _File(stream, self._options)
        with suppress(NeedsWholeDocument):
            return self._start_in_pieces(file, tables)
        data, encoding = file.content()
        if (top := parse(data, encoding)) is None:
            return None
        found = list[Records]()
        for table in top_tables(tables, partial(_namespaces, [top])):
            with concerning(table.name or None):
                found += table.family_of(table.root.checked_records(top, table.wanted, partial(count_with_fields, top)))
        for records in found:
            records.survey()
        lines = lines_of([record for own in found for record in own.elements], top, data, encoding)
        return _Reading(top, found, iter([batches_of(found, lines)]), iter([found[0].elements]))

    def _start_in_pieces(self, file: _File, tables: Sequence[WantedTable]) -> _Reading:
        parents = {table.parent for table in tables}
        roots = (_options_of(table).root or "" for table in tables if table.name not in parents)
        scanner = file.scanner([last_name(parent_of(root)[1]) for root in roots])
        with scanner.naming_the_first_fault():
            tops = top_tables(tables, lambda table: _namespaces((piece.top for piece in scanner), table))
            document = LongDocument(scanner, tops)
            for table in (table for table in tops if table not in document.with_records):
                _check_root(table, document)
        return _Reading(document.top, document.records, document.groups(), document.elements(), document.holders)

    def values_at(self, stream: BinaryIO, paths: Mapping[str, str]) -> dict[str, list[str | bytes]]:
        """As with `root`, a path that does not start at the top is looked for anywhere."""
        paths = {name: path if re.match(r"/|[\w-]*\(", path) else f"//{path}" for name, path in paths.items()}
        table, file = WantedTable("", self._options, NoColumns(paths), None, Ending()), _File(stream, self._options)
        with suppress(NeedsWholeDocument), (scanner := file.scanner()).naming_the_first_fault():
            return _values_in_pieces(scanner, table)
        found: dict[str, list[str | bytes]] = {name: [] for name in paths}
        if (top := parse(*file.content())) is not None:
            namespaces = _namespaces([top], table)
            found = {name: _values(evaluate(compile_path(path, namespaces), top)) for name, path in paths.items()}
        return found

    def guess_tables(self, stream: BinaryIO) -> list[TableGuess]:
        outline = self._outline(stream)
        return [TableGuess(outline=outline if outline and (outline.within or outline.values) else None)]

    def _outline(self, stream: BinaryIO) -> Node | None:
        options = self._options
        if options.root or options.chooses_fields:
            return self._outline_of_records(stream)
        file = _File(stream, options)
        with suppress(NeedsWholeDocument), (scanner := file.scanner()).naming_the_first_fault():
            return outline_of_pieces(scanner)
        top = parse(*file.content())
        return None if top is None else outline_of([[top]], local_name(top.tag))

    def _outline_of_records(self, stream: BinaryIO) -> Node | None:
        reading = self._start(stream, [WantedTable("", self._options, NoColumns(), None, Ending())])
        if reading is None:
            return None
        outline = outline_of(reading.elements, "")
        outline.is_list = True
        return outline


def _options_of(table: WantedTable) -> XmlOptions:
    assert isinstance(table.options, XmlOptions)
    return table.options


def _namespaces(tops: Iterable[Element], table: WantedTable) -> dict[str, str]:
    """Each prefix in a table's paths means what the document first declares it to."""
    options = _options_of(table)
    prefixes = {prefix for path in (options.root or "", *table.wanted.paths.values()) for prefix in prefixes_in(path)}
    found, lacking = dict(options.namespaces), prefixes - {"xml", *options.namespaces}
    for top in tops if lacking else ():
        for prefix, uri in (pair for _, pair in etree.iterwalk(top, ("start-ns",)) if pair):
            if prefix in lacking:
                found.setdefault(prefix, uri)
        if lacking <= found.keys():
            break
    return found


def _check_root(table: XmlTable[TopRoot], document: LongDocument) -> None:
    """For a root that is not given or finds nothing. Only the whole document can show that there are no records."""
    with concerning(table.name or None):
        records = table.root.checked_records(document.top, table.wanted, document.count_with_fields)
    if records == [document.top] or not (records or table.options.may_be_empty):
        raise NeedsWholeDocument


def _groups_of(reading: _Reading) -> Iterator[Iterable[Batch]]:
    for records in reading.records:
        table = records.table
        with concerning(table.name or None):
            table.shape.settle()
        table.ending.narrow = table.narrow
        if records.elements:
            table.ending.frame = _frame(records.elements[0])
    for records in reading.records:
        records.remove_excluded()
    return reading.groups


def _values(result: Any) -> list[str | bytes]:
    values = map(value_of, result if isinstance(result, list) else [result])
    return [value for value in values if isinstance(value, str | bytes)]


def _values_in_pieces(scanner: Scanner, table: WantedTable) -> dict[str, list[str | bytes]]:
    namespaces, paths = _namespaces((piece.top for piece in scanner), table), dict[str, tuple[Any, Any]]()
    for name, path in table.wanted.paths.items():
        elements, attribute = re.split(r"(?<!/)/(?=@[\w.:-]+$)|$", path.replace("//@", "//*/@"), maxsplit=1)
        if not selects_piecewise(elements, scanner.long_names):
            raise NeedsWholeDocument
        paths[name] = compile_path(elements, namespaces), attribute and compile_path(attribute, namespaces)
    found: dict[str, list[str | bytes]] = {name: [] for name in paths}
    for piece in scanner:
        for name, (elements, attribute) in paths.items():
            own = piece.own(evaluate(elements, piece.top))
            if own and piece.is_start and not attribute:
                raise NeedsWholeDocument
            found[name] += _values([value for each in own for value in evaluate(attribute, each)] if attribute else own)
    return found


def _lists_beside(records: Sequence[Element]) -> Iterator[str]:
    """Yields the repeated elements with fields that are beside the first record, or beside what holds it."""
    holders = {holder for record in records if (holder := record.getparent()) is not None}
    tags = {element.tag for element in itertools.chain(records, holders, *(own.iterancestors() for own in holders))}
    way, counts = (records[0], *records[0].iterancestors()), Counter[tuple[Element, str]]()
    before = (other for element in way for other in element.itersiblings(etree.Element, preceding=True))
    after = (other for element in way for other in element.itersiblings(etree.Element))
    # Others of the same name are those that a filter in the root leaves out.
    for other in (other for other in itertools.chain(before, after) if other.tag not in tags):
        for element in other.iter(etree.Element):
            has_fields = len(element) or (element.attrib and not len(records[0]))
            if has_fields and (holder := element.getparent()) is not None:
                counts[holder, local_name(element.tag)] += 1
    lists = {(holder, name) for (holder, name), count in counts.items() if count > 1}
    for holder, name in (own for own in counts if own in lists):
        if not any((above.getparent(), local_name(above.tag)) in lists for above in (holder, *holder.iterancestors())):
            yield f"{local_name(holder.tag)}/{name}"


def _left_out(reading: _Reading) -> list[str]:
    """Returns a note if elements that look like records, having fields and repeating, are in no table."""
    names: dict[str, None] = {}
    records, pending = {record for own in reading.records for record in own.elements}, [reading.top]
    holders = {holder for record in records for holder in record.iterancestors()}.union(reading.holders)
    while pending:
        if (element := pending.pop()) not in records:
            loose = (child for child in element if len(child) and child not in records and child not in holders)
            counts = Counter(local_name(child.tag) for child in loose)
            names |= {f"{local_name(element.tag)}/{name}": None for name, count in counts.items() if count > 1}
            pending += (child for child in element if counts[local_name(child.tag)] < 2)
    return [f"no table takes {phrases.listed(list(names))}"] if names else []


def _frame(record: Element) -> RejectFrame:
    """The elements around the first record, without their attributes, which may differ for the others."""
    around = [(local_name(element.tag), etree.QName(element).namespace or "") for element in record.iterancestors()]
    opening = "".join(f"<{name} xmlns={quoteattr(namespace)}>" for name, namespace in reversed(around))
    return RejectFrame(f"{opening}\n", "\n", f"\n{''.join(f'</{name}>' for name, _ in around)}\n")

"""Reads the tables of a large XML document a piece at a time.

A first pass finds the records' fields, and keeps a skeleton: the document less most of what it repeats. Whatever a
record needs from outside its own piece, before it or after, comes from there in the second pass.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from lxml import etree

from reconciler import limits
from reconciler.formats.xml.parsing import Element
from reconciler.formats.xml.paths import local_name
from reconciler.formats.xml.reach import needs_only, selects_piecewise, stays_within
from reconciler.formats.xml.roots import TopRoot, count_with_fields
from reconciler.formats.xml.scanner import LongElement, NeedsWholeDocument, Piece, Scanner
from reconciler.formats.xml.tables import Records, XmlTable, batches_of, raw_of, taken_by
from reconciler.model import Batch

_RECORDS_KEPT = 2
"""So many show that there is a list."""
_OTHERS_KEPT = 10
"""So many of one name show that they are no heading."""
_HAS_TEXT = etree.XPath("boolean(text()[normalize-space()])")


class LongDocument:
    """Raises `NeedsWholeDocument` before it has given any batch."""

    def __init__(self, scanner: Scanner, tops: Sequence[XmlTable[TopRoot]]) -> None:
        self._scanner, self._tops = scanner, tops
        self._tables = [table for top in tops for table in top.family()]
        self._skeleton: dict[LongElement, Element] = {}
        self._long_records: dict[LongElement, list[XmlTable[Any]]] = defaultdict(list)
        self._counts: dict[object, Counter[object]] = defaultdict(Counter)
        self._left_out: set[str] = set()
        """The names of the elements that the skeleton lacks."""
        self._has_long_text = False
        self.with_records: set[XmlTable[Any]] = set()
        """The top tables whose roots find something, perhaps only without their last condition."""
        self.holders: set[Element] = set()
        """The skeleton's elements that hold records in the document."""
        self._require_piecewise(tops)
        if not all(stays_within(table.root.text) for top in tops for table in top.family() if table is not top):
            raise NeedsWholeDocument
        for piece in scanner:
            self._survey(piece)
        self.top = next(iter(self._skeleton.values()))
        self.records = [own for top in tops for own in top.family_of(top.root.records_in(self.top))]
        """Each table's records in the skeleton."""
        self._check_paths()
        for records in self.records:
            records.only(set(self._skeleton.values())).survey()

    def _require_piecewise(self, tables: Sequence[XmlTable[Any]]) -> None:
        if not all(selects_piecewise(table.root.text, self._scanner.long_names) for table in tables):
            raise NeedsWholeDocument

    def _starting_in(self, piece: Piece) -> Iterator[tuple[XmlTable[Any], list[Element]]]:
        """The records whose parents are long or that have none. The others are found from those."""
        for top in self._tops:
            yield top, piece.own(top.root.records_in(piece.top))
        for element, own in piece.long.items():
            for child in (child for table in self._long_records.get(own, ()) for child in table.children):
                yield child, piece.own(child.root.records_in(element))

    def _survey(self, piece: Piece) -> None:
        holder, records = piece.holder, list[Element]()
        open_tables = [table for own in holder.way for table in self._long_records.get(own, ())]
        for table, elements in list(self._starting_in(piece)):
            # A child's parent has to be the last record of its table so far.
            if elements and table in open_tables and table.children:
                raise NeedsWholeDocument
            if table in self._tops and table not in self.with_records and table.root.finds_any_in(piece.top):
                self.with_records.add(table)
            table.search.is_found |= bool(elements)
            if not piece.is_start:
                records += elements
                for own in table.family_of(elements):
                    own.survey()
            elif elements:
                self._require_piecewise(table.children)
                self._long_records[holder].append(table)
        if piece.is_start:
            self._skeleton[holder] = piece.element
            if holder.parent:
                self._skeleton[holder.parent].append(piece.element)
        else:
            self._has_long_text |= any(table.children for table in open_tables) and bool(_HAS_TEXT(piece.element))
            self.holders.update(self._skeleton[own] for own in holder.way if records)
            self._keep(piece, self._spare(piece, records), is_in_record=bool(open_tables))

    def _spare(self, piece: Piece, records: list[Element]) -> set[Element]:
        """The elements that are records or hold some, and that no long record has for a field."""
        spare, level = set(records), set(records)
        while level := {holder for each in level if (holder := each.getparent()) is not None} - spare:
            spare |= level
        way = list(piece.long)
        for at, element in enumerate(way):
            for table in self._long_records.get(piece.long[element], ()):
                roots = [child.root for child in table.children if not table.is_kept_whole(child)]
                taken = taken_by(roots, element, chain.from_iterable(root.records_in(element) for root in roots))
                spare &= taken if taken.isdisjoint(way[at + 1 :]) else spare
        return spare

    def _keep(self, piece: Piece, spare: set[Element], *, is_in_record: bool) -> None:
        """Moves what the skeleton needs of a piece there."""
        holder = self._skeleton[piece.holder]
        if (last := next(holder.iterchildren(reversed=True), None)) is not None:
            last.tail = (last.tail or "") + (piece.element.text or "")
        else:
            holder.text = (holder.text or "") + (piece.element.text or "")
        records, others = self._counts[tuple(own.name for own in piece.holder.way)], self._counts[piece.holder]
        for child in list(piece.element):
            counts, most = (records, _RECORDS_KEPT) if child in spare else (others, _OTHERS_KEPT)
            counts[tag := child.tag] += 1
            if counts[tag] <= most or (is_in_record and counts is others):
                holder.append(child)
            elif counts[tag] == most + 1:
                self._left_out.add(local_name(tag))
        if len(records) + len(others) > limits.COLUMNS:
            raise NeedsWholeDocument

    def _check_paths(self) -> None:
        """Each column's path has to find in a piece or in the skeleton just what it would in the document."""
        with_long = {table for tables in self._long_records.values() for table in tables}
        for table in self._tables:
            for path in table.wanted.paths.values():
                is_within = stays_within(path)
                if is_within and not (table in with_long and table.children):
                    continue
                if not needs_only(path, self._left_out, self._scanner.long_names):
                    raise NeedsWholeDocument
                if not is_within and table.asks_for_excluded(path):
                    raise NeedsWholeDocument
        # A record's own text takes in its children's.
        if self._has_long_text:
            raise NeedsWholeDocument

    def _pieces(self) -> Iterator[tuple[Piece, list[Records]]]:
        """Each piece, with the records that start in it."""
        for piece in self._scanner:
            if piece.is_start:
                tables, long = self._long_records.get(piece.holder, ()), self._skeleton[piece.holder]
                found = [own for own in self.records if own.table in tables]
                yield piece, [own.only({long}, partial(self._raw, own.table, piece.holder)) for own in found]
            else:
                outside = {element: self._skeleton[own] for element, own in piece.long.items()}
                starting = self._starting_in(piece)
                yield piece, [own for table, some in starting for own in table.family_of(some, outside=outside)]

    def _raw(self, table: XmlTable[Any], long: LongElement, _: Element) -> str:
        """A reject has all of its children, which the skeleton has not."""
        for records in list(table.family_of([element := self._scanner.all_of(long)])):
            records.remove_excluded()
        return raw_of(element)

    def count_with_fields(self) -> Counter[str]:
        counts = count_with_fields(self.top, set(self.top.iter()).difference(self._skeleton.values()))
        for piece in self._scanner:
            counts.update(count_with_fields(piece.top, piece.long))
        return counts

    def elements(self) -> Iterator[list[Element]]:
        return (own.elements for _, found in self._pieces() for own in found if own.table is self._tops[0])

    def groups(self) -> Iterator[list[Batch]]:
        """To follow the removal of excluded fields from `records`."""
        for piece, found in self._pieces():
            lines = piece.lines_of(
                [piece.element if piece.is_start else each for own in found for each in own.elements]
            )
            for own in () if piece.is_start else found:
                own.remove_excluded()
            if group := list(batches_of(found, lines)):
                yield group

"""Cuts a large XML document into spans of whole elements. With the tags around it, each is a small document."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from reconciler import limits
from reconciler.errors import FileError
from reconciler.formats.spans import DocumentText, Span, longest_match, span_of, span_size
from reconciler.formats.xml.parsing import Element, check_well_formed, lines_of, parse, with_declaration_first

_LEVELS_MATCHED = 24
"""An element that is deeper is taken apart like a long one."""
_DEEPEST = 256
_IN_TAG = r"""(?:[^<>"'/]|"[^<"]*"|'[^<']*')*"""
_TAG = rf"""<[^<>"'/!?]{_IN_TAG}"""
_OTHER = r"<!--(?:-?[^-])*-->|<\?(?:\?*[^?>]|>)*\?+>|<!\[CDATA\[(?:\]?[^]]|\]\]+[^]>])*\]\]+>"
_MARKUP = reduce(
    lambda inner, _: rf"{_OTHER}|{_TAG}(?:/>|>(?:[^<]|{inner})*</[^<>]*>)",
    range(_LEVELS_MATCHED),
    rf"{_OTHER}|{_TAG}/>",
)
_CONTENT = rf"(?:[^<]*(?:{_MARKUP}))*"

_NEXT_TAG = re.compile(rf"""[^<]*+(?:(?P<end></[^<>]*>)|(?P<start><(?P<name>[^<>"'/!?\s]++){_IN_TAG}+>))""".encode())
_PROLOG = re.compile(
    rb"""(?:\xef\xbb\xbf)?(?:\s+|<\?.*?\?>|<!--.*?-->"""
    rb"""|<!DOCTYPE(?:[^[>"']|"[^"]*"|'[^']*'|\[(?:<!--.*?-->|[^]"']|"[^"]*"|'[^']*')*+\])*+>)*+(?=<)""",
    re.DOTALL,
)
# An entity may stand for elements, and in these encodings other characters have the bytes of markup.
_CANNOT_BE_CUT = re.compile(rb"""<!ENTITY|encoding\s*=\s*["'](?i:.*2022|utf-?7|hz|johab)""")


class NeedsWholeDocument(Exception):
    """The file or its settings do not let it be read a span at a time."""


@dataclass(eq=False)
class LongElement:
    tag: bytes
    """Its start tag, as it is written."""
    name: bytes
    parent: "LongElement | None"
    start: int
    end: int = 0
    """Where its content starts and ends."""

    @property
    def way(self) -> list["LongElement"]:
        """From the top element down to this."""
        return [*(self.parent.way if self.parent else ()), self]

    @property
    def local_name(self) -> str:
        return self.name.rpartition(b":")[2].decode(errors="replace")


class _Place(NamedTuple):
    holder: LongElement
    span: Span | None
    line: int


class Piece:
    """A small document, which has some of a long element's content or else, if it `is_start`, just its tag."""

    def __init__(self, place: _Place, prolog: bytes, content: bytes, encoding: str | None) -> None:
        self.holder, self.is_start, way = place.holder, place.span is None, place.holder.way
        head = prolog + b"".join(own.tag for own in way)
        self._data = head + content + b"".join(b"</%b>" % own.name for own in reversed(way))
        self._encoding, self._lines_before = encoding, place.line - 1 - head.count(b"\n")
        element = parse(self._data, encoding)
        assert element is not None
        self.top, self.long = element, {element: way[0]}
        for own in way[1:]:
            self.long[element := element[0]] = own
        self.element = element
        """The holder, as this document has it."""

    def own(self, elements: list[Element]) -> list[Element]:
        """Those that start in this piece. The long elements around it are in others too."""
        return [each for each in elements if (each is self.element if self.is_start else each not in self.long)]

    def lines_of(self, elements: list[Element]) -> list[int]:
        return [line + self._lines_before for line in lines_of(elements, self.top, self._data, self._encoding)]


class Scanner:
    """Iterating gives the pieces in the file's order. An element with one of the `whole_names` is never cut."""

    def __init__(self, text: DocumentText, encoding: str | None, whole_names: Collection[str] = ()) -> None:
        self._text, self._encoding, self._whole_names = text, encoding, whole_names
        prolog = _PROLOG.match(text.at(0, 4 * span_size()))
        if prolog is None or _CANNOT_BE_CUT.search(prolog[0]):
            raise NeedsWholeDocument
        self._prolog = with_declaration_first(prolog[0])
        with self.naming_the_first_fault():
            self._places = list(self._scan(prolog.end(), 1 + prolog[0].count(b"\n")))
        self.long_names = {place.holder.local_name for place in self._places}

    @contextmanager
    def naming_the_first_fault(self) -> Iterator[None]:
        """A span is cut and parsed without the text before it, so only a reading from the top can say what is wrong."""
        try:
            yield
        except (FileError, NeedsWholeDocument):
            check_well_formed(self._text.pieces(), self._encoding)
            raise

    def __iter__(self) -> Iterator[Piece]:
        for place in self._places:
            try:
                yield Piece(place, self._prolog, self._text.read(place.span) if place.span else b"", self._encoding)
            except FileError:
                raise NeedsWholeDocument from None

    def all_of(self, element: LongElement) -> Element:
        limits.check_document_size(size := element.end - element.start)
        content = self._text.again(element.start, size)
        return Piece(_Place(element, None, 1), self._prolog, content, self._encoding).element

    def _scan(self, at: int, line: int) -> Iterator[_Place]:
        holder, size = None, span_size()
        while True:
            data = self._text.at(at, size)
            length = longest_match(_CONTENT, data) if holder else 0
            tag = None if length else _NEXT_TAG.match(data)
            inner = LongElement(tag["start"], tag["name"], holder, at + tag.end()) if tag and tag["start"] else None
            if not (length or tag) or (
                holder and inner and inner.local_name in self._whole_names and len(data) == size
            ):
                if len(data) < size:
                    raise NeedsWholeDocument
                limits.check_document_size(size)
                size *= 2
                continue
            content = data[: tag.start("start" if inner else "end") if tag else length]
            if holder and content:
                yield _Place(holder, span_of(at, content), line)
            passed = tag[0] if tag else content
            at, line, size = at + len(passed), line + passed.count(b"\n"), span_size()
            if inner:
                yield _Place(holder := inner, None, line)
                if len(holder.way) > _DEEPEST:
                    raise NeedsWholeDocument
            elif tag:
                if holder is None or tag["end"][2:-1].rstrip(b" \t\r\n") != holder.name:
                    raise NeedsWholeDocument
                holder.end = at - len(tag["end"])
                if (holder := holder.parent) is None:
                    return self._check_end(at)

    def _check_end(self, start: int) -> None:
        rest = self._text.at(start, size := 4 * span_size())
        try:
            parse(self._prolog + b"<top/>" + rest, self._encoding)
        except FileError:
            raise NeedsWholeDocument from None
        if len(rest) == size:
            raise NeedsWholeDocument

"""Parses XML, and finds its elements' lines. No external entity, DTD or address is ever fetched."""

import array
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from lxml import etree

from reconciler.errors import FileError

Element = etree._Element

_LAST_KEPT = 65_534
"""The library keeps an element's line in 16 bits, and guesses later ones from the text nearby."""
_WIDE = {
    (b"\xff\xfe\0\0", b"\0\0\xfe\xff"): "utf-32",
    (b"\xff\xfe", b"\xfe\xff"): "utf-16",
    (b"<\0\0\0",): "utf-32-le",
    (b"\0\0",): "utf-32-be",
    (b"\0",): "utf-16-be",
    (b"",): "utf-16-le",
}
"""The first bytes by which XML 1.0 tells these encodings."""


class _Starts:
    """A parser's target that builds no tree."""

    def __init__(self) -> None:
        self.line = 0
        self.lines = array.array("q")

    def start(self, tag: str, attributes: Any) -> None:
        self.lines.append(self.line)

    def close(self) -> None:
        pass


def lines_of(records: Sequence[Element], top: Element, data: bytes, encoding: str | None) -> list[int]:
    """A long document is parsed again, a line at a time."""
    if not records or data.count(b"\n") < _LAST_KEPT:
        return [record.sourceline or 0 for record in records]
    if codec := wide_encoding(data):
        # In UTF-16 and UTF-32, other characters hold the byte of a line feed too.
        data, encoding = data.decode(codec).encode(), "utf-8"
    starts = _Starts()
    parser = _parser(encoding, starts)
    for starts.line, line in enumerate(io.BytesIO(data), 1):
        for start in range(0, len(line), 1 << 20):
            parser.feed(line[start : start + (1 << 20)])
    parser.close()
    found = dict.fromkeys(records, 0)
    for element, number in zip(top.iter(), itertools.chain(starts.lines, itertools.repeat(starts.line)), strict=False):
        if element in found:
            found[element] = number
    return [found[record] for record in records]


def wide_encoding(data: bytes) -> str | None:
    return next(codec for start, codec in _WIDE.items() if data.startswith(start)) if b"\0" in data[:4] else None


def with_declaration_first(data: bytes) -> bytes:
    """Space before the declaration is an error to XML, but leaves no doubt. Moving it keeps the line numbers."""
    return re.sub(rb"\A(\s+)(<\?xml[^>]*>)", rb"\2\1", data)


def _parser(encoding: str | None, target: Any = None) -> Any:
    """The library calls only those methods of a `target` that it has."""
    return etree.XMLParser(
        target=target,
        encoding=encoding,
        resolve_entities="internal",
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )


def parse(data: bytes, encoding: str | None) -> Element | None:
    try:
        return etree.fromstring(data, _parser(encoding)) if data.strip() else None
    except etree.XMLSyntaxError as error:
        raise _fault(error) from None


def check_well_formed(pieces: Iterator[bytes], encoding: str | None) -> None:
    """Raises what `parse` would for bad syntax, and builds no tree."""
    pieces = itertools.chain([with_declaration_first(next(pieces, b""))], pieces)
    source: Any = SimpleNamespace(read=lambda size: next(pieces, b""))
    try:
        etree.parse(source, _parser(encoding, SimpleNamespace(close=lambda: None)))
    except etree.XMLSyntaxError as error:
        raise _fault(error) from None


def _fault(error: etree.XMLSyntaxError) -> FileError:
    cause = re.sub(r", line \d+, column \d+$|,? (use|see|try) (XML_PARSE|xmlCtxt).*", "", " ".join(error.msg.split()))
    if re.search("XML_PARSE_HUGE|Excessive depth|too long", error.msg):
        remedy = "Elements nest up to 256 levels, and one text has up to 10 MB. Ask for it in another shape."
        return FileError(f"the XML is past a limit: {cause.rstrip('.')}.", remedy, line=error.lineno)
    remedy = ""
    if "ncoding" in cause:
        remedy = "Set encoding."
    elif "ntity" in cause:
        remedy = "Entities from outside the file are never read."
    # The parser's words may quote a section that never ends, or text that it took for an entity or a tag.
    message = f"this is not well-formed XML: {cause.rstrip('.')}."
    return FileError(message, remedy, line=error.lineno, excerpts=[cause.rstrip(".")])

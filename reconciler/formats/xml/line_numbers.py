"""The line on which each record's start tag ends."""

import array
import io
import itertools
from collections.abc import Sequence
from typing import Any

from lxml import etree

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
    if b"\0" in data[:4]:
        # In UTF-16 and UTF-32, other characters hold the byte of a line feed too.
        codec = next(codec for start, codec in _WIDE.items() if data.startswith(start))
        data, encoding = data.decode(codec).encode(), "utf-8"
    starts = _Starts()
    # The stubs ask for every method of a target, and the library calls only those that it has.
    target: Any = starts
    parser = etree.XMLParser(target=target, encoding=encoding, resolve_entities="internal", no_network=True)
    for starts.line, line in enumerate(io.BytesIO(data), 1):
        for start in range(0, len(line), 1 << 20):
            parser.feed(line[start : start + (1 << 20)])
    parser.close()
    found = dict.fromkeys(records, 0)
    for element, number in zip(top.iter(), itertools.chain(starts.lines, itertools.repeat(starts.line)), strict=False):
        if element in found:
            found[element] = number
    return [found[record] for record in records]

"""Reads a text file as blocks of whole lines in UTF-8. CR, LF and CRLF each end a line."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import limits
from reconciler.errors import FileError

BLOCK_SIZE = 4 << 20
_LINE_FEED = pa.scalar(10, pa.uint8())
_ASCII = bytes(range(1, 128))
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Block(NamedTuple):
    data: bytes
    line: int
    """The number of its first line."""


def count_line_ends(data: bytes) -> int:
    # Unlike `count`, Arrow lets the other threads run meanwhile.
    as_numbers = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])
    feeds: int = pc.equal(as_numbers, _LINE_FEED).true_count
    return feeds + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else feeds


def detect_encoding(sample: bytes) -> str:
    import chardet

    name = codecs.lookup(
        chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"] or "utf-8"
    ).name
    return "utf-8" if name in ("ascii", "utf-8-sig") else name


def can_start_at_any_line(encoding: str) -> bool:
    """Whether decoding needs nothing from earlier lines."""
    return not encoding.startswith(("auto", "utf-16", "utf-32", "utf-7", "iso2022", "hz"))


class Lines:
    """Iterating gives blocks from the stream's current position."""

    def __init__(self, stream: BinaryIO, encoding: str, line: int = 1) -> None:
        self._stream = stream
        self.encoding = encoding
        self.next_line = line
        self.ends_with_line_feed = line > 1

    def __iter__(self) -> Iterator[Block]:
        rest, line = b"", self.next_line
        for piece in self.pieces():
            # A CR at the very end may be half of a CRLF.
            end = piece.rfind(b"\n") + 1
            end = piece.rfind(b"\r", end, -1) + 1 or end
            if end or rest.endswith(b"\r"):
                yield Block(rest + memoryview(piece)[:end], line)
                rest, line = b"", self.next_line - piece.endswith(b"\r")
            rest += piece[end:]
            limits.check_record_size(len(rest), line)
        if rest:
            yield Block(rest, line)

    def pieces(self) -> Iterator[bytes]:
        """The text in UTF-8, cut anywhere between two characters."""
        raw, undecided = self._stream.read(BLOCK_SIZE), self.encoding == "auto"
        self.encoding = "utf-8" if undecided else self.encoding
        decoder = codecs.getincrementaldecoder(self.encoding)()
        after_return, at_start = False, self.next_line == 1
        if at_start and self.encoding == "utf-8" and not undecided and raw[:4].count(0) == 2 and raw[0:1] != raw[1:2]:
            raise _not_valid("text with a NUL byte in every character", self.encoding, 1)
        while True:
            # ASCII says nothing, and reads the same in whatever the file turns out to be.
            if undecided and (not raw.isascii() or b"\0" in raw):
                first = len(raw) - len(raw.lstrip(_ASCII))
                self.encoding, undecided = detect_encoding(raw[max(0, first - 1024) // 4 * 4 :]), False
                decoder = codecs.getincrementaldecoder(self.encoding)()
            data = self._as_utf8(decoder, raw, after_return)
            if at_start and data:
                data, at_start = data.removeprefix(codecs.BOM_UTF8), False
            if data:
                self.next_line += count_line_ends(data) - (after_return and data.startswith(b"\n"))
                self.ends_with_line_feed, after_return = data.endswith(b"\n"), data.endswith(b"\r")
                yield data
            if not raw:
                return
            raw = self._stream.read(BLOCK_SIZE)

    def _as_utf8(self, decoder: codecs.IncrementalDecoder, raw: bytes, after_return: bool) -> bytes:
        state = decoder.getstate()
        try:
            text = decoder.decode(raw, final=not raw)
        except UnicodeError as error:
            line, found = self.next_line, "the text"
            if isinstance(error, UnicodeDecodeError):
                decoder.setstate(state)
                decoder.errors = "replace"
                good = decoder.decode(raw[: max(0, len(raw) - len(error.object) + error.start)])
                line += count_line_ends(good.encode("utf-8", "replace")) - (after_return and good.startswith("\n"))
                found = f"the byte 0x{error.object[error.start]:02X}"
            raise _not_valid(found, self.encoding, line) from None
        # Encoding takes several times as long as decoding.
        is_as_read = self.encoding == "utf-8" and not (state[0] or decoder.getstate()[0])
        return raw if is_as_read else text.encode("utf-8", "replace")


def _not_valid(found: str, encoding: str, line: int) -> FileError:
    return FileError(
        f"{found} is not valid {encoding}.",
        "Set encoding to the file's own, such as cp1252, utf-16 or shift_jis, or to auto.",
        line=line,
        setting=("format", "encoding"),
    )


def read_text(stream: BinaryIO, encoding: str) -> tuple[str, str]:
    """A whole document, whose lines may be of any length, and the encoding that it turned out to have."""
    lines = Lines(stream, encoding)
    pieces, size = [], 0
    for piece in lines.pieces():
        limits.check_document_size(size := size + len(piece))
        pieces.append(piece)
    return b"".join(pieces).decode(), lines.encoding


def without_footer(blocks: Iterator[Block], lines: int, blank: bytes, footer: list[bytes]) -> Iterator[Block]:
    """Hold back the last `lines` lines that have more in them than `blank` bytes. They end up in `footer`."""
    line = 0
    for block in blocks:
        line = line or block.line
        pieces = [*footer, *block.data.splitlines(keepends=True)]
        cut, held = len(pieces), 0
        while cut and held < lines:
            cut -= 1
            held += bool(pieces[cut].strip(blank + b"\r\n"))
        footer[:] = pieces[cut:]
        if cut:
            yield Block(b"".join(pieces[:cut]), line)
            line += cut


def leading_lines(blocks: Iterator[Block], most: int) -> tuple[list[bytes], bytes]:
    """The first lines, and what else was taken from `blocks` to get them."""
    lines: list[bytes] = []
    size = 0
    for block in blocks:
        for line in _LINE.finditer(block.data):
            if len(lines) == most or size > limits.RECORD_SIZE:
                return lines, block.data[line.start() :]
            lines.append(line[0])
            size += len(line[0])
    return lines, b""

"""Reads a text file as blocks of whole lines in UTF-8. CR, LF and CRLF each end a line."""

import codecs
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import limits
from reconciler.errors import FileError
from reconciler.formats import NumberedLines, charsets
from reconciler.formats.charsets import Encoding

BLOCK_SIZE = 4 << 20
BLOCK_LINES = 100_000
"""Each line of a block may be a bad row, which takes far more memory than its text."""
_LINE_FEED = pa.scalar(10, pa.uint8())
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Block(NamedTuple):
    data: bytes
    line: int
    """The number of its first line."""


def is_utf8(data: bytes) -> bool:
    """Takes a third of the time of decoding, and lets the other threads run meanwhile."""
    offsets = pa.py_buffer(array("q", (0, len(data))))
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(data)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def as_pattern(literal: str | bytes) -> str:
    """Escapes bytes, or ASCII text, for Arrow's regular expressions."""
    return "".join(rf"\x{byte:02x}" for byte in (literal.encode() if isinstance(literal, str) else literal))


def count_line_ends(data: bytes) -> int:
    # Unlike `count`, Arrow lets the other threads run meanwhile.
    as_numbers = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])
    feeds: int = pc.equal(as_numbers, _LINE_FEED).true_count
    return feeds + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else feeds


def _halved(block: Block, lines: int) -> Iterator[Block]:
    """Splits a block in halves until no piece has more than `BLOCK_LINES` lines."""
    if lines <= BLOCK_LINES:
        yield block
        return
    data, middle = block.data, len(block.data) // 2
    line_end = _LINE.match(data, max(0, data.rfind(b"\n", 0, middle), data.rfind(b"\r", 0, middle)))
    assert line_end is not None
    first = data[: line_end.end()]
    count = count_line_ends(first)
    yield from _halved(Block(first, block.line), count)
    yield from _halved(Block(data[len(first) :], block.line + count), lines - count)


class Lines:
    """Iterating gives blocks from the stream's current position. `place` is that of an earlier reading's end."""

    def __init__(self, stream: BinaryIO, encoding: Encoding, place: str = "1") -> None:
        line, *likely = place.split("@")
        self._stream = stream
        self._given = encoding
        self._likely = likely
        """What was chosen from a list or by `auto`, once there was something to choose by."""
        single = encoding if isinstance(encoding, str) and encoding != "auto" else "utf-8"
        self.encoding = likely[0] if likely else single
        self.next_line = int(line)
        self.ends_with_line_feed = self.next_line > 1

    @property
    def chosen(self) -> str:
        """The encodings that are still likely, as `place` spells them."""
        return "".join(f"@{name}" for name in self._likely)

    @property
    def place(self) -> str | None:
        """A note with which to read on if the text grows, if that is possible."""
        can_go_on = self.ends_with_line_feed and charsets.can_start_at_any_line(self._given)
        return f"{self.next_line}{self.chosen}" if can_go_on else None

    @property
    def _could_garble_utf8(self) -> bool:
        """A list of one encoding is taken at its word."""
        is_legacy = self.encoding != "utf-8" and charsets.can_start_at_any_line(self.encoding)
        return is_legacy and self._given != (self.encoding,)

    def __iter__(self) -> Iterator[Block]:
        rest, line = b"", self.next_line
        for piece in self.pieces():
            # A CR at the very end may be half of a CRLF.
            end = piece.rfind(b"\n") + 1
            end = piece.rfind(b"\r", end, -1) + 1 or end
            if end and len(rest) + end > limits.RECORD_SIZE and not rest.endswith(b"\r"):
                first_end = min(at for at in (piece.find(b"\n"), piece.find(b"\r")) if at >= 0)
                limits.check_record_size(len(rest) + first_end, line)
            if end or rest.endswith(b"\r"):
                after = self.next_line - piece.endswith(b"\r")
                yield from _halved(Block(rest + memoryview(piece)[:end], line), after - line)
                rest, line = b"", after
            rest += piece[end:]
            limits.check_record_size(len(rest), line)
        if rest:
            yield Block(rest, line)

    def last_block(self, data: bytes) -> Block:
        """Numbers the lines with which the text has ended, such as its footer."""
        return Block(data, self.next_line - count_line_ends(data))

    def pieces(self) -> Iterator[bytes]:
        """The text in UTF-8, cut anywhere between two characters."""
        raw, undecided = self._stream.read(BLOCK_SIZE), self._given != self.encoding and not self._likely
        decoder = codecs.getincrementaldecoder(self.encoding)()
        after_return, at_start, may_be_utf8 = False, self.next_line == 1, True
        if at_start and charsets.can_start_at_any_line(self._given) and _starts_like_utf16(raw):
            remedy = "Set encoding to utf-16 or, if it has no byte order mark, to utf-16-le or utf-16-be."
            raise FileError("the text has a NUL byte in every character.", remedy, line=1, setting=charsets.SETTING)
        while True:
            # ASCII says nothing, and reads the same in whatever the file turns out to be.
            if undecided and (not raw.isascii() or b"\0" in raw):
                among = self._given if isinstance(self._given, tuple) else None
                self._likely, undecided = charsets.likely_encodings(raw, among), False
                self.encoding = self._likely[0]
                decoder = codecs.getincrementaldecoder(self.encoding)()
            charsets.refuse_doubt(raw, self._likely)
            if may_be_utf8 and self._could_garble_utf8 and not raw.isascii():
                may_be_utf8 = charsets.refuse_utf8(raw, self.encoding)
            data = self._as_utf8(decoder, raw, after_return)
            if at_start and data:
                data, at_start = data.removeprefix(codecs.BOM_UTF8), False
            if data := self.respelled(data, raw):
                self.next_line += count_line_ends(data) - (after_return and data.startswith(b"\n"))
                self.ends_with_line_feed, after_return = data.endswith(b"\n"), data.endswith(b"\r")
                yield data
            if not raw:
                return
            raw = self._stream.read(BLOCK_SIZE)

    def respelled(self, data: bytes, raw: bytes) -> bytes:
        """A subclass can change each piece before its lines are counted. `raw` is empty at the end of the file."""
        return data

    def _as_utf8(self, decoder: codecs.IncrementalDecoder, raw: bytes, after_return: bool) -> bytes:
        state = decoder.getstate()
        if self.encoding == "utf-8" and not state[0] and is_utf8(raw):
            return raw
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
        return text.encode("utf-8", "replace")


def _starts_like_utf16(raw: bytes) -> bool:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return b"\0" in raw[:4]
    return raw[:4].count(0) == 2 and raw[0:1] != raw[1:2]


def _not_valid(found: str, encoding: str, line: int) -> FileError:
    return FileError(
        f"{found} is not valid {encoding}.",
        "If the file is cut short or damaged, ask for it again. Otherwise set encoding to the file's own, "
        "such as cp1252, utf-16 or shift_jis, or to a list, such as [utf-8, cp1252].",
        line=line,
        setting=charsets.SETTING,
    )


def size_of_whole_lines(stream: BinaryIO) -> int:
    complete = position = 0
    while data := stream.read(BLOCK_SIZE):
        complete = position + end if (end := data.rfind(b"\n") + 1) else complete
        position += len(data)
    return complete


def texts_of(block: Block) -> list[str]:
    """Its lines, without their line ends."""
    whole = block.data.decode()
    if "\r" in whole:
        whole = whole.replace("\r\n", "\n").replace("\r", "\n")
    return whole.removesuffix("\n").split("\n")


def numbered(blocks: Iterable[Block]) -> Iterator[NumberedLines]:
    return (NumberedLines(None, block.line, texts_of(block)) for block in blocks)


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

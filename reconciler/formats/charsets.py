"""What chardet makes of a text's encoding, and the doubts that fail a file."""

import codecs
import re
from collections.abc import Sequence

from reconciler import phrases
from reconciler.errors import FileError

Encoding = str | tuple[str, ...]
"""One encoding, `auto`, or those to choose from."""

SETTING = ("format", "encoding")
BOM = "\ufeff"
_ASCII = bytes(range(1, 128))
_SAMPLE_SIZE = 200_000
_WORD = re.compile(rb'[^\s,;"]+[\s,;"]?')
_SURE = 0.2
"""The confidence from which chardet itself takes a result seriously."""


def can_start_at_any_line(encoding: Encoding) -> bool:
    """Whether decoding needs nothing from earlier lines."""
    if isinstance(encoding, tuple):
        return all(map(can_start_at_any_line, encoding))
    return not encoding.startswith(("auto", "utf-16", "utf-32", "utf-7", "iso2022", "hz"))


def _telling_words(data: bytes) -> list[bytes]:
    """The first that are not ASCII. A table's numbers would drown them."""
    start = max(0, len(data) - len(data.lstrip(_ASCII)) - 100)
    return [word for word in _WORD.findall(data, start, start + _SAMPLE_SIZE) if not word.isascii()]


def likely_encodings(data: bytes, among: Sequence[str] | None = None) -> list[str]:
    """The best first. There are several where the library is unsure."""
    import chardet

    found = chardet.detect_all(
        data if b"\0" in data[:_SAMPLE_SIZE] else b"".join(_telling_words(data)),
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.ALL if among else chardet.EncodingEra.MODERN_WEB,
        include_encodings=among,
        no_match_encoding=None,
        empty_input_encoding=None,
    )
    best = found[0]["confidence"]
    close = [each for each in found if each["confidence"] >= 0.7 * best - 0.005] if best < _SURE else found[:1]
    names = (codecs.lookup(each["encoding"] or "utf-8").name for each in close)
    return list(dict.fromkeys("utf-8" if name in ("ascii", "utf-8-sig") else name for name in names))


def differing_readings(data: bytes, encodings: Sequence[str]) -> str:
    """A word as each of the encodings has it, or nothing if they all give the same words."""
    if len(encodings) < 2:
        return ""
    for word in dict.fromkeys(_telling_words(data)):
        readings: dict[str, str] = {}
        for encoding in encodings:
            readings.setdefault(word.rstrip(b' \t\r\n,;"').decode(encoding, "replace"), encoding)
        if len(readings) > 1:
            return ", ".join(f"{phrases.quoted(text)} in {name}" for text, name in list(readings.items())[:5])
    return ""


def refuse_doubt(data: bytes, likely: Sequence[str]) -> None:
    if readings := differing_readings(data, likely):
        raise FileError(
            f"its encoding is in doubt: a word reads {readings}.",
            "Set encoding to the one that is right, or to a list of utf-8 and that one.",
            setting=SETTING,
            excerpts=re.findall(r'".*?"(?= in )', readings),
        )


def refuse_utf8(data: bytes, encoding: str) -> bool:
    """Raises if text that is said to be in `encoding` is UTF-8. Returns whether later text could still show that.

    A few pairs, such as a capital with an accent and a curly quote, are valid UTF-8 by chance. They give a rare
    character that the encoding lacks, so up to two of those prove nothing.
    """
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(data)
    invalid = text.count("\ufffd") - data.count("\ufffd".encode())
    if invalid and len(text) - len(text.encode("ascii", "ignore")) - invalid <= 3 * invalid:
        return False
    characters = {character for character in set(text) if not character.isascii()}
    if len(characters) <= 2 and BOM not in characters and not "".join(characters).encode(encoding, "ignore"):
        return True
    words = [word.rstrip(b' \t\r\n,;"') for word in _telling_words(data)]
    word = next((word for word in words if "\ufffd" not in word.decode(errors="replace")), words[0])
    right, wrong = (phrases.quoted(word.decode(name, "replace")) for name in ("utf-8-sig", encoding))
    remedy = f"To read files of both kinds, set encoding: [utf-8, {encoding}]. Each file has to keep to one."
    if invalid:
        remedy = "A few of its bytes are not utf-8, so it is damaged or mixes two encodings. Ask for it again."
    raise FileError(
        f"the text is utf-8, and reading it as {encoding} would turn {right} into {wrong}.",
        f"{remedy}\nIf the second spelling is right, set encoding: [{encoding}].",
        setting=SETTING,
        excerpts=[right, wrong],
    )

"""The `lines` and `ltsv` formats: each line whole, by the groups of a pattern, or by its labels."""

import re
from collections.abc import Sequence
from typing import Any

from reconciler import limits
from reconciler.formats import Wanted
from reconciler.formats.lines import BadLine, RecordPerLine
from reconciler.formats.options import LinesOptions
from reconciler.formats.records import from_pairs
from reconciler.formats.reject_text import Shown


class PlainLines(RecordPerLine):
    def __init__(self, options: LinesOptions) -> None:
        super().__init__(options)
        self._pattern = re.compile(options.pattern) if options.pattern else None

    def has_shape_of_record(self, names: Sequence[str], seen: Sequence[str], wanted: Wanted) -> bool:
        return self._pattern is not None

    def parse(self, line: str) -> Any:
        if self._pattern is None:
            return {"line": line}
        match = self._pattern.search(line)
        if match is None:
            raise BadLine("the line does not match the pattern.", "Widen the pattern, or skip such lines with comment.")
        return match.groupdict() or {"line": line}

    def narrow(self, wanted: Wanted, raw: str, shown: Shown) -> str | None:
        """Letters become x and digits 0, so that the line is likely to match the pattern still."""
        match = self._pattern.search(raw) if self._pattern else None
        if match is None or not match.groupdict():
            return None
        places: dict[bool, set[int]] = {True: set(), False: set()}
        for name in match.groupdict():
            places[shown.has(name)].update(range(*match.span(name)))
        hidden = (places[False] | {*range(match.start()), *range(match.end(), len(raw))}) - places[True]
        return "".join(_masked(character) if at in hidden else character for at, character in enumerate(raw))


def _masked(character: str) -> str:
    if character.isdigit():
        return "0"
    if character.isascii() and not character.isalpha():
        return character
    return "X" if character.isupper() else "x"


class Ltsv(RecordPerLine):
    def parse(self, line: str) -> Any:
        texts = [field for field in line.split("\t") if field.strip()]
        limits.check_columns(len(texts))
        fields = [field.partition(":") for field in texts]
        if not all(label.strip() and colon for label, colon, _ in fields):
            raise BadLine("a field is not of the form label:value.", "Fields are separated by tabs.")
        return from_pairs([(label.strip(), value or None) for label, _, value in fields])

    def narrow(self, wanted: Wanted, raw: str, shown: Shown) -> str | None:
        try:
            record = self.parse(raw)
        except BadLine:
            return None
        return "\t".join(f"{label}:{value or ''}" for label, value in record.items() if shown.has(label))

"""Integers, decimals and floats. Nothing is rounded, cut or wrapped."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.column_types import MOST_DIGITS
from reconciler.columns import overpunch
from reconciler.columns.casts import BadValue, Shortcut, Span, cast_plain, matching, with_signs
from reconciler.columns.options import Column
from reconciler.columns.units import fault_of_unit, split_unit

_SAME_MEANING = str.maketrans("０１２３４５６７８９．，＋－−’\u00a0\u202f\u2009", "0123456789.,+--'   ")
INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)
_NEGATIVE = re.compile(r"\((.+)\)|-(\S.*)|(.+)-")

Marks = tuple[str, str | None]
"""The decimal mark, and what stands between thousands."""
CONVENTIONS: dict[Marks, str] = {
    (".", None): 'writes a decimal point, set decimal_mark: "."',
    (".", ","): 'writes thousands with commas, set thousands: ","',
    (",", None): 'writes a decimal comma, set decimal_mark: ","',
    (",", "."): 'writes a decimal comma, set decimal_mark: "," and thousands: "."',
    (".", " "): 'writes thousands with spaces, set thousands: " "',
    (",", " "): 'writes a decimal comma, set decimal_mark: "," and thousands: " "',
    (".", "'"): 'writes thousands with apostrophes, set thousands: "\'"',
}
"""The likeliest first, each with the advice for a file that follows it."""


def number_regex(mark: str, thousands: str | None) -> str:
    """Groups are of three digits, or of two and a last three as in India."""
    whole, gap = "[0-9]+", re.escape(thousands or "")
    if thousands:
        whole += f"|[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{3}})+|[1-9][0-9]?(?:{gap}[0-9]{{2}})+{gap}[0-9]{{3}}"
    return rf"[+-]?(?:(?:{whole})(?:\{mark}[0-9]*)?|\{mark}[0-9]+)(?:[eE][+-]?[0-9]{{1,4}})?"


def signed_in_front(text: str, units: Sequence[str] = ()) -> str:
    """Removes a number's unit, and rewrites an accountant's `(5)` or `5-` as `-5`."""
    text, sign = text.translate(_SAME_MEANING), ""
    for _ in range(2 if units else 1):
        if not sign and (negative := _NEGATIVE.fullmatch(text)):
            text, sign = (negative[1] or negative[2] or negative[3]).strip(), "-"
        unit = next((unit for unit in units if text.startswith(unit) or text.endswith(unit)), "")
        text = text.removeprefix(unit).strip() if text.startswith(unit) else text.removesuffix(unit).strip()
    return sign + text


def _before_or_after(word: str) -> re.Pattern[str]:
    """Matches a word at either end of a cell, but not inside a longer word, such as the D of USD."""
    letter = r"[^\W\d_]"
    return re.compile(rf"^{re.escape(word)}(?!{letter})|(?<!{letter}){re.escape(word)}$", re.IGNORECASE)


def _with_sign_field_in_front(cells: pa.Array) -> pa.Array:
    """Rewrites `+5`, `5+`, `5-` and `-  5` as plain numbers. Other cells become NULL."""
    cells = matching(cells, r"[+-] *[0-9][0-9.]*|[0-9][0-9.]* *[+-]")
    return with_signs(pc.ascii_trim(cells, "+- "), pc.or_(pc.starts_with(cells, "-"), pc.ends_with(cells, "-")))


class NumberReader:
    def __init__(self, column: Column) -> None:
        self._type = column.type
        self._mark = column.decimal_mark or "."
        self._thousands = column.thousands
        self._regex = re.compile(number_regex(self._mark, self._thousands))
        self._units = sorted(column.unit, key=len, reverse=True)
        signs = dict.fromkeys(column.negative, "-") | dict.fromkeys(column.positive, "+")
        self._signs = [(_before_or_after(word), signs[word]) for word in sorted(signs, key=len, reverse=True)]
        self._digits = column.column_type.digits
        self.arrow_type = column.column_type.arrow_type
        self._implied = column.implied_decimals
        self._overpunch = column.overpunch
        self.shortcuts: list[Shortcut]
        mark = re.escape(self._mark)
        if self._implied:
            self.shortcuts = [self._without_point]
        elif self._digits:
            precision, scale = self._digits
            fraction = f"(?:{mark}[0-9]{{1,{scale}}})?" if scale else ""
            self.shortcuts = [
                self._plain(MOST_DIGITS - scale),
                self._shortcut(precision - scale, fraction),
            ]
        elif column.type == "integer":
            self.shortcuts = [self._plain(18), self._shortcut(18, ""), self._whole_with_point]
        else:
            rest = f"(?:{mark}[0-9]{{1,30}})?(?:[eE][+-]?[0-9]{{1,2}})?"
            self.shortcuts = [self._plain(50, (-1e15, 1e15)), self._shortcut(15, rest)]
        plain = self.shortcuts[0]
        if signs.get("-") == "-" and signs.get("+") == "+":
            self.shortcuts.insert(1, lambda cells: plain(_with_sign_field_in_front(cells)))
        if place := column.overpunch:
            self.shortcuts.insert(1, lambda cells: plain(overpunch.with_plain_signs(cells, place)))

    def _without_point(self, cells: pa.Array) -> pa.Array:
        if self._digits:
            digits = self._digits[0] - self._digits[1] + self._implied
            whole = cast_plain(cells, pa.decimal128(digits, 0), "0123456789-", range(1, MOST_DIGITS + 1))
            return whole.view(pa.decimal128(digits, self._implied)).cast(self.arrow_type)
        # Dividing gives the nearest float only while both numbers are exact as floats.
        whole = cast_plain(cells, self.arrow_type, "0123456789-", range(1, 16 if self._implied <= 22 else 1))
        return pc.divide(whole, float(10**self._implied))

    def _plain(self, longest: int, span: Span = None) -> Shortcut:
        alphabet = "0123456789-." if self._mark == "." and self._type != "integer" else "0123456789-"
        return partial(cast_plain, kind=self.arrow_type, alphabet=alphabet, lengths=range(1, longest + 1), span=span)

    def _shortcut(self, whole_digits: int, rest: str) -> Shortcut:
        whole = f"[0-9]{{1,{whole_digits}}}" if whole_digits else "0"
        if self._thousands and whole_digits >= 6:
            group = f"\\x{ord(self._thousands):02x}[0-9]{{3}}"
            whole += f"|[1-9][0-9]{{0,2}}(?:{group}){{1,{whole_digits // 3 - 1}}}"
        return partial(self._cast_matching, f"-?(?:{whole}){rest}")

    def _cast_matching(self, regex: str, cells: pa.Array) -> pa.Array:
        cells = matching(cells, regex)
        if self._thousands:
            cells = pc.replace_substring(cells, self._thousands, "")
        if self._mark != ".":
            cells = pc.replace_substring(cells, self._mark, ".")
        return cells.cast(self.arrow_type)

    def _whole_with_point(self, cells: pa.Array) -> pa.Array:
        cells = matching(cells, rf"-?[0-9]{{1,18}}\{self._mark}0")
        return pc.utf8_slice_codeunits(cells, 0, -2).cast(self.arrow_type)

    def read(self, text: str) -> int | float | Decimal:
        text = self._signed(overpunch.with_plain_sign(text, self._overpunch) if self._overpunch else text)
        if self._type == "float" and INFINITY.fullmatch(text):
            return float(text)
        if not self._regex.fullmatch(text):
            raise self._fault(text)
        plain = text.replace(self._thousands or "_", "").replace(self._mark, ".")
        if self._implied:
            if not plain.lstrip("+-").isdigit():
                remedy = "If the file writes its numbers in full, remove implied_decimals."
                raise BadValue("is not plain digits, so its decimals cannot be implied.", remedy)
            plain += f"e-{self._implied}"
        number = Decimal(plain)
        if self._type == "float":
            return _as_float(number, written_whole=bool(re.fullmatch(r"[+-]?[0-9]+(\.0*)?", plain)))
        whole, places = _digits_needed(number)
        if self._digits is None:
            if places:
                raise BadValue("is not an integer.", _remedy(text) if self._is_grouped(text) else _FRACTION)
            if whole > 19 or not -(2**63) <= number < 2**63:
                raise BadValue("does not fit a 64-bit integer.", 'Declare the column "decimal(38,0)" or text.')
            return int(number)
        precision, scale = self._digits
        if places > scale or whole > precision - scale:
            scale, whole = max(scale, places), max(precision - scale, whole)
            wider = f'"decimal({whole + scale},{scale})"' if whole + scale <= MOST_DIGITS else "text"
            remedy = _remedy(text) if self._is_grouped(text) else f"Declare the column {wider}."
            raise BadValue(f"has too many digits for {self._noun}.", remedy)
        return Decimal(f"{number:.{scale}f}")

    def _signed(self, text: str) -> str:
        for word, sign in self._signs:
            if word.search(text):
                number = signed_in_front(word.sub("", text, count=1).strip(), self._units)
                if number.startswith(("+", "-")):
                    raise BadValue("has two signs.", "Mend the file, or declare the column text.")
                return sign + number
        return signed_in_front(text, self._units)

    def _fault(self, text: str) -> BadValue:
        reason = f"is not {self._noun}."
        if self._implied and not self._overpunch and overpunch.with_plain_sign(text, "trailing") != text:
            return BadValue(reason, "If its last character is a digit and a sign in one, set overpunch: trailing.")
        if not _fitting(text) and (parts := split_unit(text.removeprefix("+"))):
            number, unit = parts
            also = "" if self._regex.fullmatch(number) else f" {self._advice(number)}"
            return fault_of_unit(reason, unit, self._units, also)
        return BadValue(reason, self._advice(text))

    def _advice(self, text: str) -> str:
        advice = _remedy(text)
        if self._thousands and _fitting(text):
            advice += f' That is in place of thousands: "{self._thousands}", so the other files must agree.'
        if self._type == "integer" and _fitting(text) and re.search(r"[.,](?!0+$)([0-9]{1,2}|[0-9]{4,})$", text):
            advice += f" {_FRACTION}"
        return advice

    def _is_grouped(self, text: str) -> bool:
        return not self._thousands and bool(re.fullmatch(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}", text))

    @property
    def _noun(self) -> str:
        return "an integer" if self._type == "integer" else f"a {self._type}"


_FRACTION = "Declare the column float or decimal to keep the fraction."


def _digits_needed(number: Decimal) -> tuple[int, int]:
    """How many digits the number has before and after the point, leaving out idle zeros."""
    if not number:
        return 0, 0
    _, digits, exponent = number.as_tuple()
    idle = next(index for index, digit in enumerate(reversed(digits)) if digit)
    return max(0, number.adjusted() + 1), max(0, -int(exponent) - idle)


def _as_float(number: Decimal, *, written_whole: bool) -> float:
    nearest = float(number)
    if math.isinf(nearest) or (number and not nearest):
        raise BadValue("is out of a float's range.", "Declare the column text.")
    if written_whole and number not in (Decimal(nearest), Decimal(repr(nearest))):
        raise BadValue("has too many digits for a float.", "Declare the column integer, decimal or text.")
    return nearest


@cache
def _conventions() -> dict[str, re.Pattern[str]]:
    return {advice: re.compile(number_regex(*marks)) for marks, advice in CONVENTIONS.items()}


def _fitting(text: str) -> list[str]:
    return [advice for advice, regex in _conventions().items() if regex.fullmatch(text)]


def _remedy(text: str) -> str:
    if not re.search("[0-9]", text):
        return ""
    if re.fullmatch(r"-?[1-9][0-9]{0,2}\.[0-9]{3}", text):
        return 'If the point separates thousands, set thousands: ".". Otherwise check decimal_mark and the type.'
    if re.fullmatch(r"-?[1-9][0-9]{0,2},[0-9]{3}", text):
        return 'Say what the comma is: set thousands: "," or decimal_mark: ",".'
    if fitting := _fitting(text):
        return f"If this file {fitting[0]}."
    return "Mend the file, or declare the column text."

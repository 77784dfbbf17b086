"""What to advise when text stands beside a number. Only a plain unit may be left out."""

import re
import unicodedata
from collections.abc import Sequence

from reconciler import phrases
from reconciler.columns.casts import BadValue, as_setting
from reconciler.columns.sign_words import AS_TEXT, DASHES, MAGNITUDE, OPPOSITES

_WITH_TEXT = re.compile(r"-?(?:([^\d\s.,+-]+\.?)\s*(-?[\d.,' ]*\d)|(\d[\d.,' ]*?)\s*([^\d\s.,+-]+\.?))")


class WithUnit(BadValue):
    """A number beside text that `unit` could leave out."""

    def __init__(self, reason: str, remedy: str, unit: str) -> None:
        super().__init__(reason, remedy)
        self.unit = unit


def split_unit(text: str) -> tuple[str, str] | None:
    """The number, and the text before or after it."""
    found = _WITH_TEXT.fullmatch(text)
    return (found[2] or found[3], found[1] or found[4]) if found else None


def fault_of_unit(reason: str, unit: str, declared: Sequence[str], also: str) -> BadValue:
    """`also` is the advice that the number needs even without its unit."""
    word, shown = unit.removesuffix("."), phrases.quoted(unit)
    if pair := next((pair for pair in OPPOSITES if word in pair), None):
        negative, positive = (as_setting(own + unit.removeprefix(word)) for own in pair)
        advice = f"If {shown} gives the sign, set negative: {negative} and positive: {positive}, or the reverse."
        return BadValue(reason, f"{advice}{also} Or declare the column text.")
    if word in DASHES:
        return BadValue(reason, f"If {shown} is a minus sign, set negative: {as_setting(unit)}.{also}")
    if MAGNITUDE.fullmatch(word):
        return BadValue(reason, f"{shown} may multiply the number, so it cannot be left out. {AS_TEXT}")
    if not all(sign.isalpha() or sign in "%°/²³" or unicodedata.category(sign) == "Sc" for sign in word):
        return BadValue(reason, f"The number would not mean the same without {shown}. {AS_TEXT}")
    if declared:
        return BadValue(reason, _mixed([*declared, unit]))
    advice = f"If all the column's values are in that unit, set unit: {as_setting(unit)}.{also}"
    return WithUnit(reason, f"{advice} Or declare the column text.", unit)


def without_advice_to_mix(faults: dict[int, BadValue]) -> dict[int, BadValue]:
    units = list(dict.fromkeys(fault.unit for fault in faults.values() if isinstance(fault, WithUnit)))
    if len(units) < 2:
        return faults
    remedy = _mixed(units)
    return {i: BadValue(fault.reason, remedy) if isinstance(fault, WithUnit) else fault for i, fault in faults.items()}


def _mixed(units: Sequence[str]) -> str:
    return f"The column mixes {phrases.listed(units, most=4)}, which numbers alone would not tell apart. {AS_TEXT}"

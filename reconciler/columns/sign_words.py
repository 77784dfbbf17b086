"""Text beside a number that gives its sign or its magnitude, and so is no unit."""

import re
import unicodedata
from collections.abc import Sequence

OPPOSITES = (
    *(("DR", "CR"), ("Dr", "Cr"), ("dr", "cr"), ("DB", "CR"), ("D", "C"), ("DEBIT", "CREDIT"), ("Debit", "Credit")),
    *(("debit", "credit"), ("S", "H"), ("Soll", "Haben"), ("S", "N"), ("W", "E")),
)
"""The negative one is first."""
DASHES = frozenset("-−–—‐‑‒△▲▼")
MAGNITUDE = re.compile(
    r"[kmbt]|mm|mn|bn|tn|mio|mrd|mln|tsd|lakhs?|crores?|thousands?|[mb]illions?|[千万萬億亿]", re.IGNORECASE
)
AS_TEXT = "Declare the column text; an expr can work out a number from it."
_ALSO_UNITS = {"m", "mm", "M", "mM", "mN", "t", "T", "K", "B", "b", "D", "DB", "S", "W"}


def check_units(units: Sequence[str]) -> None:
    """Raises if leaving them out would change what a number means. Alone, `m` is metres and `W` is watts."""
    written = {unit.removesuffix("."): unit for unit in units}
    for negative, positive in OPPOSITES:
        if negative in written and (positive in written or negative not in _ALSO_UNITS):
            raise ValueError(
                f'"{written[negative]}" gives a number its sign, which unit would drop. In its place, set '
                f'negative: "{written[negative]}" and positive: "{written.get(positive, positive)}", or the reverse.'
            )
    if dashes := sorted(DASHES & written.keys()):
        raise ValueError(f'"{dashes[0]}" is a minus sign, which unit would drop. Set negative: "{dashes[0]}" instead.')
    magnitudes = [word for word in written if MAGNITUDE.fullmatch(word)]
    is_money = any(unicodedata.category(sign) == "Sc" for unit in units for sign in unit)
    for word in magnitudes:
        if word not in _ALSO_UNITS or is_money or len({other.lower() for other in magnitudes}) > 1:
            raise ValueError(f'"{written[word]}" multiplies a number, so unit cannot leave it out. {AS_TEXT}')

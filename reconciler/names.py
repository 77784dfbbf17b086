"""The forms in which the names of columns and fields are compared."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=20_000)
def normalise(written: str) -> str:
    """`Province/State` is `province_state`. Letters of any script stay, with their marks."""
    text = unicodedata.normalize("NFKC", written).lower()
    kept = "".join(c if c.isalnum() or unicodedata.category(c).startswith("M") else " " for c in text)
    return "_".join(kept.split())


def loosely(name: str) -> str:
    """The form in which `OrderID` and `order_id` are the same."""
    return re.sub(r"(?<!\d)_|_(?!\d)", "", normalise(name)).casefold()

"""The forms in which the names of columns and fields are compared."""

import re
import unicodedata
from functools import lru_cache

_SIGN_WORDS = {"%": "percent", "#": "number", "+": "plus", "-": "minus", "<": "under", ">": "over"}
_HYPHEN = re.compile(r"-+(?=\w)|(?<=\s)-+(?=\s+\w)")


@lru_cache(maxsize=20_000)
def normalise(written: str) -> str:
    """`Province/State` is `province_state`. Letters of any script stay, with their marks."""
    text = unicodedata.normalize("NFKC", written).lower()
    kept = "".join(c if c.isalnum() or unicodedata.category(c).startswith("M") else " " for c in text)
    return "_".join(kept.split())


def loosely(name: str) -> str:
    """The form in which `OrderID` and `order_id` are the same."""
    return re.sub(r"(?<!\d)_|_(?!\d)", "", normalise(name)).casefold()


@lru_cache(maxsize=20_000)
def signs_in(written: str) -> tuple[str, ...]:
    """Words for the punctuation that changes what a column means: `Cost $` has `dollar`, and `CD4-` has `minus`."""
    text = _HYPHEN.sub("", unicodedata.normalize("NFKC", written).replace("−", "-"))
    signs = (sign for sign in text if sign in _SIGN_WORDS or unicodedata.category(sign) == "Sc")
    words = (_SIGN_WORDS.get(sign) or normalise(unicodedata.name(sign).removesuffix(" SIGN")) for sign in signs)
    return tuple(words)


def meaning_of(written: str) -> tuple[str, tuple[str, ...]]:
    """The same for `Cost ($)` and `COST $`, but not for `Cost %`."""
    return normalise(written), signs_in(written)

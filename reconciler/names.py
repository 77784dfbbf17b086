"""How the names of columns and fields are compared, and how headers have spelled the undeclared ones."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, MutableMapping
from functools import lru_cache

from reconciler import phrases
from reconciler.errors import RefusedError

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


Spellings = Mapping[str, tuple[str, ...]]
"""By the column's name in lower case. Nothing is known yet of a column that has none."""


def learn(known: MutableMapping[str, tuple[str, ...]], found: Spellings) -> None:
    for name, spellings in found.items():
        if known.get(name) != spellings:
            known[name] = tuple(dict.fromkeys((*known.get(name, ()), *spellings)))


def to_record(recorded: Spellings, found: Spellings, columns: Iterable[str]) -> Spellings:
    """Both, for these columns. Raises if another writer has given one to a look-alike since the file was read."""
    names = set(map(str.lower, columns))
    merged = {name: spellings for name, spellings in recorded.items() if name in names}
    found = {name: spellings for name, spellings in found.items() if name in names}
    for name, old in merged.items():
        for written in found.get(name, ()):
            if not old or written in old:
                continue
            is_another = any(written in own and written not in found.get(other, ()) for other, own in merged.items())
            if is_another or meaning_of(written) != meaning_of(old[0]):
                raise RefusedError(
                    f'the column "{name}" was given to {phrases.quoted(old[0])} while this file, '
                    f"which has {phrases.quoted(written)}, was being read.",
                    "Apply again.",
                )
    learn(merged, found)
    return merged


def from_stored(stored: Mapping[str, Iterable[str]]) -> Spellings:
    return {name: tuple(spellings) for name, spellings in stored.items()}

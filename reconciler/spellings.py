"""How the files' headers have spelled a table's undeclared columns. A target keeps this with the table's shape."""

from collections.abc import Iterable, Mapping, MutableMapping

from reconciler import phrases
from reconciler.errors import RefusedError
from reconciler.names import meaning_of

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

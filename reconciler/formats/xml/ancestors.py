"""Finds the values around XML records that belong in their rows, for `init`."""

import itertools
from collections.abc import Sequence

from lxml import etree

from reconciler import phrases
from reconciler.formats import TableGuess
from reconciler.formats.xml.paths import local_name

Element = etree._Element


def guess_surroundings(guess: TableGuess, records: Sequence[Element]) -> None:
    """Fills in paths to the attributes and simple children of the elements that hold the records."""
    own_names = (name for record in records for name in (record.tag, *(child.tag for child in record), *record.attrib))
    taken = {_key(local_name(name)) for name in set(own_names)}
    left_out: dict[str, None] = {}
    inner = list(records)
    for levels in itertools.count(1):
        parents = dict.fromkeys(element.getparent() for element in inner)
        outer = [parent for parent in parents if parent is not None]
        if not outer:
            break
        on_the_way, steps = {local_name(element.tag) for element in inner}, dict[str, str]()
        for parent in outer:
            own = local_name(parent.tag)
            # The top element's attributes are about the document: its version, schema and the like.
            if parent.getparent() is not None:
                steps |= dict.fromkeys((f"@{local_name(name)}" for name in parent.attrib), own)
            for child in parent:
                if (name := local_name(child.tag)) in on_the_way:
                    continue
                if len(child) or (child.attrib and not (child.text or "").strip()):
                    left_out[f"{own}/{name}"] = None
                else:
                    steps[name] = own
        for step, own in steps.items():
            name = step.removeprefix("@")
            while _key(name) in taken:
                name = f"{own}_{name}"
            taken.add(_key(name))
            guess.paths[name] = "../" * levels + step
        inner = outer
    if left_out:
        guess.doubts["root"] = (
            f"{phrases.listed(list(left_out))} left out, being outside the records; a column's path can reach there"
        )


def _key(name: str) -> str:
    """Columns match without regard to case and punctuation."""
    return "".join(filter(str.isalnum, name)).casefold()

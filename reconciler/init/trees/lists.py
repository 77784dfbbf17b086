"""Recognises the lists that a document does not write as such: keyed objects, columns, and elements that occur once."""

import re
from collections import Counter
from collections.abc import Sequence

from reconciler.formats.outline import Kind, Node
from reconciler.init.trees.words import LIST_WORDS, RECORD_WORDS, STANDARD_RECORDS, is_number, is_plural_of, words_in

_DATA_KEY = re.compile(
    r"-?\d[\d\s:./+_TZQWMH-]*"  # a number, a date or a period
    r"|[0-9a-fA-F-]{16,}"
    r"|[A-Za-z]{1,8}[-_:]?\d{3,}\w*"  # an id such as SKU-1001
    r"|[\w.+-]+@[\w-]+\.[\w.]+|\w+://.*"
)
_TOKEN = re.compile(r"(?=.*\d|.*[A-Z]{2})[\w-]{12,}")
_CODE = re.compile(r"[A-Z]{2,5}")
_MANY_KEYS = 12
_ENDLESS_KEYS = 200


def fold_keys(node: Node, *, is_one_file: bool) -> None:
    """Gives each object whose keys are data one node for all its members.

    One file cannot show that its few keys are those of every file, so under `is_one_file` those are left as they are.
    """
    for inner in node.within.values():
        fold_keys(inner, is_one_file=is_one_file)
    if not (members := _keyed_members(node, is_one_file)):
        return
    keys = node.within.setdefault(Kind.KEYS, Node("", Kind.KEYS, is_list=True, first=[members[0].name]))
    for member in members:
        keys.add(node.within.pop(member.name), is_another_file=False)
    keys.files = node.files
    fold_keys(keys, is_one_file=is_one_file)


def _keyed_members(node: Node, is_one_file: bool) -> Sequence[Node]:
    fields = [inner for inner in node.within.values() if inner.kind is Kind.FIELD]
    objects = [inner for inner in fields if inner.within]
    if keys := node.within.get(Kind.KEYS):
        # Another file has shown that the keys are data.
        return objects if keys.within else fields
    if not fields or _has_keyed_columns(node):
        return ()
    data = [inner for inner in fields if _DATA_KEY.fullmatch(inner.name)]
    presence = sum(inner.holders for inner in fields) / (node.count * len(fields))
    if len(data) == len(fields) and (len(data) > 1 or (objects and len(data[0].name) > 3)):
        return fields if _are_alike(objects) else ()
    is_generated = len({len(inner.name) for inner in fields}) == 1 and all(_TOKEN.fullmatch(f.name) for f in fields)
    if is_generated and len(objects) == len(fields) > 1 and _are_alike(objects):
        return fields
    if len(objects) > 2 and set(objects) <= set(data) and _are_alike(objects) and _field_of_all(objects):
        return objects
    if len(fields) >= _ENDLESS_KEYS and presence < 0.1:
        return fields
    are_codes = all(_CODE.fullmatch(inner.name) for inner in fields)
    if not objects:
        are_figures = all(not inner.is_list and all(map(is_number, inner.texts)) for inner in fields)
        return fields if are_codes and are_figures and len(fields) > 4 and not node.is_list else ()
    if len(objects) < len(fields) or not _are_alike(objects):
        return ()
    # Keys that record after record has, such as the sizes of a picture, are names.
    if is_one_file or (node.count > 1 and presence > 0.7):
        return fields if len(fields) >= _MANY_KEYS else ()
    fewest = 2 if are_codes else 4 if any(inner.is_list for inner in fields) else 3
    return fields if len(fields) >= fewest else ()


def _are_alike(objects: Sequence[Node]) -> bool:
    """Whether each has about the fields that most have."""
    counts = Counter(name for each in objects for name in each.within)
    usual = {name for name, count in counts.items() if 2 * count > len(objects)}
    alike = sum(2 * len(usual & each.within.keys()) >= max(len(usual), len(each.within)) for each in objects)
    return alike >= 0.8 * len(objects)


def _field_of_all(objects: Sequence[Node]) -> bool:
    everywhere = ({i.name for i in each.within.values() if i.holders == each.count and i.name} for each in objects)
    return bool(set.intersection(*everywhere)) and not any(each.is_list for each in objects)


def _has_keyed_columns(node: Node) -> bool:
    """As in `{"cases": {"2020": 1, "2021": 5}, "deaths": {"2020": 0, "2021": 1}}`."""
    columns = list(node.within.values())
    if len(columns) < 2 or not all(list(column.within) == [Kind.KEYS] and not column.is_list for column in columns):
        return False
    cells = [column.within[Kind.KEYS] for column in columns]
    has_names = len(columns) < _MANY_KEYS or not all(_CODE.fullmatch(column.name) for column in columns)
    has_names &= not any(_DATA_KEY.fullmatch(column.name) for column in columns)
    are_plain = not any(own.within or own.is_array for own in cells)
    return has_names and are_plain and len({(own.count, own.first[0]) for own in cells}) == 1


def has_parallel_arrays(node: Node) -> bool:
    arrays = [inner for inner in node.within.values() if inner.is_array and inner.kind is Kind.FIELD]
    if len(arrays) < 2 or node.is_ragged or any(inner.within for inner in node.within.values()):
        return False
    length, others = max(inner.count / inner.holders for inner in arrays), len(node.within) - len(arrays)
    # Short arrays have one length by chance, or as the corners of a box do.
    if node.count > node.files:
        return length >= 5 or (length > 2 and not others and len(arrays[0].lengths) > 1)
    return length >= 5 or (length > 0 and not others) or (length > 2 and len(arrays) > others)


def mark_columnar(top: Node) -> None:
    for node in top.walk():
        if has_parallel_arrays(node) or _has_keyed_columns(node):
            node.is_columnar = node.is_list = True


def mark_lone_records(top: Node) -> None:
    """Takes an XML element for a list if its name, or its holder's, says that it is one."""
    for holder in top.walk():
        elements = [inner for inner in holder.within.values() if inner.kind is Kind.FIELD]
        own = (words_in(holder.name) or [""])[-1]
        with_fields = [element for element in elements if element.within]
        for element in () if holder.is_markup else elements:
            is_alone, last = len(elements) == 1, (words_in(element.name) or [""])[-1]
            element.is_list |= (
                (holder.name, element.name) in STANDARD_RECORDS
                or (is_plural_of(holder.name, element.name) and (is_alone or bool(element.within)))
                or (own.endswith(LIST_WORDS) and (is_alone or (with_fields == [element] and len(element.within) > 1)))
                or (last in RECORD_WORDS and own not in RECORD_WORDS and len(element.within) > 1)
            )

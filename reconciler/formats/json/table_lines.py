"""Turns a block of JSON Lines into a group of batches for several tables, through Arrow where it can."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from reconciler import limits
from reconciler.formats.json.paths import Found
from reconciler.formats.json.plain import parse_plain
from reconciler.formats.json.quick import family_batches, family_layout
from reconciler.formats.json.roots import Record
from reconciler.formats.json.tables import JsonTable, Records, decoder_of
from reconciler.formats.json.values import bad_line, lacks_root
from reconciler.formats.reject_text import Shown
from reconciler.formats.text import Block, count_line_ends
from reconciler.model import BadRow, Batch


def exact_group(tops: Sequence[JsonTable], texts: Sequence[str], numbers: Sequence[int]) -> list[Batch]:
    """A line is bad if it has the root of no table."""
    decoder, broken = decoder_of(tops), list[BadRow]()
    found: dict[JsonTable, list[tuple[Record, int, str | None]]] = {top: [] for top in tops}
    for number, line in zip(numbers, texts, strict=True):
        try:
            document = Found(decoder.decode(line))
        except json.JSONDecodeError as error:
            broken.append(bad_line(number, line, error))
            continue
        except RecursionError:
            raise limits.too_deep() from None
        each = [top.root.records_in(document) for top in tops]
        if each.count(None) == len(each) and not all(top.options.may_be_empty for top in tops):
            broken.append(lacks_root(number, line, [top.root.text for top in tops]))
        # A line that also holds other records would load those twice if it were sent again as a reject.
        text = line if sum(len(records or ()) for records in each) == 1 else None
        for top, records in zip(tops, each, strict=True):
            found[top] += [(record, number, text) for record in records or ()]
    group: list[Batch] = []
    for top, own in found.items():
        all_records, lines, whole = zip(*own, strict=True) if own else ((), (), ())
        group += top.batches(Records(all_records, lines, None, whole))
    first = group[0]
    return [replace(first, broken=sorted([*first.broken, *broken], key=lambda bad: bad.line)), *group[1:]]


def quick_group(top: JsonTable, block: Block) -> list[Batch] | None:
    """Returns what `exact_group` would for a block in which every line counts, or None if Arrow cannot be used."""
    layout = family_layout(top) if top.root.steps == () and not top.picks else None
    if not (found := layout and parse_plain(block.data, layout, count_line_ends(block.data))):
        return None
    texts, decoder = cache(lambda: [line.decode() for line in block.data.splitlines()]), decoder_of([top])

    def records() -> list[Record]:
        return [Record(Found(decoder.decode(line))) for line in texts()]

    group = family_batches(top, found, records, first_line=block.line, picked={})
    return group and [replace(group[0], raw=lambda index: texts()[index]), *group[1:]]


def narrow_line(table: JsonTable, raw: str, shown: Shown, *, is_top: bool) -> str | None:
    try:
        document = Found(decoder_of([table]).decode(raw))
    except json.JSONDecodeError:
        return None
    records = (table.root.records_in(document) if is_top else None) or []
    return table.narrowed(document.value, records[0].found if len(records) == 1 else document, shown)

"""Finds the tables in CSV files and workbooks, however they are laid out.

Each cell gets a kind (cells.py), and each row is compared with the columns under it (rows.py). That cuts a grid
into strips side by side (strips.py), and those into blocks with a header each (blocks.py, headers.py). A block's rows
are sorted into records, headings and notes (bodies.py), and it is judged to be a table or not (verdicts.py). Like
tables are gathered (runs.py), and settings are written that suit all their files (table_drafts.py, column_drafts.py).
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress

from reconciler.errors import FileError
from reconciler.formats import FormatOptions
from reconciler.formats.options import TableOptions
from reconciler.init.grids.structures import AlikeFiles, sheet_of
from reconciler.init.grids.surveys import Survey, survey
from reconciler.init.samples import Sample
from reconciler.init.structure import Structure
from reconciler.init.tables import into_tables
from reconciler.names import loosely

_CELLS_OF_A_GRID = 200_000
_CELLS_OF_ALL_FILES = 1_000_000


def find(samples: Sequence[Sample]) -> list[Structure]:
    """Files whose format says how they are laid out are left to the next finder, as are those that cannot be read."""
    most_cells, surveys = min(_CELLS_OF_A_GRID, _CELLS_OF_ALL_FILES // max(1, len(samples))), {}
    for sample in (sample for sample in samples if not _is_laid_out(sample.given)):
        with suppress(FileError):
            if (own := survey(sample, most_cells)).tables:
                surveys[id(sample)] = own
                sample.table.names = tuple(name for table in own.tables for name in table[0].steady_names)
    structures: list[Structure] = []
    for feed in into_tables([own.sample for own in surveys.values()]):
        alike: dict[Hashable, list[Survey]] = defaultdict(list)
        _share_titles(in_feed := [surveys[id(sample)] for sample in feed])
        for own in in_feed:
            alike[_outline(own)].append(own)
        structures += (structure for own in alike.values() for structure in AlikeFiles(own).structures())
    return structures


def _is_laid_out(given: FormatOptions) -> bool:
    return not isinstance(given, TableOptions) or given.is_laid_out or "records" in given.model_fields_set


def _share_titles(surveys: Sequence[Survey]) -> None:
    """Where some files have like tables under titles, a file with one table under a title has one such section."""
    runs = [run for own in surveys if len(own.tables) == 1 for run in own.runs]
    if titles := [row for run in runs for row in run.titles]:
        for run in (run for run in runs if not run.is_stacked and len(run.layouts) == 1 and run.first.header):
            if run.first.above and run.first.above[-1].is_lone == titles[0].is_lone:
                run.is_stacked, run.titles = True, run.first.above[-1:]


def _outline(own: Survey) -> Hashable:
    """Files can fill the same tables if this is the same."""
    if len(own.tables) == 1:
        return bool(own.runs[0].titles)
    return tuple(
        (
            sheet_of(own, runs),
            bool(runs[0].titles),
            runs[0].is_stacked or runs[0].first.top.line,
            runs[0].shape,
            loosely(next(filter(None, runs[0].steady_names), "")),
        )
        for runs in own.tables
    )

"""Takes each file or member for one table, with the settings that its format guessed."""

from collections import defaultdict
from collections.abc import Sequence

from reconciler import phrases
from reconciler.columns.totals import find_totals, labelled_rows
from reconciler.init.samples import Sample, untyped
from reconciler.init.structure import Doubt, FoundTable, Structure
from reconciler.init.tables import by_settings, into_tables


def find(samples: Sequence[Sample]) -> list[Structure]:
    structures = []
    for group in into_tables([sample for sample in samples if sample.table.names]):
        tables = [FoundTable()]
        for sample in group:
            _draft_total_rows(sample)
        for settings, reasons, suited in by_settings(group):
            structures.append(Structure(suited, settings, tables, reasons, doubts=doubts_of(suited), as_sampled=True))
    return structures


def _draft_total_rows(sample: Sample) -> None:
    if "total_rows" in sample.given.model_fields_set and sample.given.total_rows != "skip":
        return
    has_labels = any(labelled_rows(untyped(batch)) for batch in sample.batches())
    if has_labels and (totals := find_totals(map(untyped, sample.batches()))):
        sample.totals, table = totals, sample.table
        table.settings["total_rows"], table.reasons["total_rows"] = "skip", "a row adds up those above it"
        table.doubts["total_rows"] = f"{phrases.count(len(totals), 'row')} of totals left out"


def doubts_of(samples: Sequence[Sample]) -> list[Doubt]:
    """Those that came up while the samples were read."""
    files = defaultdict(list)
    for sample in samples:
        for doubt in sample.table.doubts.values():
            files[doubt].append(sample.shown)
    return [Doubt(text, files=own) for text, own in files.items()]

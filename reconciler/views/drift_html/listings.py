"""Findings and rejected rows. They are embedded as data, of which report.js shows a page at a time."""

from collections import Counter
from collections.abc import Sequence

import orjson

from reconciler import phrases
from reconciler.engine.drift import Drift
from reconciler.views.drift import MENDED_BY_REPAIR, label
from reconciler.views.drift_html.markup import empty, prose, table_head, text
from reconciler.views.terminal import safe

_GRAVE = {"error", "failed", "held", "overdue", *MENDED_BY_REPAIR}
_WHOLE_ROW = "(whole row)"


def findings(drift: Drift) -> str:
    if not drift.findings:
        return empty("Nothing differs between the sources, the specs and the targets.")
    rows = [
        (label(f.kind), f.mapping, f.path, f.detail, "bad" if f.kind in _GRAVE else "warn")
        if f.is_drift
        else (label(f.kind), f.mapping, f.path, f.detail, "calm")
        for f in drift.findings
    ]
    return _listing(("Kind", "Mapping", "File", "Detail"), ("Mapping", "Kind"), rows)


def rejects(drift: Drift) -> str:
    total = sum(health.rejected_rows for health in drift.mappings)
    if not drift.rejects:
        unlisted = f"The {phrases.count(total, 'rejected row')} could not be listed. Try `reconciler rejects`."
        return empty(unlisted if total else "No rows were rejected.")
    rows = [
        (r.mapping, r.path, str(r.line), _WHOLE_ROW if r.column is None else r.column, r.value or "", r.reason)
        for r in drift.rejects
    ]
    listing = _listing(("Mapping", "File", "Line", "Column", "Value", "Reason"), ("Mapping", "Column"), rows)
    if total <= len(rows):
        return listing
    partial = (
        f"Only the first {len(rows):,} of {total:,} rejected rows are here, and the filters search only those. "
        "`reconciler rejects` shows the rest."
    )
    return f'<p class="partial">{prose(partial)}</p>{listing}'


def _listing(columns: Sequence[str], facets: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A row may have one value more than there are columns: the tone of its badge."""
    choices = "".join(_choice(title, Counter(row[columns.index(title)] for row in rows)) for title in facets)
    return f"""<div class="card listing">
<div class="filters" role="search"><label>Search<input type="search" placeholder="Any text" spellcheck="false"></label>
{choices}</div>
<noscript><p class="empty">This list needs JavaScript.</p></noscript>
<table>{table_head(*columns)}<tbody></tbody></table>
<div class="pager"><p role="status" class="quiet"></p><button type="button" name="clear" hidden>Clear filters</button>
<button type="button" name="previous" hidden>Previous</button>
<button type="button" name="next" hidden>Next</button></div>
<script type="application/json">{_data(rows)}</script>
</div>"""


def _choice(title: str, counts: Counter[str]) -> str:
    options = "".join(
        f'<option value="{text(value)}">{text(value)} ({number:,})</option>' for value, number in sorted(counts.items())
    )
    return f'<label>{title}<select name="{title}"><option value="">All</option>{options}</select></label>'


def _data(rows: Sequence[Sequence[str]]) -> str:
    """Each distinct text is stored once, and so searched once. Without "<", none can end the element."""
    numbers: dict[str, int] = {}
    numbered = [[numbers.setdefault(value, len(numbers)) for value in row] for row in rows]
    return orjson.dumps({"texts": [*map(safe, numbers)], "rows": numbered}).decode().replace("<", "\\u003c")

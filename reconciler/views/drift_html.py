"""A drift report as one web page, which makes no request, and what the live page shares with it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode

import orjson
from markupsafe import Markup, escape

from reconciler import phrases
from reconciler.engine.drift import Drift, Finding, Health, RejectedRow
from reconciler.views.calendar import grid_of
from reconciler.views.drift import MENDED_BY_REPAIR, advice, label, verdict
from reconciler.views.terminal import safe

if TYPE_CHECKING:
    from jinja2 import Environment

TONES = {"failing": "bad", "drifted": "warn", "starting": "calm", "in step": "good"}
"""Of a mapping's status, the gravest first."""
_GRAVE = {"error", "failed", "held", "lost", "missing", "overdue", *MENDED_BY_REPAIR}
_WHOLE_ROW = "(whole row)"
_LONGEST_BRIEF = 200


class Listing(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    """After its columns, a row has the tone of its badge and the link of its file. Either may be empty."""

    def without(self, titles: Collection[str]) -> "Listing":
        if not titles:
            return self
        kept = [place for place, title in enumerate(self.columns) if title not in titles]
        return Listing([self.columns[p] for p in kept], [[*(row[p] for p in kept), *row[-2:]] for row in self.rows])

    @property
    def tone(self) -> str:
        """That of the first row, which is the gravest."""
        return self.rows[0][-2] if self.rows else "calm"


def page(drift: Drift) -> str:
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for finding in drift.findings:
        if finding.is_drift:
            kinds[finding.mapping][finding.kind] += 1
    return render(
        "report.html",
        is_live=False,
        drift=drift,
        now=drift.checked_at,
        verdict=verdict(drift),
        advice=advice(drift),
        kinds=kinds,
        runs=drift.runs,
        all_findings=len(drift.findings),
        **listings(drift.mappings, drift.findings, drift.rejects),
    )


def listings(
    mappings: Sequence[Health],
    findings: Sequence[Finding],
    rejects: Sequence[RejectedRow],
    most: int | None = None,
    *,
    has_links: bool = False,
) -> dict[str, Any]:
    """The values that the shared sections take. The gravest of the `findings` come first."""

    def link_of(of: Finding | RejectedRow) -> str:
        is_period = isinstance(of, Finding) and of.kind == "missing"
        return _link(mapping=of.mapping, file=of.path) if has_links and of.path and not is_period else ""

    reject_rows = [
        (r.mapping, r.path, r.part or "", str(r.line), _column_of(r), r.value or "", r.reason, "", link_of(r))
        for r in rejects[:most]
    ]
    rejected = Listing(("Mapping", "File", "Part", "Line", "Column", "Value", "Reason"), reject_rows)
    return {
        "mappings": sorted(mappings, key=lambda health: list(TONES).index(health.status)),
        "leads": {finding.mapping: finding for finding in reversed(findings) if finding.is_drift},
        "findings": Listing(
            ("Kind", "Mapping", "File", "Detail"),
            [(label(f.kind), f.mapping, f.path, f.detail, _tone_of(f), link_of(f)) for f in findings[:most]],
        ),
        "rejects": rejected if any(reject.part for reject in rejects) else rejected.without(["Part"]),
        "rejected_rows": sum(health.rejected_rows for health in mappings),
    }


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> "Environment":
    from reconciler.views.templates import environment

    templates = environment()
    templates.finalize = _with_controls_escaped
    templates.filters |= {
        "abbreviated": _abbreviated,
        "ago": _ago,
        "axis_step": _axis_step,
        "brief": _brief,
        "embedded": _embedded,
        "grid": grid_of,
        "label": label,
        "lines": _lines,
        "prose": _prose,
        "seconds_before": _seconds_before,
        "slug": _slug,
        "tally": _tally,
        "tone": TONES.get,
        "utc": _utc,
    }
    templates.globals["link"] = _link
    return templates


def _with_controls_escaped(value: object) -> object:
    """Shows the control characters of any text in the page as the terminal does."""
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _column_of(reject: RejectedRow) -> str:
    column = _WHOLE_ROW if reject.column is None else reject.column
    return f"{reject.table}: {column}" if reject.table else column


def _tone_of(finding: Finding) -> str:
    if not finding.is_drift:
        return "calm"
    return "bad" if finding.kind in _GRAVE else "warn"


def _prose(text: str) -> Markup:
    """Sets what is between backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(_lines(text))))


def _lines(text: str) -> Markup:
    """Keeps the line breaks of a message, which any other text would show as escapes."""
    return escape("\n".join(map(safe, text.split("\n"))))


def _brief(text: str) -> str:
    return text if len(text) <= _LONGEST_BRIEF else f"{text[:_LONGEST_BRIEF]}\N{HORIZONTAL ELLIPSIS}"


def _slug(name: str) -> str:
    return quote(name, safe="", errors="backslashreplace")


def _link(**query: str | int) -> str:
    """To another view of the live page."""
    return "?" + urlencode({name: value for name, value in query.items() if value}, errors="backslashreplace")


def _embedded(rows: Sequence[Sequence[str]]) -> Markup:
    """Each distinct text is stored once, and so searched once. The JSON has no "<", so it cannot end its element."""
    numbers: dict[str, int] = {}
    numbered = [[numbers.setdefault(value, len(numbers)) for value in row] for row in rows]
    return Markup(orjson.dumps({"texts": [*map(safe, numbers)], "rows": numbered}).decode().replace("<", "\\u003c"))


def _tally(values: Iterable[str]) -> Iterable[tuple[str, int]]:
    return Counter(values).items()


def _utc(timestamp: str, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromisoformat(timestamp).astimezone(UTC).strftime(pattern)


def _seconds_before(timestamp: str, now: str) -> float:
    return max(0.0, datetime.fromisoformat(now).timestamp() - datetime.fromisoformat(timestamp).timestamp())


def _ago(timestamp: str, now: str) -> str:
    age = _seconds_before(timestamp, now)
    return f"{phrases.duration(round(age))} ago" if age >= 1 else "just now"


def _axis_step(largest: int) -> int:
    """Returns the least round number that is at least half of `largest`."""
    steps = (factor * 10**power for power in range(20) for factor in (1, 2, 3, 4, 5))
    return int(next(step for step in steps if 2 * step >= largest))


def _abbreviated(number: int) -> str:
    for suffix, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= size:
            return f"{number / size:g}{suffix}"
    return str(number)

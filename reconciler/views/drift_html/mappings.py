"""Each mapping's health and freshness."""

from collections import Counter, defaultdict

from reconciler import phrases
from reconciler.engine.drift import Drift, Health
from reconciler.views.drift import label
from reconciler.views.drift_html.markup import empty, instant, moment, prose, text

_TONES = {"failing": "bad", "drifted": "warn", "in step": "good"}
_MOST_UNFOLDED = 12


def overview(drift: Drift) -> str:
    if not drift.mappings:
        return empty("No mappings were checked.")
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for finding in drift.findings:
        if finding.is_drift:
            kinds[finding.mapping][finding.kind] += 1
    gravest_first = sorted(drift.mappings, key=lambda health: list(_TONES).index(health.status))
    items = [_item(health, kinds[health.name], drift.checked_at) for health in gravest_first]
    shown = f'<ul class="mappings">{"".join(items[:_MOST_UNFOLDED])}</ul>'
    if rest := items[_MOST_UNFOLDED:]:
        statuses = Counter(health.status for health in gravest_first[_MOST_UNFOLDED:])
        summary = f"{len(rest):,} more: {', '.join(f'{number:,} {status}' for status, number in statuses.items())}"
        shown += f'<details><summary>{summary}</summary><ul class="mappings">{"".join(rest)}</ul></details>'
    return f'<div class="card">{shown}</div>'


def _item(health: Health, kinds: Counter[str], now: str) -> str:
    target = f"{health.target}.{health.table}" if health.table else health.target
    contents = [phrases.count(health.files, "file")]
    contents += [] if health.rows is None else [phrases.count(health.rows, "row")]
    rejected = f'<p class="quiet">{phrases.count(health.rejected_rows, "rejected row")}</p>' * bool(
        health.rejected_rows
    )
    links = "".join(
        f'<a href="#findings" data-mapping="{text(health.name)}" data-kind="{label(kind)}">'
        f"{label(kind)}: {number:,}</a>"
        for kind, number in kinds.items()
    )
    notes = "".join(f'<p class="quiet note">Note: {prose(note)}</p>' for note in health.notes)
    return f"""<li>
<div><h3>{text(health.name)}</h3>
<p class="quiet"><bdi>{text(health.source)}</bdi> → <bdi>{text(target)}</bdi></p></div>
<div class="state"><p class="badge {_TONES[health.status]}">{health.status}</p><p class="kinds">{links}</p></div>
<div class="contents"><p>{", ".join(contents)}</p>{rejected}</div>
<div class="freshness">{_freshness(health, now, is_overdue="overdue" in kinds)}</div>{notes}
</li>"""


def _freshness(health: Health, now: str, *, is_overdue: bool) -> str:
    within = health.expected_within
    overdue = '<b class="overdue">Overdue</b> · ' * is_overdue
    expected = f'<p class="quiet">{overdue}expected within {phrases.duration(within)}</p>' if within else ""
    if health.last_arrival is None:
        return f"<p>Nothing has arrived</p>{expected}"
    age = max(0.0, (instant(now) - instant(health.last_arrival)).total_seconds())
    ago = f"{phrases.duration(round(age))} ago" if age >= 1 else "just now"
    arrival = f"<p>Last arrival {ago}</p>"
    if not within:
        return f'{arrival}<p class="quiet">{moment(health.last_arrival)}</p>'
    tone = "bad" if is_overdue else "warn" if age > within else "good"
    gauge = f'<rect width="{max(0.02, min(1, age / within)):.0%}" height="100%"/>'
    title = f"<title>{instant(health.last_arrival):%Y-%m-%d %H:%M} UTC</title>"
    return f'{arrival}<svg class="gauge {tone}" aria-hidden="true">{title}{gauge}</svg>{expected}'

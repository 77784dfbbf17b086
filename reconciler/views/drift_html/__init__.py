"""A drift report as one web page, which makes no request."""

import base64
import hashlib
from collections import Counter
from importlib import resources

from reconciler import phrases
from reconciler.engine.drift import Drift
from reconciler.views.drift import advice, verdict
from reconciler.views.drift_html import charts, listings, mappings
from reconciler.views.drift_html.markup import moment, prose, section, text


def page(drift: Drift) -> str:
    style, script = _asset("report.css"), _asset("report.js")
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    # The empty icon keeps a browser from asking for /favicon.ico.
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{text(verdict(drift))} · reconciler</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
{_header(drift)}
<main>
{section("mappings", "Mappings", mappings.overview(drift))}
{section("runs", "Past runs", charts.past_runs(drift.runs))}
{section("findings", "Findings", listings.findings(drift))}
{section("rejects", "Rejected rows", listings.rejects(drift))}
</main>
<script>{script}</script>
</body>
</html>
"""


def _header(drift: Drift) -> str:
    tone = "bad" if not drift.ok else "warn" if drift.has_drift else "good"
    depth = "values compared too" if drift.deep else "values not compared"
    next_step = f"<p>{prose(advised)}</p>" if (advised := advice(drift)) else ""
    counts = Counter(finding.is_drift for finding in drift.findings)
    links = {
        "mappings": phrases.count(len(drift.mappings), "mapping"),
        "runs": phrases.count(len(drift.runs), "past run"),
        "findings": phrases.count(counts[True], "finding")
        + f", {phrases.count(counts[False], 'note')}" * (False in counts),
        "rejects": phrases.count(sum(health.rejected_rows for health in drift.mappings), "rejected row"),
    }
    return f"""<header>
<p class="masthead"><b>reconciler drift report</b> <span>Checked {moment(drift.checked_at)} · {depth}</span></p>
<div class="verdict {tone}"><h1>{text(verdict(drift))}</h1>{next_step}</div>
<nav aria-label="Sections">{"".join(f'<a href="#{name}">{words}</a>' for name, words in links.items())}</nav>
</header>"""


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

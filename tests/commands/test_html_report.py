"""The HTML report, as headless Chromium shows it."""

from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from reconciler.engine.drift import Drift, Finding, Health, RejectedRow
from reconciler.ledger import RunFigures
from reconciler.views import drift_html
from tests.service.browser import LOWEST_CONTRAST, SpawningWorkspace, cells, fits_a_phone
from tests.workspace import numbered

NOW = "2024-03-10T12:00:00+00:00"
INTEGERS = {"columns": {"id": "integer"}}


@pytest.fixture
def ws(tmp_path):
    return SpawningWorkspace(tmp_path)


@pytest.fixture
def show(browser, ws):
    """Opens a report, or that of a given drift. Every test fails on a request or a console message."""
    context, requests, complaints = browser.new_context(), set(), []
    file = ws.folder / "report.html"

    def opened(report):
        file.write_text(drift_html.page(report) if isinstance(report, Drift) else report, encoding="utf-8")
        page = context.new_page()
        page.on("request", lambda request: requests.add(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(file.as_uri())
        return page

    yield opened
    context.close()
    assert requests == {file.as_uri()}
    assert complaints == []


def report_on(ws, status=0):
    ws.run("drift", "--html", "report.html", status=status)
    return (ws.folder / "report.html").read_text(encoding="utf-8")


def health(name, status="in step", last_arrival=None, expected_within=None, rejected_rows=0):
    return Health(name, "inbox", "warehouse", name, status, 1, 10, rejected_rows, last_arrival, expected_within, [])


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """The report on a project with a little of everything."""
    ws = SpawningWorkspace(tmp_path_factory.mktemp("troubled"))
    ws.declare(
        {
            "calm": {"files": "calm/*"},
            "orders": {"files": "orders/*", "on_bad_row": "reject", **INTEGERS},
            "stock": {"files": "stock/*", **INTEGERS},
        }
    )
    ws.write("calm/a.csv", numbered(1, 4))
    ws.write("orders/old.csv", "id\n1\nn/a\n2\nsoon\n")
    ws.write("orders/gone.csv", numbered(3, 4))
    ws.write("stock/good.csv", numbered(1, 12))
    ws.apply()
    ws.write("stock/bad.csv", "id\nmany\n")
    ws.write("stock/more.csv", numbered(13, 17))
    ws.apply(status=1)
    ws.remove("orders/gone.csv")
    ws.write("orders/Cafe\u0301.csv", numbered(5, 6))
    ws.write("orders/new.csv", numbered(7, 8))
    return report_on(ws, status=1)


def test_a_project_in_step_says_so_first(ws, show):
    ws.load(numbered(1, 3))
    page = show(report_on(ws))
    assert page.get_by_role("heading").first.inner_text() == "No drift in 1 mapping."
    assert page.title().startswith("No drift")
    expect(page.locator("#mappings")).to_contain_text("1 file, 3 rows")
    expect(page.locator("#findings")).to_contain_text("Nothing differs")
    expect(page.locator("#rejects")).to_contain_text("No rows were rejected.")


def test_a_project_that_was_never_applied(ws, show):
    ws.write("a.csv", numbered(1, 3))
    ws.spec()
    page = show(report_on(ws))
    expect(page.locator("header")).to_contain_text("reconciler apply makes the pending changes.")
    expect(page.locator("#mappings")).to_contain_text("Nothing has arrived")
    expect(page.locator("#runs")).to_contain_text("no runs yet")


def test_a_command_in_a_sentence_is_set_as_code(show):
    assert cells(show(Drift(NOW, deep=False)), "#runs code") == ["reconciler apply"]


def test_the_gravest_mapping_comes_first_and_links_to_its_findings(troubled, show):
    page = show(troubled)
    assert cells(page, "#mappings h3") == ["stock", "orders", "calm"]
    assert cells(page, "#mappings .badge") == ["failing", "drifted", "in step"]
    page.get_by_role("link", name="new: 2").click()
    assert cells(page, "#findings td.file") == ["orders/Cafe\u0301.csv", "orders/new.csv"]


def test_findings_and_rejects_are_filtered(troubled, show):
    page = show(troubled)
    findings = page.get_by_role("region", name="Findings")
    assert cells(page, "#findings td.kind") == ["failed", "new", "new", "gone not drift"]
    findings.get_by_label("Mapping").select_option("orders")
    findings.get_by_label("Kind").select_option("gone")
    assert cells(page, "#findings td.file") == ["orders/gone.csv"]
    findings.get_by_label("Search").fill("stock")
    expect(findings.get_by_role("status")).to_have_text("Nothing matches these filters.")
    findings.get_by_role("button", name="Clear filters").click()
    findings.get_by_label("Search").fill("NEW caf\u00e9")
    expect(findings.get_by_role("status")).to_have_text("1–1 of 1, filtered from 4")

    assert cells(page, "#rejects td.value") == ["n/a", "soon"]
    page.get_by_role("region", name="Rejected rows").get_by_label("Search").fill("soon")
    assert cells(page, "#rejects td")[:5] == ["orders", "orders/old.csv", "5", "id", "soon"]
    expect(page.locator("#rejects")).not_to_contain_text("Only the first")


def test_bars_are_drawn_to_their_axis(troubled, show):
    page = show(troubled)
    chart = page.get_by_role("img", name="Rows loaded by run: 25 in 2 runs")
    labels = cells(chart, "text")
    assert (labels[:3], labels[3::2]) == (["0", "10", "20"], ["run 1", "run 2"])
    zero, _, top = (line.evaluate("line => line.getBBox().y") for line in chart.locator("line").all())
    heights = [bar.bounding_box()["height"] for bar in chart.locator("rect").all()]
    assert [20 * height / (zero - top) for height in heights] == pytest.approx([20, 5], abs=0.1)
    [failure] = cells(page.get_by_role("img", name="Failed files"), "rect")
    assert failure.startswith("Run 2")
    page.get_by_text("The same figures as a table").click()
    assert cells(page, "#runs tbody tr:first-child td")[2:] == ["failed", "5", "1", "0"]


def test_the_calendar_marks_each_period_without_relying_on_colour(ws, show):
    day = {"type": "date", "value": "${FILE?remove_ending('.csv')}"}
    first = date.today() - timedelta(20)
    names = [f"{first + timedelta(days)}.csv" for days in range(6)]
    expect = {"every": "day", "column": "day", "except": f"{first + timedelta(6)}..2999-12"}
    ws.spec(columns={"id": "integer", "day": day}, expect=expect)
    for name, content in zip(
        names, (numbered(1, 100), numbered(201, 210), "id\n", "id\nx\n", numbered(301, 350)), strict=False
    ):
        ws.write(name, content)
    ws.apply(status=1)
    ws.write(names[4], "id\n")
    page = show(report_on(ws, status=1))
    periods = page.locator(".periods .period")
    assert periods.all_text_contents()[:7] == ["", "", "0", "F", "H", "\N{MULTIPLICATION SIGN}", "\N{EN DASH}"]
    assert periods.first.get_attribute("aria-label") == f"{first}: loaded, 1 file, 100 rows"
    assert [periods.nth(n).get_attribute("class") for n in (0, 1)] == ["period shade-4", "period shade-1"]
    assert fits_a_phone(page)


def test_it_is_legible_in_light_and_dark_and_on_a_phone(troubled, show):
    page, backgrounds = show(troubled), set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    assert len(backgrounds) == 2
    page.get_by_text("The same figures as a table").click()
    assert fits_a_phone(page)


def test_names_and_values_stay_text(ws, show):
    markup = "</script><!--<script><b>&amp;"
    ws.write(f"{markup}.csv", f"id\n1\n{markup}\n{'x' * 190}\n")
    ws.spec(on_bad_row="reject", **INTEGERS)
    ws.apply()
    ws.write("a\u202evsc\n.csv", numbered(2, 3))
    page = show(report_on(ws))
    assert cells(page, "#findings td.file") == ["a\\u202evsc\\n.csv"]
    assert cells(page, "#rejects td.file") == [f"{markup}.csv"] * 2
    assert cells(page, "#rejects td.value") == [markup, "x" * 190]
    assert fits_a_phone(page)


def test_every_other_field_stays_text_and_a_long_one_is_folded(show):
    odd, long = "\"'><u>&lt;</script>\u202e\udcff", "w" * 5000
    shown = "\"'><u>&lt;</script>\\u202e\\udcff"
    mapping = Health(odd, odd, odd, long[:200], "drifted", 1, None, 1, None, None, [odd])
    findings = [Finding(odd, long, "copy_altered", odd), Finding("other", "", "orphaned", "")]
    rejects = [RejectedRow(odd, odd, 2, odd, None, odd)]
    page = show(Drift(NOW, True, [mapping], findings, [RunFigures(1, NOW, odd, 0, 0, 0)], rejects))
    assert page.locator("u").count() == 0
    assert cells(page, "h3") == [shown]
    page.get_by_role("link", name="copy altered: 1").click()
    assert cells(page, "#findings td.detail") == [shown]
    assert len(page.locator("#findings td.file").inner_text()) < 200
    page.locator("#findings summary").click()
    assert long in page.locator("#findings td.file").inner_text()
    assert fits_a_phone(page)


def test_freshness_is_the_last_arrival_against_what_is_expected(show):
    mappings = [
        health("late", "failing", "2024-03-07T12:00:00+00:00", 86400),
        health("never", "failing", None, 86400),
        health("fresh", "in step", "2024-03-10T06:00:00+00:00", 86400),
        health("whenever", "in step", "2024-03-10T11:50:00+00:00"),
    ]
    page = show(Drift(NOW, False, mappings, [Finding(name, "", "overdue", "") for name in ("late", "never")]))
    assert cells(page, ".freshness p") == [
        *("Last arrival 3d ago", "Overdue · expected within 24h"),
        *("Nothing has arrived", "Overdue · expected within 24h"),
        *("Last arrival 6h ago", "expected within 24h"),
        *("Last arrival 10m ago", "2024-03-10 11:50 UTC"),
    ]
    assert [bar.get_attribute("width") for bar in page.locator(".gauge rect").all()] == ["100%", "25%"]


def test_it_says_when_the_rejects_are_only_the_first(ws, show):
    ws.load("id\n" + "1\nbad\n" * 2001, on_bad_row="reject", **INTEGERS)
    expect(show(report_on(ws)).locator("#rejects")).to_contain_text("Only the first 2,000 of 2,001 rejected rows")


def test_a_hundred_thousand_findings_are_shown_a_page_at_a_time(ws, show):
    mappings = [health(f"m{number}", "drifted") for number in range(40)]
    findings = [Finding(f"m{n % 40}", f"day/{n:06}.csv", "rows_missing", "1 row is missing") for n in range(100_000)]
    page = show(Drift(NOW, False, mappings, findings))
    assert (ws.folder / "report.html").stat().st_size < 5_000_000
    assert page.locator("*").count() < 2000
    expect(page.get_by_text("28 more: 28 drifted")).to_be_visible()
    status, following = page.get_by_role("status"), page.get_by_role("button", name="Next")
    following.click()
    expect(status).to_have_text("26–50 of 100,000")
    page.get_by_label("Search").fill("day/0999")
    for _ in range(3):
        following.press("Enter")
    expect(status).to_have_text("76–100 of 100, filtered from 100,000")
    expect(following).to_be_disabled()
    expect(page.get_by_role("button", name="Previous")).to_be_focused()
    assert cells(page, "#findings td.file")[-1] == "day/099999.csv"

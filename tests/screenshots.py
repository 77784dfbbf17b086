"""Takes the pictures in the manual, of a small project that it plays out: `python -m tests.screenshots`.

Given a folder, it saves every view there instead, light and dark, wide and on a phone.
"""

import itertools
import random
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

from tests.service.browser import chromium
from tests.service.running import eventually, loop
from tests.workspace import ROOT, Workspace

DAYS = [date.today() - timedelta(back) for back in range(20, -1, -1)]
WIDTHS = {"wide": 1100, "phone": 375}


def play(ws):
    """Three weeks of three feeds, with a gap, a bad file, a file cut short and some rows that were deleted."""
    day = {"type": "date", "value": "${FILE?remove_ending('.csv')}"}
    orders = {
        "columns": {"id": "integer", "day": day},
        "on_bad_row": "reject",
        "expect": {"every": "day", "column": "day", "new_file_within": "26h"},
    }
    mappings = {"orders": orders, "stock": {"columns": {"count": "integer"}}, "rates": {}}
    ws.declare({name: own | {"files": f"{name}/*.csv"} for name, own in mappings.items()})
    draws, ids = random.Random(1), itertools.count()
    for number, when in enumerate(DAYS):
        rows = [*itertools.islice(ids, draws.randrange(900, 4000)), *["n/a"] * draws.choice([0, 0, 1, 3])]
        if number != 15:
            ws.write(f"orders/{when}.csv", "".join(f"{row}\n" for row in ("id", *rows)))
        ws.write(f"rates/{when}.csv", f"rate\n1.{number}\n")
        if number % 4 == 2:
            ws.write(f"stock/week-{number // 4 + 1}.csv", f"count\n{number}\n{'many' if number > 16 else 1}\n")
        ws.apply(status=None)
    ws.write(f"orders/{DAYS[18]}.csv", "id\n")
    ws.query("DELETE FROM orders WHERE id < 12")
    ws.run("drift", "--html", "report.html", status=1)


def main(folder=None):
    with tempfile.TemporaryDirectory() as project:
        play(ws := Workspace(project))
        with loop(ws, "--listen", "0") as events, chromium() as browser:
            eventually(lambda: len(events("applied")) == 3)
            url = events("listening")[0]["url"]
            views = {"report": (ws.folder / "report.html").as_uri(), "live": f"{url}/?mapping=orders"}
            looks = {"": ("wide", "light")}
            if folder:
                views |= {"overview": url, "file": f"{url}/?mapping=orders&file=orders/{DAYS[18]}.csv"}
                looks = {f"-{w}-{scheme}": (w, scheme) for w in WIDTHS for scheme in ("light", "dark")}
            for (name, address), (suffix, (width, scheme)) in itertools.product(views.items(), looks.items()):
                page = browser.new_page(viewport={"width": WIDTHS[width], "height": 1150}, color_scheme=scheme)
                page.goto(address)
                page.locator("#rejects table, #history").first.wait_for()
                page.screenshot(path=Path(folder or ROOT / "docs") / f"{name}{suffix}.png", full_page=bool(folder))
                page.close()


if __name__ == "__main__":
    main(*sys.argv[1:])

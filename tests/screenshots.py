"""Takes the pictures in the manual, of a small project that it plays out: `python -m tests.screenshots`.

Given a folder, it saves every view there instead, light and dark, wide and on a phone.
"""

import io
import itertools
import os
import pty
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tests.service.browser import chromium
from tests.service.running import eventually, loop
from tests.workspace import ROOT, Workspace

DAYS = [date.today() - timedelta(back) for back in range(20, -1, -1)]
WIDTHS = {"wide": 1100, "phone": 375}
CORRECTION = [
    "sed -i.tmp s/48.90/49.90/ specs/data/orders/2024-01.csv  # the sender corrects a file",
    "reconciler plan --diff",
    "reconciler apply --auto-approve",
]
COLOURS = [(13, 17, 23), (255, 123, 114), (86, 211, 100), (227, 179, 65), *[(121, 192, 255)] * 3, (139, 148, 158)]
TERMINAL = """<pre style="display: inline-block; margin: 0; padding: 20px 28px; border-radius: 8px; color: {foreground};
background: {background}; font: 15px/1.5 'DejaVu Sans Mono', monospace">{code}</pre>"""


def printed_on_a_terminal(command, folder):
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONPATH": str(ROOT), "TERM": "xterm"}
    screen, device = pty.openpty()
    subprocess.run(command, shell=True, cwd=folder, env=environment, stdout=device, check=True)
    os.close(device)
    printed = b""
    # A terminal that nobody has open any more ends in an error.
    with open(screen, "rb", buffering=0) as stream, suppress(OSError):
        while block := stream.read(4096):
            printed += block
    return printed.decode().replace("\r\n", "\n")


def picture_the_correction(folder):
    """The README's picture: the sample orders are loaded, and then one file is corrected."""
    console = Console(file=io.StringIO(), record=True, width=200)
    with tempfile.TemporaryDirectory() as project:
        shutil.copytree(ROOT / "specs", Path(project, "specs"), ignore=shutil.ignore_patterns("examples"))
        printed_on_a_terminal(CORRECTION[-1], project)
        for number, command in enumerate(CORRECTION):
            typed, mark, comment = command.partition("#")
            console.print(
                Text.assemble("\n" * (number > 0), ("$ ", "white"), (typed, "bold"), (mark + comment, "white"))
            )
            console.print(Text.from_ansi(printed_on_a_terminal(command, project)), end="")
    theme = TerminalTheme(COLOURS[0], (230, 237, 243), COLOURS)
    with chromium() as browser:
        page = browser.new_page(device_scale_factor=2)
        page.set_content(console.export_html(theme=theme, code_format=TERMINAL, inline_styles=True))
        page.locator("pre").screenshot(path=Path(folder or ROOT / "docs") / "correction.png", omit_background=True)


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
    picture_the_correction(folder)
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

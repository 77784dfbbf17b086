"""Headless Chromium, and what the tests of web pages ask of it."""

import shutil
from contextlib import contextmanager

from tests.workspace import Outcome, Workspace

ONLY_LOOPBACK = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
PHONE = {"width": 320, "height": 700}
LOWEST_CONTRAST = """() => {
    const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
        .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
        .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
    const behind = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
    };
    return Math.min(...[...document.querySelectorAll("body :not(.period:empty)")].map((element) => {
        const ratio = light(getComputedStyle(element).color) / light(behind(element));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@contextmanager
def chromium():
    """In it, the name `reports.test` stands for this machine, and no other name resolves."""
    from playwright.sync_api import sync_playwright

    arguments = [argument.replace("=MAP", "=MAP reports.test 127.0.0.1, MAP") for argument in ONLY_LOOPBACK]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*arguments, "--disable-gpu"])


class SpawningWorkspace(Workspace):
    """Playwright has an event loop running in this process, so commands get their own."""

    def run(self, *arguments, status=0):
        process = self.start(*arguments)
        out, err = process.communicate()
        assert process.returncode == status, err + out
        return Outcome(status, out, err)


def cells(page, selector):
    return page.locator(selector).all_text_contents()


def fits_a_phone(page):
    page.set_viewport_size(PHONE)
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

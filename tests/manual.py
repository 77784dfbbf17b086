"""Reads the manual's pages."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return [body for kind, body in FENCED.findall(read(page)) if kind == language]


def prose(page):
    return FENCED.sub("", read(page))


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")

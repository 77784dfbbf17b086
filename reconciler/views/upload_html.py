"""The pages of an upload from a browser. They have no scripts."""

from collections.abc import Mapping
from functools import cache
from typing import Any


def form(max_size: int) -> str:
    return str(_pages().form(max_size))


def refusal(reason: str) -> str:
    return str(_pages().refusal(reason))


def status(upload: Mapping[str, Any]) -> str:
    return str(_pages().status(upload))


@cache
def _pages() -> Any:
    """Each page is a macro. Jinja is imported here, since most uploads come from programs and get JSON."""
    from reconciler.views.templates import environment

    return environment().get_template("upload.html").module

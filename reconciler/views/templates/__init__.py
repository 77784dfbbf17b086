"""The Jinja templates of the web pages. Every value that they show is escaped."""

import base64
import hashlib
from functools import cache
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from reconciler import phrases


def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader("reconciler.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    templates.filters |= {
        "asset": asset,
        "counted": phrases.count,
        "digest": digest,
        "duration": phrases.duration,
        "number": "{:,}".format,
        "size": phrases.size,
    }
    return templates


@cache
def asset(name: str) -> Markup:
    return Markup(resources.files("reconciler.views.templates").joinpath(name).read_text(encoding="utf-8"))


def digest(source: str) -> str:
    """Names a style or a script in the content security policy."""
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"

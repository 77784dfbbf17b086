"""The Jinja templates of the web pages. Every value that they show is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined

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
        "counted": phrases.count,
        "duration": phrases.duration,
        "number": "{:,}".format,
        "size": phrases.size,
    }
    return templates

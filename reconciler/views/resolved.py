"""What `resolve` prints."""

import re
from collections.abc import Iterator
from typing import Any

from reconciler.spec.documents import Key
from reconciler.spec.project import Project
from reconciler.views.terminal import say_document, say_text
from reconciler.views.yaml_text import commented, scalar

_WIDEST_LINE = 56
_BARE = re.compile(r"\d[\d.]*[a-z]*|true|false")


def show_resolved(project: Project, spec: dict[str, dict[str, Any]], *, as_json: bool) -> None:
    if as_json:
        say_document(**spec)
        return
    lines = [line for section, entries in spec.items() for line in _lines(project, entries, (section,))]
    say_text("".join(f"{line}\n" for line in commented(lines)))


def _lines(project: Project, value: Any, key: Key) -> Iterator[tuple[str, str]]:
    """Yields each line with its comment, which says where a mapping's setting was written."""
    start = f"{'  ' * (len(key) - 1)}{scalar(str(key[-1]))}:"
    is_as_above = key[3:] and project.places.of(key) == project.places.of(key[:-1])
    place = project.places.where(key) if key[0] == "mappings" and key[1:] and not is_as_above else ""
    line = f"{start} {_flow(value)}"
    is_outline = len(key) == 1 or (key[0] == "mappings" and (len(key) == 2 or key[-1] in ("columns", "tables")))
    if isinstance(value, dict) and value and (is_outline or len(line) > _WIDEST_LINE):
        yield start, place
        for name, item in value.items():
            yield from _lines(project, item, (*key, name))
    elif key[2:] == ("overrides",) and isinstance(value, list) and value:
        yield start, place
        for index, override in enumerate(value):
            first, *rest = (
                line for name, own in override.items() for line in _lines(project, own, (*key, index, name))
            )
            yield re.sub(r"  (?=\S)", "- ", first[0], count=1), first[1]
            yield from rest
    else:
        yield line, place


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{scalar(name)}: {_flow(item)}' for name, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return "null" if value is None else value if _BARE.fullmatch(value) else scalar(value)

"""Where a list of items comes from."""

import json
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from reconciler.errors import SourceError
from reconciler.files import in_project
from reconciler.net.addresses import is_web_address
from reconciler.options import Duration, Name, OneOrMany, Options, Regex


class ItemList(Options):
    """A list written out, or exactly one of file, url, command and query."""

    values: tuple[str, ...] | None = None
    """The items, written out."""
    file: Name | None = None
    """A UTF-8 file with an item on each line."""
    url: Name | None = None
    """The address of a text with an item on each line."""
    command: OneOrMany[Name] = ()
    """A program and its arguments, run in the project folder without a shell. It prints an item on each line."""
    query: Name | None = None
    """SQL that gives an item for each row."""
    target: Name | None = None
    """The target that `query` runs in."""
    separator: str = ","
    """What joins the columns of a row of `query`."""
    root: Name | None = None
    """If the text is JSON: the JSONPath of the items."""
    filter: Regex | None = None
    """A regular expression. Only the items in which it is found are kept."""
    timeout: Duration = 60
    """How long `url` or `command` may take."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(map(bool, (self.values is not None, self.file, self.url, self.command, self.query))) != 1:
            raise ValueError("this must be a list, or have exactly one of file, url, command and query.")
        if bool(self.query) != bool(self.target):
            raise ValueError("a query needs a target to run in, and only a query takes one.")
        if self.root and not (self.file or self.url or self.command):
            raise ValueError("root picks from JSON, so it goes only with file, url or command.")
        if self.url and not is_web_address(self.url):
            raise ValueError("url must be an address that starts with https:// or http://.")
        if self.command and not self.arguments:
            raise ValueError("command must name a program.")
        return self

    @property
    def arguments(self) -> list[str]:
        """A command in one piece is split as a shell would split it."""
        try:
            return shlex.split(self.command[0]) if len(self.command) == 1 else list(self.command)
        except ValueError:
            raise ValueError("command has a quote that is not closed. Write it as a list of arguments.") from None

    def path_in(self, project: Path) -> Path:
        return in_project(project, self.file or "")

    def read_file(self, project: Path) -> list[str]:
        try:
            return self.parse(self.path_in(project).read_bytes())
        except OSError as error:
            raise SourceError(f'"{self.file}": {error.strerror}.', "Paths start at the project folder.") from error

    def parse(self, data: bytes) -> list[str]:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise SourceError("it is not UTF-8 text.", "Convert it to UTF-8.")
        if self.root:
            return _pick(text, self.root)
        return [line for line in re.split("[\r\n]", text) if not line.lstrip().startswith("#")]

    def kept(self, found: Iterable[str]) -> list[str]:
        """Returns the items in order, without repeats, blanks and those that `filter` leaves out."""
        items = dict.fromkeys(filter(None, map(str.strip, found)))
        return [item for item in items if not self.filter or re.search(self.filter, item)]


def _pick(text: str, root: str) -> list[str]:
    from reconciler.formats.json.paths import find_records

    try:
        found = find_records(json.loads(text, parse_float=str, parse_int=str), root)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"it is not JSON: {error}.", "For an item on each line, leave out root.") from error
    if found is None or any(isinstance(item.value, dict | list) for item in found):
        raise SourceError(f'the root "{root}" does not lead to a list of values.', "Write it like $.stations[*].id.")
    return [v if isinstance(v, str) else json.dumps(v) for item in found if (v := item.value) is not None]


def written_out(value: Any) -> Any:
    return {"values": value} if isinstance(value, list) else value


AnyItemList = Annotated[ItemList, BeforeValidator(written_out, json_schema_input_type=list[str | float] | ItemList)]

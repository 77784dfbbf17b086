"""A mapping's settings for targets other than SQL databases. Such a target gets them filled in for each file."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field

from reconciler.options import Name, OneOrMany, Options, Zone
from reconciler.spec.documents import Key
from reconciler.spec.placeholders import Template

DELIVERY_KEYS = ("target_path", "write_as", "partition_by", "series", "topic", "atsd")


class Series(Options):
    """Makes points of rows: one for each numeric column."""

    time: Name
    """The column with the points' time."""
    prefix: Template
    """Graphite's namespace, or InfluxDB's measurement."""
    tags: dict[Name, Template] = Field(default_factory=dict)
    """Tags that all of a file's points have."""
    tag_columns: OneOrMany[Name] = ()
    """Columns whose values are tags."""
    only_newer: bool = False
    """Skip, and count, points that are no newer than the last one sent for their metric."""
    per_minute: Literal["mean", "sum"] | None = None
    """Send the mean or the sum of each minute's points in place of them, at the minute's start."""


class AtsdUpload(Options):
    """The parameters of ATSD's CSV upload."""

    parser: Template
    """The name of the CSV parser in ATSD."""
    encoding: Name | None = None
    """The encoding of a file that is uploaded as it is. Default: UTF-8."""
    metric_prefix: Template | None = None
    """Text to put before the name of each metric."""
    default_entity: Template | None = None
    """The entity, for a file that names none."""
    tags: dict[Name, Template] = Field(default_factory=dict)
    """Tags that all of a file's data gets."""
    timezone: Zone | None = None
    """The zone of the file's local times. Default: the parser's."""
    use_current_time: bool = False
    """Give the data the time of the upload, for a file without a time column."""
    wait: bool = True
    """Wait for ATSD to parse the file. Otherwise its errors go unnoticed."""
    rules: bool = True
    """Pass the data through ATSD's rule engine."""


def templates_in(value: Any, key: Key) -> Iterator[tuple[Key, Template]]:
    if isinstance(value, Template):
        yield key, value
    elif isinstance(value, BaseModel | dict):
        for name, item in dict(value).items():
            yield from templates_in(item, (*key, name))


def filled(value: Any, fill: Callable[[Template], str]) -> Any:
    """As plain values."""
    if isinstance(value, Template):
        return fill(value)
    if isinstance(value, BaseModel | dict):
        return {name: filled(item, fill) for name, item in dict(value).items()}
    return value

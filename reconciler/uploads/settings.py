"""What an upload says about itself, in Skyline's terms."""

import re
from functools import reduce
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, ValidationInfo, field_validator

from reconciler import phrases
from reconciler.model import LINEAGE
from reconciler.options import Name, Options, Zone

DATE, NAMESPACE = "date", "namespace"
EXAMPLE = {
    "parent_metric_namespace": "x",
    "timezone": "UTC",
    "format": "csv",
    "archive": "none",
    "columns_to_metrics": "date,value",
}
"""The settings of a typical upload."""

_METRIC = re.compile(r"[\w-]+(\.[\w-]+){0,30}", re.ASCII)
_LONGEST_NAME = 200
_MOST_COLUMNS = 1000


def _check_metric(name: str) -> str:
    if len(name) > _LONGEST_NAME or not _METRIC.fullmatch(name):
        raise ValueError(
            f"{phrases.quoted(name)} cannot be a name. Use up to {_LONGEST_NAME} letters from A to Z, digits, "
            "_ and -, with no spaces. Single dots may divide it into parts."
        )
    return name


def _split(names: Any) -> Any:
    return [name.strip() for name in names.rstrip(", ").split(",")] if isinstance(names, str) else names


def _lettered(columns: Any) -> Any:
    """Text names columns as a spreadsheet does."""
    if not isinstance(columns, str):
        return columns
    positions: set[int] = set()
    for span in columns.upper().replace(" ", "").split(","):
        if not re.fullmatch("[A-Z]{1,3}(:[A-Z]{1,3})?", span):
            raise ValueError('give letters as a spreadsheet does, like "A,C:E".')
        ends = [reduce(lambda n, letter: 26 * n + ord(letter) - 64, end, 0) for end in span.split(":")]
        positions.update(range(min(ends) - 1, max(ends)))
    return sorted(positions)


Metric = Annotated[str, AfterValidator(_check_metric)]
RowCount = Annotated[int, Field(ge=0, le=1_000_000), BeforeValidator(lambda n: 0 if str(n).lower() == "none" else n)]


class UploadSettings(Options):
    parent_metric_namespace: Metric
    timezone: Zone
    format: Literal["csv", "xlsx", "xls"]
    archive: Literal["none", "gz", "zip", "tar_gz"]
    skip_rows: RowCount = 0
    header_row: RowCount = 0
    header: bool | None = None
    """Unless it is given, the file's first rows decide. One that is stored without it has a header."""
    sheet: Name | None = None
    date_orientation: Literal["rows"] = "rows"
    date_order: Literal["day_first", "month_first"] | None = None
    columns_to_metrics: Annotated[tuple[Metric, ...], BeforeValidator(_split)]
    columns_to_process: Annotated[tuple[StrictInt | str, ...], BeforeValidator(_lettered)] = ()
    """Positions from 0, or names in the header. Once the upload is stored: those names, in the file's order."""
    resample_method: Literal["mean", "sum"] | None = None
    dryrun: bool = False
    ignore_submitted_timestamps: bool = False

    @field_validator("columns_to_metrics")
    @classmethod
    def _can_be_columns(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(DATE if name.lower() == DATE else name for name in names)
        if DATE not in names:
            raise ValueError(f'give the name "{DATE}" to the column that has the times, as in {DATE},roof,floor.')
        if not 1 < len(names) <= _MOST_COLUMNS:
            raise ValueError(f"name each column: one {DATE}, and 1 to {_MOST_COLUMNS - 1} others.")
        taken = {NAMESPACE, *LINEAGE}
        for name in names:
            if name.lower() in taken:
                raise ValueError(f'"{name}" is there twice, or is reserved. Give the column another name.')
            taken.add(name.lower())
        return names

    @field_validator("columns_to_process")
    @classmethod
    def _each_has_a_metric(cls, columns: tuple[int | str, ...], info: ValidationInfo) -> tuple[int | str, ...]:
        if columns and len(names := info.data.get("columns_to_metrics", columns)) != len(columns):
            raise ValueError(f"it picks {len(columns):,}, but columns_to_metrics names {len(names)} columns.")
        return columns

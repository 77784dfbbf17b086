"""Turns an upload's own settings into the keys of a mapping."""

from typing import Any

from reconciler.columns.time_formats import with_day_and_month_swapped
from reconciler.formats import FORMATS, FormatOptions
from reconciler.overrides import NO_OVERRIDES, FileOverrides, Overrides
from reconciler.placeholders import Template
from reconciler.spec.models import DeclaredColumn, Mapping
from reconciler.targets import TargetOptions
from reconciler.targets.sending.series import Series, SeriesMapping
from reconciler.uploads.folder import UploadFolder
from reconciler.uploads.settings import DATE, EXAMPLE, NAMESPACE, UploadSettings

_DATE_FORMATS = ("iso", "%d-%m-%Y %H:%M", "%d-%m-%Y %H:%M:%S", "%d-%m-%Y", "epoch_s")
"""What stands for the default in recipes. A file is read with both orders of day and month."""
_MONTH_FIRST = tuple(with_day_and_month_swapped(name) for name in _DATE_FORMATS if "%" in name)
_BY_ORDER = {
    "day_first": ("iso", "epoch_s", *map(with_day_and_month_swapped, _MONTH_FIRST)),
    "month_first": ("iso", "epoch_s", *_MONTH_FIRST),
}
_ORDER_HINT = "Upload it again with date_order set to day_first or month_first."
MISSING_WORDS = (
    *("NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"),
    *("NaN", "-NaN", "nan", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
"""What Skyline's reader, pandas, takes for no value."""


class UploadOverrides(FileOverrides):
    keys = ("format", "members", "timezone", "columns", "extra_columns", "series")
    in_recipe = True

    def __init__(self, uploads: UploadFolder, mapping: Mapping, target: TargetOptions) -> None:
        self._uploads = uploads
        self._mapping = mapping
        self._target = target
        self._by_settings: dict[UploadSettings, Overrides] = {}
        self._by_path: dict[str, Overrides] = {}

    def of(self, path: str) -> Overrides:
        if path not in self._by_path:
            settings = self._uploads.settings_of(path)
            if settings not in self._by_settings:
                self._by_settings[settings] = _for_upload(self._mapping, self._target, settings)
            self._by_path[path] = self._by_settings[settings]
        return self._by_path[path]

    def example(self) -> Overrides:
        return _for_upload(self._mapping, self._target, UploadSettings.model_validate(EXAMPLE))


def for_all_uploads(mapping: Mapping) -> dict[str, Any]:
    """Adds the columns that every upload has, so that `key`, `where` and the like can name them."""
    if mapping.is_raw:
        return {}
    date = mapping.columns.get(DATE, DeclaredColumn(type="timestamp", required=True))
    if date.type in ("date", "timestamp") and not date.format:
        date = date.model_copy(update={"format": _DATE_FORMATS})
    columns = {DATE: date, NAMESPACE: DeclaredColumn()}
    columns |= {name: column for name, column in mapping.columns.items() if name != DATE}
    # A column that an upload does not name suggests that the others have the wrong names.
    extra = mapping.extra_columns if "extra_columns" in mapping.model_fields_set else "fail"
    keys: dict[str, Any] = {"columns": columns, "extra_columns": extra}
    if "series" in mapping.delivery and "on_duplicate" not in mapping.model_fields_set:
        # Each upload says for itself whether points that were sent before are skipped.
        keys["on_duplicate"] = "load"
    return keys


def _for_upload(mapping: Mapping, target: TargetOptions, upload: UploadSettings) -> Overrides:
    if mapping.is_raw:
        return NO_OVERRIDES
    namespace, number = upload.parent_metric_namespace, DeclaredColumn(type="float")
    declared = {name.lower(): name for name, column in mapping.columns.items() if column.is_read}
    names = [declared.get(name.lower(), name) for name in upload.columns_to_metrics]
    columns = {name: mapping.columns.get(name, number) for name in names}
    for name, written in zip(names, upload.columns_to_process, strict=False):
        columns[name] = columns[name].model_copy(update={"from_": (str(written),)})
    if upload.date_order and columns[DATE].format == _DATE_FORMATS:
        columns[DATE] = columns[DATE].model_copy(update={"format": _BY_ORDER[upload.date_order]})
    series = (
        _series(mapping.delivery.get("series"), upload) if issubclass(target.mapping_options, SeriesMapping) else None
    )
    if series is None or NAMESPACE in series.tag_columns:
        columns[NAMESPACE] = DeclaredColumn(value=Template((namespace,)))
    columns |= {name: column for name, column in mapping.columns.items() if not column.is_read}

    keys: dict[str, Any] = {
        "format": format_of(mapping, upload),
        "members": members_of(mapping, upload),
        "timezone": upload.timezone,
        "columns": columns,
        "extra_columns": "ignore" if upload.columns_to_process else mapping.extra_columns,
    }
    if series:
        keys["series"] = series
    missing = {"null_values": (*keys["format"].null_values, *MISSING_WORDS)}
    parsed = columns | {
        name: column.model_copy(update=missing)
        for name, column in columns.items()
        if column.is_read and column.type in ("float", "integer") and "null_values" not in column.model_fields_set
    }
    if DATE not in columns or columns[DATE].format != _DATE_FORMATS:
        return Overrides(keys, {"columns": parsed})
    in_either_order = columns[DATE].model_copy(update={"format": (*_DATE_FORMATS, *_MONTH_FIRST)})
    return Overrides(keys, {"columns": parsed | {DATE: in_either_order}}, _ORDER_HINT)


def format_of(mapping: Mapping, upload: UploadSettings) -> FormatOptions:
    kind = "csv" if upload.format == "csv" else "excel"
    base = mapping.format if mapping.format and mapping.format.type == kind else FORMATS.find(kind)(type=kind)
    # Skyline names columns by their position, so unless some are picked the header is one more row to skip.
    is_picked = bool(upload.columns_to_process)
    skipped = upload.skip_rows + upload.header_row + (upload.header is not False and not is_picked)
    sheet = {"sheet": (upload.sheet,)} if upload.sheet and kind == "excel" else {}
    return base.model_copy(update={"header": is_picked, "skip_rows": skipped} | sheet)


def members_of(mapping: Mapping, upload: UploadSettings) -> tuple[str, ...]:
    usual = (f"**/*.{upload.format}", f"**/*.{upload.format}.gz")
    return mapping.members if "members" in mapping.model_fields_set else usual


def _series(declared: Series | None, upload: UploadSettings) -> Series:
    namespace, may_skip = upload.parent_metric_namespace, not upload.ignore_submitted_timestamps
    if declared is None:
        return Series(time=DATE, prefix=Template((namespace,)), only_newer=may_skip, per_minute=upload.resample_method)
    only_newer = may_skip and (declared.only_newer or "only_newer" not in declared.model_fields_set)
    prefix = Template((*declared.prefix.parts, f".{namespace}"))
    per_minute = upload.resample_method or declared.per_minute
    return declared.model_copy(update={"prefix": prefix, "only_newer": only_newer, "per_minute": per_minute})

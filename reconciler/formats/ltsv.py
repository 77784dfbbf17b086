"""Labelled tab-separated values."""

from typing import Any

from reconciler import limits
from reconciler.formats import Wanted
from reconciler.formats.lines import BadLine, RecordPerLine
from reconciler.formats.narrowing import Shown
from reconciler.formats.records import from_pairs


class Ltsv(RecordPerLine):
    def parse(self, line: str) -> Any:
        texts = [field for field in line.split("\t") if field.strip()]
        limits.check_columns(len(texts))
        fields = [field.partition(":") for field in texts]
        if not all(label.strip() and colon for label, colon, _ in fields):
            raise BadLine("a field is not of the form label:value.", "Fields are separated by tabs.")
        return from_pairs([(label.strip(), value or None) for label, _, value in fields])

    def narrow(self, wanted: Wanted, raw: str, shown: Shown) -> str | None:
        try:
            record = self.parse(raw)
        except BadLine:
            return None
        return "\t".join(f"{label}:{value or ''}" for label, value in record.items() if shown.has(label))

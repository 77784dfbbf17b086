"""Each line as it is, or the named groups of a pattern."""

import re
from collections.abc import Sequence
from typing import Any

from reconciler.formats import Wanted
from reconciler.formats.line_options import LinesOptions
from reconciler.formats.lines import BadLine, RecordPerLine


class PlainLines(RecordPerLine):
    def __init__(self, options: LinesOptions) -> None:
        super().__init__(options)
        self._pattern = re.compile(options.pattern) if options.pattern else None

    def has_shape_of_record(self, names: Sequence[str], seen: Sequence[str], wanted: Wanted) -> bool:
        return self._pattern is not None

    def parse(self, line: str) -> Any:
        if self._pattern is None:
            return {"line": line}
        match = self._pattern.search(line)
        if match is None:
            raise BadLine("the line does not match the pattern.", "Widen the pattern, or skip such lines with comment.")
        return match.groupdict() or {"line": line}

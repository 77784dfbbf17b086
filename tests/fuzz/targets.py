"""What must hold for any input at all. `tests/fuzz/run` searches for inputs; the tests replay those it found."""

import io
from datetime import UTC, datetime
from unittest.mock import patch

from reconciler import placeholders
from reconciler.errors import FileError
from reconciler.formats import Ending, NoColumns, text
from reconciler.formats.csv import CsvOptions, reader
from reconciler.spec.calendar import CalendarEvaluator
from reconciler.spec.scope import Scope

OPTIONS = [
    {},
    {"delimiter": ",", "header": False},
    {"delimiter": ",", "trim": False},
    {"delimiter": "::"},
    {"delimiter": "whitespace"},
    {"delimiter": " "},
    {"delimiter": ",", "escape": "\\"},
    {"delimiter": ",", "escape": "\\", "stray_quotes": True},
    {"delimiter": ",", "comment": "#", "short_rows": "pad", "long_rows": "cut"},
    {"delimiter": ",", "skip_footer": 1, "stop_at": "^!"},
]

NOW = datetime(2024, 1, 31, tzinfo=UTC)
SCOPE = Scope(CalendarEvaluator(NOW), {"l": ["a=b", "1,2,3"]}, "a", (NOW, "yyyy"), "d/a_b.1.csv")


def _read(content, options):
    ending, records, broken = Ending(), [], []
    try:
        for batch in options.open().read(io.BytesIO(content), NoColumns(), ending):
            cells = zip(*(column.to_pylist() for column in batch.cells), strict=True)
            records += [(batch.lines[index].as_py(), batch.raw(index), row) for index, row in enumerate(cells)]
            broken += batch.broken
    except FileError as error:
        # Whether a bad byte or a doubtful header is met first depends on how far ahead is read.
        return "refused" if "not valid" in error.message else error.message
    return records, broken, ending.resume


def csv(data):
    """Arrow and the tokenizer agree whatever the block size, and a record's line is where its text is."""
    if len(data) < 2:
        return
    options, content = CsvOptions(type="csv", **OPTIONS[data[0] % len(OPTIONS)]), data[2:]
    with patch.object(reader, "parse_plain", return_value=None):
        exact = _read(content, options)
    with patch.object(text, "BLOCK_SIZE", data[1] % 32 + 4):
        fast = _read(content, options)
    assert fast == exact or "refused" in (fast, exact)
    lines = content.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
    for line, raw, *_ in [] if isinstance(exact, str) else [*exact[0], *exact[1]]:
        assert b"".join(lines[line - 1 :]).startswith(raw.encode())


def placeholder(data):
    """Any text is a template or a clear error, and escaping any text makes it stay as it is."""
    written = data.decode("utf-8", "ignore")
    assert placeholders.parse(written.replace("${", "$${")).fixed_start == written
    try:
        template = placeholders.parse(written)
        if all(len(part.calls) < 6 for part in template.parts if not isinstance(part, str)):
            assert isinstance(template.fill(SCOPE), str)
    except placeholders.PlaceholderError:
        pass

"""Every shortcut gives just what the exact reader gives."""

import io
import json
import random
from datetime import datetime
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.columns.casts import BadValue
from reconciler.columns.options import Column
from reconciler.columns.shaper import Shaper
from reconciler.columns.types import cast_column, reader_for
from reconciler.errors import FileError
from reconciler.formats import Ending, WantedTable, headers, text
from reconciler.formats.csv import CsvOptions, reader
from reconciler.formats.csv.plain import parse_plain
from reconciler.formats.json import JsonLinesOptions, json_lines, table_lines
from reconciler.formats.json.plain import parse_plain as parse_json
from reconciler.options import CellOptions

WANTED = Shaper({"a": Column()}, {}, Column(), "add", by_position=False)
OPTIONS = [
    {},
    {},
    {"trim": False},
    {"delimiter": "\t"},
    {"delimiter": " "},
    {"quote": "'"},
    {"quote": None},
    {"escape": "\\"},
    {"escape": "\\", "quote": None},
    {"encoding": ["utf-8", "cp1252"]},
    {"stray_quotes": True},
    {"comment": "#"},
    {"short_rows": "pad", "long_rows": "cut"},
    {"stop_at": "^#"},
    {"skip_footer": 2},
    {"max_quoted_size": 3},
]
TAME = ["", "x", "12", "é", "a b"]
WILD = [" ", "\t", "\\", "#", "\0", "\ufeff", "'", '"', ",", "\n", "\r", "\r\n", "\u2028", "\x0b"]


def seeded(seed):
    """Afresh with --long."""
    return random.Random(seed if settings().derandomize else None)


def random_file(chance, options, width):
    """Mostly well-formed, so that the fast path is taken, with a varying amount of anything at all."""
    wildness, quoting = chance.choice([0, 0, 0.02, 0.2]), chance.choice([0, 0.3, 1])
    padding, raggedness = chance.choice([0, 0, 0.3]), chance.choice([0, 0, 0.2])
    delimiter, quote, ending = options.delimiter or ",", options.quote or '"', chance.choice(["\n", "\r\n"])

    def cell():
        if chance.random() < quoting:
            inside = "".join(chance.choices([*TAME, *TAME, delimiter, "\n", "\r\n", "\r", " ", quote * 2], k=2))
            value = quote + inside + quote
        else:
            value = " " * (chance.random() < padding) + chance.choice(TAME).replace(delimiter, "")
        return value + chance.choice(WILD) if chance.random() < wildness else value

    widths = [chance.randint(1, 5) if chance.random() < raggedness else width for _ in range(chance.randrange(12))]
    rows = ["" if chance.random() < 0.1 else delimiter.join(cell() for _ in range(count)) for count in widths]
    if rows and chance.random() < 0.05:
        rows[chance.randrange(len(rows))] = delimiter.join("abcd"[:width])
    return (ending.join([delimiter.join("abcd"[:width]), *rows]) + chance.choice([ending, ending, ""])).encode()


def records_of(batch):
    rows = zip(*(array.to_pylist() for array in (batch.lines, *batch.cells)), strict=True)
    return [(line, batch.raw(index), tuple(cells)) for index, (line, *cells) in enumerate(rows)]


def read(content, options):
    ending = Ending()
    try:
        batches = list(options.open().read(io.BytesIO(content), WANTED, ending))
    except FileError as error:
        return error.message, error.line
    return [r for b in batches for r in records_of(b)], [bad for b in batches for bad in b.broken], ending.resume


def read_exactly(content, options):
    with patch.object(reader, "parse_plain", return_value=None):
        return read(content, options)


def test_arrow_and_the_tokenizer_agree_on_cells_lines_and_raw_text():
    chance, fast_blocks = seeded(20), []

    def counted(*arguments):
        fast_blocks.append(rows := parse_plain(*arguments))
        return rows

    for _ in range(30 * settings().max_examples):
        # An encoding cannot be chosen from a block of one byte.
        options = CsvOptions(type="csv", **chance.choice(OPTIONS) | {"encoding": "utf-8"})
        content = random_file(chance, options, chance.randint(1, 4))
        block_size = chance.choice([1, 7, 40, 1000])
        with (
            patch.object(text, "BLOCK_SIZE", block_size),
            patch.object(text, "BLOCK_LINES", chance.choice([2, 1000, 1000])),
            patch.object(headers, "LEADING_ROWS", chance.choice([1, 200])),
        ):
            with patch.object(reader, "parse_plain", counted):
                fast = read(content, options)
            with patch.object(text, "BLOCK_SIZE", 1000):
                assert fast == read_exactly(content, options), (content, options, block_size)
    assert sum(rows is not None for rows in fast_blocks) > len(fast_blocks) / 2
    assert sum(bool(rows and rows.ragged) for rows in fast_blocks) > settings().max_examples


@pytest.mark.slow
@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.text(max_size=20), st.binary(max_size=4), st.sampled_from([b"", b"\xed\xa0\x80", b"\xc0\xaf", b"\xf4\x90"]))
def test_arrow_and_python_agree_on_what_is_utf8(start, middle, end):
    data = start.encode() + middle + end
    assert text.is_utf8(data) == (data.decode(errors="ignore").encode() == data)


def test_a_small_file_that_is_not_utf8_fails_alone(ws):
    for number in range(12):
        # Far enough down for the search for the header not to reach it.
        last = b"caf\xe9" if number == 5 else "café".encode()
        ws.write(f"{number}.csv", b"id,v\n" + f"{number},x\n".encode() * 500 + b"0," + last + b"\n")
    ws.spec()
    result = ws.apply(status=1)
    assert "5.csv" in result.out
    assert "0xE9 is not valid utf-8" in result.out
    assert ws.query("SELECT count(*) FROM t WHERE v = 'café'") == [(11,)]


def test_small_files_read_together_give_what_they_give_alone():
    chance, joined_files = seeded(21), 0
    for _ in range(5 * settings().max_examples):
        options, width = CsvOptions(type="csv", **chance.choice(OPTIONS)), chance.randint(1, 3)
        contents = [random_file(chance, options, width) for _ in range(10)]
        for joined in options.open().join(contents, WANTED):
            owned = list(zip(joined.owners.to_pylist(), records_of(joined.batch), strict=True))
            for member, index in enumerate(joined.members):
                together = [record for owner, record in owned if owner == member], [], joined.resumes[member]
                assert together == read_exactly(contents[index], options), (contents[index], options)
                joined_files += 1
    assert joined_files > settings().max_examples


def spelled(pattern):
    return st.datetimes(datetime(1000, 1, 1), datetime(2999, 1, 1)).map(lambda moment: moment.strftime(pattern))


NUMBERS = st.from_regex(r"[-+]?[0-9]{0,21}([.,][0-9]{0,4}){0,3}([eE]-?[0-9]{1,3})?", fullmatch=True) | st.from_regex(
    r"-?[0-9]{1,3}([., ][0-9]{3}){0,6}([.,][0-9]{1,2})?", fullmatch=True
)
ISO_LIKE = st.from_regex(
    r"(19|20)[0-9]{2}-[01][0-9]-[0-3][0-9]"
    r"([T ][0-2][0-9]:[0-6][0-9](:[0-6][0-9](\.[0-9]{1,7})?)?(Z|[+-][01][0-9]:?[03]0)?)?",
    fullmatch=True,
)
PLAIN = st.from_regex(r"-?[0-9]{0,20}\.?[0-9]{0,3}0{0,20}|[-.0-9]{1,4}|0x1F|9{38}|0\.0{400}1", fullmatch=True)
NEARLY_ISO = st.from_regex(
    r"(0000|0001|2024|9999)-(01-01|02-29|12-31)([T ](00|23|24)(:[56][09]){0,2}(\.[09]{0,7})?(Z|-05|-23|-05:00)?)?",
    fullmatch=True,
)
CLOCK_CHANGES = st.from_regex(r"20(22|40)-(03-1[1-3]|11-0[4-6]) 0[0-3]:30", fullmatch=True)


@pytest.mark.parametrize(
    ("declared", "texts"),
    [
        ({"type": "integer"}, NUMBERS),
        ({"type": "integer", "thousands": "."}, NUMBERS),
        ({"type": "float", "thousands": ","}, NUMBERS),
        ({"type": "decimal(12,2)", "thousands": " ", "decimal_mark": ","}, NUMBERS),
        ({"type": "decimal(3,3)"}, NUMBERS),
        ({"type": "integer"}, PLAIN),
        ({"type": "float"}, PLAIN),
        ({"type": "decimal(12,2)"}, PLAIN),
        ({"type": "decimal(38,20)"}, PLAIN),
        ({"type": "boolean"}, st.from_regex(r"[tT]rue|FALSE|[01tf]|[01]{2}|tru|yes", fullmatch=True)),
        ({"type": "date"}, ISO_LIKE | NEARLY_ISO),
        ({"type": "time"}, st.from_regex(r"[0-2]?[0-9]:[0-6][0-9](:[0-6]0(\.[0-9]{1,7})?)?Z?", fullmatch=True)),
        ({"type": "datetime"}, ISO_LIKE | NEARLY_ISO),
        ({"type": "timestamp"}, ISO_LIKE),
        ({"type": "timestamp"}, NEARLY_ISO),
        ({"type": "timestamp", "timezone": "Asia/Tokyo"}, NEARLY_ISO),
        ({"type": "timestamp", "timezone": "America/New_York"}, ISO_LIKE | CLOCK_CHANGES | spelled("%Y-%m-%d %H:%M")),
        ({"type": "timestamp", "format": "epoch_ms"}, NUMBERS),
        (
            {"type": "timestamp", "format": "%d.%m.%Y %H:%M", "timezone": "Australia/Lord_Howe"},
            spelled("%d.%m.%Y %H:%M")
            | st.from_regex(r"[0-3]?[0-9]\.[01]?[0-9]\.2024 [0-2]?[0-9]:[0-6]0", fullmatch=True),
        ),
    ],
)
@given(data=st.data())
def test_casts_agree_with_their_exact_readers(declared, texts, data):
    column = Column.model_validate(declared).with_defaults(CellOptions(), "UTC", "fail")
    cells = data.draw(st.lists(st.none() | texts, max_size=data.draw(st.sampled_from([1, 8]))))

    def exactly(cell):
        try:
            return reader_for(column).read(cell) if cell else None
        except BadValue as fault:
            return fault.reason

    values, faults = cast_column(pa.array(cells, pa.string()), column)
    assert [faults[i].reason if i in faults else v for i, v in enumerate(values.to_pylist())] == list(
        map(exactly, cells)
    )


def random_json_line(chance, wildness):
    def value():
        if chance.random() < wildness:
            return chance.choice(
                ['": 1"', '"a\\": 2"', "[1]", "NaN", "01", '"\\udc00"', '"\t"', "{}", '{"x": 1}', "1, 2", '1, "a": 2']
            )
        return chance.choice(
            ["1", "-0.10", "1E+400", "true", "null", '""', '"é \\n\\u00e9\\\\"', '"x: 1, \\"y\\""', '"2024-01-01"']
        )

    nested = chance.choice(["null", f'{{"x": {value()}}}', f'{{"y":{value()},"x":{value()}}}'])
    fields = chance.sample([f'"a": {value()}', f'"b c":{value()}', f'"n": {nested}'], chance.randint(0, 3))
    return (
        "{" + ", ".join(fields) + chance.choice(["}\n", "}\r\n"] + ["\n", "}", "}\n\n"] * (chance.random() < wildness))
    )


def test_arrow_and_python_agree_on_json_lines():
    chance, fast_blocks, options = seeded(22), [], JsonLinesOptions(type="jsonl")

    def counted(*arguments):
        fast_blocks.append(cells := parse_json(*arguments))
        return cells

    for _ in range(3 * settings().max_examples):
        wildness = chance.choice([0, 0.05])
        content = "".join(random_json_line(chance, wildness) for _ in range(30)).encode()
        with patch.object(text, "BLOCK_SIZE", 150):
            with patch.object(json_lines, "parse_plain", counted):
                fast = read(content, options)
            with patch.object(json_lines, "parse_plain", return_value=None):
                assert fast == read(content, options), content
    assert sum(cells is not None for cells in fast_blocks) > len(fast_blocks) / 3


def random_order(chance, wildness):
    def listed(item):
        if chance.random() < wildness:
            return chance.choice([item(), '""', "{}", "[null]", "[[]]", "[1]", f"[{item()},]", "[{}", '[{"new": 1}]'])
        return "null" if chance.random() < 0.1 else f"[{', '.join(item() for _ in range(chance.randrange(4)))}]"

    def with_fields(*more):
        own = random_json_line(chance, wildness).strip().removeprefix("{").removesuffix("}")
        return "{" + ",".join(filter(None, chance.sample([own, *more], chance.randint(len(more), len(more) + 1)))) + "}"

    def line():
        return with_fields(f'"tags": {listed(lambda: json.dumps(chance.choice(TAME)))}')

    return with_fields(f'"items":{listed(line)}', f'"ship": {{"boxes": {listed(with_fields)}}}') + "\n"


def read_tables(content):
    options, ending = JsonLinesOptions(type="jsonl"), Ending()
    tree = [
        ("orders", None, None),
        ("lines", "orders", "items"),
        ("boxes", "orders", "ship.boxes[*]"),
        ("tags", "lines", "tags"),
    ]
    tables = [
        WantedTable(name, options.model_copy(update={"root": root}), WANTED, parent, Ending())
        for name, parent, root in tree
    ]
    batches = [batch for group in options.open().read_tables(io.BytesIO(content), tables, ending) for batch in group]
    return ending.resume, [(b.table, b.names, records_of(b), b.rows, b.parent_rows, list(b.broken)) for b in batches]


def test_arrow_and_python_agree_on_parents_and_children():
    chance, fast_blocks = seeded(23), []

    def counted(*arguments):
        fast_blocks.append(cells := parse_json(*arguments))
        return cells

    for _ in range(settings().max_examples):
        wildness = chance.choice([0, 0.01, 0.03])
        content = "".join(random_order(chance, wildness) for _ in range(16)).encode()
        with patch.object(text, "BLOCK_SIZE", 600):
            with patch.object(table_lines, "parse_plain", counted):
                fast = read_tables(content)
            with patch.object(table_lines, "parse_plain", return_value=None):
                assert fast == read_tables(content), content
    assert sum(cells is not None for cells in fast_blocks) > len(fast_blocks) / 5


@pytest.mark.parametrize("files", [1, 1001])
def test_sqlite_gets_every_row_with_its_line_however_they_are_cut_into_statements(ws, files):
    rows = 33_333 // files
    for file in range(files):
        ws.write(f"{file}.csv", "file,line\n" + "".join(f"{file},{line}\n" for line in range(2, rows + 2)))
    ws.spec(columns={"file": "integer", "line": "integer"})
    ws.apply()
    right = "SELECT file, line FROM t JOIN _reconciler_files ON file_id = _file_id AND path = file || '.csv'"
    expected = [(file, line) for file in range(files) for line in range(2, rows + 2)]
    assert sorted(ws.query(f"{right} WHERE line = _line")) == expected

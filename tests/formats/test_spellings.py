"""The same table, as other people would write it, gives the same rows in each format or says what is in doubt."""

import json
import os

import pytest

from tests.formats.writers import as_xlsx

COLUMNS = {"shop_name": "text", "day": "date", "total": "decimal(8,2)"}
HEADER = ["shop_name", "day", "total"]
ROWS = [["Zoë", "2024-01-31", "1234.5"], ["Bo", "2024-02-01", "20"]]
EXPECTED = [("Zoë", "2024-01-31", "1234.50"), ("Bo", "2024-02-01", "20.00")]


def records(header, rows):
    return [dict(zip(header, row, strict=True)) for row in rows]


def as_xml(header, rows):
    fields = ("".join(f"<{k}>{v}</{k}>" for k, v in zip(header, row, strict=True)) for row in rows)
    return f"<rows>{''.join(f'<row>{row}</row>' for row in fields)}</rows>"


WRITERS = {
    "a.csv": lambda header, rows: "".join(";".join(row) + "\n" for row in (header, *rows)),
    "a.json": lambda header, rows: json.dumps(records(header, rows)),
    "a.jsonl": lambda header, rows: "\n\n".join(map(json.dumps, records(header, rows))),
    "a.xml": as_xml,
    "a.xlsx": lambda header, rows: as_xlsx({"Sheet": [header, *rows]}),
}
pytestmark = pytest.mark.parametrize("name", WRITERS)


def test_other_names_order_and_spellings_give_the_same_rows(ws, name):
    rows = [["+1234.50", "31 Jan 2024", "Zoë"], ["2e1", "2024/2/1", "Bo"]]
    assert ws.load(WRITERS[name](["TOTAL", "Day", "Shop-Name"], rows), name, columns=COLUMNS) == EXPECTED


def test_a_capital_extension_a_bom_crlf_and_an_ascii_locale_change_nothing(ws, name):
    content = WRITERS[name](HEADER, ROWS)
    ws.write(name.upper(), content if isinstance(content, bytes) else f"\ufeff{content}\n\n".replace("\n", "\r\n"))
    ws.spec(columns=COLUMNS)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with ws.start("apply", "--auto-approve", env=os.environ | ascii_only) as process:
        assert process.communicate()[1] == ""
    assert ws.rows() == EXPECTED


@pytest.mark.parametrize(
    ("row", "setting"),
    [
        (["Cy", "01/02/2024", "1"], "format"),
        (["Cy", "2024-02-02", "1,5"], "decimal_mark"),
        (["Total", "", "1254.5"], "total_rows"),
    ],
)
def test_a_doubt_names_its_setting(ws, name, row, setting):
    assert setting in ws.fault(WRITERS[name](HEADER, [*ROWS, row]), name, columns=COLUMNS)["text"]

import re

import pytest
import yaml

GERMAN = {"decimal_mark": ",", "thousands": "."}
NEW_YORK = {"type": "timestamp", "timezone": "America/New_York"}


def one_cell(text):
    return f'v,other\n"{text}",x\n'


@pytest.mark.parametrize(
    ("column", "text", "stored"),
    [
        ("integer", "12.0", 12),
        ("integer", " +007 ", 7),
        ("integer", "1e3", 1000),
        ("integer", "−１２", -12),
        ("integer", "-9223372036854775808", -(2**63)),
        ("integer", "", None),
        ({"type": "integer", "thousands": ","}, "1,23,456", 123456),
        ({"type": "integer", "null_values": "NA"}, "NA", None),
        ("integer", "(5)", -5),
        ("integer", "5-", -5),
        ({"type": "float", "unit": "$", "thousands": ","}, "($1,234.5)", -1234.5),
        ({"type": "float", "unit": ["EUR", "€"]}, "-2.5 €", -2.5),
        ({"type": "integer", "unit": ["g", "kg"]}, "5 kg", 5),
        ("float", "-Infinity", float("-inf")),
        ("float", ".5", 0.5),
        ("float", "1.5E-3", 0.0015),
        ("decimal(12,2)", "1234.5", "1234.50"),
        ("decimal(12,2)", "1.2300", "1.23"),
        ("decimal(12,2)", "-0", "0.00"),
        ("decimal(20,10)", "1e-9", "0.0000000010"),
        ("decimal(38,2)", "1" * 36 + ".25", "1" * 36 + ".25"),
        ("decimal(38,2)", "+" + "1" * 36 + ".250", "1" * 36 + ".25"),
        ({"type": "decimal(12,2)", **GERMAN}, "1.234,50", "1234.50"),
        ({"type": "float", "decimal_mark": ",", "thousands": " "}, "1\u00a0234,5", 1234.5),
        ("boolean", "TRUE", 1),
        ("boolean", "no", 0),
        ({"type": "boolean", "true_values": "Ja", "false_values": "nein"}, "JA", 1),
        ({"type": "boolean", "true_values": "Ja", "false_values": "nein"}, "Nein", 0),
        ({"type": "boolean", "false_values": "*"}, "perhaps", 0),
        ({"type": "boolean", "false_values": "*"}, "yes", 1),
        ({"type": "boolean", "false_values": "*"}, "", None),
        ("json", "[1, 2]", "[1, 2]"),
        ("date", "2024/1/31", "2024-01-31"),
        ("date", "31 Jan 2024", "2024-01-31"),
        ("date", "Wednesday, January 31st, 2024", "2024-01-31"),
        ("date", "2024-02-29 00:00:00", "2024-02-29"),
        ("date", "20240131", "2024-01-31"),
        ({"type": "date", "format": ["%d/%m/%Y", "%m/%d/%Y"]}, "01/31/2024", "2024-01-31"),
        ({"type": "date", "format": "excel"}, "45322", "2024-01-31"),
        ({"type": "date", "format": "%d-%b", "default_date": "2014-01-01"}, "9-Nov", "2014-11-09"),
        ({"type": "date", "format": "%Y-%m"}, "2024-03", "2024-03-01"),
        ("timestamp", "2024-01-31T10:00:00.5+05:30", "2024-01-31 04:30:00.500000"),
        ("timestamp", "2024-01-31 24:00", "2024-02-01 00:00:00"),
        ("timestamp", "Wed, 31 Jan 2024 10:00:00 GMT", "2024-01-31 10:00:00"),
        ("timestamp", "2024-01-31 12:05 AM Asia/Tokyo", "2024-01-30 15:05:00"),
        ("timestamp", "2024-01-31 14:00:00 America/New_York", "2024-01-31 19:00:00"),
        ("timestamp", "2024-01-31 2:00 pm America/Argentina/Buenos_Aires", "2024-01-31 17:00:00"),
        (NEW_YORK, "2050-07-01 12:00", "2050-07-01 16:00:00"),
        (NEW_YORK, "2022-11-06 01:30 EST", "2022-11-06 06:30:00"),
        (NEW_YORK | {"dst": "later"}, "2022-11-06 01:30", "2022-11-06 06:30:00"),
        (NEW_YORK | {"dst": "earlier"}, "2022-03-13 02:30", "2022-03-13 06:30:00"),
        (NEW_YORK | {"format": "epoch_s"}, "1706695200.25", "2024-01-31 10:00:00.250000"),
        ({"type": "timestamp", "format": "excel"}, "45322.416666666664", "2024-01-31 10:00:00"),
        ({"type": "timestamp", "format": "%H:%M", "default_date": "2024-01-31"}, "9:05", "2024-01-31 09:05:00"),
        ({"type": "timestamp", "format": "%d/%b/%Y:%T %z"}, "10/Oct/2000:13:55:36 -0700", "2000-10-10 20:55:36"),
    ],
)
def test_a_value_is_read_exactly(ws, column, text, stored):
    assert ws.load(one_cell(text), columns={"v": column}) == [(stored, "x")]


@pytest.mark.parametrize(
    ("column", "text", "hint"),
    [
        ("integer", "1.6", "float or decimal"),
        ("integer", "1,234", "thousands"),
        ("integer", "0x10", "text"),
        ({"type": "boolean", "true_values": "ja"}, "nein", "false_values"),
        ("integer", "41_10_1", "text"),
        ("integer", "9223372036854775808", "64-bit"),
        ("integer", "NA", "null_values"),
        ("integer", "(-5)", "text"),
        ("integer", "5 kg", 'unit: "kg"'),
        ({"type": "integer", "thousands": ","}, "12,5", "decimal comma"),
        ({"type": "integer", "required": True}, "", "required"),
        ({"type": "text", "required": True}, "", "required"),
        ("float", "NaN", "null_values"),
        ("float", "1e999", "range"),
        ("float", "9007199254740993.0", "too many digits"),
        ("float", "9007199254740993", "too many digits"),
        ("decimal(12,2)", "0.125", "decimal(13,3)"),
        ("decimal(4,2)", "100", "decimal(5,2)"),
        ("decimal(12,2)", "1.234,50", 'decimal_mark: "," and thousands: "."'),
        ({"type": "float", "decimal_mark": ","}, "1.5", "writes a decimal point"),
        ("boolean", "maybe", "yes or no"),
        ("json", "{a}", "not JSON"),
        ("date", "01/02/2024", '"%d/%m/%Y" or "%m/%d/%Y"'),
        ("date", "2023-02-29", "calendar"),
        ("date", "2024-01-31 10:00", "timestamp"),
        ({"type": "date", "format": "%m/%d/%Y"}, "1/31/24", "%m/%d/%Y"),
        ("timestamp", "1706695200", "epoch_s"),
        ("timestamp", "2024-01-31T10:00:00.1234567", "microsecond"),
        ("timestamp", "2024-01-31 10:00 IST", "timezone"),
        (NEW_YORK, "2022-03-13 02:30", "never occurred"),
    ],
)
def test_a_value_that_cannot_be_read_exactly_is_reported(ws, column, text, hint):
    fault = ws.fault(one_cell(text), columns={"v": column})
    assert (fault["path"], fault["line"], fault["column"], fault["value"]) == ("a.csv", 2, "v", text)
    assert hint in fault["text"]


def test_sqlite_reads_the_stored_times(ws):
    ws.load("d,t\n2024-01-31,2024-01-31T10:00:00.25+01:00\n", columns={"d": "date", "t": "timestamp"})
    assert ws.rows("date(d, '+1 day'), strftime('%H:%M:%f', t)") == [("2024-02-01", "09:00:00.250")]


def test_a_column_overrides_the_number_settings_of_its_format(ws):
    columns = {"a": "float", "b": {"type": "float", "decimal_mark": "."}}
    assert ws.load("a;b\n1.234,5;1.5\n", columns=columns, format={"type": "csv", **GERMAN}) == [(1234.5, 1.5)]


def times(*clocks):
    return "t\n" + "".join(f"2022-11-06 {clock}\n" for clock in clocks)


def test_a_repeated_hour_is_bad_unless_its_order_is_to_be_inferred(ws):
    settings = {"timezone": "America/New_York", "columns": {"t": "timestamp"}}
    assert "dst" in ws.fault(times("01:30", "01:30"), **settings)["text"]
    assert ws.load(times("01:30", "01:30"), dst="infer", **settings) == [
        ("2022-11-06 05:30:00",),
        ("2022-11-06 06:30:00",),
    ]
    ws.load(times("00:45", "01:15", "01:15", "01:45", "01:15", "02:00"), dst="infer", **settings)
    assert ws.values("time(t)") == ["04:45:00", "05:15:00", "05:15:00", "05:45:00", "06:15:00", "07:00:00"]


@pytest.mark.parametrize("clocks", [("00:30", "01:30", "02:30"), ("02:30", "01:30", "01:30", "00:30")])
def test_infer_does_not_guess_where_the_order_does_not_tell(ws, clocks):
    assert ws.fault(times(*clocks), columns={"t": NEW_YORK | {"dst": "infer"}})["line"] == 3


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("%a %d/%m/%Y", "Thu 01/02/2024", "Tue 01/02/2024"),
        ("iso", "Thursday, 1 Feb 2024", "Tuesday, 1 Feb 2024"),
        ("%Y-%m-%d (%j)", "2024-02-01 (032)", "2024-02-01 (033)"),
        ("%Y-%m-%d %b", "2024-02-01 Feb", "2024-02-01 Mar"),
        ("%Y-%m-%d FY%y", "2024-02-01 FY24", "2024-02-01 FY25"),
    ],
)
def test_the_parts_of_a_date_must_agree(ws, pattern, good, bad):
    columns = {"v": {"type": "date", "format": pattern}}
    assert ws.fault(one_cell(bad), columns=columns)["value"] == bad
    assert ws.load(one_cell(good), columns=columns) == [("2024-02-01", "x")]


def test_a_weekday_is_checked_in_timestamps_too(ws):
    columns = {"v": {"type": "timestamp", "format": "%a %d/%m/%Y %H:%M"}}
    assert "2024-02-01 is a Thursday" in ws.fault(one_cell("Tue 01/02/2024 10:00"), columns=columns)["text"]


def column_of(*texts):
    return "v\n" + "".join(f'"{text}"\n' for text in texts)


@pytest.mark.parametrize(
    ("column", "texts", "stored"),
    [
        ({"type": "float"}, ["5.00 DR", "20.00 CR", "3dr"], [-5, 20, -3]),
        ({"type": "float"}, ["20.00 CR", "5.00 DR"], [20, -5]),
        ({"type": "float", "unit": "$"}, ["$5 DR", "$7"], [-5, 7]),
        ({"type": "float"}, ["–5", "6"], [-5, 6]),
        ({"type": "float"}, ["$1,234.50", "-$2"], [1234.5, -2]),
        ({"type": "float"}, ["5 kg"], [5]),
        ({"type": "float"}, ["1.234,5"], [1234.5]),
        ({"type": "float"}, ["\\N", "1"], [None, 1]),
        ({"type": "float", "null_values": "-"}, ["-", "NA"], [None, None]),
        ({"type": "timestamp"}, ["1706695200000"], ["2024-01-31 10:00:00"]),
        ({"type": "date"}, ["45322"], ["2024-01-31"]),
    ],
)
def test_the_settings_that_a_remedy_names_load_the_right_values(ws, column, texts, stored):
    remedy = ws.fault(column_of(*texts), columns={"v": column})["remedy"]
    advised = re.findall(r'(?:set|and) (\w+): (\[.*?\]|".*?"|\w+)', remedy.split("\n")[0])
    ws.load(column_of(*texts), columns={"v": column | {key: yaml.safe_load(value) for key, value in advised}})
    assert ws.values("v") == stored


@pytest.mark.parametrize(
    ("settings", "texts"),
    [
        ({}, ["5k"]),
        ({}, ["1.2M"]),
        ({}, ["<5"]),
        ({}, ["5 DR"]),
        ({}, ["$5", "€6"]),
        ({}, ["5 kg", "6 g"]),
        ({"unit": "$"}, ["$5", "€6"]),
        ({"unit": "$"}, ["$5k"]),
    ],
)
def test_no_unit_is_advised_that_would_change_a_meaning(ws, settings, texts):
    remedy = ws.fault(column_of(*texts), columns={"v": {"type": "float"} | settings})["remedy"]
    assert ("unit:" in remedy, "the column text" in remedy) == (False, True)


def test_a_number_with_two_signs_is_bad(ws):
    assert "two signs" in ws.fault(column_of("-5 DR"), columns={"v": {"type": "float", "negative": "DR"}})["text"]

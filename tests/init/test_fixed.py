"""Text that no delimiter divides."""

import pytest

REPORT = """\
ID    FULL NAME        AMOUNT  DAY
----  -----------  ----------  ----------
1001  Ann Lee           12.50  2024-01-05
1002  Bob Kim        1,250.00  2024-01-06
1003  Cy                 3.00  2024-01-07
"""
ROWS = [(1001, "Ann Lee", "12.50", "2024-01-05"), (1002, "Bob Kim", "1250.00", "2024-01-06")]


@pytest.mark.parametrize("left_out", [(), (1,), (0, 1)])
def test_aligned_columns_are_written_with_at(ws, left_out):
    lines = [line for at, line in enumerate(REPORT.splitlines(keepends=True)) if at not in left_out]
    ws.write("t_1.txt", "".join(lines), mtime=0)
    assert "how its lines align" in ws.run("init", "inbox").err
    ws.write("t_2.txt", "".join(lines[:-3]) + "1004  Christopher  100,000.00  2024-01-08\n", mtime=0)
    ws.apply()
    assert (ws.rows()[:2], ws.rows()[3][1:3]) == (ROWS, ("Christopher", "100000.00"))


def test_a_list_of_codes_and_names_is_not_cut_at_its_commas(ws):
    names = ["Chad", "Bahamas, The", "United Arab Emirates", *(f"Land {'x' * n}" for n in range(1, 21))]
    ws.write("t.txt", "".join(f"A{chr(65 + n)} {name}\n" for n, name in enumerate(names)), mtime=0)
    ws.run("init", "inbox")
    ws.apply()
    assert (ws.rows()[:2], len(ws.rows())) == ([("AA", "Chad"), ("AB", "Bahamas, The")], 23)


@pytest.mark.parametrize(
    ("content", "start"),
    [
        ("".join(f"{n}00120240105000001250SMITH     X\n" for n in range(1, 5)), "type: fixed, record_length: 32"),
        ("H20240105BANK OF X       \nD0000012500001ANN        \nD0000003000002BOB        \nT2" + " " * 23, "'^D'"),
        ("01,BANK,ACME,240105\n16,165,1250,0,REF,x\n16,165,300,0,REF,y\n99,1550,1\n", "records: '^16,'"),
    ],
)
def test_a_layout_that_has_to_be_written_by_hand_is_an_error_with_the_start_of_a_spec(ws, content, start):
    ws.write("t.txt", content)
    said = ws.run("init", "inbox", status=1).err
    assert ("init cannot lay out" in said, start in said, (ws.folder / "specs").exists()) == (True, True, False)


@pytest.mark.parametrize(
    "values",
    [
        ["5d41402abc4b2a76b9719d911017c592", "7d793037a0760186574b0282f2f435e7", "912ec803b2ce49e4a541068d495ab570"],
        ["12 High Street", "14 Mill Street", "99 Park Avenue"],
        ["2024-01-05 10:00:00", "2024-01-06 11:00:00", "2024-01-07 12:00:00"],
        ["4000000000000000000000000001", "4000000000000000000000000002", "4000000000000000000000000003"],
    ],
)
def test_one_column_of_values_is_still_a_table(ws, values):
    ws.write("t.csv", "\n".join(["v", *values, ""]), mtime=0)
    ws.run("init", "inbox")
    ws.apply()
    assert ws.rows() == [(value,) for value in values]


@pytest.mark.parametrize(
    "above", ["", "# Buoy 41, since 2024\n#\n", "Wind at sea\nGaps of over 2 days are left out\n\n"]
)
def test_titles_and_units_around_an_aligned_header_are_left_out(ws, above):
    rows = "2024  270   3.5\n2024   60  12.5\n2025  100   7.1\n" * 2
    ws.write("t.txt", f"{above}YEAR  DIR  WIND\nyr    deg   m/s\n{rows}", mtime=0)
    assert "the titles and notes above line" in ws.run("init", "inbox").out
    ws.apply()
    assert ws.rows("dir, wind") == [(270, 3.5), (60, 12.5), (100, 7.1)] * 2

"""Values that look like one type and are another."""

import pytest


def init(ws, name, values):
    ws.write("t.csv", f"n,{name}\n" + "".join(f'{n},"{value}"\n' for n, value in enumerate(values)), mtime=0)
    said = ws.run("init", "inbox").err
    ws.apply()
    return ws.values(name.lower()), said


@pytest.mark.parametrize(
    ("name", "values", "stored"),
    [
        ("v", ["1.1", "1.10", "1.11"], ["1.1", "1.10", "1.11"]),
        ("v", ["1.9", "1.10", "2"], ["1.9", "1.10", "2"]),
        ("v", ["1.5", "1.50", "2.05"], [1.5, 1.5, 2.05]),
        ("v", ["NO", "NO"], ["NO", "NO"]),
        ("v", ["NO", "YES"], [0, 1]),
        ("born", ["23-10-64", "14-02-05"], ["1964-10-23", "2005-02-14"]),
        ("v", ["23-10-64", "14-02-85"], ["1964-10-23", "1985-02-14"]),
        ("maturity", ["23-10-64", "14-02-35"], ["2064-10-23", "2035-02-14"]),
        ("TradeDate", ["20230522", "20231201"], ["2023-05-22", "2023-12-01"]),
        ("v", ["20230522", "20239999"], [20230522, 20239999]),
        ("v", ["2019.04.19.", "2019.12.01."], ["2019-04-19", "2019-12-01"]),
        ("v", ["19. 4. 2019", "1. 12. 2019"], ["2019-04-19", "2019-12-01"]),
    ],
)
def test_types(ws, name, values, stored):
    assert init(ws, name, values)[0] == stored


@pytest.mark.parametrize(
    ("name", "values", "named"),
    [
        ("v", ["2024-01-01", "2024-01-02", "soon"], 'mostly dates, but also "soon"'),
        ("v", ["$1.50", "€3.25"], "different units: $ and €"),
        ("v", ["20230522", "20231201"], "if these are dates"),
        ("TradeDate", ["20230522", "20231301"], '"20231301" is no date'),
    ],
)
def test_what_is_in_doubt_is_named(ws, name, values, named):
    assert named in init(ws, name, values)[1]


def test_last_year_needs_a_year_of_two_digits(ws):
    ws.spec(columns={"day": {"type": "date", "last_year": 2030}})
    assert "last_year is for a format with %y" in ws.run("validate", status=1).err


@pytest.mark.parametrize(
    ("values", "named"),
    [
        (["1.50 SEK", "1,200.00 SEK"], 'come with "SEK"'),
        (["1.50DR", "2.00", "3.10CR"], 'come with "CR", "DR"'),
        (["12 A", "14 B"], None),
        (["[DN] shop", "[CW] bank"], None),
    ],
)
def test_amounts_that_stay_text_for_a_word_get_a_warning(ws, values, named):
    stored, said = init(ws, "v", values)
    assert stored == values
    assert named in said if named else not said

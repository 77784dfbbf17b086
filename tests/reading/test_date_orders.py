"""A list of formats with both orders of day and month."""

import pytest

BOTH = {"d": {"type": "date", "format": ["%m/%d/%Y", "%d/%m/%Y", "iso"]}}


def dates(*texts):
    return "".join(f"{text}\n" for text in ("d", *texts))


def test_each_file_has_one_order(ws):
    ws.write("b.csv", dates("11/01/2024", "01/13/2024"))
    ws.write("c.csv", dates("01/01/2024", "2024-03-04"))
    ws.load(dates("11/01/2024", "12/01/2024", "13/01/2024"), columns=BOTH)
    assert [day[5:] for day in ws.values("d")] == ["01-11", "01-12", "01-13", "11-01", "01-13", "01-01", "03-04"]


def test_a_value_in_a_later_batch_tells(ws):
    padding = "x" * 1000
    ws.load("d,p\n" + f"11/01/2024,{padding}\n" * 12_000 + "13/01/2024,x\n", columns=BOTH, extra_columns="ignore")
    assert ws.query("SELECT d, count(*) FROM t GROUP BY d") == [("2024-01-11", 12_000), ("2024-01-13", 1)]


@pytest.mark.parametrize("policy", ["fail", "reject"])
def test_a_file_that_fits_both_ways_fails_until_one_format_is_kept(ws, policy):
    content = dates("01/01/2024", "11/01/2024")
    fault = ws.fault(content, columns=BOTH, on_bad_row=policy)
    assert (fault["line"], "Keep only the format that is meant" in fault["text"]) == (3, True)
    assert ws.load(content, columns={"d": {"type": "date", "format": "%d/%m/%Y"}})[1] == ("2024-01-11",)


def test_a_small_file_does_not_borrow_the_order_of_another(ws):
    ws.write("a.csv", dates("13/01/2024"))
    ws.write("b.csv", dates("11/01/2024"))
    ws.write("c.csv", dates("13/01/2024", "01/13/2024"))
    ws.spec(columns=BOTH)
    assert [failed["path"] for failed in ws.apply(status=1).json["failed"]] == ["b.csv", "c.csv"]


def test_a_tail_keeps_the_order_of_its_file(ws):
    ws.load(dates("31/01/2024"), columns=BOTH)
    ws.append("a.csv", "01/02/2024\n")
    ws.apply()
    assert ws.values("d") == ["2024-01-31", "2024-02-01"]
    ws.append("a.csv", "02/13/2024\n")
    assert "another order" in ws.apply(status=1).json["failed"][0]["reason"]


def test_formats_that_look_different_may_mix(ws):
    columns = {"d": {"type": "date", "format": ["%m/%d/%Y", "%d.%m.%Y"]}}
    assert ws.load(dates("01/02/2024", "01.02.2024"), columns=columns) == [("2024-01-02",), ("2024-02-01",)]


def test_a_date_in_the_name_of_a_file_is_not_guessed(ws):
    column = {"type": "timestamp", "format": ["%m-%d-%Y", "%d-%m-%Y"], "value": "${FILE?keep_before('.')}"}
    assert "two readings" in ws.fault("n\n1\n", "05-06-2020.csv", columns={"d": column})["text"]


def test_the_other_order_is_advised_in_place_of_the_first(ws):
    text = ws.fault(dates("13/01/2024"), columns={"d": {"type": "date", "format": "%m/%d/%Y"}})["text"]
    assert 'It fits "%d/%m/%Y". If all the files do, set that format in place of "%m/%d/%Y".' in text

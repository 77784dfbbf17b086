"""Replacements and plans that would lose rows, though no one file loses half of its own."""

import pytest

from tests.promises.conftest import warehouse  # noqa: F401
from tests.workspace import Workspace, numbered

WHOLE = "id,amount\n" + "".join(f"{n},{n}0000\n" for n in range(1, 101))
BEFORE_THE_LAST_ROW = WHOLE[: WHOLE.index("100,")]


def test_a_gone_name_that_returns_with_other_rows_is_held(ws):
    ws.load(numbered(1, 20))
    ws.remove("a.csv")
    ws.apply()
    ws.write("a.csv", numbered(101, 120))
    for _ in range(2):
        [held] = ws.apply(status=1).json["held"]
        assert "its 20 rows, which have no other copy" in held["reason"]
    assert len(ws.rows()) == 20
    ws.spec(mode="accumulate")
    ws.apply()
    assert len(ws.rows()) == 40


@pytest.mark.parametrize(
    ("mapping", "text", "rows"),
    [
        ({}, numbered(2, 21), 20),
        ({"version_of": "${PATH}"}, numbered(101, 120), 20),
        ({"mode": "append"}, numbered(101, 120), 40),
    ],
    ids=["corrected", "version_of", "append"],
)
def test_a_gone_name_returns_unheld_as_a_correction_or_where_the_spec_says_what_it_is(ws, mapping, text, rows):
    ws.load(numbered(1, 20), **mapping)
    ws.remove("a.csv")
    ws.apply()
    ws.write("a.csv", text)
    ws.apply()
    assert (len(ws.rows()), ws.values()[-1]) == (rows, text.split()[-1])


def test_a_file_that_is_cut_within_a_row_is_held_on_every_target(tmp_path, warehouse):  # noqa: F811
    ws = Workspace(tmp_path, warehouse)
    rows = ws.load(WHOLE, columns={"id": "integer", "amount": "integer"})
    ws.write("a.csv", WHOLE[: WHOLE.index("61,610000") + 5])
    for _ in range(2):
        [held] = ws.apply(status=1).json["held"]
        assert "would leave 61 of its 100 rows, the last of them changed" in held["reason"]
    assert ws.rows() == rows
    ws.write("a.csv", WHOLE)
    assert ws.apply().summary == {"unchanged": 1}
    ws.write("b.csv", "id,amount\n201,500\n202,600\n")
    ws.apply()
    ws.write("b.csv", "id,amount\n201,5")
    assert ws.apply(status=1).summary == {"unchanged": 1, "held": 1}


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (WHOLE, WHOLE[:-3], 1),
        (WHOLE, BEFORE_THE_LAST_ROW[:-1], 1),
        (WHOLE[:-1], BEFORE_THE_LAST_ROW[:-3], 1),
        ("id,amount\n1,500\n2,600\n", "id,amount\n1,5", 1),
        ("id,amount\n1,500\n2,600\n", "id,amount\n3,7", 0),
        (WHOLE, BEFORE_THE_LAST_ROW, 0),
        (WHOLE, WHOLE[:-1], 0),
        (WHOLE[:-1], BEFORE_THE_LAST_ROW[:-1], 0),
        (WHOLE[:-1], WHOLE[:-3], 1),
        (WHOLE, WHOLE.replace("\n50,500000", "")[:-1], 0),
    ],
    ids=[
        "last value",
        "at a row's end",
        "no ending before",
        "first row",
        "one other row",
        "row removed",
        "ending dropped",
        "row removed, no endings",
        "last value, no endings",
        "edited",
    ],
)
def test_a_shorter_file_is_held_only_if_it_looks_cut(ws, old, new, status):
    ws.load(old)
    ws.write("a.csv", new)
    assert ws.apply(status=status).summary == ({"held": 1} if status else {"replace": 1})


@pytest.mark.parametrize("by_spec", [False, True])
def test_many_small_losses_are_held_as_a_whole(ws, by_spec):
    for number in range(50):
        ws.write(f"{number}.csv", numbered(100 * number, 100 * number + 10))
    ws.spec(columns={"id": "integer"})
    ws.apply()
    where = {"where": "id % 100 = 0"} if by_spec else {}
    for number in range(0 if by_spec else 50):
        ws.write(f"{number}.csv", numbered(100 * number, 100 * number))
    ws.spec(columns={"id": "integer"}, **where)
    held = ws.apply(status=1).json["held"]
    assert (len(held), len(ws.rows())) == (50, 550)
    assert "the plan as a whole would leave 50 of the mapping's 550 rows" in held[0]["reason"]
    ws.spec(columns={"id": "integer"}, max_shrink_percent=95, **where)
    ws.apply()
    assert len(ws.rows()) == 50


@pytest.mark.parametrize("successor", [0, 9000])
def test_deleting_the_one_large_file_is_held_unless_another_takes_its_place(ws, successor):
    ws.write("b.csv", numbered(0, 0))
    ws.load(numbered(1, 10_000), on_missing="delete")
    ws.remove("a.csv")
    if successor:
        ws.write("c.csv", numbered(20_001, 20_000 + successor))
    ws.apply(status=0 if successor else 1)
    assert len(ws.rows()) == 1 + (successor or 10_000)


@pytest.mark.parametrize("others", [0, 1], ids=["alone", "joined"])
@pytest.mark.parametrize("has_ending", [True, False])
def test_a_lost_line_ending_counts_where_a_file_cannot_be_extended(ws, has_ending, others):
    for number in range(others):
        ws.write(f"{number}.csv", "id,amount\n500,1\n")
    ws.load(WHOLE if has_ending else WHOLE[:-1], format={"type": "csv", "encoding": "auto"})
    ws.write("a.csv", BEFORE_THE_LAST_ROW[:-1])
    assert len(ws.apply(status=int(has_ending)).json["held"]) == has_ending


def test_a_new_file_without_a_last_line_ending_loads_and_is_mended_if_it_was_cut(ws):
    ws.load("id,total\n1,100\n", columns={"id": "integer", "total": "integer"})
    ws.write("b.csv", "id,total\n2,12")
    ws.apply()
    assert ws.values("total") == [100, 12]
    ws.append("b.csv", "50\n")
    ws.apply()
    assert ws.values("total") == [100, 1250]

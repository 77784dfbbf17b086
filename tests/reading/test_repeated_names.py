"""A header that has one name several times, with its columns declared."""

import pytest


@pytest.mark.parametrize("header", ["n,n,n", "N,N,N", "n,N,n"])
@pytest.mark.parametrize("optional", [False, True])
def test_each_repeat_goes_to_its_numbered_column(ws, header, optional):
    columns = {name: {"type": "integer", "optional": optional} for name in ("n", "n_2", "n_3")}
    assert ws.load(f"{header}\n1,2,3\n", columns=columns) == [(1, 2, 3)]


def test_a_numbered_column_is_null_where_the_name_is_not_repeated(ws):
    assert ws.load("n\n1\n", columns={"n": "integer", "n_2": {"optional": True}}) == [(1, None)]


def test_a_drafted_spec_loads_a_header_with_repeats(ws):
    ws.write("a.csv", "Region,Count,Amount,Count,Amount\nEast,1,2,3,4\n", mtime=1e9)
    ws.run("init", ws.inbox)
    assert ws.apply().summary == {"add": 1}

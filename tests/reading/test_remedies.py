"""The settings that messages advise give the right rows."""

import re

import pytest

SIGNED = "v\n5.00 DR\n20.00 CR\n"


@pytest.mark.parametrize("unit", [["DR", "CR"], ["$", "CR", "DR"], "DR"])
def test_a_unit_that_would_drop_a_sign_is_refused_with_the_right_setting(ws, unit):
    ws.spec(columns={"v": {"type": "float", "unit": unit}})
    advised = dict(re.findall(r'(negative|positive):\s+"(\w+)"', ws.run("validate", status=1).err))
    assert ws.load(SIGNED, columns={"v": {"type": "float", **advised}}) == [(-5,), (20,)]


@pytest.mark.parametrize("unit", ["k", "bn", ["K", "M"], ["$", "M"], ["N", "S"], "–"])
def test_a_unit_that_would_change_a_number_is_refused(ws, unit):
    ws.spec(columns={"v": {"type": "float", "unit": unit}})
    assert re.search("multiplies|negative:", ws.run("validate", status=1).err)


@pytest.mark.parametrize("unit", [["CR"], ["m"], ["m", "metres"], ["W"], ["K"], ["dB"], ["t"]])
def test_a_plain_unit_is_left_out(ws, unit):
    assert ws.load(f"v\n5 {unit[0]}\n", columns={"v": {"type": "float", "unit": unit}}) == [(5,)]


@pytest.mark.parametrize(
    ("times", "advised", "dst", "hours"),
    [
        (["2024-03-31 02:30"], "dst: earlier or later", "earlier", ["00:30"]),
        (["2024-03-31 02:30"], "dst: earlier or later", "later", ["01:30"]),
        (["2024-10-27 02:30"], "dst: earlier or later", "earlier", ["00:30"]),
        (["2024-10-27 02:30"], "dst: earlier or later", "later", ["01:30"]),
        (["2024-10-27 02:30", "2024-10-27 02:00"], "or infer", "infer", ["00:30", "01:00"]),
    ],
)
def test_the_advised_dst_settles_a_clock_change(ws, times, advised, dst, hours):
    content, settings = "\n".join(["at", *times, ""]), {"columns": {"at": "timestamp"}, "timezone": "Europe/Berlin"}
    assert advised in ws.fault(content, **settings)["remedy"]
    assert [at[11:16] for (at,) in ws.load(content, dst=dst, **settings)] == hours


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("Report,,\nid,a,b\n1,x,y\n", {}),
        ("\n\nReport,,\n\nid,a,b\n1,x,y\n", {}),
        ("sep=,\nReport,,\nid,a,b\n1,x,y\n", {}),
        ('"Report\nof May",,\nid,a,b\n1,x,y\n', {}),
        ("Report\nid;a;b\n1;x;y\n", {}),
        ("Report\nMay 2024\n\nid;a;b\n1;x;y\n", {}),
        ("Report\nMay 2024;;\nid;a;b\n1;x;y\n", {}),
        ("Report,,\nMay,2024,final\n\nid,a,b\n1,x,y\n", {"id": "text"}),
        ("p,q,r\n7,8,9\nid,a,b\n1,x,y\n", {"id": "text"}),
    ],
)
def test_the_advised_skip_rows_finds_the_header(ws, content, columns):
    ws.write("a.csv", content)
    ws.spec(columns=columns)
    for failed in ws.apply(status=None).json["failed"]:
        skipped = int(re.search(r"skip_rows: (\d+)", failed["remedy"])[1])
        ws.load(content, columns=columns, format={"type": "csv", "skip_rows": skipped})
    assert ws.rows("id, a, b") == [("1", "x", "y")]


TOTALS = [
    ("name,n\na,10\nb,20\nTOTAL,{}\n", {"name": "text", "n": "integer"}),
    ("id,n\n1,10\n2,20\nTOTAL,{}\n", {"id": "integer", "n": "integer"}),
    ("name,note,n\na,x,10\nb,y,20\nTOTAL,,{}\n", {"name": "text", "note": "text", "n": "integer"}),
    ("day,note,n\n2024-01-01,x,10\n2024-01-02,y,20\nTransactions Total,,{}\n", {"day": "date", "n": "float"}),
]


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(("content", "columns"), TOTALS)
def test_a_total_is_skipped_only_if_it_adds_up(ws, content, columns, declared):
    settings = {"columns": columns if declared else {}, "format": {"type": "csv", "total_rows": "skip"}}
    assert "says 45, but they add up to 30" in ws.fault(content.format(45), **settings)["text"]
    assert "says 45" in ws.fault(content.format(45), columns=settings["columns"])["text"]
    assert len(ws.load(content.format(30), **settings)) == 2


def test_a_total_beside_a_lone_column_is_not_mended_by_cutting(ws):
    remedy = ws.fault("n\n10\n20\nTOTAL,45\n")["remedy"]
    assert ("long_rows" in remedy, "stop_at: ^TOTAL" in remedy) == (False, True)
    assert ws.load("n\n10\n20\nTOTAL,45\n", format={"type": "csv", "stop_at": "^TOTAL"}) == [("10",), ("20",)]

"""Placeholders give the values that their manual, and Axibase's, show."""

from datetime import datetime

import pytest

from reconciler.engine import control

FRIDAY = "2017-12-15T15:28:07.042Z"
LAST_DAYS = '${DATE_ITEM("current_day - 2 * day", "null", 1, "DAY", "yyyy-MM-dd")}'


@pytest.fixture
def clock(monkeypatch):
    """Sets the time. Given several, each reading takes the next, and the last stays."""

    def set_to(*times):
        readings = [datetime.fromisoformat(time) for time in times]

        class Stopped(datetime):
            @classmethod
            def now(cls, _zone):
                return readings.pop(0) if readings[1:] else readings[0]

        monkeypatch.setattr(control, "datetime", Stopped)

    set_to(FRIDAY)
    return set_to


def values_of(ws, templates, name="a.csv", sections=None, **mapping):
    ws.write(name, "id\n1\n")
    columns = {f"c{number}": {"value": template} for number, template in enumerate(templates)}
    ws.declare({"t": {"format": "csv", "columns": {"id": "text"} | columns} | mapping}, **sections or {})
    ws.apply()
    return dict(zip(templates, ws.rows(", ".join(columns))[0], strict=True))


def times_of(ws, expressions, pattern, **mapping):
    templates = [f'${{TIME("{expression}", "{pattern}")}}' for expression in expressions]
    return dict(zip(expressions, values_of(ws, templates, **mapping).values(), strict=True))


def paths(outcome):
    return [path for _, path in outcome.actions]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "95014_Cupertino_20160625_DAILY.csv",
            {
                "${FILE?keep_before('_')}": "95014",
                "${FILE?split('_')[0]}": "95014",
                "${FILE?keep_after('_')?keep_before('_')}": "Cupertino",
                "${FILE?split('_')[1]}": "Cupertino",
                "${FILE?keep_after_last('_')?keep_before('.')}": "DAILY",
                "${FILE?keep_before('_') * 2 + 1}": "190029",
            },
        ),
        ("opt/files/cpu_busy.nurswgvml.106", {"${PATH?keep_after('.')}": "nurswgvml.106", "${DIRECTORY}": "opt/files"}),
        ("so-stackoverflow", {'${FILE?keep_after_last("-")}': "stackoverflow"}),
        ("nurswgvml106_cpu_busy.csv", {"${FILE?keep_before_last('_')}": "nurswgvml106_cpu"}),
        ("nurswgvml106 cpu_busy", {"${FILE?replace(' ','.')}": "nurswgvml106.cpu_busy"}),
        ("opt/files/nurswgvml106", {"${PATH?remove_beginning('opt/files/')}": "nurswgvml106"}),
        ("nurswgvml106.cpu_busy.csv", {"${FILE?remove_ending('.cpu_busy.csv')}": "nurswgvml106"}),
        ("a b&c", {"${FILE?url}": "a%20b%26c", "${FILE?keep_before('_')}|${FILE?keep_after('_')}": "a b&c|"}),
    ],
)
def test_functions(ws, name, expected):
    assert values_of(ws, expected, name) == expected


def test_calendar_keywords(ws, clock):
    table = {
        "12-15 15:28": ["now", "time", "current_minute", "2017-12-15 15:28", "2017-12-15T16:28:00+01:00"],
        "12-15 00:00": ["current_day", "today", "friday", "FRI", "current_working_day", "2017-12-15"],
        "12-14 15:00": ["current_hour - 1 * day", "next_hour - 1*day - 60 * MINUTES"],
        "12-14 00:00": ["previous_day", "yesterday"],
        "12-16 00:00": ["next_day", "tomorrow", "next_vacation_day"],
        "12-13 00:00": ["previous_working_day"],
        "12-18 00:00": ["next_week", "next_working_day"],
        "12-11 00:00": ["current_week", "monday"],
        "12-09 00:00": ["saturday"],
        "12-01 00:00": ["current_month", "first_day", "first_working_day"],
        "12-02 00:00": ["first_vacation_day"],
        "12-29 00:00": ["last_working_day"],
        "12-31 00:00": ["last_vacation_day"],
        "07-01 00:00": ["previous_quarter"],
        "01-04 00:00": ["next_month + 3 * day"],
        "02-29 00:00": ["2024-03-31 - 1 * month"],
    }
    expected = {expression: value for value, expressions in table.items() for expression in expressions}
    assert times_of(ws, expected, "MM-dd HH:mm", holidays=["2017-12-14"]) == expected


def test_patterns_and_arithmetic(ws, clock):
    clock("2016-07-07T15:04:05.006Z")
    expected = {
        '${TIME("2016-01-01","M") - 1}': "0",
        '${TIME("2016-06-09","yyyyMMdd")}': "20160609",
        '${TIME("current_hour - 360 * hour", "yyyy-MM-dd\'T\'HH")}': "2016-06-22T15",
        '${TIME("current_hour - 12 * hour", "yyyy-MM-dd\'T\'HH")}': "2016-07-07T03",
        '${TIME("previous_day", "dd.MM.yyyy")} ${TIME("current_day", "yy/MM/dd")}': "06.07.2016 16/07/07",
        '${TIME("now", "EEE EEEE d MMM MMMM")}': "Thu Thursday 7 Jul July",
        "${TIME('now', \"h 'o''clock' a ss.SSS XXX Z z\")}": "3 o'clock PM 05.006 Z +0000 UTC",
        '${TIME("2016-01-01", "YYYY-ww-u")} ${TIME("now", "DDD")}': "2015-53-5 189",
    }
    assert values_of(ws, expected) == expected


@pytest.mark.parametrize(
    ("zone", "now", "expected"),
    [
        ("Europe/Berlin", "2024-03-31T10:00Z", {"now - 1 * day": "30 12:00+01", "now - 24 * hour": "30 11:00+01"}),
        ("Europe/Berlin", "2024-04-01T00:30Z", {"now - 1 * day": "31 03:30+02", "yesterday": "31 00:00+01"}),
        ("Europe/Berlin", "2024-10-27T01:30Z", {"current_hour": "27 02:00+01", "previous_hour": "27 02:00+02"}),
        ("America/Sao_Paulo", "2018-11-04T12:00Z", {"today": "04 01:00-02", "yesterday": "03 00:00-03"}),
    ],
)
def test_clock_changes(ws, clock, zone, now, expected):
    clock(now)
    assert times_of(ws, expected, "dd HH:mmX", timezone=zone) == expected


@pytest.mark.parametrize(
    ("now", "window", "taken", "left"),
    [
        ("2016-06-08T12:00Z", LAST_DAYS, ["2016-06-06", "2016-06-07", "2016-06-08"], ["2016-06-05", "2016-06-09"]),
        (
            "2016-06-08T12:00Z",
            '${DATE_ITEM("2015-01-01T00:00:00Z", "current_month - 3 * month", 1, "MONTH", "yyyy_MM")}',
            [f"{2015 + month // 12}_{month % 12 + 1:02}" for month in range(15)],
            ["2014_12", "2016_04"],
        ),
        ("2024-03-31T02:00Z", '${DATE_ITEM("today", "now", 1, "hour", "HH")}', ["00", "01", "03", "04"], ["02"]),
        (
            "2024-10-27T01:00Z",
            '${DATE_ITEM("today", "now", 1, "hour", "HHX")}',
            ["00+02", "01+02", "02+01", "02+02"],
            [],
        ),
        (FRIDAY, '${DATE_ITEM("yesterday", "now", 1, "day", "yyyy")}/${DATE_ITEM("dd")}', ["2017/14", "2017/15"], []),
    ],
)
def test_date_windows(ws, clock, now, window, taken, left):
    clock(now)
    for name in taken + left:
        ws.write(f"{name}.csv", f"id\n{name}\n")
    ws.spec(files=f"{window}.csv", timezone="Europe/Berlin" if "hour" in window else "UTC")
    assert paths(ws.plan()) == [f"{name}.csv" for name in taken]


def test_sliding_a_window_makes_nothing_gone_and_changes_no_recipe(ws, clock):
    for day in range(13, 18):
        ws.write(f"2017-12-{day}.csv", f"id\n{day}\n")
    columns = {"id": "integer", "day": {"value": '${DATE_ITEM("dd HH:mm")}'}, "at": {"value": '${TIME("now", "dd")}'}}
    ws.spec(files=LAST_DAYS.replace("current_day", "now") + ".csv", columns=columns, on_missing="delete")
    ws.apply()
    clock("2017-12-17T09:00Z")
    ws.remove("2017-12-13.csv")
    assert ws.apply().summary == {"add": 2, "unchanged": 1}
    assert ws.rows() == [(day, f"{day} 00:00", "15" if day < 16 else "17") for day in range(13, 18)]


def test_the_clock_is_read_once(ws, clock):
    ws.write("a.csv", "id\n1\n")
    ws.declare({name: {"columns": {"id": "text", "at": {"value": '${TIME("now", "ss")}'}}} for name in "tu"})
    clock(*(f"2020-01-01T00:00:{second:02}Z" for second in range(60)))
    ws.apply()
    assert ws.values("at") == ws.values("at", "u")


def test_a_saved_plan_pins_the_clock(ws, clock):
    today = '${TIME("today", "dd")}'
    ws.write("15.csv", "id,15\n1,\n"), ws.write("16.csv", "id\n2\n")
    columns = {"id": "integer", "at": {"value": today}}
    ws.spec(files=f"{today}.csv", columns=columns, checks={"contains": today}, success_dir=f"ok/{today}")
    ws.run("plan", "--out", ws.folder / "plan.json")
    clock("2017-12-16T01:00Z")
    ws.run("apply", ws.folder / "plan.json")
    assert (ws.rows("id, at"), ws.files("ok")) == ([(1, "15")], ["15/15.csv"])


def test_checks_and_folders(ws, clock):
    ws.write("a.csv", "id,a 14.12.2017\n1,\n"), ws.write("b.csv", "id,b 13.12.2017\n2,\n")
    day = '${TIME("now", "yyyy/MM")}'
    checks = {"first_line_contains": '${ITEM} ${TIME("previous_day", "dd.MM.yyyy")}'}
    folders = {"success_dir": "ok/${ITEM}", "error_dir": f"bad/{day}", "after": {"move_to": f"done/{day}"}}
    ws.spec(files="${ITEM}.csv", items=["a", "b"], checks=checks, **folders)
    assert '"b 14.12.2017"' in ws.apply(status=1).json["failed"][0]["reason"]
    assert [ws.files(name) for name in ("ok", "bad", "done")] == [["a/a.csv"], ["2017/12/b.csv"], ["2017/12/a.csv"]]


def test_lookup(ws):
    lists = {"zones": ["9=Pacific", "9=Later"], "sites": ["94461,WA,IDW60801", "94141,NT,IDD60801", '1,"a, b",c']}
    expected = {
        "${LOOKUP('zones', '9')}": "Pacific",
        "${LOOKUP('sites', '94461', 1, 2)}": "WA",
        "${LOOKUP('sites', '94141', ',')}": "NT,IDD60801",
        "${LOOKUP('sites', 'c', 3, 2, ',')}": "a, b",
        "${LOOKUP('zones', FILE?keep_before('.'))?upper_case}": "PACIFIC",
    }
    assert values_of(ws, expected, "9.csv", {"lists": lists}) == expected
    ws.write("8.csv", "id\n2\n")
    assert 'the list "zones" has no "8"' in ws.apply(status=1).json["failed"][0]["reason"]


@pytest.mark.parametrize(
    "settings",
    [
        {"columns": {"zone": {"value": "${LOOKUP('zones', FILE)}"}}},
        {"checks": {"contains": "${LOOKUP('zones', FILE)}"}},
    ],
    ids=["column", "check"],
)
def test_a_file_that_failed_for_a_list_is_read_again_once_that_has_it(ws, settings):
    ws.write("a.csv", "id\nnorth\n")
    ws.declare({"t": settings}, lists={"zones": {"file": "zones.txt"}})
    for items, status in (("b.csv=south", 1), ("a.csv=north", 0)):
        (ws.folder / "zones.txt").write_text(items)
        ws.apply(status=status)
    assert ws.values("id") == ["north"]


def test_a_secret_from_a_file_is_used_and_not_shown(ws):
    (ws.folder / "secret").write_text("s3cret-folder\n")
    ws.declare({"t": {}}, source="${file('secret')}")
    shown = ws.run("plan", status=1)
    assert "${file('secret')}" in shown.out + shown.err
    assert "s3cret" not in shown.out + shown.err
    ws.write("../s3cret-folder/a.csv", "id\n1\n")
    assert ws.apply().summary == {"add": 1}


def test_a_function_that_fails_on_a_secret_does_not_show_it(ws, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret" * 40)
    ws.declare({"t": {}}, source="${env.KEY?upper_case?split(':')[1]}")
    assert "s3cret" not in ws.run("validate", status=1).err.lower()


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ('${TIME("now")}', "TIME takes 2 arguments, as in"),
        ('${TIMES("now", "yyyy")}', '"TIME"'),
        ('${TIME("yesterdy", "yyyy")}', '"yesterday"'),
        ('${TIME("current_day - 1 day", "yyyy")}', "current_day - 2 * day"),
        ('${TIME("now - 1 * fortnight", "yyyy")}', "is not a unit"),
        ('${TIME("now - 999999 * year", "yyyy")}', "out of range"),
        ('${TIME("now", "%Y")}', "yyyy-MM-dd"),
        ('${TIME("now", "YYYY-MM-DD")}', "yyyy-MM-dd"),
        ('${TIME("now", "yyyy-mm-dd")}', "yyyy-MM-dd"),
        ("${date}", "For dates, write ${DATE_ITEM("),
        ('${TIME("now", "yyyy-MM-ddTHH")}', "single quotes"),
        ('${TIME("now", "MMM") - 1}', "not a whole number"),
        ('${TIME("now", "M") - 1 * 2}', "multiply only before"),
        ('${TIME(${ITEM}, "M")}', "a name without ${}"),
        ("${DATE_ITEM()}", "files must give the dates"),
        ([LAST_DAYS, '${DATE_ITEM("dd")}'], "the same dates"),
        (LAST_DAYS + LAST_DAYS.replace("2 *", "3 *"), "the same dates"),
        (LAST_DAYS.replace(" 1,", " 0,"), "above 0"),
        ("${ITEM}", "needs the mapping to have items"),
        ("${FILE}", "cannot be used here"),
        ("${LOOKUP('zone', 'a')}", '"zones"'),
        ("${LOOKUP(ITEM, 'a')}", "name of a list"),
        ("${LOOKUP('zones', 'a', 0, 1)}", "numbered from 1"),
        ("${file('absent')}", '"absent" cannot be read'),
        ("${file(ITEM)}", "cannot use ITEM"),
    ],
)
def test_mistakes(ws, files, said):
    ws.declare({"t": {"files": files}}, lists={"zones": ["a=b"]})
    shown = ws.run("validate", status=1).err
    assert said in " ".join(shown.split())
    assert "main.yaml:" in shown

"""`init` finds the tables in CSV files and workbooks that are laid out for people."""

import csv
import io
from collections import Counter

import openpyxl
import pytest

from reconciler import load_project
from tests.formats.writers import as_xlsx
from tests.init.score_grids import RIGHT, SILENT, corpus_cases, made_up_cases, score


def cells(text):
    return [[int(cell) if cell.isdigit() else cell or None for cell in row] for row in csv.reader(text.splitlines())]


@pytest.fixture
def put(ws, request):
    """Writes a grid as a CSV file or, under `as_both`, as a workbook too."""
    kind = getattr(request, "param", "csv")

    def write(text, name="t"):
        ws.write(f"{name}.{kind}", text if kind == "csv" else as_xlsx({"Sheet": cells(text)}), mtime=0)

    return write


as_both = pytest.mark.parametrize("put", ["csv", "xlsx"], indirect=True)


def init(ws):
    """Returns all that it says, on one line."""
    outcome = ws.run("init", "inbox")
    ws.apply()
    return " ".join(f"{outcome.err} {outcome.out}".split())


def tables(ws):
    mappings = load_project(ws.folder).spec.mappings
    names = [output.table or own.table or name for name, own in mappings.items() for output in own.outputs]
    return [ws.rows(table=name) for name in dict.fromkeys(names)]


@pytest.mark.parametrize("between", ["\n", "\nPayments\n", ""], ids=["blank", "title", "nothing"])
def test_stacked_tables_that_differ_make_two(ws, put, between):
    put(f"account,balance\nmain,12\nspare,7\n{between}id,to,amount,fee\n1,bob,5,1\n2,cy,6,0\n")
    init(ws)
    assert tables(ws) == [[("main", 12), ("spare", 7)], [(1, "bob", 5, 1), (2, "cy", 6, 0)]]


@as_both
def test_like_tables_make_one_with_their_titles(ws, put):
    put("Travel\nitem,cost\ntaxi,25\nbus,2\n\nStationery\nitem,cost\npens,3\n")
    init(ws)
    assert tables(ws) == [[("Travel", "taxi", 25), ("Travel", "bus", 2), ("Stationery", "pens", 3)]]


def test_a_title_after_a_label_may_be_any_in_a_later_file(ws, put):
    put("Shop: Leeds\nitem,cost\ntaxi,25\n\nShop: York\nitem,cost\npens,3\n", "t_1")
    put("Shop: Hull\nitem,cost\nink,4\n", "t_2")
    init(ws)
    put("Shop: Bath\nitem,cost\ntea,1\n\nShop: Ely\nitem,cost\negg,2\n", "t_3")
    ws.apply()
    assert ws.values("title") == ["Leeds", "York", "Hull", "Bath", "Ely"]


@pytest.mark.parametrize("row", [",£,%", "1,2,3", "(1),(2),(3)", "Unit,kg,per cent"])
def test_units_and_column_numbers_are_no_records(ws, put, row):
    put(f"item,price,share\n{row}\ntea,10,40\negg,15,60\n")
    assert " 2" in init(ws).partition("Left out")[2]
    assert ws.rows("item, price, share") == [("tea", 10, 40), ("egg", 15, 60)]


@pytest.mark.parametrize("rest", ["4,5,6\n", "4,5,x y\n", "a b,5,6\n7,8,9\n"])
def test_a_record_that_counts_up_stays(ws, put, rest):
    put(f"a,b,c\n1,2,3\n{rest}")
    init(ws)
    assert len(ws.rows()) == 1 + rest.count("\n")


def test_notes_that_are_scattered_under_a_table_are_left_out(ws, put):
    put("name,job,age,kids\nann,cook,30,1\nbob,vet,41,0\ncy,cook,25,2\nSome,,,\n,people write,,\n,,at the,bottom\n")
    init(ws)
    assert ws.values("age") == [30, 41, 25]


@as_both
def test_a_header_of_two_rows(ws, put):
    put("control,,fire,\nX,Y,X,Y\n1,5,3,9\n4,2,8,6\n")
    init(ws)
    assert ws.rows("control_x, control_y, fire_x, fire_y") == [(1, 5, 3, 9), (4, 2, 8, 6)]


def test_the_header_is_the_last_of_the_rows_that_describe_a_series(ws, put):
    put("Back to Contents,Data 1\nSourcekey,RB\nDate,Price\n2024-01-02,75\n2024-01-03,77\n")
    init(ws)
    assert ws.rows("date, price") == [("2024-01-02", 75), ("2024-01-03", 77)]


def test_like_sheets_are_told_apart_and_a_later_file_may_have_more(ws):
    sheets = {"Permits": cells("state,units\nOhio,5"), "Starts": cells("state,units\nOhio,4")}
    ws.write("t_0.xlsx", as_xlsx({"Plans": cells("state,units\nOhio,6")}), mtime=0)
    ws.write("t_1.xlsx", as_xlsx(sheets), mtime=0)
    init(ws)
    ws.write("t_2.xlsx", as_xlsx({"Finished": cells("state,units\nUtah,3")}), mtime=0)
    ws.apply()
    assert sorted(ws.rows("_sheet, units")) == [("Finished", 3), ("Permits", 5), ("Plans", 6), ("Starts", 4)]


@pytest.mark.parametrize(
    ("first", "second", "later"),
    [("2021,2022", "2022,2023", "2023,2024"), ("Jan 2024", "Feb 2024", "Mar 2024"), ("Q1,Q2", "Q2,Q3", "Q3,Q4")],
)
def test_periods_across_the_header_become_rows(ws, put, first, second, later):
    def report(periods, number):
        put(f"account,{periods}\nrent{f',{number}0' * len(periods.split(','))}\n", f"t_{number}")

    report(first, 1)
    report(second, 2)
    init(ws)
    report(later, 3)
    ws.apply()
    [rows] = tables(ws)
    assert [(account, value) for account, _, value in rows] == [
        ("rent", number * 10) for number in (1, 2, 3) for _ in first.split(",")
    ]
    assert len({period for _, period, _ in rows}) == len({*f"{first},{second},{later}".split(",")})


def test_a_row_that_is_too_long_counts_for_the_types(ws):
    ws.write("t.csv", 'id,amount\n1,$5.00\n2,"$1,574.04",late\n3,$7.25\n', mtime=0)
    assert "long_rows: cut" in ws.run("init", "inbox", status=1).err
    spec = ws.folder / "specs/main.yaml"
    spec.write_text(spec.read_text().replace("format: csv", "format: {type: csv, long_rows: cut}"))
    ws.apply()
    assert ws.values("amount") == ["5.00", "1574.04", "7.25"]


def test_a_number_that_its_comma_splits_loads_once_it_is_quoted(ws):
    ws.write("t.csv", "id,amount,note\n1,$5.00,a\n2,$1,574.04,b\n3,$7.25,c\n", mtime=0)
    said = ws.run("init", "inbox", status=1).err
    assert ("needs quotes" in said, "Warning" in said) == (True, False)
    ws.write("t.csv", 'id,amount,note\n1,$5.00,a\n2,"$1,574.04",b\n3,$7.25,c\n', mtime=0)
    ws.apply()
    assert ws.values("amount") == ["5.00", "1574.04", "7.25"]


def test_a_hidden_sheet_is_named_if_it_has_data(ws):
    sheets = {"Sales": cells("item,n\na,1"), "Costs": cells("item,cost\na,2"), "Blank": []}
    workbook = openpyxl.load_workbook(io.BytesIO(as_xlsx(sheets)))
    workbook["Costs"].sheet_state = workbook["Blank"].sheet_state = "hidden"
    workbook.save(data := io.BytesIO())
    ws.write("t.xlsx", data.getvalue(), mtime=0)
    said = init(ws)
    assert ('"Costs", the data is left out, as the sheet is hidden' in said, "Blank" in said) == (True, False)
    assert tables(ws) == [[("a", 1)]]


@as_both
def test_files_of_one_feed_agree_though_their_titles_and_notes_differ(ws, put):
    put("Sales\n\nitem,n\na,1\nb,..\nz,7\n\nSource: our books\n", "t_1")
    put("Sales\nRevised\n\nitem,n\nc,3\n\nNote: all is final\n", "t_2")
    put("item,n\nd,4\n", "t_3")
    init(ws)
    put("Sales\nin May\nand June\n\nitem,n\ne,..\nf,6\nSource: a guess\n", "t_4")
    ws.apply()
    assert (list(load_project(ws.folder).spec.mappings), ws.values("n")) == (["t"], [1, None, 7, 3, 4, None, 6])


def test_all_that_is_left_out_is_named(ws):
    data = cells("Sales by shop\n\nshop,n,,\nLeeds,1,,Ask Ann\nYork,2\nHull,3\n\nSource: our books")
    ws.write("t.xlsx", as_xlsx({"Contents": cells("Contents\n\nData"), "Data": data}), mtime=0)
    said = init(ws)
    assert all(part in said for part in ("rows 1 and 8", "column D", 'the sheet "Contents"'))
    assert tables(ws) == [[("Leeds", 1), ("York", 2), ("Hull", 3)]]


@pytest.mark.parametrize(
    "text",
    [
        "name,city,n\nann,Rome,1\nbob,,\ncy,Oslo,3\ndi,Lima,4\n",
        "ref,name,n\nA1,ann,1\n,bob,2\n,cy,3\nA2,di,4\nA3,ed,5\nA4,flo,6\n",
        "item,q1,q2\na,2005,2010\nb,5,6\nc,7,8\n",
        "id,amount,,name,city\n1,5,,ann,Rome\n2,6,,bob,Oslo\n",
        "name,n,paid\nann,1,x\nbob,2,\n\ncy,3,x\n",
        "name,day\nann,\nbob,2024-08-18\ncy,\ndi,pending\ned,2024-02-10\nflo,2024-02-11\n",
        "note,n\nsee the long comment that someone has typed in here,\nbob,\n",
        "name,n\n",
    ],
    ids=["no values", "optional key", "like years", "blank column", "ticks", "a stray word", "all empty", "no rows"],
)
def test_a_plain_table_loads_as_it_is(ws, put, text):
    put(text)
    init(ws)
    header, *rows = cells(text)
    expected = [tuple(cell for name, cell in zip(header, row, strict=True) if name) for row in rows if row]
    assert tables(ws) == [expected]


@pytest.mark.slow
def test_both_ends_of_a_long_file_are_looked_at(ws):
    records = "".join(f"{number},a,b,c,d,e,f,g,h,1\n" for number in range(21_000))
    ws.write("t.csv", f"Export\n\nid,a,b,c,d,e,f,g,h,n\n{records}Total,,,,,,,,,21000\n\nSource: our books\n", mtime=0)
    assert "21006" in init(ws)
    assert ws.query("SELECT count(*), sum(n) FROM t") == [(21_000, 21_000)]


@pytest.mark.parametrize(("name", "content", "expected"), [pytest.param(*c, id=c[0]) for c in made_up_cases()])
def test_made_up_layouts(tmp_path, name, content, expected):
    assert score(tmp_path, name, content, expected) == [(RIGHT, "")] * len(expected)


def test_most_public_tables_load_right_and_none_is_wrong_in_silence(tmp_path, corpus):
    """Two files of over 250 columns are left to the command, as they take most of the time."""
    cases = [case for case in corpus_cases(corpus) if len(case[2][0].columns) < 250]
    verdicts = Counter(own for case in cases for own, _ in score(tmp_path / case[0], *case))
    assert (verdicts[RIGHT] >= 0.8 * verdicts.total(), verdicts[SILENT]) == (True, 0)


@pytest.mark.parametrize(
    "rows",
    [
        "All,,9,6\na,x,2,1\nb,y,3,2\nc,z,4,3\n",
        "a,x,2,1\nb,y,3,2\n*,,5,3\nc,z,4,7\n",
        "Total,,9,6\na,x,2,1\nb,y,7,5\n",
    ],
    ids=["another name", "no name", "at the top"],
)
def test_a_total_that_is_loaded_is_named(ws, put, rows):
    put(f"item,kind,n,m\n{rows}")
    assert "Totals count twice" in init(ws)
    assert len(ws.rows()) == rows.count("\n")


def test_a_subtotal_by_any_name_is_named(ws, put):
    put("item,plan,actual\npay,4123,4091\npensions,512,508\nstaff,4635,4599\nrent,840,845\ntravel,94,72\n")
    assert "added up in line 4" in init(ws)


def test_small_numbers_that_add_up_by_chance_are_not(ws, put):
    put("item,n,price\na,1,10\nb,2,20\nc,3,30\nd,7,70\ne,4,40\n")
    assert "Warning" not in init(ws)


@pytest.mark.parametrize(("last", "is_doubted"), [("Average,35", True), ("Max,41", False)])
def test_a_record_that_is_named_like_a_statistic_loads(ws, put, last, is_doubted):
    put(f"name,n\nGood,41\nPoor,12\nBad,3\n{last}\n")
    assert ("loads as a record" in init(ws), len(ws.rows())) == (is_doubted, 4)


def test_like_tables_that_lose_their_titles_are_named(ws, put):
    put("Returns, by month\n\n,a,b\n192607,2.9,1.5\n192608,2.4,3.6\n\nBy year\n,a,b\n1927,29.4,2.1\n1928,35.3,4.5\n")
    assert "load as one" in init(ws)


def test_tabs_part_the_columns_though_every_row_has_more_commas(ws):
    ws.write("t.tsv", "freq,unit,sex,geo\trate\nA,PC,T,AT\t4.8\nA,PC,T,BE\t5.5\n", mtime=0)
    init(ws)
    assert ws.rows() == [("A", "PC", "T", "AT", 4.8), ("A", "PC", "T", "BE", 5.5)]


@pytest.mark.parametrize(("last", "is_doubted"), [("Total,,,95", True), ("Total,EUR,KO,95", False)])
def test_a_total_among_other_words_is_named_if_it_lacks_a_cell(ws, put, last, is_doubted):
    rows = "".join(f"Trades,Stocks,Open,{row}\n" for row in ("Data,USD,A,11", "Data,USD,B,23", "Data,EUR,C,47", last))
    put(f"section,class,state,kind,currency,symbol,n\n{rows}")
    assert ("added up in line 5" in init(ws), len(ws.rows())) == (is_doubted, 4)


@pytest.mark.parametrize(("last", "is_doubted"), [("World,,9000", True), ("Togo,5,90", False)])
def test_sparser_figures_under_a_blank_row_are_named(ws, put, last, is_doubted):
    put(f"Output\n\neconomy,rank,n\nPeru,1,710\nChad,2,520\nFiji,3,330\nMali,4,140\n\n{last}\n")
    assert ("stand apart" in init(ws), len(ws.rows())) == (is_doubted, 5)


def test_changes_under_a_series_of_rolling_quarters_are_left_out(ws, put):
    series = "Jan-Mar 2023,310,41\nFeb-Apr 2023,320,47\nMar-May 2023,315,44\n"
    put(f"Jobs\n\nperiod,a,b\n{series}\nChange on quarter,5,3\nChange on year,-9,2\n")
    assert "whose values are left out" in init(ws)
    assert ws.values("a") == [310, 320, 315]


def test_a_name_whose_bracket_opens_in_the_row_above_is_whole(ws, put):
    put("Output,\n,\n,(millions of\neconomy,dollars)\nPeru,710\nChad,520\nFiji,330\n")
    init(ws)
    assert ws.values("millions_of_dollars") == [710, 520, 330]


def test_not_available_among_figures_is_a_missing_value(ws, put):
    put("year,coal,nuclear\n1955,12,Not Available\n1956,13,4\n1957,11,7\n1958,15,9\n")
    assert "in place of a figure loads as NULL" in init(ws)
    assert ws.values("nuclear") == [None, 4, 7, 9]


def test_only_the_total_has_a_comma_between_thousands(ws, put):
    put('item,amount\nrent,950.00\nfood,410.50\nfuel,80.25\nTotal,"1,440.75"\n')
    init(ws)
    assert ws.values("amount") == ["950.00", "410.50", "80.25"]


@as_both
def test_flags_beside_the_years_are_unpivoted_with_them(ws, put):
    put("TIME,TIME,2020,,2021,\nCode,Country,,,,\nBE,Belgium,10,,12,p\nCZ,Czechia,:,,7,be\nDK,Denmark,3,,4,\n")
    init(ws)
    assert ws.rows("code, country, year, value, flag")[:3] == [
        ("BE", "Belgium", 2020, 10, None),
        ("BE", "Belgium", 2021, 12, "p"),
        ("CZ", "Czechia", 2021, 7, "be"),
    ]


@as_both
def test_a_first_heading_under_a_corner_that_names_the_periods_stays_a_heading(ws, put):
    put("Year,2020,2021\nWOMEN,,\nyoung,1,2\nold,3,4\nMEN,,\nyoung,5,6\nold,7,9\n")
    init(ws)
    assert ws.values("heading") == ["WOMEN"] * 4 + ["MEN"] * 4


@as_both
def test_headings_on_two_levels_get_a_column_each(ws, put):
    put("item,a,b\n" + "".join(f"{sex},,\nAge,,\nyoung,1,2\nHours,,\nfew,5,9\n" for sex in ("WOMEN", "MEN")))
    assert "are taken for 2 levels" in init(ws)
    assert ws.rows("heading_2, heading") == [("WOMEN", "Age"), ("WOMEN", "Hours"), ("MEN", "Age"), ("MEN", "Hours")]


def test_codes_that_share_the_first_cell_get_a_column_each(ws):
    ws.write("t.tsv", "unit,sex,geo\\TIME_PERIOD\t2020 \t2021 \nPC,F,AT\t3 \t4 \nPC,M,BG\t8 \t: \n", mtime=0)
    init(ws)
    assert ws.rows() == [("PC", "F", "AT", 2020, 3), ("PC", "F", "AT", 2021, 4), ("PC", "M", "BG", 2020, 8)]


@pytest.mark.parametrize("count", [1, 3])
def test_rows_that_describe_each_name_are_left_out(ws, put, count):
    put(
        "Start,Time taken,Q1\nBegun on,Seconds spent,Your age?\nid:start,id:time,id:q1\n" + "2024-01-05,38,20\n" * count
    )
    assert "lines 2-3" in init(ws)
    assert ws.rows("start, time_taken, q1") == [("2024-01-05", 38, 20)] * count


def test_a_last_total_among_dates_is_left_out_although_it_is_wrong(ws, put):
    put("day,what,amount\n2024-01-05,a,2\n2024-01-06,b,3\nTransactions Total,,0\n")
    assert "left out" in init(ws)
    assert ws.values("day") == ["2024-01-05", "2024-01-06"]


@pytest.mark.parametrize(
    "header",
    [
        "LOG,unit 7\ndate,rain,heat,wind\nTS,mm,C,\n,Tot,Avg,Avg",
        "price,rain,heat,wind\nSite,X1,X1,X1\nDate,,,",
        "date,rain,heat,wind\n20d,14n,14n,14n",
    ],
)
def test_names_that_are_whole_do_not_take_in_the_rows_under_them(ws, put, header):
    put(f"{header}\n2024-01-05,1,5,9\n2024-01-06,2,7,4\n")
    init(ws)
    assert ws.rows("date, rain, wind") == [("2024-01-05", 1, 9), ("2024-01-06", 2, 4)]


def test_a_short_last_row_that_says_so_ends_the_table(ws, put):
    put("kind,site,at,power\nD,a,2024-01-05,1.5\nD,b,2024-01-05,2.5\nD,c,2024-01-05,7.1\nC,END OF REPORT,5\n")
    init(ws)
    assert ws.values("site") == ["a", "b", "c"]


def test_a_nameless_column_of_days_is_not_called_year(ws, put):
    put(",gain,rate\n20240105,1.5,3\n20240106,2.5,4\n")
    init(ws)
    assert ws.values("date") == ["2024-01-05", "2024-01-06"]


LEDGER = "account,order,day,amount\nrent,a,2024-01-05,12\nrent,b,2024-01-06,7\nrent,,,19\n"
LEDGER += "fuel,c,2024-01-07,5\nfuel,d,2024-01-08,6\nfuel,,,11\n,,,30\n"


@as_both
def test_subtotals_without_a_label_are_left_out(ws, put):
    put(LEDGER)
    assert "where leaves out the totals" in init(ws)
    assert ws.values("amount") == [12, 7, 5, 6]


@pytest.mark.parametrize("row", ["rent,e,,4", "travel,,,4"])
def test_a_later_row_that_lacks_what_the_subtotals_lack_is_reported(ws, put, row):
    put(LEDGER, "t_1")
    init(ws)
    put(f"{LEDGER}{row}\n", "t_2")
    assert "day" in ws.run("apply", "--auto-approve", status=1).err


def test_subtotals_that_differ_from_a_record_by_one_blank_are_loaded_with_a_warning(ws, put):
    put("account,order,amount\nrent,a,12\nrent,b,7\nrent,,19\nfuel,c,5\nfuel,d,6\nfuel,,11\n,,30\n")
    assert "Totals count twice" in init(ws)
    assert len(ws.values("amount")) == 7


def test_a_later_record_that_is_named_like_the_subtotals_is_loaded(ws, put):
    report = "shop,plan,actual\nAldi,50,5\nLidl,20,3\nTotal North,70,8\n{}Spar,11,1\nCoop,4,2\nTotal South,{}\nGap,{}\n"
    put(report.format("", "15,3", "55,5"), "t_1")
    assert "where leaves out the totals" in init(ws)
    put(report.format("Total Wine,9,4\n", "24,7", "46,1"), "t_2")
    ws.apply()
    assert ws.values("shop")[4:] == ["Aldi", "Lidl", "Total Wine", "Spar", "Coop"]


def test_totals_and_the_profit_from_them_are_left_out(ws, put):
    income = "Income,,\nFees,50,5\nSales,20,3\nTotal Income,70,8\n"
    put(f"Results\n\n,plan,actual\n{income}Costs,,\nRent,11,1\nFuel,4,2\nTotal Costs,15,3\nOwner's profit,55,5\n")
    init(ws)
    assert ws.values("label") == ["Fees", "Sales", "Rent", "Fuel"]


def test_a_record_that_is_named_like_the_subtotals_is_kept(ws, put):
    put("shop,n\nAldi,50\nLidl,20\nTotal North,70\nTotal Wine,9\nSpar,4\nTotal South,13\nCoop,3\n")
    assert "Totals count twice" in init(ws)
    assert "Total Wine" in ws.values("shop")


def test_several_totals_at_the_end_are_a_footer(ws, put):
    put("name,unit,clicks\na,USD,41210\nb,USD,1333\nc,USD,7\nTotal: Shown,USD,42550\nTotal: Account,USD,90000\n")
    init(ws)
    assert ws.values("name") == ["a", "b", "c"]


@pytest.mark.parametrize(
    "note", ["(p) : données provisoires", "注）単位未満は四捨五入", "単位未満は四捨五入してある。"]
)
def test_notes_of_other_countries_end_a_table(ws, put, note):
    put(f"area,men,women\nnorth,1,2\nsouth,3,5\n{note},,\n")
    init(ws)
    assert ws.values("area") == ["north", "south"]


def test_a_figure_that_is_repeated_for_each_period_is_named(ws, put):
    put("area,2021,2022,2023,weight\nnorth,1,2,3,40\nsouth,3,5,8,60\n")
    assert '"weight" is repeated in the row of each period' in init(ws)


@pytest.mark.parametrize(
    ("sheet", "text", "count"),
    [
        ("Cover", "People in work by industry\nMarch 2024", 1),
        ("Contents", "Sheet,Subject,Series\nData,Work,2", 1),
        ("Summary", "Sheet,Subject,Sum\nData,Work,11", 2),
        ("Areas", "area\nnorth\nsouth", 2),
    ],
)
def test_a_short_cover_is_no_table_but_a_short_list_is(ws, sheet, text, count):
    ws.write("t.xlsx", as_xlsx({sheet: cells(text), "Data": cells("area,men,women\nnorth,1,2\nsouth,3,5")}), mtime=0)
    init(ws)
    assert len(tables(ws)) == count


def test_details_in_several_columns_are_no_table(ws, put):
    top = "Date:,02/04/2024,Shop,Page:,1\nTime:,10:11:12,Balances,,\n\nTo:,March,,,\n\n"
    put(f"{top}code,name,kind,debit,credit\n20,Plant,a,5,1\n30,Rent,b,7,2\n")
    init(ws)
    assert tables(ws) == [[(20, "Plant", "a", 5, 1), (30, "Rent", "b", 7, 2)]]


def test_the_row_that_names_the_dates_is_the_header_rather_than_the_codes_above_it(ws, put):
    put("Key,RW,RB\nDate,Price of oil in Texas,Price of oil in Europe\n2024-01-02,70,75\n2024-01-03,71,77\n")
    init(ws)
    assert ws.rows("date, price_of_oil_in_texas") == [("2024-01-02", 70), ("2024-01-03", 71)]


def test_a_count_that_is_too_small_to_publish_is_null(ws, put):
    put("school,boys,girls\na,<10,25\nb,31,<10\nc,12,40\nd,15,17\n")
    assert '"<10" in place of a figure loads as NULL' in init(ws)
    assert ws.values("boys") == [None, 31, 12, 15]


def test_small_counts_that_happen_to_add_up_are_kept(ws, put):
    put("item,note,n\na,x,1\nb,y,1\nc,,2\nd,z,1\ne,w,2\nf,,3\n")
    init(ws)
    assert len(ws.rows()) == 6


@pytest.mark.parametrize(("key", "count"), [("-,nil\n..,not known", 1), ("m,men\nw,women", 2)])
def test_a_key_to_the_marks_is_left_out_and_other_words_are_named(ws, key, count):
    sheets = {"Data": cells("area,men,women\nnorth,1,2\nsouth,3,5"), "Key": cells(f"sign,meaning\n{key}")}
    ws.write("t.xlsx", as_xlsx(sheets), mtime=0)
    assert ("If they are notes" in init(ws), len(tables(ws))) == (count == 2, count)


def test_months_stay_columns_beside_other_figures(ws, put):
    put("year,Jan,Feb,Mar,Winter\n2023,1,2,6,3\n2024,3,5,7,5\n")
    init(ws)
    assert ws.rows() == [(2023, 1, 2, 6, 3), (2024, 3, 5, 7, 5)]

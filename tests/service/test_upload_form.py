"""The upload form, in Chromium on the real server."""

import io
import json

import openpyxl
import pytest
from playwright.sync_api import expect

from tests.service.browser import LOWEST_CONTRAST, SpawningWorkspace, cells, fits_a_phone
from tests.service.running import eventually
from tests.service.test_upload import EXAMPLE, listening, zipped

ROWS = "16-05-2020 11:00,1,2\n16-05-2020 11:15,3,4\n16-05-2020 11:30,5,6\n"
CSV = "When,Roof,Floor\n" + ROWS
ALL = [(1, 2), (3, 4), (5, 6)]
NAMESPACES = [f"site{number}" for number in range(60)]


def declare(ws, **mapping):
    """Each test has a namespace of its own. A file that is sent twice would load twice."""
    keys = {name: f"key-{name}" for name in (*NAMESPACES, "private")}
    usual = {"source": "uploads", "target": "there", "schedule": "1d", "on_duplicate": "load"}
    private = {"files": "*/private/*", "columns": {"roof": "float", "floor": {"type": "float", "load": False}}}
    spec = {
        "sources": {"uploads": {"type": "upload", "path": "uploads", "keys": keys, "max_size": 100_000}},
        "targets": {"there": ws.warehouse.spec},
        "mappings": {"private": usual | private, "t": usual | {"files": "*/site*/*"} | mapping},
    }
    ws.write_spec(json.dumps(spec))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    declare(ws := SpawningWorkspace(tmp_path_factory.mktemp("form")))
    with listening(ws) as client:
        client.ws, client.namespaces = ws, iter(NAMESPACES)
        yield client


class Form:
    def __init__(self, page, server):
        self.page, self.ws, self.namespace = page, server.ws, next(server.namespaces)
        self.outcome, self.preview = page.locator("#outcome"), page.locator("#preview")
        page.goto(f"{server.base_url}/upload_data")
        self.fill({"Key": f"key-{self.namespace}", "Time zone": "UTC"})

    def field(self, label):
        return self.page.get_by_label(label)

    def fill(self, values):
        for label, value in values.items():
            self.field(label).fill(value)
            self.field(label).blur()

    def choose(self, content=CSV, name="a.csv", label="Data file"):
        content = content.encode() if isinstance(content, str) else content
        self.field(label).set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})

    def choose_and_look(self, *file):
        self.choose(*file)
        self.preview.locator("table, .notice").first.wait_for()

    def upload(self, says):
        self.page.get_by_role("button", name="Upload", exact=True).click()
        expect(self.outcome).to_contain_text(says, timeout=60_000)

    def rows(self):
        return self.ws.query("SELECT roof, floor FROM t WHERE namespace = ? ORDER BY date", self.namespace)

    def stored(self):
        return list((self.ws.folder / "uploads").glob(f"*/{self.namespace}/*"))


@pytest.fixture(scope="module")
def page(browser):
    page, complaints = browser.new_page(), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
    yield page
    assert complaints == []


@pytest.fixture
def form(page, server):
    return Form(page, server)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, text in sheets.items():
        sheet = book.create_sheet(name)
        for line in text.splitlines():
            sheet.append([int(cell) if cell.isdigit() else cell for cell in line.split(",")])
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def test_a_double_click_loads_the_rows_once(form):
    form.choose_and_look()
    form.page.get_by_role("button", name="Upload", exact=True).dblclick()
    expect(form.outcome).to_contain_text("3 rows loaded", timeout=60_000)
    form.page.get_by_role("button", name="Upload", exact=True).click()
    expect(form.field("Data file")).to_be_focused()
    assert (form.rows(), len(form.stored())) == (ALL, 1)


def test_a_file_without_a_header_loads_all_its_rows(form):
    form.choose_and_look(ROWS)
    expect(form.field("Column names")).to_have_value("date,column_2,column_3")
    form.fill({"Column names": "date,roof,floor"})
    form.upload("3 rows loaded")
    assert form.rows() == ALL


@pytest.mark.parametrize("skipped", ["2", "3", "4", "9"])
def test_rows_of_data_are_never_skipped(form, skipped):
    form.fill({"Rows above the header": skipped, "Column names": "date,roof,floor"})
    form.choose_and_look()
    form.upload("Rows above the header is too high, and would leave out rows of data in the file. Set it to 0.")
    assert form.stored() == []


@pytest.mark.parametrize(
    ("content", "typed", "message", "remedy"),
    [
        (
            CSV,
            {"Column names": "date,roof"},
            'The file has 3 columns, but Column names has 2 names. Add a name for "Floor"',
            {"Column names": "date,roof,floor"},
        ),
        (
            CSV,
            {"Column names": "date,roof,floor,wall"},
            "The file has 3 columns, but Column names has 4 names.",
            {"Column names": "date,roof,floor"},
        ),
        (
            CSV,
            {"Column names": "When,roof,floor"},
            'Column names: give the name "date" to the column that has the times',
            {"Column names": "Date,roof,floor"},
        ),
        (
            "Readings\nWarehouse,2\n\n" + CSV,
            {"Rows above the header": "0", "Column names": "date,roof,floor"},
            "seems to be on row 4, below some titles. Set Rows above the header to 3.",
            {"Rows above the header": "3"},
        ),
        (CSV, {"Time zone": "London"}, 'Time zone: "London" is not a time zone', {"Time zone": "Europe/London"}),
    ],
    ids=["a name short", "a name too many", "no date", "titles", "zone"],
)
def test_a_refusal_says_what_to_change_and_keeps_the_form(form, content, typed, message, remedy):
    form.fill(typed)
    form.choose_and_look(content)
    form.upload(message)
    expect(form.field(next(iter(remedy)))).to_have_attribute("aria-invalid", "true")
    assert form.stored() == []
    form.fill(remedy)
    form.upload("3 rows loaded")
    assert form.rows() == ALL


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "16-05-2020 12:00,<b>skip_rows</b>,1\n", 'Row 5, column "roof": "<b>skip_rows</b>" is not a number.'),
        (CSV + "noon,1,1\n", '"noon" is not a date or a time. Write times like'),
        (CSV.replace("16-05", "06-05"), "with Order of dates set to Day first or Month first."),
        (CSV.replace("Roof", "Roof °C").encode("cp1252"), 'Save the file as "CSV UTF-8"'),
        ("When,Roof,Floor\n", "The file has no rows of data."),
        (CSV + ROWS * 2000, "larger than the limit of 100 kB"),
    ],
    ids=["number", "time", "order", "encoding", "empty", "large"],
)
def test_a_bad_file_is_refused_in_plain_words_and_not_kept(form, content, message):
    form.fill({"Column names": "date,roof,floor", "Namespace": form.namespace})
    form.choose_and_look(content)
    form.upload(message)
    assert form.stored() == []


def test_one_of_two_sheets_is_chosen(form):
    form.fill({"Column names": "date,roof,floor"})
    form.choose_and_look(workbook(Notes="Read by,Ann", March=CSV), "a.xlsx")
    form.upload('The workbook has several sheets: "Notes", "March". Set Sheet to the one to load.')
    form.field("Sheet").select_option("March")
    expect(form.preview).to_contain_text("16-05-2020 11:30")
    form.upload("3 rows loaded")
    assert form.rows() == ALL


@pytest.mark.parametrize(
    ("content", "name"),
    [(CSV, "March readings (1).csv"), (zipped({"March.csv": CSV, "notes.txt": "x"}), "a.zip")],
    ids=["name", "zip"],
)
def test_files_and_fields_are_taken_as_people_give_them(form, content, name):
    typed = {"Key": f"key-{form.namespace}", "Namespace": form.namespace, "Time zone": "UTC"}
    form.fill({label: f"{value} " for label, value in (typed | {"Column names": "Date, roof, floor"}).items()})
    form.choose_and_look(content, name)
    form.upload("3 rows loaded")
    assert (form.rows(), [file.name for file in form.stored()]) == (ALL, [name])


def test_the_first_rows_are_shown_and_fill_in_the_form_but_are_not_stored(form, server):
    before = server.ws.files("uploads")
    form.choose_and_look(EXAMPLE)
    assert cells(form.page, "#preview .data td")[:3] == ["16-05-2020 11:00", "45.72", "22.78"]
    filled = [form.field(label).input_value() for label in ("Column names", "Rows above the header", "Namespace")]
    assert filled == ["date,roof_temperature,floor_temperature", "5", form.namespace]
    expect(form.preview.locator(".notice")).to_have_count(0)
    form.choose_and_look("When,Wall,Door\n,°C,\n" + ROWS)
    expect(form.field("Column names")).to_have_value("date,wall,door")
    form.choose_and_look("Note;Röof;Time;Floor\nok;1;2020-05-16;2\n")
    expect(form.field("Column names")).to_have_value("roof,date,floor")
    expect(form.preview).to_contain_text("A (left out)")
    assert server.ws.files("uploads") == before
    form.upload("1 row loaded")
    assert form.rows() == [(1, 2)]


def test_the_first_rows_need_the_key_and_keep_private_columns_out(form):
    form.fill({"Key": "wrong"})
    form.choose_and_look()
    expect(form.preview).to_have_text("The key is not valid for this namespace.")
    form.fill({"Key": "key-private"})
    expect(form.field("Column names")).to_have_value("date,roof,floor")
    assert cells(form.page, "#preview tbody td") == ["When", "Roof", "Floor", *["(withheld)"] * 9]


def test_the_required_fields_are_marked_and_an_info_file_fills_them(form):
    marked = form.page.locator("label:has-text('required') + input:required")
    assert marked.count() == form.page.locator(":required").count() == 5
    form.fill({"Time zone": ""})
    form.page.get_by_text("More settings").click()
    form.choose(json.dumps({"timezone": "UTC", "columns_to_metrics": "date,floor,roof"}), "i.json", "Settings file")
    form.choose_and_look()
    expect(form.field("Time zone")).to_be_disabled()
    form.upload("3 rows loaded")
    assert form.rows() == [(floor, roof) for roof, floor in ALL]


def test_a_check_loads_nothing_and_keeps_the_file_in_the_form(form):
    form.choose_and_look()
    form.field("Only check").check()
    form.upload("3 rows would be loaded")
    form.field("Only check").uncheck()
    form.upload("Upload complete")
    assert form.rows() == ALL


def test_without_scripts_a_refusal_keeps_the_fields(browser, server):
    form = Form(browser.new_page(java_script_enabled=False), server)
    form.fill({"Namespace": form.namespace, "Column names": "date,roof"})
    form.choose()
    form.upload("Column names has 2 names")
    assert [form.field(label).input_value() for label in ("Column names", "Time zone", "Key")] == [
        "date,roof",
        "UTC",
        "",
    ]
    form.fill({"Key": f"key-{form.namespace}", "Column names": "date,roof,floor"})
    form.choose()
    form.upload("3 rows loaded")


def test_the_form_is_legible_and_fits_a_phone(form):
    form.choose_and_look(",".join(["When", *(f"Sensor {n}" for n in range(20))]) + "\n2020-05-16" + ",1" * 20)
    form.fill({"Column names": "date,roof"})
    form.upload("Not uploaded")
    for scheme in ("dark", "light"):
        form.page.emulate_media(color_scheme=scheme)
        assert form.page.evaluate(LOWEST_CONTRAST) >= 4.5
    assert fits_a_phone(form.page)


def test_a_failed_upload_stays_out_once_another_has_taken_its_place(form, server, browser):
    """The form refuses a bad file outright, so the one that fails comes from a program."""
    bad = CSV.replace(",1,", ",100,") + "16-05-2020 12:00,warm,1\n"
    fields = {"key": f"key-{form.namespace}", "parent_metric_namespace": form.namespace, "timezone": "UTC"}
    reply = server.offer(bad, fields=fields, columns_to_metrics="date,roof,floor").json()
    eventually(lambda: server.get("/healthz").json()["mappings"]["t"] == "failing")
    live = browser.new_page()
    live.goto(f"{server.base_url}/?mapping=t")
    expect(live.locator("#verdict")).to_contain_text("t is failing.", timeout=60_000)
    form.choose_and_look(bad)
    form.upload("is not a number")
    form.choose_and_look(CSV, "corrected.csv")
    form.upload("3 rows loaded")
    eventually(lambda: server.get("/healthz").json()["status"] == "ok")
    expect(live.locator("#verdict")).to_contain_text("t is in step.", timeout=60_000)
    live.close()

    declare(server.ws, on_bad_row="reject")
    server.ws.apply("--lock-timeout", "1m")
    assert (form.rows(), server.status(reply)["status"]) == (ALL, "failed")

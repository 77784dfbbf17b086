"""What a cell's text looks like, whatever stands around it."""

import re
from decimal import Decimal
from enum import IntEnum, auto
from functools import lru_cache

from reconciler.columns.months import months_named
from reconciler.columns.time_formats import compile_format
from reconciler.model import NULL_WORDS, TOTAL_WORDS


class Kind(IntEnum):
    BLANK = auto()
    TEXT = auto()
    MARK = auto()
    """It stands where a value is missing or withheld."""
    NUMBER = auto()
    YEAR = auto()
    """A number that may as well be a period, such as 2024 or 202401."""
    PERIOD = auto()
    """A date, a month, a quarter or the like."""
    CODE = auto()
    """Any other value that is not words, such as a time of day, a range or a boolean."""


VALUES = (Kind.NUMBER, Kind.YEAR, Kind.PERIOD, Kind.CODE)
PERIODS = (Kind.YEAR, Kind.PERIOD)

FOOTNOTE_MARKS = (
    r"\s*\[[^\]]{1,20}\]",
    r"\s*\([A-Za-z0-9]\)",
    r"\s*[*†‡]+\s*",
    r"[¹²³⁴⁵⁶⁷⁸⁹⁰]+",
    r" [bdefpru]{1,2}$",
)
"""The ways in which a figure refers to a note. The letters are the usual flags, such as p for provisional."""
_FOOTNOTE = re.compile("|".join(FOOTNOTE_MARKS))
_ALL_NINES = str.maketrans("012345678", "9" * 9)
_CURRENCY = "EUR|USD|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN"
_SIGN = rf"(?:[A-Z]{{0,2}}[$€£¥₹]|{_CURRENCY})"
_NUMBER = re.compile(
    rf"[-+−(]?{_SIGN}? ?[-+(]?(?:(?:9+|9{{1,3}}(?:[ ,.'’\xa0\u202f]9{{2,3}})*[ ,.'’\xa0\u202f]999)(?:[.,]9*)?|[.,]9+)"
    rf"(?:[eE][-+]?9+)?\s?(?:[%$€£¥]|[CD]R|{_CURRENCY})?[-)]?"
)
_THOUSANDS = re.compile(r"[(\[]?(?:[$€£¥]['’ ]?|['’])000[)\]]?")
_CODE = re.compile(r"[-+(<>]? ?9[9\s.,:/TZ+–-]*(?:[AP]M)?|true|false|[9A-F]{8}(?:-[9A-F]+){4}", re.IGNORECASE)
_DATE = re.compile(r"(?:99?([-/.])99?\1(?:9999|99)|9999([-/.])99?\2+99?)\.?(?:[ T,].*9:99.*)?")
_YEAR = re.compile(r"1[89]\d\d|20\d\d|2100|(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])?")
_PART = r"(?:[QTHS][1-4]|[1-4][QH]|Half ?[12]|(?:M|W|KW|CW|Wk|Week|Quarter|Qtr) ?\d\d?)"
_CENTURY = r"(?:1[89]|20)\d\d"
_PERIOD = re.compile(
    rf"(?:FY|CY) ?'?\d\d(?:\d\d)?(?:[-/–]\d{{2,4}})?|{_CENTURY}(?: ?[-/–] ?| to )(?:\d\d|{_CENTURY})|\d\d?/{_CENTURY}"
    rf"|{_PART}(?:[-/ ']*(?:FY)?(?:\d\d|{_CENTURY}))?|{_CENTURY}[-/ :]*{_PART}|{_CENTURY} ?(?:[AEFBPR]|年)"
    rf"|{_CENTURY} \[YR\d+\]|(?:{_CENTURY}年)?\d\d?月",
    re.IGNORECASE,
)
_WITH_MONTH = re.compile(r"(?:\d{1,4}[-/. ]*)?([^\W\d_]{3,12})\.?(?:[-/ ']*\d{1,4})?(?:[ ,]+[\d:]+(?: ?[AP]M)?)?")
_MONTHS = re.compile(rf"([^\W\d_]{{3,12}})(?: ?[-–] ?| to )([^\W\d_]{{3,12}}) {_CENTURY}")
_MARK = re.compile(
    r"[-–—−.…:*#†‡~_/?·•x ]{1,5}|[\[(][a-z]{1,3}[\])]|\[\d\d?\]|n[./]? ?[adps]\.?|#[a-z/0]+[!?]?|: [a-z]{1,2}",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"[(\[].*[)\]]|.{0,12}[%‰$€£¥°].{0,12}|(?:in )?(?:['’]?000['’]?s?|thousands?|[mb]illions?)\b.{0,15}"
    r"|no\.?|number|count|units?|per ?cent(?:age)?|index|ratio|days|hours|years|tonnes|tons|persons"
    r"|(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?"
    rf"|volts|watts|met(?:er|re)s|{_CURRENCY}"
    r"|[kmcµnhgd]?(?:g|m[23²³]?|l|s|wh?|v|a|pa|hz|j)|t|h|min|pcs|ppm|\d+[sdn]|deg ?[cf]?|\w{1,4}/\w{1,4}",
    re.IGNORECASE,
)
_TOTAL = "|".join((*TOTAL_WORDS, "sub-total"))
_NAMES_TOTAL = re.compile(rf"(?:{_TOTAL})\b|.*\W(?:sub)?totals?\W*$", re.IGNORECASE)
_TIME = re.compile(r"(?:date|datetime|time|time.period|period|year|quarter|month)s?", re.IGNORECASE)
_NOTE = re.compile(
    r"[*#†‡]+\s|[*=_-]{3}|```|©|\(c\) |[(\[]\w[)\]][ :]+\w|https?://|※|[(（]?(?:注|資料|出典)\d?[)）:： ]"
    r"|(?:(?:foot)?notes?|sources?|quelle|hinweis|fuente|fonte|end of|generated|exported|printed)\b.*[: ]"
    r"|(?:foot)?notes$",
    re.IGNORECASE,
)


def kind_of(text: str) -> Kind:
    if not text:
        return Kind.BLANK
    if "000" in text[:6] and _THOUSANDS.fullmatch(text):
        return Kind.TEXT
    if text.isdecimal():
        return Kind.YEAR if _YEAR.fullmatch(text) else Kind.NUMBER
    if len(text) > 40 and not is_rule(text):
        return Kind.TEXT
    return _kind_of_shape(text.translate(_ALL_NINES)) or _kind_of_words(text)


@lru_cache(maxsize=4096)
def _kind_of_shape(shape: str) -> Kind | None:
    return Kind.PERIOD if _DATE.fullmatch(shape) else Kind.NUMBER if _NUMBER.fullmatch(shape) else None


@lru_cache(maxsize=4096)
def _kind_of_words(text: str) -> Kind:
    if text in NULL_WORDS or is_rule(text) or _MARK.fullmatch(text):
        return Kind.MARK
    month = _WITH_MONTH.fullmatch(text)
    if _PERIOD.fullmatch(text) or (month and months_named(month[1])) or compile_format("iso").parts(text):
        return Kind.PERIOD
    if (months := _MONTHS.fullmatch(text)) and all(map(months_named, months.groups())):
        return Kind.PERIOD
    if _CODE.fullmatch(text.translate(_ALL_NINES)):
        return Kind.CODE
    bare = _FOOTNOTE.sub("", text).strip()
    return kind if bare != text and (kind := kind_of(bare)) in VALUES else Kind.TEXT


def footnote_marks_in(text: str) -> list[str]:
    """Which of `FOOTNOTE_MARKS` have to be taken out to leave a number or a period."""
    if not _FOOTNOTE.search(text) or kind_of(_FOOTNOTE.sub("", text).strip()) not in VALUES:
        return []
    return [mark for mark in FOOTNOTE_MARKS if re.search(mark, text)]


def number_in(text: str) -> Decimal | None:
    """For the sums that tell a total from a record. A load reads numbers by their column's settings."""
    digits = re.sub(r"^\((.+)\)$", r"-\1", re.sub(r"[,\s$€£%]", "", text))
    return Decimal(digits) if re.fullmatch(r"-?[0-9]{1,20}(\.[0-9]+)?", digits) else None


def is_rule(text: str) -> bool:
    """Whether it is a line drawn with characters."""
    return len(text) > 2 and not text.strip("-=_")


def is_unit(text: str) -> bool:
    """A weekday counts too, as it says no more under a date than a unit does under a name."""
    return bool(_UNIT.fullmatch(text))


def names_total(text: str) -> bool:
    return bool(_NAMES_TOTAL.match(text))


def names_time(text: str) -> bool:
    return bool(_TIME.fullmatch(text))


def starts_note(text: str) -> bool:
    return bool(_NOTE.match(text))


def is_prose(text: str) -> bool:
    """Chinese and Japanese have no spaces to count words by."""
    return len(text.split()) > 7 or text.endswith("。")

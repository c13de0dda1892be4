"""What one cell of text could be, and its value once that is decided.

A cell's *form* is a set of the bits below. A column's type follows from the union of its cells' forms, so it does not
depend on how the rows are cut into blocks.
"""

import functools
import re
from datetime import datetime, timedelta

from octoflow.formats.chunks import EXACT_IN_FLOAT

BLANK, MARKER, NAN = 1 << 0, 1 << 1, 1 << 2  # MARKER is NA and its like
BOOL = 1 << 3

PLAIN = 1 << 4  # surely a number
DOUBTFUL = 1 << 5  # a number if others in its column are: (12), 12-, 1 234
LONG = 1 << 6  # a whole number that an int holds, and a float would round
HUGE = 1 << 7  # one that only a float holds
FRACTION = 1 << 8  # 1e3 or inf, which no decimal mark gives away
POINT, COMMA = 1 << 9, 1 << 10  # the decimal mark
POINT_OR_GROUP, COMMA_OR_GROUP = 1 << 11, 1 << 12  # 1.234 and 1,234
POINT_GROUPS, COMMA_GROUPS = 1 << 13, 1 << 14  # 1.234.567 and 1,234,567

ISO, SPELLED = 1 << 15, 1 << 16  # a date, written as ISO 8601 has it or otherwise
DAY_FIRST, MONTH_FIRST, EITHER_FIRST = 1 << 17, 1 << 18, 1 << 19
SHORT_YEAR = 1 << 20
CLOCK = 1 << 21
NANOSECONDS = 1 << 22

IDENTIFIER = 1 << 23  # digits that a number would spoil: 007, +4930123456, or too many
CODE = 1 << 24  # 12a, C-501
TEXT = 1 << 25
WORDED = 1 << 26  # with a number's form: text, unless a number is asked for. $12, or "12" in JSON

GAPS = BLANK | MARKER | NAN
NUMBERS = ISO - PLAIN
DATES = IDENTIFIER - ISO
WORDS = IDENTIFIER | CODE | TEXT | WORDED

MARKERS = frozenset(("NA", "N/A", "n/a", "na", "#N/A", "<NA>", "null", "NULL", "None", "none", "NaT", "-", "–", "—"))
NANS = frozenset(("NaN", "nan", "NAN", "-nan"))

_LONGEST = 400  # characters in a number or a date
_TYPED_DIGITS = str.maketrans("０１２３４５６７８９．，－＋−–\xa0\u202f\u2009’", "0123456789.,-+--''''")
_EXPONENT = r"(?P<exponent>[eE][+-]?[0-9]+)?"
_STYLES = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?[0-9])(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<group>[{other}' ])[0-9]{{3}}"
        rf"(?:(?P=group)[0-9]{{3}})*)(?P<fraction>\{mark}[0-9]{least})?{_EXPONENT}"
    )
    for mark, other, least in ((".", ",", "*"), (",", ".", "+"))
}
_UNGROUPED = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_CURRENCY = re.compile(r"[ ']?[$€£¥₹][ ']?")
_INFINITY = re.compile(r"[+-]?inf(?:inity)?", re.IGNORECASE)
_PADDED = re.compile(r"\+?0[0-9]|\+[0-9]{7,}$")
_CODE = re.compile(r"(?=.*[0-9])[A-Za-z0-9][A-Za-z0-9_/-]*")

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


def form_of(cell: str) -> int:
    text = cell.strip()
    if not text or text in MARKERS:
        return MARKER if cell else BLANK
    if text in NANS:
        return NAN
    if len(text) > _LONGEST:
        return IDENTIFIER if text.isdecimal() else TEXT
    if text.lower() in ("true", "false"):
        return BOOL
    if known := number_form(text) or date_form(text):
        return known | (WORDED if _CURRENCY.search(text) else 0)
    return CODE if _CODE.fullmatch(text) else TEXT


# Numbers


def _signed(text: str) -> tuple[str, bool]:
    """In ASCII with its sign in front, and whether it was written as accountants do."""
    text = text.strip() if text.isascii() else text.strip().translate(_TYPED_DIGITS)
    text = _CURRENCY.sub("", text, count=1)
    if text[:1] == "(" and text[-1] == ")":
        return "-" + text[1:-1], True
    return ("-" + text[:-1], True) if text[-1:] == "-" else (text, False)


def number_form(cell: str) -> int:
    text, is_accounting = _signed(cell)
    by_point = _STYLES["."].fullmatch(text)
    by_comma = _STYLES[","].fullmatch(text) if "," in text or "." in text else None
    number = by_point or by_comma
    if not number:
        return PLAIN | FRACTION if _INFINITY.fullmatch(text) else 0
    if _PADDED.match(text):
        return IDENTIFIER
    if by_point and by_comma:
        return PLAIN | (POINT_OR_GROUP if "." in text else COMMA_OR_GROUP)
    if number["fraction"]:
        return PLAIN | (POINT if by_point else COMMA)
    if number["exponent"]:
        return PLAIN | FRACTION
    form = DOUBTFUL if is_accounting or number["group"] == " " else PLAIN
    form |= {",": COMMA_GROUPS, ".": POINT_GROUPS}.get(number["group"], 0)
    return form if len(text) < 16 else _long_form(form, int(text.translate(_UNGROUPED["." if by_point else ","])))


def _long_form(form: int, value: int) -> int:
    if abs(value) <= EXACT_IN_FLOAT:
        return form
    if -(2**63) <= value < 2**63:
        return form | LONG
    # A large float, printed in full, is its shortest digits and then zeros.
    digits = str(abs(value))
    shortest = repr(float(digits)).partition("e")[0].replace(".", "")
    return form | HUGE if digits.rstrip("0") == shortest else IDENTIFIER


def float_in(cell: str, decimal: str) -> float:
    return float(_digits(cell, decimal))


def int_in(cell: str, decimal: str) -> int:
    whole, _, fraction = _digits(cell, decimal).partition(".")
    if fraction.strip("0") or not -(2**63) <= int(whole) < 2**63:
        raise ValueError(cell)
    return int(whole)


def _digits(cell: str, decimal: str) -> str:
    text = _signed(cell)[0]
    if not _STYLES[decimal].fullmatch(text) and not _INFINITY.fullmatch(text):
        raise ValueError(cell)
    return text.translate(_UNGROUPED[decimal])


# Dates


@functools.cache
def _date_patterns() -> list[re.Pattern[str]]:
    clock = (
        r"(?:(?:T|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d{1,9}))?)?)?"
        r"(?:[ \u202f]?(?P<half>[AaPp])[Mm])? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?[0-5]\d)?)?)?"
    )
    days = (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<first>\d\d?)(?P<mark>[-/])(?P<next>\d\d?)(?P=mark)(?P<year>\d{4}|(?<=/)\d\d)",
        r"(?P<first>\d\d)\.(?P<next>\d\d)\.(?P<year>\d\d)",
        r"(?P<day>\d\d?)\.?[ -](?P<name>[A-Za-z]{3,9})\.?[ -](?P<year>\d{4}|\d\d)",
        r"(?P<name>[A-Za-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
    return [re.compile(day + clock, re.ASCII) for day in days]


def _date_fields(text: str) -> dict[str, str] | None:
    if len(text) < 6 or not (text[0].isdigit() or text[-1].isdigit() or ":" in text):
        return None
    return next((found.groupdict("") for pattern in _date_patterns() if (found := pattern.fullmatch(text))), None)


def date_form(text: str) -> int:
    """0 if it is no date."""
    fields = _date_fields(text)
    if not fields:
        return 0
    by_day = _moment(fields, "dmy")
    by_month = _moment(fields, "mdy") if "first" in fields else by_day
    if by_day is None and by_month is None:
        return 0
    form = ISO if text[4] == "-" == text[7:8] and text[8:10].isdigit() else SPELLED
    if by_day != by_month:
        form |= DAY_FIRST if by_month is None else MONTH_FIRST if by_day is None else EITHER_FIRST
    form |= SHORT_YEAR if "first" in fields and len(fields["year"]) == 2 else 0
    return form | (CLOCK if fields["hour"] else 0) | (NANOSECONDS if fields["part"][6:].strip("0") else 0)


def moment_in(cell: str, order: str) -> int:
    """Microseconds since 1970, in UTC."""
    fields = _date_fields(cell.strip())
    moment = _moment(fields, order) if fields else None
    if moment is None:
        raise ValueError(cell)
    return moment


def _moment(fields: dict[str, str], order: str) -> int | None:
    if "first" in fields:
        day, month = (int(fields[name]) for name in (("first", "next") if order == "dmy" else ("next", "first")))
    else:
        day = int(fields["day"])
        month = _MONTH_NUMBERS.get(fields["name"].lower(), 0) if "name" in fields else int(fields["month"])
    year, hour, zone = int(fields["year"]), int(fields["hour"] or 0), fields["zone"].replace(":", "")
    if len(fields["year"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    if fields["half"]:
        hour = hour % 12 + (12 if fields["half"] in "Pp" else 0) if hour <= 12 else -1
    offset = int(zone[0] + "1") * (int(zone[1:3]) * 60 + int(zone[3:] or 0)) if zone[1:3].isdigit() else 0
    rest = int(fields["minute"] or 0), int(fields["second"] or 0), int(fields["part"][:6].ljust(6, "0"))
    try:
        return (datetime(year, month, day, hour, *rest) - _EPOCH) // _MICROSECOND - offset * 60_000_000
    except ValueError:
        return None


def moment_text(microseconds: int, kind: str) -> str:
    """As ISO 8601 has it, with a fraction of a second only where there is one."""
    moment = _EPOCH + microseconds * _MICROSECOND
    return moment.date().isoformat() if kind == "date" else moment.isoformat(" ")

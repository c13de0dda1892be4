"""How each column of a text file is read, given the forms of the cells seen so far. Nothing here is a guess."""

from __future__ import annotations

from collections.abc import Sequence

from octoflow.formats import cells as form
from octoflow.formats.options import Options

_FAMILIES = {"number": form.NUMBERS, "date": form.DATES, "bool": form.BOOL}
_FAMILY_OF_TYPE = {"int": "number", "float": "number", "date": "date", "time": "date", "bool": "bool"}
_NOUNS = {"number": "a number", "date": "a date", "bool": "true or false"}
_POINT_STYLE, _COMMA_STYLE = form.POINT | form.COMMA_GROUPS, form.COMMA | form.POINT_GROUPS
_DECIMALS = {".": form.POINT | form.POINT_OR_GROUP, ",": form.COMMA | form.COMMA_OR_GROUP}
_NOT_WHOLE = form.FRACTION | _DECIMALS["."] | _DECIMALS[","]


class Reading:
    """`style` is a number's decimal mark or a date's order. A `doubt` is the error to give if no later row settles it.

    Text that `is_final` stays text whatever follows, so its cells need not be looked at.
    """

    def __init__(self, kind: str, style: str = "", is_final: bool = False, doubt: str = "") -> None:
        self.kind = kind
        self.style = style
        self.is_final = is_final
        self.doubt = doubt

    def agrees_with(self, other: Reading) -> bool:
        return (self.kind, self.style, bool(self.doubt)) == (other.kind, other.style, bool(other.doubt))


def family_of(seen: int) -> str | None:
    """The one family, if there is one, of all these forms but the gaps."""
    filled = seen & ~form.GAPS
    return next((name for name, forms in _FAMILIES.items() if filled and not filled & ~forms), None)


def quoted(cell: str) -> str:
    shown = cell if len(cell) <= 40 else cell[:37] + "..."
    return '"' + "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in shown) + '"'


class Evidence:
    """What is known of one column: the union of its forms, and the first cell that had each."""

    def __init__(self, name: str, declared: str | None) -> None:
        self.name = name
        self.declared = declared
        self.family = _FAMILY_OF_TYPE.get(declared or "")  # if it has one, a cell of another is an error
        self.seen = 0
        self._examples: list[tuple[int, int, str]] = []

    def add(self, forms: int, line: int, cell: str) -> None:
        if forms & ~self.seen:
            self._examples.append((forms, line, cell))
            self.seen |= forms

    def expect(self, sample: Sequence[int], is_alone: bool) -> None:
        """A column that starts with hardly anything but numbers is not made text by a slip. Likewise dates."""
        filled = [forms for forms in sample if not forms & form.GAPS]
        for name, own in _FAMILIES.items():
            strays = [forms for forms in filled if forms & ~own]
            are_codes = name == "number" and not self.seen & (_NOT_WHOLE | form.TEXT | form.WORDED)
            if is_alone:
                is_usual = bool(filled) and 2 * len(strays) <= len(filled)
            else:
                is_usual = len(filled) - len(strays) >= 3 and len(strays) <= max(len(filled) // 50, 1)
            if is_usual and not self.declared and not (strays and are_codes):
                self.family = name

    def cite(self, forms: int) -> str:
        line, cell = next((line, cell) for own, line, cell in self._examples if own & forms)
        return f"line {line}: {quoted(cell)} in column {quoted(self.name)}"

    def as_text(self) -> str:
        return f'types={{{quoted(self.name)}: "text"}}'


class Judge:
    """Decides for all the columns of a file, since one may show how the file writes its numbers or dates.

    A lone column `prefers_floats` to ints, and so does a pipe, whose later rows may have fractions.
    With `keeps_text`, only numbers and dates that are not ISO 8601 have to be understood.
    """

    def __init__(self, options: Options, separator: str, prefers_floats: bool, keeps_text: bool) -> None:
        self._options = options
        self._separator = separator
        self._prefers_floats = prefers_floats
        self._keeps_text = keeps_text
        self._everywhere = 0

    def decide(self, columns: list[Evidence]) -> list[Reading]:
        self._everywhere = 0
        for column in columns:
            if family_of(column.seen) and column.declared != "text":
                self._everywhere |= column.seen
        return [self._reading(column) for column in columns]

    def _reading(self, column: Evidence) -> Reading:
        seen, family = column.seen, column.family or family_of(column.seen)
        are_identifiers = seen & form.IDENTIFIER and family == "number" and not seen & _NOT_WHOLE
        if column.declared == "text" or (are_identifiers and not column.declared):
            return Reading("text", is_final=True)
        if family is None:
            if seen & ~form.GAPS:
                return Reading("text", is_final=True)
            if self._prefers_floats or (seen & form.NAN and not seen & form.MARKER):
                return Reading("float", self._options.decimal or ".")
            return Reading("text" if seen & form.MARKER else "null")
        strays = seen & ~form.GAPS & ~_FAMILIES[family]
        if column.declared and family == "number":
            strays &= ~(form.IDENTIFIER | form.WORDED)
        if self._keeps_text and not column.declared and family != "number" and not seen & form.SPELLED:
            return Reading("bool" if family == "bool" and not strays else "text")
        if strays:
            advice = "" if column.declared else f"; correct it, list it in missing=[...], or give {column.as_text()}"
            raise ValueError(f"{column.cite(strays)} is not {_NOUNS[family]}{advice}")
        if family == "bool":
            return Reading("bool")
        return self._numbers(column) if family == "number" else self._dates(column)

    def _numbers(self, column: Evidence) -> Reading:
        seen = column.seen
        if not column.declared and not self._options.decimal and self._may_be_words(seen):
            return Reading("text")
        mark = self._options.decimal or self._decimal_mark(seen)
        if mark is None:
            where = column.cite(form.POINT_OR_GROUP | form.COMMA_OR_GROUP)
            problem = 'has a mark that may be for decimals or for thousands; give decimal="." or decimal=","'
            return Reading("text", doubt=f"{where} {problem}")
        if contrary := seen & (_COMMA_STYLE if mark == "." else _POINT_STYLE):
            problem = f'does not have the decimal mark "{mark}" of the others; correct it, or give {column.as_text()}'
            raise ValueError(f"{column.cite(contrary)} {problem}")
        if column.declared:
            return Reading(column.declared, mark)
        if seen & (form.FRACTION | _DECIMALS[mark]):
            return Reading("float", mark)
        if seen & form.HUGE:
            return Reading("text")
        is_float = (self._prefers_floats or seen & form.NAN) and not seen & form.LONG
        return Reading("float" if is_float else "int", mark)

    def _may_be_words(self, seen: int) -> bool:
        """Telephone numbers; and where commas part the cells, lists such as 1,2 and addresses such as 10.200.100."""
        if not seen & form.PLAIN:
            return True
        if self._separator != "," or not seen & _COMMA_STYLE or seen & _POINT_STYLE:
            return False
        return bool(self._everywhere & form.POINT or not self._everywhere & form.COMMA)

    def _decimal_mark(self, seen: int) -> str | None:
        if seen & (_POINT_STYLE | _COMMA_STYLE):
            return "." if seen & _POINT_STYLE else ","
        has_points, has_commas = self._everywhere & _POINT_STYLE, self._everywhere & form.COMMA
        if seen & form.COMMA_OR_GROUP:
            if has_commas and not has_points:
                return ","
            return "." if has_points and not has_commas and self._separator != ";" else None
        if seen & form.POINT_OR_GROUP and self._separator != ",":
            return None if has_commas or (self._separator == ";" and not has_points) else "."
        return "."

    def _dates(self, column: Evidence) -> Reading:
        seen, orders = column.seen, form.DAY_FIRST | form.MONTH_FIRST
        if seen & form.NANOSECONDS and not column.declared:
            return Reading("text", is_final=True)  # a time holds only microseconds
        order = self._options.dates
        if order is None:
            advice = f'give dates="dmy" or dates="mdy", or {column.as_text()}'
            shown = seen & orders or self._everywhere & orders
            if seen & form.SHORT_YEAR:
                raise ValueError(f"{column.cite(form.SHORT_YEAR)} does not show which part is the year; {advice}")
            if seen & orders == orders:
                where = f"{column.cite(form.DAY_FIRST)} has the day first, but {column.cite(form.MONTH_FIRST)}"
                raise ValueError(f"{where} has the month first; correct one, or give {column.as_text()}")
            if seen & form.EITHER_FIRST and shown in (0, orders):
                problem = f"may have the day or the month first; {advice}"
                return Reading("text", doubt=f"{column.cite(form.EITHER_FIRST)} {problem}")
            order = "mdy" if shown == form.MONTH_FIRST and seen & (orders | form.EITHER_FIRST) else "dmy"
        return Reading(column.declared or ("time" if seen & form.CLOCK else "date"), order)

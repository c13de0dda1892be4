"""Text as a terminal shows it."""

import unicodedata

from octoflow.services import strings

_ELLIPSIS = "..."


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.category(letter) in ("Mn", "Me") else 2 if unicodedata.east_asian_width(letter) in "WF" else 1
        for letter in text
    )


def shown(text: str, widest: int) -> str:
    """Clipped, and with control characters as escapes."""
    start = text[: 4 * widest]
    escaped = "".join(letter if letter.isprintable() else letter.encode("unicode_escape").decode() for letter in start)
    if len(start) == len(text) and _width(escaped) <= widest:
        return escaped
    while _width(escaped) > widest - len(_ELLIPSIS):
        escaped = escaped[:-1]
    return escaped + _ELLIPSIS


def printable(texts: list[object], widest: int) -> list[object]:
    """The texts as they are shown, and then their widths."""
    cells = [shown(text, widest) for text in strings(texts)]
    return [cells, [_width(cell) for cell in cells]]


def significant(number: float, digits: int) -> str:
    return f"{number:.{digits}g}"

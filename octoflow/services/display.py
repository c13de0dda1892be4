"""Text as a terminal shows it."""

import unicodedata

from octoflow.services import strings

_ELLIPSIS = "..."


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.category(letter) in ("Mn", "Me") else 2 if unicodedata.east_asian_width(letter) in "WF" else 1
        for letter in text
    )


def _shown(text: str, widest: int) -> str:
    start = text[: 4 * widest]
    shown = "".join(letter if letter.isprintable() else letter.encode("unicode_escape").decode() for letter in start)
    if len(start) == len(text) and _width(shown) <= widest:
        return shown
    while _width(shown) > widest - len(_ELLIPSIS):
        shown = shown[:-1]
    return shown + _ELLIPSIS


def printable(texts: list[object], widest: int) -> list[object]:
    """The texts, clipped and with control characters as escapes; and then their widths."""
    shown = [_shown(text, widest) for text in strings(texts)]
    return [shown, [_width(text) for text in shown]]


def significant(number: float, digits: int) -> str:
    return f"{number:.{digits}g}"

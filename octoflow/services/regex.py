"""Regular expressions in Python's dialect. A group that took no part in a match gives ""."""

import functools
import re
import warnings


@functools.lru_cache(maxsize=512)
def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(pattern)
    except re.error as error:
        raise ValueError(f'invalid pattern "{pattern}": {error}') from None


def regex_match(text: str, pattern: str) -> bool:
    return _compiled(pattern).search(text) is not None


def regex_find(text: str, pattern: str) -> str:
    match = _compiled(pattern).search(text)
    return match[0] if match else ""


def regex_find_all(text: str, pattern: str) -> list[str]:
    return [match[0] for match in _compiled(pattern).finditer(text)]


def regex_split(text: str, pattern: str) -> list[str]:
    return [piece or "" for piece in _compiled(pattern).split(text)]


def regex_replace(text: str, pattern: str, replacement: str) -> str:
    return _compiled(pattern).sub(replacement.replace("\\", "\\\\"), text)


def capture_groups(text: str, pattern: str) -> list[str]:
    match = _compiled(pattern).search(text)
    return list(match.groups("")) if match else []

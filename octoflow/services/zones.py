"""What stdlib/dates.flow needs of zoneinfo and datetime: offsets, and text. The calendar's arithmetic is its own."""

import math
import os
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from bootstrap.errors import FlowFault
from octoflow.services import strings

_DAY = 86400
_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
_FIRST, _LAST = -62135596800 + _DAY, 253402300799 - _DAY  # so that every zone is within the years 1 to 9999


@lru_cache(1024)
def _zone(name: str) -> tzinfo:
    try:
        if name == "UTC":
            return UTC
        if name.startswith(("+", "-")):
            return timezone(datetime.strptime(name, "%z").utcoffset() or timedelta())
        if name != "local":
            return zoneinfo.ZoneInfo(name)
        if chosen := os.environ.get("TZ", "").removeprefix(":"):
            return zoneinfo.ZoneInfo(chosen)
        with open("/etc/localtime", "rb") as file:
            return zoneinfo.ZoneInfo.from_file(file)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        from difflib import get_close_matches

        known = {spelling.lower(): each for each in zone_names() for spelling in (each.rpartition("/")[2], each)}
        hint = "".join(f'; did you mean "{known[near]}"?' for near in get_close_matches(name.lower(), known, 1, 0.8))
        raise FlowFault(f'there is no time zone "{name[:100]}"{hint}') from None


def zone_names() -> list[str]:
    return sorted(zoneinfo.available_timezones() - {"localtime"})


def zone_offsets(name: str, start: int, days: int) -> list[int]:
    """The offset at `start`, then each change in those days and the offset from then on.

    zoneinfo does not list changes, so they are sought. No zone has had two in one day.
    """
    zone = _zone(name)

    def offset(moment: int) -> int:
        return (datetime.fromtimestamp(min(max(moment, _FIRST), _LAST), zone).utcoffset() or timedelta()) // _SECOND

    found = [offset(start)]
    for high in range(start + _DAY, start + (min(days, 1000) + 1) * _DAY, _DAY):
        if offset(high) != found[-1]:
            low = high - _DAY
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset(middle) == found[-1] else (low, middle)
            found += [high, offset(high)]
    return found


def parse_times(texts: list[object], layout: str) -> list[float]:
    """For each text, seconds since 1970, and whether they are in UTC rather than on the clock of an unknown zone."""
    if "%Z" in layout.replace("%%", ""):
        raise ValueError("%Z cannot be read, since abbreviations are ambiguous; use %z, or name the zone")
    found: list[float] = []
    for text in strings(texts):
        try:
            time = datetime.strptime(text.strip(), layout) if layout else datetime.fromisoformat(text.strip())
        except Exception as error:  # noqa: BLE001 - a repeated directive comes out as an error of re
            wanted = f"a date of the form {layout}" if layout else "an ISO 8601 date, such as 2024-01-31T12:00:00"
            reason = "" if text.strip() in str(error) else f" ({error})"
            raise FlowFault(f'"{text}" is not {wanted}{reason}') from None
        if time.tzinfo is None:
            found += ((time - _EPOCH).total_seconds(), 0.0)
        else:
            found += (time.timestamp(), 1.0)
    return found


def format_time(moment: float, name: str, layout: str) -> str:
    if "\0" in layout:
        raise ValueError("a format cannot hold a NUL")
    time = datetime.fromtimestamp(moment, _zone(name))
    # The C library would work out %s in the computer's own zone.
    return time.strftime("%%".join(part.replace("%s", str(math.floor(moment))) for part in layout.split("%%")))

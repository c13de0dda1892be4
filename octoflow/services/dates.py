"""Dates as text. A moment is a count of Unix seconds, and a date without an offset is in UTC."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def timestamp(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f'"{text}" is not an ISO 8601 date, such as 2024-01-31 or 2024-01-31T12:00:00Z') from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def format_datetime(seconds: float, layout: str) -> str:
    try:
        moment = _EPOCH + timedelta(seconds=seconds)
    except (OverflowError, ValueError):
        raise ValueError(f"{seconds:g} Unix seconds is outside the years 1 to 9999") from None
    return moment.strftime(layout)

"""Reading JSON, and quoting strings for json_stringify."""

import json

from octoflow.services.text import int_or_float


def json_parse(text: str) -> object:
    try:
        value = json.loads(text.removeprefix("\ufeff"), parse_int=int_or_float)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise ValueError(f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except UnicodeEncodeError:
        raise ValueError("invalid JSON: a \\u escape is half of a surrogate pair") from None
    return value


def json_quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

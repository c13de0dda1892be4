"""Maps kept as `let key = literal` lines, the literals spelled as in a program."""

import json
import re

from octoflow.services import Bridge
from octoflow.services.files import read_lines, write_file
from octoflow.services.text import int_or_float

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_ENTRY = re.compile(rf"\s*let\s+(?:mut\s+)?({_NAME})\s*=(.*)")
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\r": r"\r", "\0": r"\0", "\\": r"\\", '"': r"\""}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}
_ESCAPE_TABLE = str.maketrans(_ESCAPES)

# A literal is JSON but for these pieces: strings, comments, a few words, `2.`, hexadecimal and trailing commas.
_NOT_JSON = re.compile(r'"(?:\\.|[^"\\])*"|//.*|\bnone\b|\binf\b|(?<=[0-9])\.(?![0-9])|0x[0-9a-fA-F]+|,(?=\s*[\]}])')
_JSON_SPELLINGS = {"none": "null", "inf": "Infinity", ".": ".0"}


def save_data(bridge: Bridge, path: str, entries: dict[object, object]) -> None:
    for key in entries:
        if not (isinstance(key, str) and re.fullmatch(_NAME, key)):
            raise ValueError(f'the key "{key}" is not a name of letters, digits and underscores')
    write_file(bridge, path, "".join(f"let {key} = {_literal(value)}\n" for key, value in entries.items()))


def _literal(value: object) -> str:
    if isinstance(value, str):
        return f'"{value.translate(_ESCAPE_TABLE)}"'
    if isinstance(value, list | bytes):
        return "[" + ", ".join(map(_literal, value)) + "]"
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("a map literal can only have strings as keys")
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    return "NaN" if value != value else repr(value).lower()


def load_data(bridge: Bridge, path: str) -> dict[str, object]:
    entries = {}
    for number, line in enumerate(read_lines(bridge, path), 1):
        if not line.strip() or line.lstrip().startswith("//"):
            continue
        problem = ValueError(f"{path}, line {number}: expected `let name = literal`")
        entry = _ENTRY.fullmatch(line)
        if not entry:
            raise problem
        try:
            entries[entry[1]] = json.loads(_NOT_JSON.sub(_as_json, entry[2]), parse_int=int_or_float)
        except json.JSONDecodeError:
            raise problem from None
    return entries


def _as_json(match: re.Match[str]) -> str:
    piece = match[0]
    if piece.startswith('"'):
        return json.dumps(re.sub(r"\\.", lambda escape: _UNESCAPES.get(escape[0], escape[0]), piece[1:-1]))
    return str(int(piece, 16)) if piece.startswith("0x") else _JSON_SPELLINGS.get(piece, "")

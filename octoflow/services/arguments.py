"""A program's own command line, through argparse."""

import argparse
import math
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from octoflow.services import Bridge, system_text


def _int(text: str) -> int:
    if not -(2**63) <= (number := int(text)) < 2**63:
        raise ValueError
    return number


def _float(text: str) -> float:
    if math.isnan(number := float(text)):
        raise ValueError
    return number


_int.__name__, _float.__name__ = "int", "float"  # argparse puts them in its messages
_TYPES: dict[str, Callable[[str], object]] = {"string": str, "int": _int, "float": _float}


class _Ended(Exception):
    """Its arguments are the exit status, and what the program should print."""


class _Parser(argparse.ArgumentParser):
    def print_help(self, file: object = None) -> NoReturn:
        raise _Ended(0, self.format_help())

    def error(self, message: str) -> NoReturn:
        print(f"{self.format_usage()}{self.prog}: error: {message}", file=sys.stderr, flush=True)
        raise _Ended(2, "")


def _declare(parser: _Parser, entry: dict[str, Any]) -> None:
    name, key, kind, default = entry["name"], entry["key"], entry["kind"], entry["default"]
    settings: dict[str, Any] = {"help": entry["help"] + ("" if default is None else f" (default: {default})")}
    settings["help"] = settings["help"].strip().replace("%", "%%")
    names = [f"--{name.replace('_', '-')}", *([f"-{entry['short']}"] if entry["short"] else [])]
    if kind == "flag":
        parser.add_argument(*names, dest=key, action="store_true", **settings)
        return
    if entry["type"] not in _TYPES:
        raise ValueError(f'the type of {name} must be "string", "int" or "float"')
    settings |= {"type": _TYPES[entry["type"]], "choices": entry["choices"] or None}
    if kind == "option":
        action = "append" if entry["many"] else "store"
        parser.add_argument(*names, dest=key, action=action, required=entry["required"], **settings)
    else:
        counts = ("+", None) if entry["required"] else ("*", "?")
        parser.add_argument(key, nargs=counts[not entry["many"]], **settings)


def parse_arguments(bridge: Bridge, name: str, description: str, entries: list[Any], words: object) -> list[object]:
    """Gives [none, the values that were given], or [an exit status, what to print first]."""
    is_template = "%(prog)" in description  # as argparse would take it
    parser = _Parser(name, description=description.replace("%", "%%" if is_template else "%"), allow_abbrev=False)
    try:
        for entry in entries:
            _declare(parser, entry)
    except (argparse.ArgumentError, KeyError, TypeError) as error:
        raise ValueError(str(error)) from None
    given = words if isinstance(words, list) else map(system_text, bridge.args)
    try:
        return [None, vars(parser.parse_args(list(map(str, given))))]
    except _Ended as ended:
        return list(ended.args)

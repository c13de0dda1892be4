"""An intent's text as plain data, and the first gate: the published schema.

JSON is read as JSON. YAML's plain values are read as in YAML 1.2, so `no` and `12:30` are text, and `1e3` a number.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError

from octoflow.compiler import CompileError
from octoflow.compiler.errors import refusal
from octoflow.intent.problems import IntentError, Place, Problem, on_offer, shown
from octoflow.store.document import MOST_BYTES, Item, document_in, read_limited

SCHEMA_PATH = Path(__file__).with_name("intent.schema.json")

_MOST_VALUES = 20_000
_DEEPEST = 20
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INT = re.compile(r"[-+]?(0|[1-9][0-9]{0,400})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TYPES = {"object": "keys and values", "array": "a list", "string": "text"}


class _Pairs(list[tuple[str, Any]]):
    """A JSON object, before its keys are known to differ."""


class Document:
    """`data` has passed the schema gate. Raises CompileError."""

    def __init__(self, text: bytes, path: str) -> None:
        self.path = path
        self._text = text
        self._values = 0
        self._is_json = path.lower().endswith(".json")
        self.data: dict[str, Any] = self._plain(self._parsed(), ())
        self.refuse([problem for error in _validator().iter_errors(self.data) for problem in _explained(error)])

    @classmethod
    def read(cls, path: str) -> Document:
        return cls(read_limited(path, "intent"), path)

    @property
    def inputs(self) -> dict[str, dict[str, Any]]:
        """Each in its long form."""
        return {name: {"path": own} if isinstance(own, str) else own for name, own in self.data["inputs"].items()}

    def refuse(self, problems: list[Problem]) -> None:
        if problems:
            raise IntentError(problems, self.path, self.locate)

    def _parsed(self) -> object:
        if len(self._text) > MOST_BYTES:
            raise refusal(self.path, 1, 1, "too-large", f"the intent is too large: the limit is {MOST_BYTES >> 10} KiB")
        try:
            return json.loads(self._text, object_pairs_hook=_Pairs, parse_int=_scalar)
        except RecursionError:
            raise refusal(self.path, 1, 1, "too-large", "the intent is nested too deeply") from None
        except json.JSONDecodeError as error:
            if self._is_json and error.doc.strip():
                hint = (
                    "JSON has straight double quotes, no comments or ``` lines, and no comma before a closing bracket"
                )
                message = f"this is not JSON: {error.msg}"
                raise refusal(self.path, error.lineno, error.colno, "schema", message, hint) from None
        except UnicodeDecodeError:
            pass  # which the YAML reader explains
        return document_in(self._text, self.path, "intent")

    def _plain(self, value: object, place: Place) -> Any:
        """An alias counts each time that it is used."""
        self._values += 1
        if self._values > _MOST_VALUES or len(place) > _DEEPEST:
            limits = f"at most {_MOST_VALUES:,} values, {_DEEPEST} deep, with every alias written out"
            self.refuse([Problem("schema", place[:2], "the intent is too large", limits)])
        if isinstance(value, Item):
            value = _opened(value)
        if isinstance(value, _Pairs):
            mapping = {}
            for key, own in value:
                if key in mapping:
                    self.refuse([Problem("schema", place, f"{shown(key)} is given twice", "keep one, or rename it")])
                mapping[key] = self._plain(own, (*place, key))
            return mapping
        if isinstance(value, list):
            return [self._plain(own, (*place, index)) for index, own in enumerate(value)]
        return value

    @cached_property
    def _root(self) -> yaml.Node | None:
        """Nearly all JSON is YAML, whose nodes know their places."""
        try:
            return document_in(self._text.replace(b"\t", b" "), self.path).node
        except CompileError:
            return None

    def locate(self, place: Place) -> tuple[int, int]:
        node = self._root
        for part in place:
            if isinstance(node, yaml.MappingNode):
                node = next((value for key, value in node.value if key.value == part), node)
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
        return (node.start_mark.line + 1, node.start_mark.column + 1) if node else (1, 1)


def _opened(item: Item) -> object:
    if item.is_mapping:
        return _Pairs((key, Item(item.path, key, node, item.kind)) for key, (_, node) in item.pairs(set()).items())
    if isinstance(item.node, yaml.SequenceNode):
        return item.items()
    return item.node.value if getattr(item.node, "style", None) else _scalar(item.node.value)


def _scalar(text: str) -> object:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return int(text) if _INT.fullmatch(text) else float(text) if _FLOAT.fullmatch(text) else text


@cache
def _validator() -> Draft202012Validator:
    return Draft202012Validator(json.loads(SCHEMA_PATH.read_bytes()))


def _explained(error: ValidationError) -> Iterator[Problem]:
    schema: Any = error.schema
    rule: Any = error.validator_value
    value: Any = error.instance
    place = tuple(error.absolute_path)
    accepted = schema.get("description", "")
    match error.validator:
        case "additionalProperties":
            for key in (key for key in value if key not in schema["properties"]):
                offer = on_offer(key, schema["properties"], "the keys are")
                yield Problem("schema", (*place, key), f"there is no key {shown(key)}", offer)
            return
        case "required":
            missing = next(key for key in rule if key not in value)
            message = f"{shown(missing)} is missing"
            accepted = accepted if place else 'an intent is {"inputs": {...}, "steps": [...], "outputs": {...}}'
            accepted = accepted or ('give "op" or "expr"' if missing == "op" else 'give "path" or "plot"')
        case "type":
            wanted = " or ".join(_TYPES[own] for own in ([rule] if isinstance(rule, str) else rule))
            message = f"expected {wanted}, not {shown(value)}"
        case "enum":
            message, accepted = f"{shown(value)} cannot stand here", accepted or f"use one of {', '.join(rule)}"
        case "pattern":
            message = f"{shown(value)} is not a name"
        case "minLength" | "minItems" | "minProperties":
            message = "it cannot be empty"
        case _:
            message, accepted = f"it is too long: {len(value):,}", f"the limit is {rule:,}"
    yield Problem("schema", place, message, accepted)

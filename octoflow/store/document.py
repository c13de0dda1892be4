"""A YAML file as nodes that know their place. No object is ever constructed from it, and aliases are not expanded."""

from __future__ import annotations

from collections.abc import Callable, Collection
from difflib import get_close_matches
from typing import TypeVar

import yaml

from octoflow.compiler.errors import CompileError, refusal
from octoflow.compiler.sources import line_and_column

Value = TypeVar("Value")

MOST_BYTES = 256 << 10
_STANDARD = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_STANDARD + name for name in "map seq str int float bool null timestamp merge value".split()}  # noqa: SIM905
_LONGEST_QUOTED = 60


def quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTED else f"{text[:_LONGEST_QUOTED]}...")


def suggestion(word: str, known: Collection[str]) -> str:
    return next((f"did you mean `{match}`?" for match in get_close_matches(word.lower(), known, 1)), "")


class Item:
    """A value, under the name by which messages call it, such as `gpu.memory`. `kind` is what the file is."""

    def __init__(self, path: str, name: str, node: yaml.Node, kind: str = "manifest") -> None:
        self.kind = kind
        self.path = path
        self.name = name
        self.node = node
        self.place = path, node.start_mark.line + 1, node.start_mark.column + 1
        if node.tag not in _PLAIN_TAGS:
            raise self.error(f"the tag {quoted(node.tag.replace(_STANDARD, '!!'))} is not allowed: give plain values")

    def error(self, message: str, hint: str = "", code: str = "") -> CompileError:
        return refusal(*self.place, code or self.kind, message, hint)

    def warning(self, message: str) -> str:
        return "{}:{}:{}: warning[manifest]: {}".format(*self.place, message)

    def _wrong(self, wanted: str) -> CompileError:
        found = {"mapping": "keys and values", "sequence": "a list"}.get(getattr(self.node, "id", ""))
        return self.error(f"{self.name or f'the {self.kind}'} takes {wanted}, not {found or quoted(self.node.value)}")

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def text(self) -> str:
        """As it was typed, so that a version 1.10 keeps its zero."""
        if not isinstance(self.node, yaml.ScalarNode):
            raise self._wrong("a single value")
        return str(self.node.value).strip()

    def read(self, reader: Callable[[str], Value]) -> Value:
        """A ValueError from `reader` says what was wanted."""
        try:
            return reader(self.text())
        except ValueError as wanted:
            raise self._wrong(str(wanted)) from None

    def items(self) -> list[Item]:
        """Anything but a list is a list of one."""
        nodes = self.node.value if isinstance(self.node, yaml.SequenceNode) else [self.node]
        return [Item(self.path, self.name, node, self.kind) for node in nodes]

    def pairs(self, merged: set[yaml.Node]) -> dict[str, tuple[Item, yaml.Node]]:
        """Each key with its value, those of `<<` included."""
        if not self.is_mapping:
            raise self._wrong("keys and values")
        merged.add(self.node)
        pairs: dict[str, tuple[Item, yaml.Node]] = {}
        for key_node, node in self.node.value:
            key = Item(self.path, "a key", key_node, self.kind)
            if key.text() in pairs:
                raise key.error(f"{quoted(key.text())} is given twice; line {pairs[key.text()][0].place[1]} has it too")
            pairs[key.text()] = key, node
        for base in Item(self.path, "<<", pairs.pop("<<")[1], self.kind).items() if "<<" in pairs else ():
            if base.node not in merged:
                pairs = base.pairs(merged) | pairs
        return pairs

    def fields(self, known: Collection[str] | None = None, required: Collection[str] = ()) -> dict[str, Item]:
        """A key without a value counts as absent."""
        fields, owner = {}, self.name or f"the {self.kind}"
        for name, (key, node) in self.pairs(set()).items():
            if known is not None and name not in known:
                hint = suggestion(name, known) or f"the keys are {', '.join(known)}"
                raise key.error(f"{owner} has no key {quoted(name)}", hint)
            if node.tag != _STANDARD + "null":
                fields[name] = Item(self.path, f"{self.name}.{name}".lstrip("."), node, self.kind)
        for name in required:
            if name not in fields:
                raise self.error(f"{owner} needs a value for `{name}`")
        return fields

    def flattened(self, seen: set[yaml.Node]) -> str:
        """On one line. A list or mapping that comes a second time is left out."""
        if isinstance(self.node, yaml.ScalarNode):
            return self.text()[:200]
        if self.node in seen:
            return "..."
        seen.add(self.node)
        if self.is_mapping:
            return "{" + ", ".join(f"{name}: {item.flattened(seen)}" for name, item in self.fields().items()) + "}"
        return f"[{', '.join(item.flattened(seen) for item in self.items())}]"


def _likely_cause(data: bytes, problem: str) -> str:
    if "'\\t'" in problem:
        return "YAML is indented with spaces, never tabs"
    if "'`'" in problem:
        return "remove the lines of ``` around it"
    if (at := data.find("\N{NO-BREAK SPACE}".encode())) >= 0:
        return f"line {line_and_column(data, at)[0]} has a no-break space; type a plain one"
    return ""


def read_document(path: str) -> Item:
    return document_in(read_limited(path), path)


def read_limited(path: str, kind: str = "manifest") -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise refusal(path, 1, 1, "unreadable", f"cannot read the file: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise refusal(path, 1, 1, "too-large", f"the {kind} is too large: the limit is {MOST_BYTES >> 10} KiB")
    return data


def document_in(data: bytes, path: str, kind: str = "manifest") -> Item:
    try:
        documents = [node for node in yaml.compose_all(data, yaml.SafeLoader) if node.tag != _STANDARD + "null"]
    except yaml.MarkedYAMLError as error:
        line, column = (error.problem_mark.line + 1, error.problem_mark.column + 1) if error.problem_mark else (1, 1)
        hint = _likely_cause(data, str(error.problem))
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        raise refusal(path, line, column, kind, f"this is not YAML: {error.problem}{context}", hint) from None
    except yaml.reader.ReaderError as error:
        line = line_and_column(data, error.position)[0]
        message = f"the {kind} is not UTF-8 text, or holds a control character"
        raise refusal(path, line, 1, "not-text", message, "save it as plain text with that encoding") from None
    except RecursionError:
        raise refusal(path, 1, 1, "too-large", f"the {kind} is nested too deeply") from None
    if not documents:
        raise refusal(path, 1, 1, kind, f"the {kind} is empty")
    if len(documents) > 1:
        raise Item(path, "", documents[1], kind).error("a second document starts here, but there can be only one")
    return Item(path, "", documents[0], kind)

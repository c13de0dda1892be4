"""One call's arguments: checked against their annotations, and put into the forms of stdlib/python/values.flow."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from octoflow.api import mailbox as orders
from octoflow.api.errors import ArgumentError
from octoflow.api.kinds import ELEMENTS, FRACTIONAL, RANGES, Mismatch, accepts, described
from octoflow.api.values import Cells, DeviceArray, Handle, Record, Variant

if TYPE_CHECKING:
    from octoflow.api.arrays import Passed
    from octoflow.api.caller import Caller
    from octoflow.api.signatures import Parameter

_NUMBERS: dict[type, str] = {bool: "bool", int: "int", float: "float"}
_MODELS: dict[type, str] = {bool: "false", int: "0", float: "0.0", str: '""'}
_ANYTHING = "a number, a string, None, a list, a dict, an array or a table"


class Arguments:
    """`readers` are the expressions with which an entry gets them, and `letters` say how `operands` are packed."""

    def __init__(self, caller: Caller) -> None:
        self.readers: list[str] = []
        self.letters = ""
        self.operands: list[Any] = []
        self.arrays: list[Passed] = []
        self.containers: list[tuple[str, Any]] = []  # each with its parameter's name, in the order of their numbers
        self.originals: dict[int, Any] = {}  # by address
        self.has_pandas = False
        self._caller = caller
        self._declarations = caller.program.declarations
        self._messages: dict[int, Any] = {}  # by position
        self._numbers: dict[int, int] = {}  # of containers, by identity
        self._addresses: dict[tuple[object, ...], int] = {}  # of arrays, by identity and element
        self._name = ""

    def add(self, function: str, parameter: Parameter, value: Any) -> None:
        self._name = parameter.name
        try:
            reader, letter, operand = self._operand(
                value, "" if parameter.annotation == "any" else parameter.annotation
            )
        except Mismatch as wrong:
            place = f"`{parameter.name}{wrong.path}` of {function}"
            raise ArgumentError(f"{place}: expected {wrong.expected}, got {wrong.got}") from None
        except RecursionError:
            raise ArgumentError(f"`{parameter.name}` of {function} holds itself, or is nested too deeply") from None
        self.readers.append(reader.replace("#", str(len(self.operands))))
        self.letters += letter
        self.operands.append(operand)

    def send(self) -> None:
        """Have the program build those that are messages."""
        if self._messages:
            mailbox = self._caller.mailbox
            mailbox.message = list(self._messages.values())
            mailbox.exchange(orders.packer(""), orders.DECODE, (), polls=False)
            for word, position in enumerate(self._messages, mailbox.words[orders.WORD] >> 3):
                self.operands[position] = mailbox.words[word]

    def _operand(self, value: Any, wanted: str) -> tuple[str, str, Any]:
        value, kind = _plain(value)
        if kind:
            kind = wanted or kind
            number = self._encode(value, kind)
            return f"python_{kind}(#)", "d" if kind in FRACTIONAL else "Q" if kind == "u64" else "q", number
        message = self._encode(value, wanted)
        if value is None:
            return "none", "q", 0
        if type(message) is list and message[0] == "at":
            is_array = not isinstance(value, Handle) or isinstance(value, DeviceArray)
            element = self._caller.element_at(message[1]) if is_array else ""
            return f"python_{element}s(#)" if element else "python_any(#)", "q", message[1]
        self._messages[len(self.operands)] = message
        model = "" if wanted else _model(message)
        return f"python_like({model}, #)" if model else "python_any(#)", "q", 0

    def _encode(self, value: Any, wanted: str) -> Any:
        value, kind = _plain(value)
        wanted = "" if wanted == "any" else wanted
        if kind and (not wanted or wanted in ELEMENTS):
            return _number(value, kind, wanted or ("u64" if kind == "u64" else "float" if kind == "f32" else kind))
        if isinstance(value, str) and wanted in ("", "string"):
            return _text(value)
        if value is None and wanted in ("", "none"):
            return None
        if isinstance(value, Handle):
            return self._handle(value, wanted)
        if isinstance(value, Variant) and id(value) not in self._numbers:
            return self._variant(value, wanted)
        if members := self._declarations.enums.get(wanted):
            if not isinstance(value, str) or value not in members:
                raise Mismatch(f"a member of {wanted} ({', '.join(map(repr, members))})", described(value))
            return ["enum", self._caller.program.descriptor(wanted), members.index(value)]
        if id(value) in self._numbers:
            return ["known", self._numbers[id(value)]]
        if isinstance(value, Mapping):
            struct = wanted or (value._struct if isinstance(value, Record) else "")
            if struct in self._declarations.structs:
                return self._struct(value, struct)
            if wanted in ("", "map"):
                return self._map(value)
        elif wanted in ("", "array") or wanted.startswith("["):
            item = wanted[1:-1] if wanted.startswith("[") and wanted != "[any]" else ""
            if (message := self._sequence(value, item, may_be_table=not wanted)) is not None:
                return message
        raise Mismatch(wanted or _ANYTHING, described(value))

    def _handle(self, value: Handle, wanted: str) -> Any:
        if isinstance(value, DeviceArray):
            own = value._caller.element_at(value._address)
            if value._caller is not self._caller or wanted not in ("", "array", f"[{own}]"):
                return self._encode(_read_only(value.numpy()), wanted)
        elif value._caller is not self._caller or wanted not in ("", value.kind):
            raise Mismatch(
                wanted or _ANYTHING, repr(value) + " of another module" * (value._caller is not self._caller)
            )
        self.originals[value._address] = value
        return ["at", value._address]

    def _items(self, pairs: Iterable[tuple[Any, Any, str]]) -> list[Any]:
        """Each has a key, a value and its annotation."""
        messages = []
        for key, value, wanted in pairs:
            try:
                messages.append(self._encode(value, wanted))
            except Mismatch as wrong:
                wrong.path = f"[{key!r}]{wrong.path}"
                raise
        return messages

    def _numbered(self, original: Any, message: list[Any]) -> list[Any]:
        self._numbers[id(original)] = len(self.containers)
        self.containers.append((self._name, original))
        return message

    def _variant(self, value: Variant, wanted: str) -> list[Any]:
        found = self._caller.program.variant(str(value))
        if not found or wanted not in ("", str(value).partition(".")[0]):
            raise Mismatch(wanted or "a member of one of the module's enums", str(value))
        return self._record(value, str(value), *found)

    def _struct(self, value: Mapping[Any, Any], name: str) -> list[Any]:
        return self._record(value, name, self._caller.program.descriptor(name), self._declarations.structs[name])

    def _record(self, value: Mapping[Any, Any], name: str, descriptor: int, fields: list[Parameter]) -> list[Any]:
        if set(value) != {field.name for field in fields}:
            expected = f"{name}({', '.join(field.name for field in fields)})"
            raise Mismatch(expected, f"the keys {', '.join(map(repr, value)) or 'of an empty dict'}")
        items = self._items((field.name, value[field.name], field.annotation) for field in fields)
        return self._numbered(value, ["struct", descriptor, items])

    def _map(self, value: Mapping[Any, Any]) -> list[Any]:
        for key in value:
            if not isinstance(key, str) and _plain(key)[1] in ("", "bool"):
                raise Mismatch("keys that are strings or numbers", described(key))
        keys = [self._encode(key, "") for key in value]
        return self._numbered(value, ["map", keys, self._items((key, item, "") for key, item in value.items())])

    def _sequence(self, value: Any, item: str, may_be_table: bool) -> list[Any] | None:
        if isinstance(value, list | tuple | range):
            return self._list(value, item)
        package = type(value).__module__.partition(".")[0]
        if package in ("pandas", "pyarrow") and hasattr(value, "__len__"):
            from octoflow.api import frames

            self.has_pandas = self.has_pandas or package == "pandas"
            if not frames.is_table(value):
                values = frames.column_values(value)
                return self._sequence(Cells(values) if isinstance(values, list) else values, item, False)
            return self._table(*frames.table_columns(value)) if may_be_table else None
        if isinstance(value, bytes | bytearray | memoryview) or type(value).__module__ == "array":
            import numpy

            return self._array(numpy.asarray(memoryview(value)), item)
        if (numpy_ := sys.modules.get("numpy")) and isinstance(value, numpy_.ndarray):
            return self._array(value, item)
        return None

    def _list(self, values: Any, item: str) -> list[Any]:
        types = set(map(type, values))
        own = _NUMBERS.get(types.pop(), "") if len(types) == 1 else ""
        if own and item in ("", own) and (own != "int" or all(end(values) in RANGES[own] for end in (min, max))):
            return self._numbered(values, ["flat", list(values)])
        return self._numbered(values, ["list", self._items((at, each, item) for at, each in enumerate(values))])

    def _array(self, values: Any, item: str) -> list[Any] | None:
        from octoflow.api import arrays

        if type(values).__name__ == "MaskedArray":
            raise Mismatch("an array without a mask", "a masked one; its filled() has none")
        if values.dtype.kind in "OUT" or (item.startswith("[") and values.ndim > 1):
            return self._list(Cells(values if values.ndim > 1 else values.tolist()), item)
        if not arrays.element_of(values.dtype) or (item and item not in ELEMENTS):
            return None
        arrays.require_fit(values.shape, values.size)
        element = arrays.chosen_element(values, item)
        if (key := (id(values), element)) not in self._addresses:
            passed = self._caller.pass_array(self._name, values, element)
            self.arrays.append(passed)
            self._addresses[key] = passed.address
            if passed.is_shared or element == arrays.element_of(values.dtype):
                self.originals[passed.address] = values
        return ["at", self._addresses[key]]

    def _table(self, names: list[str], columns: list[Any]) -> list[Any]:
        def copied(values: Any) -> Any:
            return None if values is None else ["at", self._caller.copy_array(values)]

        parts = [
            ["parts", [each.kind, copied(each.data), copied(each.present), ["parts", each.dictionary or []]]]
            for each in columns
        ]
        return ["table", [_text(name) for name in names], ["parts", parts]]


def _plain(value: Any) -> tuple[Any, str]:
    """A number as Python's own type, with the language's name for its type. Anything else has no name."""
    if kind := _NUMBERS.get(type(value)):
        return value, kind
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray) and not value.ndim:
        from octoflow.api.arrays import element_of

        kind = element_of(value.dtype)
        return value.item() if kind else value, kind
    if isinstance(value, int | float):
        return (int(value), "int") if isinstance(value, int) else (float(value), "float")
    return value, ""


def _number(value: Any, kind: str, wanted: str) -> Any:
    if not accepts(wanted, kind) or (wanted in RANGES and int(value) not in RANGES[wanted]):
        in_range = f" from {RANGES[wanted][0]} to {RANGES[wanted][-1]}" if accepts(wanted, kind) else ""
        raise Mismatch(wanted + in_range, described(value))
    try:
        return float(value) if wanted in FRACTIONAL else value if wanted == "bool" else int(value)
    except OverflowError:
        raise Mismatch(wanted, described(value)) from None


def _text(value: str) -> str:
    try:
        return value if type(value) is str and value.isascii() else str.encode(value).decode()
    except UnicodeEncodeError:
        raise Mismatch("valid Unicode", "a str with a lone surrogate") from None


def _read_only(values: Any) -> Any:
    values.flags.writeable = False
    return values


def _model(message: Any) -> str:
    """A literal of the same type, if there is one."""
    if type(message) is not list:
        return _MODELS.get(type(message), "")
    if message[0] not in ("flat", "list"):
        return "map()" if message[0] == "map" else ""
    models = set(map(_model, message[1][:1] if message[0] == "flat" else message[1]))
    return f"[{models.pop()}]" if len(models) == 1 and "" not in models else ""

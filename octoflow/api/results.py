"""A call's outcome, from the forms of stdlib/python/values.flow."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any

from octoflow.api.errors import FlowError
from octoflow.api.values import Cells, DeviceArray, Handle, Record, Variant

if TYPE_CHECKING:
    from octoflow.api.arguments import Arguments
    from octoflow.api.caller import Caller


class Results:
    def __init__(self, caller: Caller, arguments: Arguments) -> None:
        self._caller = caller
        self._arguments = arguments

    def outcome(self, message: list[Any]) -> Any:
        """Gives the result, once the lists and dicts that the call has changed are up to date."""
        result, *changes = message
        for number, contents in changes:
            name, original = self._arguments.containers[number]
            if isinstance(original, list):
                original[:] = self.decode(contents)
            elif isinstance(original, MutableMapping):
                entries = self._pairs(contents)
                original.clear()
                original.update(entries)
            else:
                raise FlowError(f"`{name}` is read-only, but the function wrote to it")
        return self.decode(result)

    def decode(self, message: Any) -> Any:
        if type(message) is not list:
            return message
        match message:
            case ["flat", items]:
                return list(items)
            case ["list", items]:
                return [self.decode(item) for item in items]
            case ["at", address]:
                return self.array(address)
            case ["known", number]:
                original = self._arguments.containers[number][1]
                return list(original) if isinstance(original, Cells) else original
            case ["map", contents]:
                return dict(self._pairs(contents))
            case ["struct", name, contents]:
                return (Variant if "." in name else Record)(name, self._pairs(contents))
            case ["held", number, address, kind]:
                return (DeviceArray if kind == "array" else Handle)(self._caller, number, address, kind)
            case ["shaped", shape, items]:
                import numpy

                return numpy.fromiter(self.decode(items), object).reshape(shape)
        return self._table(*message[1:])

    def array(self, address: int) -> Any:
        originals = self._arguments.originals
        if address not in originals or isinstance(originals[address], Handle):
            originals[address] = self._caller.header(address).elements().copy()
        return originals[address]

    def _pairs(self, contents: list[Any]) -> list[tuple[Any, Any]]:
        items = self.decode(contents)
        return list(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))

    def _table(self, names: list[str], parts: list[list[Any]]) -> Any:
        import numpy

        from octoflow.api.frames import table_from
        from octoflow.formats.chunks import Column

        columns = []
        for kind, data, present, dictionary in parts:
            nothing = numpy.zeros(0, {"float": float, "bool": bool}.get(kind, int))
            columns.append(
                Column(kind, nothing if data is None else self.decode(data), self.decode(present), dictionary)
            )
        return table_from(names, columns, self._arguments.has_pandas)

"""The host's side of host_exchange: packed arrays cross as buffers, and the message only describes them.

A description is a tuple, which no other value in a message is. The program sends (element, address, axes...), and is
sent (element, axes...); it then makes each array, and asks for it to be filled.
"""

import math
import struct
from collections import deque
from collections.abc import Callable
from typing import Any

from bootstrap.errors import FlowFault
from bootstrap.types import MAX_LENGTH

# By the numbers of Base in stdlib/abi.flow.
_FORMATS = {2: "?", 3: "B", 4: "i", 5: "I", 6: "q", 7: "Q", 8: "f", 9: "d"}
_ELEMENTS = {(letter, struct.calcsize(letter)): element for element, letter in _FORMATS.items()}
_ELEMENTS |= {("l", 8): 6, ("L", 8): 7, ("l", 4): 4, ("L", 4): 5}
_SCALARS = {type(None), bool, int, float, str}


class Buffers:
    """`bytes_at(address, size)` gives a checked view of the machine's memory."""

    def __init__(self, bytes_at: Callable[[int, int], memoryview]) -> None:
        self._bytes_at = bytes_at
        self._unsent: deque[memoryview] = deque()

    def receive(self, value: Any) -> Any:
        """Arguments, with a view of the program's memory in place of each description."""
        if isinstance(value, tuple):
            element, address, *axes = value
            letter: Any = _FORMATS[element]
            raw = self._bytes_at(address, math.prod(axes) * struct.calcsize(letter)).toreadonly()
            if raw or len(axes) == 1:
                return raw.cast(letter, axes) if raw else raw.cast(letter)
            import numpy  # a memoryview cannot be given an empty axis

            return numpy.empty(axes, letter).data
        return _each(value, self.receive)

    def send(self, result: object) -> object:
        """A result, with a description in place of each buffer."""
        self._unsent.clear()
        return self._described(result)

    def _described(self, value: Any) -> Any:
        if type(value) in _SCALARS or isinstance(value, list | tuple | dict):
            return _each(value, self._described)
        view = memoryview(value)
        if not view.shape:
            return value.item()  # one of NumPy's scalars
        element = _ELEMENTS.get((view.format.lstrip("@=<"), view.itemsize))
        if element is None or view.ndim > 3:
            raise FlowFault(f"no array has {view.ndim} axes and the element format {view.format!r}")
        if math.prod(view.shape) > MAX_LENGTH:
            raise FlowFault(f"an array cannot have more than {MAX_LENGTH} elements")
        self._unsent.append(view)
        return (element, *view.shape)

    def fill(self, address: int, _b: int, _c: int) -> int:
        """Copies the reply's next buffer to the array that was made for it."""
        source = self._unsent.popleft()
        target = self._bytes_at(address, source.nbytes)
        if source.nbytes and source.c_contiguous:
            target[:] = source.cast("B")
        elif source.nbytes:
            import numpy

            strided = numpy.asarray(source)
            numpy.frombuffer(target, strided.dtype).reshape(strided.shape)[...] = strided
        return 0


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value) if _SCALARS.issuperset(map(type, value)) else [change(item) for item in value]
    return value

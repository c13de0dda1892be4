"""Arrays on a context's device, and copies to, from and between them."""

from __future__ import annotations

import ctypes
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from octoflow.explicit.server import Held, Server

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

# The language's element types.
DTYPES = {"bool": "?", "u8": "u1", "i32": "i4", "u32": "u4", "int": "i8", "u64": "u8", "f32": "f4", "float": "f8"}
_NAMES = {np.dtype(code): name for name, code in DTYPES.items()}


def type_name(dtype: np.dtype[Any]) -> str:
    if dtype not in _NAMES:
        raise TypeError(f"OctoFlow has no {dtype} elements; it has {', '.join(map(str, _NAMES))}")
    return _NAMES[dtype]


class Buffer(Held):
    """Positions and counts are in elements, in row-major order. When the device is full, the host holds it."""

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self.dtype: np.dtype[Any] = np.dtype(float)
        self.shape: tuple[int, ...] = (0,)

    @classmethod
    def zeros(cls, server: Server, length: int, dtype: DTypeLike) -> Buffer:
        buffer = cls(server)
        buffer.dtype, buffer.shape = np.dtype(dtype).newbyteorder("="), (operator.index(length),)
        server.ask(["buffer", buffer._number, buffer.shape[0], type_name(buffer.dtype)])
        return buffer

    def __len__(self) -> int:
        return int(np.prod(self.shape))

    def upload(self, values: ArrayLike, at: int = 0) -> None:
        """Floats may be rounded to the buffer's type, but no other conversion may lose anything."""
        given = np.asarray(values)
        if given.dtype.kind not in "biuf":
            raise TypeError(f"a buffer cannot hold {given.dtype} values")
        with np.errstate(invalid="ignore"):
            array = np.ascontiguousarray(given, self.dtype)
        if given.dtype != self.dtype and self.dtype.kind != "f" and not np.array_equal(array.ravel(), given.ravel()):
            raise ValueError(f"the values do not all fit {self.dtype}")
        if self.dtype.kind == "b":  # NumPy lets any byte but 0 be true
            array = array.view("u1") != 0
        self._move(array, at, to_device=True)

    def download(self, into: NDArray[Any] | None = None, at: int = 0) -> NDArray[Any]:
        """Fills `into`, or else gives a new array of everything from `at` on."""
        if into is None:
            into = np.empty(max(len(self) - at, 0) if at else self.shape, self.dtype)
        elif into.dtype != self.dtype or not (into.flags.c_contiguous and into.flags.writeable):
            raise ValueError(f"a download needs a contiguous, writable array of {self.dtype}")
        self._move(into, at, to_device=False)
        return into

    def _move(self, array: NDArray[Any], at: int, to_device: bool) -> None:
        machine, offset = self._server.machine, operator.index(at) * self.dtype.itemsize

        def check_range() -> None:
            if not 0 <= at <= len(self) - array.size:
                raise ValueError(f"{array.size} elements at index {at} do not fit a buffer of {len(self)}")

        def move(reply: tuple[bool, int]) -> None:
            is_on_device, address = reply
            check_range()  # again, as another thread may have freed it
            if is_on_device:
                verb = "write" if to_device else "read"
                machine.services["gpu"](verb, address, offset, array.ctypes.data, array.nbytes, False)
            else:
                ours, theirs = machine.memory.address + address + offset, array.ctypes.data
                ctypes.memmove(*((ours, theirs) if to_device else (theirs, ours)), array.nbytes)

        check_range()
        self._server.ask(["reach", self._number, to_device], move)

    def copy_from(self, source: Buffer, at: int = 0, source_at: int = 0, count: int | None = None) -> None:
        """Without a count, the rest of the source."""
        if source.dtype != self.dtype:
            raise TypeError(f"cannot copy {source.dtype} to a buffer of {self.dtype}")
        places = [None if place is None else operator.index(place) for place in (at, source_at, count)]
        self._server.ask(["copy", self._number, source.number_in(self._server), *places])

    def free(self) -> None:
        """Give its memory back now, and leave it empty. One that nothing refers to is freed by itself."""
        self._server.ask(["free", self._number], lambda _: setattr(self, "shape", (0,)))

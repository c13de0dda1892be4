"""NumPy arrays into a machine's memory, and what a call wrote to them back out."""

from __future__ import annotations

import ctypes
import struct
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from bootstrap.types import MAX_LENGTH
from octoflow.api.errors import FlowError
from octoflow.api.kinds import ELEMENTS, Mismatch, accepts

if TYPE_CHECKING:
    from octoflow.api.mailbox import Mailbox

Array = np.ndarray[Any, np.dtype[Any]]

_DTYPES = {number: np.dtype(dtype) for number, dtype in ELEMENTS.values()}
_NAMES = {np.dtype(dtype): name for name, (_, dtype) in ELEMENTS.items()}
_WIDER = {"i": "int", "u": "int", "f": "f32"}  # for the dtypes that the language lacks
_HEADER = struct.Struct("2xBBIqq28xII")  # stdlib/abi.flow
_PLACE_COPIED = 4

_memcmp = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
_SHORT_BYTES = 1 << 14  # copying this much takes less time than a call through ctypes


class Header:
    """What a machine's memory says of an array now."""

    def __init__(self, memory: memoryview, address: int) -> None:
        self._memory = memory
        element, place, rows, self.data, length, columns, layers = _HEADER.unpack_from(memory, address)
        self.dtype: np.dtype[Any] = _DTYPES.get(element, np.dtype(object))
        self.is_on_gpu = bool(place & _PLACE_COPIED)
        self.shape: tuple[int, ...] = (
            (length,) if not columns else (rows, columns - 1) if not layers else (rows, columns - 1, layers - 1)
        )

    def elements(self) -> Array:
        """A view, for use before the next order."""
        if self.dtype.hasobject:
            raise FlowError("the array no longer holds numbers of one type")
        return np.ndarray(self.shape, self.dtype, self._memory, self.data)


def element_of(dtype: np.dtype[Any]) -> str:
    """The element type that holds this dtype's values, or an empty string."""
    return (
        _NAMES.get(dtype) or _NAMES.get(dtype.newbyteorder("=")) or (_WIDER.get(dtype.kind, "") * (dtype.itemsize < 4))
    )


def require_fit(shape: tuple[int, ...], size: int) -> None:
    if len(shape) > 3 or size > MAX_LENGTH or max(shape, default=0) > MAX_LENGTH:
        raise Mismatch(f"an array of up to 3 axes and {MAX_LENGTH} elements", f"one of shape {shape}")


def chosen_element(values: Array, wanted: str) -> str:
    """The element type that the values are passed as. `wanted` is that of the annotation, if there is one."""
    own = element_of(values.dtype)
    if not wanted or wanted == own:
        return own
    if values.size and not accepts(wanted, own):
        raise Mismatch(f"[{wanted}]", f"an array of {values.dtype}")
    dtype = np.dtype(ELEMENTS[wanted][1])
    if values.size and dtype.kind in "iu" and not np.can_cast(values.dtype, dtype):
        for extreme in (int(values.min()), int(values.max())):
            if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
                raise Mismatch(f"[{wanted}]", f"an array that holds {extreme}")
    return wanted


def new_array(mailbox: Mailbox, order: int, element: str, values: Array, *more: int) -> int:
    """Orders an array of the same shape."""
    axes = (*values.shape, 1, 1)[:3]
    return mailbox.order(order, ELEMENTS[element][0], values.size, values.ndim, *axes, *more)


class Passed:
    """An argument and its counterpart at `address`, which `is_shared` if the two have the same pages."""

    def __init__(self, memory: memoryview, name: str, original: Array, address: int, is_shared: bool) -> None:
        self.name = name
        self.original = original
        self.address = address
        self.is_shared = is_shared
        self._memory = memory
        header = Header(memory, address)
        self._data = header.data
        if not is_shared:
            np.copyto(header.elements(), original, casting="unsafe")

    def has_moved(self) -> bool:
        header = Header(self._memory, self.address)
        return (header.data, header.shape) != (self._data, self.original.shape)

    def changes(self) -> Array | None:
        """The elements, if they are no longer the original's."""
        header = Header(self._memory, self.address)
        if header.shape != self.original.shape:
            raise FlowError(f"`{self.name}` is a NumPy array, whose length cannot change; pass a list, or clone it")
        if self.is_shared and header.data == self._data:
            return None
        now = header.elements()
        return None if _have_same_bytes(now, np.ascontiguousarray(self.original, now.dtype)) else now

    def write_back(self, now: Array) -> None:
        original = self.original
        if not original.flags.writeable:
            raise FlowError(f"`{self.name}` is read-only, but the function wrote to it")
        if now.dtype == original.dtype:
            original[...] = now
            return
        # The other elements may have been rounded on their way in.
        before = original.astype(now.dtype)
        written = (now != before) & ((now == now) | (before == before))
        with np.errstate(all="ignore"):
            stored = now[written].astype(original.dtype)
        if original.dtype.kind != "f" and (lost := now[written][stored != now[written]]).size:
            raise FlowError(f"`{self.name}` is an array of {original.dtype}, but the function stored {lost[0]} in it")
        original[written] = stored


def _have_same_bytes(one: Array, other: Array) -> bool:
    if one.nbytes <= _SHORT_BYTES:
        return one.tobytes() == other.tobytes()
    return not _memcmp(one.ctypes.data, other.ctypes.data, one.nbytes)


def write_back(passed: list[Passed]) -> None:
    changed = [(each, now) for each in passed if (now := each.changes()) is not None]
    for each, _ in changed:
        for other in passed:
            if other is not each and np.shares_memory(each.original, other.original):
                raise FlowError(f"the function wrote to `{each.name}`, which overlaps `{other.name}`; pass a copy")
    for each, now in changed:
        each.write_back(now)

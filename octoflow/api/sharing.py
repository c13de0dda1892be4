"""Arrays that are never copied. Their pages are a file in memory, which each module maps into its heap."""

from __future__ import annotations

import ctypes
import math
import mmap
import operator
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from octoflow.api import mailbox as orders
from octoflow.api.arrays import Array, Header, element_of, new_array, require_fit
from octoflow.api.kinds import ELEMENTS, Mismatch

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_MAP_FIXED = 0x10
_FAILED = ctypes.c_void_p(-1).value
_CAN_SHARE = sys.platform != "win32"

_pages: weakref.WeakSet[Pages] = weakref.WeakSet()

if _CAN_SHARE:
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
    _libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


def _map(address: int, size: int, flags: int, file: int) -> int:
    """At an address of 0, the system chooses one."""
    if address and (devices := sys.modules.get("octoflow.vulkan.device")):
        devices.forget_host_pages(address, size)
    mapped: int = _libc.mmap(
        address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags | _MAP_FIXED * (address > 0), file, 0
    )
    if mapped == _FAILED:
        raise MemoryError(os.strerror(ctypes.get_errno()))
    return mapped


class Pages:
    """The file, and the addresses at which it is mapped."""

    def __init__(self, size: int) -> None:
        if hasattr(os, "memfd_create"):
            self._file = os.memfd_create("octoflow")
        else:
            import tempfile

            with tempfile.TemporaryFile() as file:
                self._file = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._file).atexit = False
        self.size = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        self.is_shared = True
        self.places: set[int] = set()
        os.ftruncate(self._file, self.size)
        _pages.add(self)

    def map(self, address: int = 0) -> int:
        self.places.add(address := _map(address, self.size, mmap.MAP_SHARED, self._file))
        return address

    def blank(self, address: int) -> None:
        """Put ordinary memory in its place."""
        self.places.discard(address)
        _map(address, self.size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)

    def unmap(self, address: int) -> None:
        self.places.discard(address)
        _libc.munmap(address, self.size)

    def disown(self) -> None:
        """What a forked child writes must not reach its parent."""
        if self.is_shared:
            self.is_shared = False
            for address in self.places:
                _libc.mmap(
                    address, self.size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED, self._file, 0
                )


class _Storage:
    """The base of an array from `empty`, which each of its views keeps alive."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.pages = Pages(math.prod(shape) * dtype.itemsize)
        address = self.pages.map()
        weakref.finalize(self, self.pages.unmap, address).atexit = False
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (address, False)}
        self.form = shape, dtype


def empty(shape: SupportsIndex | Sequence[SupportsIndex], dtype: DTypeLike = "float64") -> Array:
    """A NumPy array of zeros that functions on the CPU read and write in place."""
    axes = tuple(map(operator.index, shape)) if isinstance(shape, Sequence) else (operator.index(shape),)
    kind = np.dtype(dtype)
    if kind not in [np.dtype(name) for _, name in ELEMENTS.values()]:
        raise TypeError(f"the dtype must be one of {', '.join(name for _, name in ELEMENTS.values())}, not {kind}")
    try:
        require_fit(axes, math.prod(axes))
    except Mismatch as mismatch:
        raise ValueError(f"expected {mismatch.expected}, got {mismatch.got}") from None
    if not _CAN_SHARE or min(axes, default=0) <= 0:
        return np.zeros(axes, kind)
    return np.asarray(_Storage(axes, kind))


class Mappings:
    """The shared arrays of one machine. `post` keeps an order for the next call, and may be called from any thread."""

    def __init__(self, mailbox: orders.Mailbox, post: Callable[[tuple[int, int]], None]) -> None:
        self._mailbox = mailbox
        self._post = post
        self._headers: weakref.WeakKeyDictionary[_Storage, tuple[int, Callable[[], object]]]
        self._headers = weakref.WeakKeyDictionary()
        self._mapped: dict[int, tuple[Pages, int]] = {}  # by header
        mailbox.machine.requests[orders.ASK_UNMAP] = self._unmap
        mailbox.machine.on_close.append(self._close)

    def header_for(self, values: Array) -> int:
        """The machine's array over the same pages, or 0 unless the values are all of an array from `empty`."""
        storage = _storage_of(values)
        if storage is None:
            return 0
        if storage not in self._headers:
            mailbox = self._mailbox
            header = new_array(mailbox, orders.SHARE, element_of(values.dtype), values, mmap.PAGESIZE)
            place = storage.pages.map(mailbox.machine.memory.address + Header(mailbox.view, header).data)
            self._mapped[header] = storage.pages, place
            release = weakref.finalize(storage, self._post, (orders.UNSHARE, header))
            release.atexit = False
            self._headers[storage] = header, release
        return self._headers[storage][0]

    def forget(self, values: Array) -> None:
        """For an array whose counterpart a call has resized."""
        if storage := _storage_of(values):
            self._headers.pop(storage)[1]()

    def _unmap(self, header: int, *_unused: int) -> int:
        if header in self._mapped:
            pages, place = self._mapped.pop(header)
            pages.blank(place)
        self._post((orders.DROP, -header))
        return 0

    def _close(self) -> None:
        for header in list(self._mapped):
            self._unmap(header)


def _storage_of(values: Array) -> _Storage | None:
    base: object = values.base
    while isinstance(base, np.ndarray):
        base = base.base
    if not isinstance(base, _Storage) or not base.pages.is_shared or base.form != (values.shape, values.dtype):
        return None
    return base if values.flags.c_contiguous and values.flags.writeable else None


def _after_fork() -> None:
    for pages in _pages:
        pages.disown()


if _CAN_SHARE:
    os.register_at_fork(after_in_child=_after_fork)

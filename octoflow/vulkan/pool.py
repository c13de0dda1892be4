"""Device buffers, pooled by size class so that a loop which makes and drops arrays never calls the driver."""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

from octoflow.vulkan.allocation import Allocation, Allocator
from octoflow.vulkan.errors import OutOfDeviceMemory

_SMALLEST_CLASS = 256  # also the alignment of every buffer
_LARGEST_COARSE_CLASS = 1 << 20
_SLAB_SIZE = 16 << 20
_MOST_SLOTS = 4096


@lru_cache(maxsize=1024)
def size_class(size: int) -> int:
    """A power of two up to 1 MiB. Above that there are eight steps to each doubling, to waste at most an eighth."""
    power = max(1 << (size - 1).bit_length(), _SMALLEST_CLASS)
    return power if power <= _LARGEST_COARSE_CLASS else size + -size % (power // 16)


class _Slab:
    """One allocation, cut into slots of one size class."""

    def __init__(self, allocation: Allocation, slot_size: int) -> None:
        self.allocation = allocation
        self.slot_size = slot_size
        self.slots_in_use = 0


class Buffer:
    """`size` bytes of device memory at the device address `address`. They hold anything until they are written."""

    __slots__ = ("_freed", "_slab", "address", "handle", "offset", "size")

    def __init__(self, slab: _Slab, offset: int, size: int, freed: list[tuple[_Slab, int]]) -> None:
        self.handle = slab.allocation.buffer
        self.offset = offset
        self.address = slab.allocation.address + offset
        self.size = size
        self._slab: _Slab | None = slab
        self._freed = freed

    @classmethod
    def covering(cls, allocation: Allocation) -> "Buffer":
        """A buffer outside any pool."""
        return cls(_Slab(allocation, allocation.size), 0, allocation.size, [])

    def free(self) -> None:
        """Hand the memory back. This takes no lock, so a finaliser may call it; a second call does nothing."""
        slab, self._slab = self._slab, None
        if slab is not None:
            self._freed.append((slab, self.offset))

    def check_range(self, pool: "Pool", offset: int, size: int) -> None:
        if self._slab is None or self._freed is not pool.freed:
            raise ValueError("the buffer was freed, or belongs to another device")
        if not 0 <= offset <= offset + size <= self.size:
            raise ValueError(f"{size} bytes at offset {offset} do not fit a buffer of {self.size}")


class Pool:
    """Hands out buffers. `finish` must wait until the device has run every command given to it."""

    def __init__(self, allocator: Allocator, finish: Callable[[], None]) -> None:
        self.limit = allocator.heap_size
        self.reserved = 0
        self.freed: list[tuple[_Slab, int]] = []
        self._allocator = allocator
        self._finish = finish
        self._slabs: list[_Slab] = []
        self._vacant: defaultdict[int, list[tuple[_Slab, int]]] = defaultdict(list)

    def allocate(self, size: int) -> Buffer:
        if size < 0:
            raise ValueError(f"a buffer cannot have {size} bytes")
        largest = min(self._allocator.largest, self.limit)
        if size > largest:
            raise OutOfDeviceMemory(f"{size} bytes do not fit: the largest buffer on this device has {largest}")
        while self.freed:
            slab, offset = slot = self.freed.pop()
            slab.slots_in_use -= 1
            self._vacant[slab.slot_size].append(slot)
        slot_size = min(size_class(size), largest)
        if not self._vacant[slot_size]:
            self._grow(slot_size)
        slab, offset = self._vacant[slot_size].pop()
        slab.slots_in_use += 1
        return Buffer(slab, offset, size, self.freed)

    def _grow(self, slot_size: int) -> None:
        if sum(slab.allocation.size for slab in self._slabs if not slab.slots_in_use) > self.limit // 4:
            self._release_empty_slabs()
        slots = min(min(_SLAB_SIZE, self.limit // 64) // slot_size, _MOST_SLOTS)
        try:
            self._add_slab(slot_size, max(slots, 1))
        except OutOfDeviceMemory:
            self._release_empty_slabs()
            self._add_slab(slot_size, 1)

    def _add_slab(self, slot_size: int, slots: int) -> None:
        size = slot_size * slots
        if self.reserved + size > self.limit:
            raise OutOfDeviceMemory(f"{size} bytes do not fit: {self.reserved} of the device's {self.limit} are in use")
        slab = _Slab(self._allocator.on_device(size), slot_size)
        self.reserved += size
        self._slabs.append(slab)
        self._vacant[slot_size] += [(slab, offset) for offset in range(0, size, slot_size)]

    def _release_empty_slabs(self) -> None:
        self._finish()
        for vacant in self._vacant.values():
            vacant[:] = [slot for slot in vacant if slot[0].slots_in_use]
        for slab in self._slabs:
            if not slab.slots_in_use:
                self.reserved -= slab.allocation.size
                self._allocator.release(slab.allocation)
        self._slabs = [slab for slab in self._slabs if slab.slots_in_use]

"""Device buffers, pooled by size class so that a loop which makes and drops arrays never calls the driver.

Each context has a pool of its own. Memory passes between pools only through the driver, and is cleared on arrival.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

from octoflow.quota import Quota
from octoflow.vulkan.allocation import Allocation, Allocator
from octoflow.vulkan.commands import OWN_BYTES, Queue
from octoflow.vulkan.errors import OutOfDeviceMemory, VulkanError

KEPT_BYTES = 32 << 20  # of empty slabs, however long they have been so

_SMALLEST_CLASS = 256  # also the alignment of every buffer
_LARGEST_COARSE_CLASS = 1 << 20
_FIRST_SLAB = 2 << 20
_LARGEST_SLAB = 16 << 20
_MOST_SLOTS = 4096


@lru_cache(maxsize=1024)
def size_class(size: int) -> int:
    """A power of two up to 1 MiB. Above that there are eight steps to each doubling, to waste at most an eighth."""
    power = max(1 << (size - 1).bit_length(), _SMALLEST_CLASS)
    return power if power <= _LARGEST_COARSE_CLASS else size + -size % (power // 16)


class _Slab:
    """One allocation, cut into slots of one size class."""

    def __init__(self, pool: "Pool", allocation: Allocation, slot_size: int) -> None:
        self.pool = pool
        self.allocation = allocation
        self.slot_size = slot_size
        self.slots_in_use = 0
        self.was_used = True  # since the last `trim`


class Buffer:
    """`size` bytes at the device address `address`. Until written, they hold zeros or their pool's old data."""

    __slots__ = ("_slab", "address", "allocation", "offset", "size")

    def __init__(self, slab: _Slab, offset: int, size: int) -> None:
        self.allocation = allocation = slab.allocation
        self.offset = offset
        self.address = allocation.address + offset
        self.size = size
        self._slab: _Slab | None = slab

    def free(self) -> None:
        """Hand the memory back. This takes no lock, so a finaliser may call it; a second call does nothing."""
        slab, self._slab = self._slab, None
        if slab is not None:
            slab.pool.freed.append((slab, self.offset))

    @property
    def pool(self) -> "Pool":
        assert self._slab
        return self._slab.pool

    def check_range(self, queue: Queue, offset: int, size: int) -> None:
        if self._slab is None or self._slab.pool.queue is not queue or self._slab.pool.is_closed:
            raise ValueError("the buffer was freed, or belongs to another device")
        if not 0 <= offset <= offset + size <= self.size:
            raise ValueError(f"{size} bytes at offset {offset} do not fit a buffer of {self.size}")


class Pool:
    """Hands out buffers, within the device's heap and a quota. Callers hold the device's lock."""

    def __init__(self, allocator: Allocator, queue: Queue, quota: Quota, on_growth: Callable[[], None]) -> None:
        self.queue = queue
        self.quota = quota
        self.limit = allocator.heap_size
        self.reserved = 0
        self.users = 0
        self.is_closed = False
        self.freed: list[tuple[_Slab, int]] = []
        self.statuses: list[Buffer] = []  # clean ones; see reports.py
        self.on_quiet: list[Callable[[], object]] = []  # asked to drop dead buffers, once allocation has stopped
        self._allocator = allocator
        self._on_growth = on_growth
        self._slabs: list[_Slab] = []
        self._vacant: defaultdict[int, list[tuple[_Slab, int]]] = defaultdict(list)
        self._was_busy = False
        self._overhead = 0  # the queue's memory, which is charged with the first slab

    def allocate(self, size: int, is_exact: bool = False) -> Buffer:
        """A size that `is_exact` is a common one, and gets a class of its own."""
        if size < 0:
            raise ValueError(f"a buffer cannot have {size} bytes")
        if self.freed:
            self._take_back()
        slot_size = size + -size % _SMALLEST_CLASS if is_exact else size_class(size)
        slab, offset = (self._vacant[slot_size] or self._grow(size, slot_size)).pop()
        slab.slots_in_use += 1
        slab.was_used = True
        return Buffer(slab, offset, size)

    def _take_back(self) -> None:
        freed, vacant = self.freed, self._vacant
        while freed:
            slab = (slot := freed.pop())[0]
            slab.slots_in_use -= 1
            slab.was_used = True
            vacant[slab.slot_size].append(slot)

    @property
    def capacity(self) -> int:
        """The most that it could ever hold."""
        return self.limit if self.quota.limit is None else max(min(self.limit, self.quota.limit - OWN_BYTES), 0)

    def require_capacity(self, size: int) -> None:
        if size > self.limit:
            raise OutOfDeviceMemory(f"{size} bytes do not fit in the device's {self.limit}")
        if size > self.capacity:
            raise self._over_quota()

    def _over_quota(self) -> OutOfDeviceMemory:
        return OutOfDeviceMemory(f"it needs more than the {self.quota.limit} bytes of --gpu-memory")

    def _grow(self, size: int, slot_size: int) -> list[tuple[_Slab, int]]:
        """Gives vacant slots. Slabs double as a class grows; when memory is short, one is cut to measure."""
        if self.queue.failure:
            raise VulkanError(self.queue.failure)
        if size > self._allocator.largest:
            raise OutOfDeviceMemory(
                f"{size} bytes do not fit: this device's largest buffer has {self._allocator.largest}"
            )
        if self.idle_bytes() > self.limit // 4:
            self.release_empty_slabs()
        held = sum(slab.allocation.size for slab in self._slabs if slab.slot_size == slot_size)
        slots = min(min(max(held, _FIRST_SLAB), _LARGEST_SLAB, self.capacity // 64) // slot_size, _MOST_SLOTS)
        try:
            return self._add_slab(slot_size, max(slots, 1))
        except OutOfDeviceMemory:
            slot_size = max(size + -size % _SMALLEST_CLASS, _SMALLEST_CLASS)
            if not self._vacant[slot_size]:
                self.release_empty_slabs()
            return self._vacant[slot_size] or self._add_slab(slot_size, 1)

    def _add_slab(self, slot_size: int, slots: int) -> list[tuple[_Slab, int]]:
        size = slot_size * slots
        charge = size + OWN_BYTES - self._overhead
        if self.reserved + size > self.limit or size > self._allocator.largest:
            raise OutOfDeviceMemory(f"{size} bytes do not fit: {self.reserved} of the device's {self.limit} are in use")
        if not self.quota.take(charge):
            raise self._over_quota()
        try:
            slab = _Slab(self, self._allocator.on_device(size), slot_size)
        except BaseException:
            self.quota.give_back(charge)
            raise
        self.reserved += size
        self._overhead = OWN_BYTES
        self._slabs.append(slab)
        addresses = range(slab.allocation.address, slab.allocation.address + size, slot_size)
        self.queue.start_transfer(tuple(addresses))
        self.queue.fill(slab.allocation, 0, size, 0)
        self._vacant[slot_size] += [(slab, offset) for offset in range(0, size, slot_size)]
        if self.reserved > KEPT_BYTES:
            self._on_growth()
        return self._vacant[slot_size]

    def idle_bytes(self) -> int:
        self._take_back()
        return sum(slab.allocation.size for slab in self._slabs if not slab.slots_in_use)

    def release_empty_slabs(self) -> None:
        while self.statuses:
            self.statuses.pop().free()
        self._take_back()
        self._release([slab for slab in self._slabs if not slab.slots_in_use])

    def trim(self) -> None:
        """Give the driver the slabs that have been empty since the last call, all but KEPT_BYTES of small ones."""
        excess, stale = self.idle_bytes() - KEPT_BYTES, []
        for slab in sorted(self._slabs, key=lambda slab: -slab.allocation.size):
            if excess > 0 and not slab.slots_in_use and not slab.was_used:
                excess -= slab.allocation.size
                stale.append(slab)
        was_busy, self._was_busy = self._was_busy, any(slab.was_used for slab in self._slabs)
        if was_busy and not self._was_busy:
            for action in self.on_quiet:
                action()
        for slab in self._slabs:
            slab.was_used = False
        self._release(stale)

    def _release(self, slabs: list[_Slab]) -> None:
        if not slabs:
            return
        if not self.queue.failure:  # a lost device is not called again
            self.queue.finish()
            for slab in slabs:
                self._allocator.release(slab.allocation)
        gone, size = set(slabs), sum(slab.allocation.size for slab in slabs)
        self._slabs = [slab for slab in self._slabs if slab not in gone]
        left = (
            (slot_size, [slot for slot in slots if slot[0] not in gone]) for slot_size, slots in self._vacant.items()
        )
        self._vacant = defaultdict(list, {slot_size: slots for slot_size, slots in left if slots})
        self.reserved -= size
        self.quota.give_back(size)

    def close(self) -> None:
        """Its buffers go too, freed or not."""
        self.is_closed = True
        self._release(self._slabs)
        self.quota.give_back(self._overhead)

"""How each array on a device came to be, so that those which only the device had can be made again if it is lost.

An array's *version* is the source that its buffer started from, and the last step that wrote to it. A step holds the
versions that it was given. A big source is not copied: it lies in the host's storage, until that changes.
"""

from __future__ import annotations

import weakref
import zlib
from ctypes import addressof, c_char
from typing import TYPE_CHECKING, Any

from octoflow.kernels import layout
from octoflow.vulkan import VulkanError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from octoflow.kernels.job import Words
    from octoflow.vulkan import Buffer, Device, Pool

    # A function that takes a device, a pool, a buffer for each version and then the rest of these items.
    Action = Sequence[Any]
    # Its number, the number of the earliest step that it depends on, what it does, and to what.
    Step = tuple[int, int, Action, list["Version"]]
    Version = tuple["Source", Step | None]

MOST_STEPS = 1024  # an array that goes back further is given up, so that memory levels off
_COPIED_BYTES = 64 << 10
_MOST_OVERWRITTEN = 1024
_MOST_KEPT_BYTES = 4 << 20
_MOST_SEALED_BYTES = 64 << 20


class Source:
    __slots__ = ("__weakref__", "address", "checksum", "content", "is_gone", "overwritten", "pattern", "room", "size")

    def __init__(self, size: int) -> None:
        self.size = self.room = size
        self.address = 0
        self.content = self.pattern = b""
        self.is_gone = False
        self.checksum: int | None = None  # once nothing says when its storage changes
        self.overwritten: dict[int, bytes] | None = None  # by offset, what elements that were fetched replaced

    def make(self, device: Device, pool: Pool, base: int) -> Buffer:
        buffer = device.allocate(self.room + -self.room % 4, self.pattern, pool)
        if self.address:
            device.upload(buffer, base + self.address, self.size, lasting=False)
        for offset, data in ((0, self.content), *(self.overwritten or {}).items()):
            if copy := bytearray(data):
                device.upload(buffer, addressof(c_char.from_buffer(copy)), len(copy), offset, lasting=False)
        return buffer


def launch_again(
    device: Device,
    pool: Pool,
    buffers: list[Buffer],
    spirv: bytes,
    arguments: bytes,
    offsets: Sequence[int],
    threads: range,
    block: int,
    waits: bool,
) -> None:
    """`threads` steps by the size of a piece."""
    block_of_arguments = bytearray(arguments)
    for offset, buffer in zip(offsets, buffers, strict=True):
        block_of_arguments[offset : offset + 8] = buffer.address.to_bytes(8, "little")
    pipeline = device.pipeline(spirv)
    troubles: list[object] = []
    for first in threads:
        stop = min(first + threads.step, threads.stop)
        device.record(pipeline, block_of_arguments, stop, block, waits, first, troubles.append, pool)
        device.finish()
    device.release(pipeline)
    if troubles:
        raise VulkanError("a kernel failed when it was run again")


def run_again(device: Device, pool: Pool, buffers: list[Buffer], actions: list[tuple[Action, list[int]]]) -> None:
    """Each action comes with the positions of its buffers."""
    for (function, *operands), positions in actions:
        function(device, pool, [buffers[position] for position in positions], *operands)


def copy_again(device: Device, _pool: Pool, buffers: list[Buffer], size: int, source_at: int, target_at: int) -> None:
    device.copy(buffers[0], buffers[1], size, source_at, target_at)


class Lineage:
    def __init__(self, words: Words) -> None:
        self._words = words
        self._versions: dict[int, Version] = {}
        self._borrowed: dict[int, Source] = {}  # by array, the source that lies in its storage
        self._steps = 0

    def start(self, array: int) -> Version | None:
        """From what the host has of the array, unless that is out of date."""
        words = self._words
        place, source = words.place(array), Source(words.size(array))
        if place & layout.PLACE_STALE:
            return None
        if place & layout.UNFILLED:
            source.pattern = words.bytes[array + layout.ARRAY_PATTERN : array + layout.ARRAY_PATTERN + 8].tobytes()
        elif source.size <= _COPIED_BYTES:
            source.content = words.bytes[(data := words[array + layout.ARRAY_DATA]) : data + source.size].tobytes()
        else:
            self.forget(array)
            source.address, self._borrowed[array] = words[array + layout.ARRAY_DATA], source
        version = self._versions[array] = source, None
        return version

    def note(self, action: Action, arrays: list[int], written: Iterable[object], room: int = 0) -> Step | None:
        """After the device has taken a step. `written` says for each array whether it may have changed."""
        known, versions = self._versions, []
        earliest = self._steps = self._steps + 1
        for array in arrays:
            version = known.get(array) or self.start(array)
            if version is None:
                earliest = -MOST_STEPS
                continue
            versions.append(version)
            if (step := version[1]) and step[1] < earliest:
                earliest = step[1]
        if self._steps - earliest >= MOST_STEPS:
            self.spoil(array for array, is_written in zip(arrays, written, strict=True) if is_written)
            return None
        step = self._steps, earliest, action, versions
        for array, (source, _), is_written in zip(arrays, versions, written, strict=True):
            if is_written:
                known[array] = source, step
                if room > source.room:
                    source.room = room
        return step

    def spoil(self, arrays: Iterable[int]) -> None:
        """The device's copies have changed in a way that cannot be repeated."""
        for array in arrays:
            self._versions.pop(array, None)

    def forget(self, array: int) -> None:
        """The host's storage may change from now on."""
        self._versions.pop(array, None)
        self.give_back(array)

    def give_back(self, array: int) -> None:
        if source := self._borrowed.pop(array, None):
            source.is_gone = True

    def keep(self, array: int) -> None:
        """Before its storage moves or changes, copy the source that lies there, if that is cheap."""
        if (source := self._borrowed.get(array)) and source.size <= _MOST_KEPT_BYTES:
            source.content = self._words.bytes[source.address : source.address + source.size].tobytes()
            source.address = 0
            del self._borrowed[array]
        self.give_back(array)

    def seal(self, array: int) -> None:
        """For an array that comes home unchanged. If others were made from it, it serves for as long as it stays so."""
        self._versions.pop(array, None)
        if array in self._borrowed and self._borrowed[array].size <= _MOST_SEALED_BYTES:
            reference = weakref.ref(self._borrowed.pop(array))
            if source := reference():
                source.checksum = self._checksum(source)

    def _checksum(self, source: Source) -> int:
        return zlib.crc32(self._words.bytes[source.address : source.address + source.size])

    def borrows(self, array: int) -> bool:
        return array in self._borrowed

    def before_fetching(self, array: int, offset: int, size: int) -> None:
        if (source := self._borrowed.get(array)) and offset < source.size:
            source.overwritten = source.overwritten or {}
            start = source.address + offset
            source.overwritten.setdefault(offset, self._words.bytes[start : start + size].tobytes())
            if len(source.overwritten) > _MOST_OVERWRITTEN:
                self.give_back(array)

    def rename(self, array: int, heir: int) -> None:
        self.give_back(array)
        if version := self._versions.pop(array, None):
            self._versions[heir] = version

    def _steps_to(self, versions: list[Version]) -> dict[int, Step] | None:
        """None unless all that they were made from is still there."""
        steps: dict[int, Step] = {}
        waiting = list(versions)
        while waiting:
            source, step = waiting.pop()
            if source.checksum is not None and step is None and source.checksum != self._checksum(source):
                source.is_gone = True
            if source.is_gone:
                return None
            if step and step[0] not in steps:
                steps[step[0]] = step
                waiting += step[3]
        return steps

    def remake(
        self, arrays: list[int], also: list[Step], device: Device, pool: Pool, take: Callable[[int, Buffer], object]
    ) -> bool:
        """Runs the steps again on another device, and hands over each of the arrays that could be made.

        Gives whether it could `also` run these, whatever became of their arrays.
        """
        wanted: dict[Source, int] = {}
        checked = self._steps_to([(step[3][0][0], step) for step in also])
        steps = dict(checked or {})
        for array in arrays:
            if array in self._versions and (found := self._steps_to([self._versions[array]])) is not None:
                wanted[self._versions[array][0]] = array
                steps |= found
        last_use = {source: number for number in sorted(steps) for source, _ in steps[number][3]}
        buffers: dict[Source, Buffer] = {}

        def buffer_of(source: Source) -> Buffer:
            return buffers.get(source) or buffers.setdefault(source, source.make(device, pool, self._words.base))

        try:
            for number in sorted(steps):
                _, _, (function, *operands), versions = steps[number]
                function(device, pool, [buffer_of(source) for source, _ in versions], *operands)
                for source in {source for source, _ in versions if last_use[source] == number}.difference(wanted):
                    buffers.pop(source).free()
            for array, buffer in [(array, buffer_of(source)) for source, array in wanted.items()]:
                take(array, buffer)
            return checked is not None
        finally:
            for buffer in buffers.values():
                buffer.free()

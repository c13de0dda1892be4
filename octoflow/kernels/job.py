"""Reads the launch that stdlib/runtime/launch.flow has prepared."""

from __future__ import annotations

from struct import Struct

from octoflow.kernels import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from octoflow.engine import Memory

# The members of Base in stdlib/abi.flow that an array on a device can hold, with their sizes.
_ELEMENTS = {2: ("bool", 1), 3: ("u8", 1), 4: ("i32", 4), 5: ("u32", 4), 6: ("int", 8), 7: ("u64", 8)}
_ELEMENTS |= {8: ("f32", 4), 9: ("float", 8), 10: ("enum", 1)}

# The words from JOB_SERIAL to JOB_WORK, those from KERNEL_NUMBER to KERNEL_FLAGS, and two of the argument block's.
_read_job = Struct("<q16x6q").unpack_from
_read_kernel = Struct("<8xq8xq").unpack_from
_read_sizes = Struct("<8xq24xq").unpack_from


class Words:
    """A machine's memory as aligned 64-bit words, by byte address."""

    def __init__(self, memory: Memory) -> None:
        self.bytes = memory.view
        self.base = memory.address
        self.unsigned = memory.view.cast("Q")
        self.all = memory.view.cast("q")  # by an eighth of the address

    def __getitem__(self, address: int) -> int:
        return self.all[address >> 3]

    def __setitem__(self, address: int, value: int) -> None:
        self.all[address >> 3] = value

    def run(self, address: int, count: int) -> list[int]:
        return self.all[address >> 3 : (address >> 3) + count].tolist()

    def put(self, address: int, words: Iterable[int]) -> None:
        for index, word in enumerate(words):
            self[address + 8 * index] = word

    def text(self, string: int) -> str:
        start = string + self[string + layout.STRING_OFFSET]
        return str(self.bytes[start : start + self[string + layout.STRING_BYTES]], "utf-8")

    def place(self, array: int) -> int:
        return self.bytes[array + layout.ARRAY_PLACE]

    def set_place(self, array: int, place: int) -> None:
        self.bytes[array + layout.ARRAY_PLACE] = place

    def size(self, array: int) -> int:
        """The bytes of its elements."""
        return self.all[array + layout.ARRAY_LENGTH >> 3] * _ELEMENTS[self.bytes[array + layout.ARRAY_ELEMENT]][1]

    def type_name(self, array: int) -> str:
        return f"[{_ELEMENTS[self.bytes[array + layout.ARRAY_ELEMENT]][0]}]"


class Job:
    """The current launch, of which the threads from `first` on have still to run.

    `uses` has three words for each view in `arguments`: its array, its offset, and whether it may be written. A kernel
    may have a hundred, so the path of every launch calls no function for each.
    """

    __slots__ = (
        "_words",
        "arguments",
        "arguments_at",
        "block",
        "first",
        "flags",
        "kernel",
        "number",
        "serial",
        "threads",
        "uses",
        "work",
    )

    arguments: memoryview
    threads: int
    work: int

    def __init__(self, words: Words, first: int) -> None:
        self._words, self.first = words, first
        memory = words.bytes
        # The serial is that of the last run on the CPU.
        self.serial, self.kernel, arguments, size, uses, count, self.work = _read_job(memory, layout.JOB_SERIAL)
        self.number, self.flags = _read_kernel(memory, self.kernel)
        self.threads, self.block = _read_sizes(memory, arguments)
        self.arguments_at = arguments
        self.arguments = memory[arguments : arguments + size]
        self.uses = words.all[uses >> 3 : (uses >> 3) + 3 * count].tolist()

    def detached(self) -> Job:
        """A copy that outlasts the next launch."""
        copy = Job(self._words, self.first)
        copy.arguments = memoryview(bytearray(self.arguments))
        return copy

    @property
    def arrays(self) -> list[int]:
        return self.uses[0::3]

    @property
    def offsets(self) -> list[int]:
        return self.uses[1::3]

    @property
    def name(self) -> str:
        return self._words.text(self._words[self.kernel + layout.KERNEL_NAME])

    def items(self) -> Iterator[tuple[str, int, int]]:
        """The name, type code and offset of each argument and global."""
        words = self._words
        for index in range(words[self.kernel + layout.KERNEL_ARGUMENTS] + words[self.kernel + layout.KERNEL_GLOBALS]):
            item = self.kernel + layout.KERNEL_ITEMS + index * layout.ITEM_SIZE
            name = words.text(words[item + layout.ITEM_NAME])
            yield name, words[item + layout.ITEM_TYPE], words[item + layout.ITEM_OFFSET]

    def written(self) -> set[int]:
        return {array for array, written in zip(self.arrays, self.uses[2::3], strict=True) if written}

    def overwrites(self, offset: int) -> bool:
        """Of an unfilled array that is written: whether the threads will set every element, and read none before."""
        return not self.first and (offset == layout.ARGUMENT_RESULT or self.flags & layout.KERNEL_UNCHECKED != 0)

    def bytes_written(self) -> int:
        return sum(map(self._words.size, self.written()))

"""Reads the launch that stdlib/runtime/launch.flow has prepared."""

from __future__ import annotations

from octoflow.kernels import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.engine import Memory

# The members of Base in stdlib/abi.flow that an array on a device can hold, with their sizes.
_ELEMENTS = {2: ("bool", 1), 3: ("u8", 1), 4: ("i32", 4), 5: ("u32", 4), 6: ("int", 8), 7: ("u64", 8)}
_ELEMENTS |= {8: ("f32", 4), 9: ("float", 8), 10: ("enum", 1)}


class Words:
    """A machine's memory as aligned 64-bit words, by byte address."""

    def __init__(self, memory: Memory) -> None:
        self.bytes = memory.view
        self.base = memory.address
        self.all = memory.view.cast("q")  # by an eighth of the address

    def __getitem__(self, address: int) -> int:
        return self.all[address >> 3]

    def __setitem__(self, address: int, value: int) -> None:
        self.all[address >> 3] = value

    def run(self, address: int, count: int) -> list[int]:
        return self.all[address >> 3 : (address >> 3) + count].tolist()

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

    `arrays` and `offsets` have an item for each view in the argument block. A kernel may have a hundred, so the path
    of every launch calls no function for each.
    """

    def __init__(self, words: Words, first: int) -> None:
        self._words = words
        word = words.all
        self.kernel = kernel = word[layout.JOB_KERNEL >> 3]
        self._arguments = arguments = word[layout.JOB_ARGUMENTS >> 3]
        self.number = word[kernel + layout.KERNEL_NUMBER >> 3]
        self.flags = word[kernel + layout.KERNEL_FLAGS >> 3]
        self.serial = word[layout.JOB_SERIAL >> 3]  # of the last run on the CPU
        self.first = first
        self.threads = word[arguments + layout.ARGUMENT_THREADS >> 3]
        self.block = word[arguments + layout.ARGUMENT_BLOCK_SIZE >> 3]
        self.work = word[layout.JOB_WORK >> 3]
        step = layout.USE_SIZE // 8
        uses = words.run(word[layout.JOB_USES >> 3], word[layout.JOB_USE_COUNT >> 3] * step)
        self.arrays, self.offsets, self._written = uses[0::step], uses[1::step], uses[2::step]

    @property
    def name(self) -> str:
        return self._words.text(self._words[self.kernel + layout.KERNEL_NAME])

    def written(self) -> set[int]:
        return {array for array, written in zip(self.arrays, self._written, strict=True) if written}

    def overwrites(self, array: int) -> bool:
        """Whether the threads will set every element of an unfilled array, and read none before that."""
        use = self.arrays.index(array)
        is_result = self.offsets[use] == layout.ARGUMENT_RESULT
        return self.first == 0 and bool(is_result or (self.flags & layout.KERNEL_UNCHECKED and self._written[use]))

    def bytes_written(self) -> int:
        return sum(map(self._words.size, self.written()))

    def argument_block(self) -> bytearray:
        size = self._words[layout.JOB_ARGUMENT_BYTES]
        return bytearray(self._words.bytes[self._arguments : self._arguments + size])

    def bytes_placed(self, bits: int, wanted: bool) -> int:
        """The size of the arrays that have, or lack, any of these PLACE_ bits."""
        words = self._words
        return sum(words.size(array) for array in set(self.arrays) if bool(words.place(array) & bits) == wanted)

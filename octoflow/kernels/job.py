"""Reads the launch that stdlib/runtime/launch.flow has prepared."""

from __future__ import annotations

from octoflow.kernels import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.engine import Memory


class Words:
    """A machine's memory as aligned 64-bit words, by byte address."""

    def __init__(self, memory: Memory) -> None:
        self.bytes = memory.view
        self.base = memory.address
        self._words = memory.view.cast("q")

    def __getitem__(self, address: int) -> int:
        return self._words[address >> 3]

    def __setitem__(self, address: int, value: int) -> None:
        self._words[address >> 3] = value

    def run(self, address: int, count: int) -> list[int]:
        return self._words[address >> 3 : (address >> 3) + count].tolist()

    def text(self, string: int) -> str:
        start = string + self[string + layout.STRING_OFFSET]
        return str(self.bytes[start : start + self[string + layout.STRING_BYTES]], "utf-8")

    def place(self, array: int) -> int:
        return self.bytes[array + layout.ARRAY_PLACE]

    def set_place(self, array: int, place: int) -> None:
        self.bytes[array + layout.ARRAY_PLACE] = place


class Job:
    """The current launch, of which the threads from `first` on have still to run."""

    def __init__(self, words: Words, first: int) -> None:
        self._words = words
        self._kernel = words[layout.JOB_KERNEL]
        self._arguments = words[layout.JOB_ARGUMENTS]
        self.number = words[self._kernel + layout.KERNEL_NUMBER]
        self.flags = words[self._kernel + layout.KERNEL_FLAGS]
        self.serial = words[layout.JOB_SERIAL]  # of the last run on the CPU
        self.first = first
        self.threads = words[self._arguments + layout.ARGUMENT_THREADS]
        self.block = words[self._arguments + layout.ARGUMENT_BLOCK_SIZE]
        self.work = words[layout.JOB_WORK]

        self.views: list[tuple[int, int]] = []  # a view's offset in the argument block, and its array
        self.sizes: dict[int, int] = {}  # the bytes of each array
        self.written: set[int] = set()
        fields = iter(words.run(words[layout.JOB_USES], words[layout.JOB_USE_COUNT] * layout.USE_SIZE // 8))
        for array, offset, size, written in zip(fields, fields, fields, fields, strict=True):
            self.views.append((offset, array))
            self.sizes[array] = size
            if written:
                self.written.add(array)

    @property
    def name(self) -> str:
        return self._words.text(self._words[self._kernel + layout.KERNEL_NAME])

    def argument_block(self) -> bytearray:
        size = self._words[layout.JOB_ARGUMENT_BYTES]
        return bytearray(self._words.bytes[self._arguments : self._arguments + size])

    def bytes_placed(self, bits: int, wanted: bool) -> int:
        """The size of the arrays that have, or lack, any of these PLACE_ bits."""
        return sum(size for array, size in self.sizes.items() if bool(self._words.place(array) & bits) == wanted)

"""Reads a step as stdlib/dataflow/steps.flow describes it, or a launch that is a step by itself."""

from __future__ import annotations

from octoflow.kernels import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.kernels.job import Job, Words

# The members of Work in stdlib/parallel/work.flow, and one for a launch.
MAP, REDUCE, SCAN, WINDOW, SEQUENCE, SORT, PRODUCT, GROUP, LAUNCH = range(9)
# Those of Role in steps.flow.
STORED, ELEMENTWISE, CALL, REPLAY_ON_CPU, REPLAY_ON_GPU = range(5)

# For each of a step's units: its simple operations, and how often its inputs and its result pass through memory.
_OPERATIONS = {MAP: 0, REDUCE: 2, SCAN: 12, WINDOW: 40, SEQUENCE: 20, SORT: 0, PRODUCT: 0, GROUP: 20, LAUNCH: 6}
_PASSES = {SCAN: 1.5, WINDOW: 2}
_LAUNCHES = {REDUCE: 1.5, SCAN: 3, SORT: 6, GROUP: 2}  # in the time of one that is waited for


class Load:
    """An amount of work, of which `width` threads can each have a share. Keys are those of 4 bytes, in a long sort."""

    __slots__ = ("bytes", "keys", "operations", "products", "width")

    def __init__(self, operations: float, width: int) -> None:
        self.operations = operations
        self.width = max(width, 1)
        self.bytes = self.keys = self.products = 0.0


class Part:
    """An array that a step reads, or one that is pending beneath it. `site` is the frame word of what made that."""

    __slots__ = ("array", "load", "operands", "place", "role", "site", "size")

    def __init__(self, words: Words, array: int, role: int = STORED, site: int = 0, operations: float = 0) -> None:
        length = words[array + layout.ARRAY_LENGTH]
        self.array, self.role, self.site = array, role, site
        self.size, self.place = words.size(array), words.place(array)
        self.load = Load(operations * length, length)
        self.operands: list[int] = []


class Step:
    """`parts` has operands before their readers, and `roots` are those that the step's own work, `load`, reads.
    A MAP has no such work: it stores its roots. `path` tells apart the calls that lead here."""

    def __init__(self, work: int, path: int, amount: int, width: int, parts: list[Part], roots: list[int]) -> None:
        self.work, self.path, self.amount, self.parts, self.roots = work, path, max(amount, 1), parts, roots
        self.launches = _LAUNCHES.get(work, 1)
        self.job: Job | None = None
        self.load = load = Load(_OPERATIONS[work] * amount, width)
        read = sum(parts[root].size for root in roots)
        self.result_size = 0 if work in (REDUCE, GROUP, LAUNCH) else 4 * width if work == PRODUCT else read
        load.bytes = self.result_size + (_PASSES.get(work, 1) - 1) * (read + self.result_size)
        if work == SORT:
            load.keys = read / 4 * amount.bit_length() / 24
        elif work == PRODUCT:
            load.products = amount
        # Each stored array is read from memory once, by the first that needs it.
        unread = {slot for slot, part in enumerate(parts) if part.role == STORED}
        for reader, operands in (*((part.load, part.operands) for part in parts), (load, roots)):
            reader.bytes += sum(parts[slot].size for slot in unread.intersection(operands))
            unread.difference_update(operands)

    @property
    def loads(self) -> list[Load]:
        return [self.load, *(part.load for part in self.parts if part.role != STORED)]

    @property
    def is_unsure(self) -> bool:
        """Whether it runs a program's own code, whose loops may make it far longer than it looks."""
        return self.work in (LAUNCH, SEQUENCE) or any(part.role == CALL for part in self.parts)


def read_step(words: Words, address: int, count: int, path: int) -> Step:
    numbers = iter(words.run(address, count))
    work, amount, width = next(numbers), next(numbers), next(numbers)
    parts: list[Part] = []
    while True:
        array, role, site, thousandths, operand_count = (next(numbers) for _ in range(5))
        operands = [next(numbers) for _ in range(operand_count)]
        if not array:
            return Step(work, path, amount, width, parts, operands)
        parts.append(Part(words, array, role, site, thousandths / 1000))
        parts[-1].operands = operands


def launch_step(words: Words, job: Job, path: int) -> Step:
    """What is left of a job."""
    threads = job.threads - job.first
    parts = [Part(words, array) for array in dict.fromkeys(job.arrays) if not words.place(array) & layout.UNFILLED]
    step = Step(LAUNCH, path, job.work * threads // job.threads, threads, parts, list(range(len(parts))))
    step.job, step.result_size = job, job.bytes_written()
    # A kernel without loops touches about an element of each array for each thread.
    step.load.bytes += step.result_size
    if not job.flags & layout.KERNEL_LOOPS:
        step.load.bytes = min(step.load.bytes, 8 * threads * len(job.arrays))
    return step

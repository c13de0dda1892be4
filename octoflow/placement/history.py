"""What a program's steps have read, from whom, and how long they took: the best guide to what will follow.

Steps run one at a time, so when one is placed the runtime does not know who will read its result. But most programs
repeat themselves, in a loop or from one run to the next, and so this record is also kept in the store.
"""

from __future__ import annotations

import marshal

from octoflow import cache
from octoflow.kernels import layout
from octoflow.placement.cut import DEVICE, HOST
from octoflow.placement.steps import CALL, ELEMENTWISE, STORED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.kernels.job import Words
    from octoflow.placement.steps import Part, Step

    Key = tuple[int, int, int]

BOTH = 0  # beside HOST and DEVICE, as the home of an array
SETTLED = 8  # after so many runs a stage may go unseen, so its links are no longer made afresh
_MOST_STAGES = 4096
_MOST_VALUES = 1024
_MOST_SAVED = 256


class Link:
    """An input of a stage, as last seen. It `is_kept` if the run before had the same elements."""

    __slots__ = ("changes_until", "home", "is_kept", "producer", "size", "slot", "uses", "value")

    def __init__(self, slot: int, size: int, home: int, producer: Stage | None, is_kept: bool, uses: int) -> None:
        self.slot, self.size, self.home = slot, size, home
        self.producer, self.is_kept, self.uses = producer, is_kept, uses
        self.value: _Value | None = None
        self.changes_until = 0  # a number of runs


class Stage:
    """The steps that one path of calls makes at about one size. Pairs are for the CPU and the GPU."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.runs = self.earlier_runs = 0  # the second is of the program's last run
        self.tick = self.last_tick = 0  # when it was placed, and the time before
        self.side = 0
        self.lease = 0  # how many more runs take the same side without asking
        self.seconds = (0.0, 0.0)  # the latest estimates
        self.rates: list[float | None] = [None, None]  # measured seconds for each unit
        self.runs_on = [0, 0]
        self.links: list[Link] = []
        self.readers: dict[Stage, None] = {}
        self.result_size = 0
        self.is_fetched: bool | None = None  # whether the host's own code reads its result; seen only on a GPU
        self.saving = self.earlier_saving = 0.0  # what a GPU has saved, or would have

    @property
    def runs_ahead(self) -> int:
        """A guess, which includes the present one."""
        return max(self.runs, self.earlier_runs - self.runs + 1)

    def goes_with(self, other: Stage) -> bool:
        """Whether the other is likely to run again before this one has run twice more."""
        in_one_loop = self.runs > 1 and (other.tick > self.last_tick or min(self.runs, other.runs) > SETTLED)
        return in_one_loop or other.earlier_runs > other.runs


class _Value:
    """An array's present elements. `mark` tells them from later ones at that address, nearly always."""

    __slots__ = ("mark", "producer", "size", "uses", "was_sent")

    def __init__(self, producer: Stage | None, size: int) -> None:
        self.producer, self.size = producer, size
        self.uses = 0
        self.mark: bytes | None = None
        self.was_sent = False


class History:
    def __init__(self, words: Words, entry: str | None) -> None:
        """`entry` is its name in the store."""
        self.compiled: set[int] = set()  # the paths whose kernels this process has made for the GPU
        self.stored: set[int] = set()  # and those that earlier ones have
        self.stages: dict[Key, Stage] = {}
        self._words = words
        self._entry = entry
        self._values: dict[int, _Value] = {}  # by the array's address
        self._ticks = 0
        if entry and (data := cache.read(entry)):
            self._restore(data)

    def stage_of(self, step: Step) -> Stage:
        key = step.path, len(step.parts), step.amount.bit_length()
        if key not in self.stages:
            if len(self.stages) == _MOST_STAGES:
                self.stages.clear()
            self.stages[key] = Stage(key)
        return self.stages[key]

    def begin(self, stage: Stage, step: Step) -> None:
        self._ticks += 1
        stage.runs += 1
        stage.last_tick, stage.tick, stage.result_size = stage.tick, self._ticks, step.result_size
        earlier = {link.slot: link for link in stage.links}
        stage.links = []
        for slot, part in enumerate(step.parts):
            # A recurrence's result is pending, but is tied to the side that began it.
            if part.role not in (ELEMENTWISE, CALL):
                stage.links.append(self._link(stage, slot, part, earlier.get(slot)))

    def _link(self, stage: Stage, slot: int, part: Part, earlier: Link | None) -> Link:
        is_copied = part.place & layout.PLACE_COPIED or part.role != STORED
        home = DEVICE if part.place & layout.PLACE_STALE else BOTH if is_copied else HOST
        value = self._value_of(part, home)
        link = Link(slot, part.size, home, value.producer, False, value.uses)
        link.value = value
        if earlier and stage.runs > SETTLED:
            link.is_kept = earlier.is_kept
            link.producer = None if earlier.producer and earlier.producer.side and home == HOST else earlier.producer
        elif earlier:
            link.is_kept = earlier.is_kept if earlier.value is None else earlier.value is value
        # Only on a GPU is it plain that the host has changed an array. That is then expected for a while.
        if earlier and stage.side and home == HOST:
            link.changes_until = 4 * stage.runs
        elif earlier and home == HOST:
            link.changes_until = earlier.changes_until
        if stage.runs <= link.changes_until:
            link.is_kept, link.uses = False, 1
        if link.producer:
            link.producer.readers[stage] = None
        return link

    def _value_of(self, part: Part, home: int) -> _Value:
        value = self._values.get(part.array)
        mark = self._mark_of(part) if home == HOST else None
        is_replaced = value and home == HOST and (value.was_sent or value.mark not in (None, mark))
        if value is None or is_replaced or value.size != part.size:
            value = self._remember(part.array, _Value(None, part.size))
        value.uses += 1
        value.mark = mark
        return value

    def _mark_of(self, part: Part) -> bytes:
        memory, start = self._words.bytes, self._words[part.array + layout.ARRAY_DATA]
        stride = max(part.size - 8, 0) // 3
        return b"".join(memory[start + stride * third : start + stride * third + 8] for third in range(4))

    def _remember(self, array: int, value: _Value) -> _Value:
        self._values.pop(array, None)
        self._values[array] = value
        if len(self._values) > _MOST_VALUES:
            del self._values[next(iter(self._values))]
        return value

    def end(self, stage: Stage, results: list[int]) -> None:
        for link in stage.links:
            if link.value and stage.side:
                link.value.was_sent = True
        for array in results:
            self._remember(array, _Value(stage, self._words.size(array))).was_sent = bool(stage.side)
        if stage.side and stage.runs_on[1] > 1 and stage.is_fetched is None:
            stage.is_fetched = False

    def downloaded(self, array: int) -> None:
        value = self._values.get(array)
        if value and value.producer and not value.uses:
            value.producer.is_fetched = True

    def save(self) -> None:
        stages = sorted((stage for stage in self.stages.values() if stage.runs), key=lambda stage: -stage.seconds[0])
        rows = {
            stage.key: (
                (stage.runs, stage.saving, stage.seconds, stage.rates, stage.result_size, stage.is_fetched),
                [
                    (link.slot, link.size, link.producer and link.producer.key, link.is_kept, link.uses)
                    for link in stage.links
                ],
            )
            for stage in stages[:_MOST_SAVED]
        }
        if self._entry:
            cache.write(self._entry, marshal.dumps((rows, list(self.compiled | self.stored)[:_MOST_STAGES])))

    def _restore(self, data: bytes) -> None:
        rows, stored = marshal.loads(data)
        self.stored = set(stored)
        self.stages = {key: Stage(key) for key in rows}
        for key, (figures, links) in rows.items():
            stage = self.stages[key]
            stage.earlier_runs, stage.earlier_saving, stage.seconds, stage.rates, *result = figures
            stage.result_size, stage.is_fetched = result
            for slot, size, producer_key, is_kept, uses in links:
                stage.links.append(Link(slot, size, HOST, producer := self.stages.get(producer_key), is_kept, uses))
                if producer:
                    producer.readers[stage] = None

"""Divides tasks between the CPU and a GPU at the least cost, exactly, by a minimum cut."""

from __future__ import annotations

# Two more tasks, which stand for what is fixed on either side.
HOST, DEVICE = -2, -1
_UNLIMITED = float("inf")


class Problem:
    """A task costs so much on each side. A copy is paid for, once, unless all who share it are on one side."""

    def __init__(self) -> None:
        self.tasks: list[tuple[float, float]] = []
        self.copies: list[tuple[float, set[int]]] = []

    def add_task(self, on_cpu: float, on_gpu: float) -> int:
        self.tasks.append((on_cpu, on_gpu))
        return len(self.tasks) - 1

    def add_copy(self, seconds: float, sharers: set[int]) -> None:
        if seconds > 0 and len(sharers) > 1:
            self.copies.append((seconds, sharers))

    def cost(self, on_gpu: list[bool]) -> float:
        sides = [*on_gpu, False, True]
        copying = sum(seconds for seconds, sharers in self.copies if len({sides[task] for task in sharers}) > 1)
        return copying + sum(task[side] for task, side in zip(self.tasks, on_gpu, strict=True))

    def solve(self) -> list[bool]:
        """Whether each task is on the GPU. A tie goes to the CPU."""
        room = self._network()
        while HOST in (onward := _ways_to_device(room)):
            path, at = [], HOST
            while at != DEVICE:
                path.append((at, at := onward[at]))
            flow = min(room[end][start] for start, end in path)
            for start, end in path:
                room[end][start] -= flow
                room[start][end] = room[start].get(end, 0.0) + flow
        return [task in onward for task in range(len(self.tasks))]

    def _network(self) -> list[dict[int, float]]:
        """`room[end][start]` is what may flow from start to end. A copy is one edge, by which all its sharers meet."""
        count = len(self.tasks)
        room: list[dict[int, float]] = [{} for _ in range(count + 2 * len(self.copies) + 2)]
        for task, (on_cpu, on_gpu) in enumerate(self.tasks):
            if on_gpu > on_cpu:
                room[task][HOST] = on_gpu - on_cpu
            else:
                room[DEVICE][task] = on_cpu - on_gpu
        for index, (seconds, sharers) in enumerate(self.copies):
            entry = count + 2 * index
            room[entry + 1][entry] = seconds
            for task in sharers:
                room[entry][task] = room[task][entry + 1] = _UNLIMITED
        return room


def _ways_to_device(room: list[dict[int, float]]) -> dict[int, int]:
    """For each vertex from which more can flow to the device, the next on a shortest way."""
    onward, reached = {DEVICE: DEVICE}, [DEVICE]
    for end in reached:
        for start, left in room[end].items():
            if left > 0 and start not in onward:
                onward[start] = end
                reached.append(start)
    return onward

"""The spectral norm of a `size` by `size` matrix, by the power method."""

import sys
import time
from math import sqrt


def entry(i: int, j: int) -> float:
    return 1.0 / ((i + j) * (i + j + 1) / 2 + i + 1)


def times(v: list[float]) -> list[float]:
    return [sum([entry(i, j) * x for j, x in enumerate(v)]) for i in range(len(v))]


def times_transposed(v: list[float]) -> list[float]:
    return [sum([entry(j, i) * x for j, x in enumerate(v)]) for i in range(len(v))]


def run(size: int) -> str:
    u = v = [1.0] * size
    for _ in range(10):
        v = times_transposed(times(u))
        u = times_transposed(times(v))
    uv = sum(x * y for x, y in zip(u, v, strict=True))
    vv = sum(y * y for y in v)
    return f"{sqrt(uv / vv):.9f}"


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

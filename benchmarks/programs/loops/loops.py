"""loops.flow under Numba. The last argument is 1 for `parallel=True`."""

import importlib
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

numba: Any = importlib.import_module("numba")
prange = numba.prange

scale, repeats = float(sys.argv[1]), int(sys.argv[2])
compiled: Callable[[Any], Any] = numba.njit(parallel=sys.argv[3] == "1")
plain: Callable[[Any], Any] = numba.njit


@compiled
def wave(out: Any, a: Any, b: Any) -> None:
    for i in prange(len(out)):
        out[i] = math.sin(a[i]) * math.exp(-b[i + 1]) + math.sqrt(a[i])


@compiled
def stencil(out: Any, grid: Any, n: int) -> None:
    for i in prange(1, n - 1):
        for j in range(1, n - 1):
            at = i * n + j
            out[at] = 0.25 * (grid[at - n] + grid[at + n] + grid[at - 1] + grid[at + 1])


@compiled
def product(c: Any, a: Any, b: Any, n: int) -> None:
    for i in prange(n):
        for j in range(n):
            total = 0.0
            for k in range(n):
                total += a[i * n + k] * b[k * n + j]
            c[i * n + j] = total


@compiled
def mandelbrot(counts: Any, n: int) -> None:
    for row in prange(n):
        for column in range(n):
            cx, cy = 3 * column / n - 2, 3 * row / n - 1.5
            x, y, steps = 0.0, 0.0, 0
            while steps < 200 and x * x + y * y <= 4:
                x, y = x * x - y * y + cx, 2 * x * y + cy
                steps += 1
            counts[row * n + column] = steps


@compiled
def forces(pull: Any, x: Any, y: Any, n: int) -> None:
    for i in prange(n):
        total = 0.0
        for j in range(n):
            dx, dy = x[j] - x[i], y[j] - y[i]
            squared = dx * dx + dy * dy + 0.01
            total += dx / (squared * math.sqrt(squared))
        pull[i] = abs(total)


@plain
def is_prime(n: int) -> bool:
    divisor = 2
    while divisor * divisor <= n:
        if n % divisor == 0:
            return False
        divisor += 1
    return True


@compiled
def count_primes(below: int) -> int:
    count = 0
    for n in prange(2, below):
        if is_prime(np.int64(n)):
            count += 1
    return count


length = int(4000000 * scale) + 16
side, order, bodies = int(math.sqrt(length)), int(500 * scale ** (1 / 3)) + 8, int(5000 * math.sqrt(scale)) + 8
a, b = (np.arange(length + 1) * step % 1000 / 1000 for step in (7, 13))
WORK: tuple[Callable[[Any, Any], Any], ...] = (
    lambda out, counts: wave(out, a, b),
    lambda out, counts: stencil(out, a, side),
    lambda out, counts: product(out, a, b, order),
    lambda out, counts: mandelbrot(counts, side // 2),
    lambda out, counts: forces(out, a, b, bodies),
    lambda out, counts: count_primes(length // 4),
)

for work in WORK:
    out, counts, best = np.zeros(length), np.zeros(length, np.int64), math.inf
    for _ in range(repeats):
        start = time.perf_counter()
        primes = work(out, counts)
        best = min(best, time.perf_counter() - start)
    print([best, float(out.sum() + counts.sum() + (primes or 0))])

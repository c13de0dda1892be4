"""The twins of loops.flow, for Numba to compile."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

checked: Callable[[Callable[..., Any]], Callable[..., Any]] = njit(boundscheck=True)


@checked
def add(a: float, b: float) -> float:
    return a + b


@checked
def set_first(a: Any) -> None:
    a[0] += 1


@checked
def fibonacci(n: int) -> Any:
    if n < 2:
        return n
    return fibonacci(n - 1) + fibonacci(n - 2)


@checked
def sieve(n: int) -> int:
    is_composite = np.zeros(n + 1, np.bool_)
    primes = 0
    for i in range(2, n + 1):
        if not is_composite[i]:
            primes += 1
            for multiple in range(2 * i, n + 1, i):
                is_composite[multiple] = True
    return primes


@checked
def mandelbrot(side: int) -> int:
    turns = 0
    for row in range(side):
        for column in range(side):
            x, y, left = 0.0, 0.0, 100
            while left > 0 and x * x + y * y <= 4.0:
                x, y = x * x - y * y + (3.0 * column / side - 2.0), 2.0 * x * y + (2.0 * row / side - 1.0)
                left -= 1
            turns += 100 - left
    return turns


@checked
def edit_distance(a: Any, b: Any) -> Any:
    row = np.arange(len(b) + 1)
    for i in range(len(a)):
        diagonal, row[0] = row[0], i + 1
        for j in range(len(b)):
            best = min(min(row[j], row[j + 1]) + 1, diagonal + int(a[i] != b[j]))
            diagonal, row[j + 1] = row[j + 1], best
    return row[len(b)]


@checked
def drawdown(prices: Any) -> float:
    peak, worst = prices[0], 0.0
    for i in range(len(prices)):
        if prices[i] > peak:
            peak = prices[i]
        elif 1.0 - prices[i] / peak > worst:
            worst = 1.0 - prices[i] / peak
    return worst


@checked
def fullest_bin(values: Any, bins: int) -> Any:
    counts = np.zeros(bins, np.int64)
    for i in range(len(values)):
        counts[int(values[i] * bins)] += 1
    return counts.max()

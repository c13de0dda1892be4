"""The twin of steps.flow."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def leaky(x: Any) -> Any:
    return np.where(x > 0, x / (1 + x), 0.1 * x)


def rms(x: Any) -> Any:
    return np.sqrt(np.dot(x.ravel(), x.ravel()) / x.size)


def holt(x: Any, alpha: float) -> Any:
    levels, slope = np.empty_like(x), np.zeros(x.shape[1])
    levels[0] = x[0]
    for row in range(1, len(x)):
        levels[row] = alpha * x[row] + (1 - alpha) * (levels[row - 1] + slope)
        slope += 0.1 * (levels[row] - levels[row - 1] - slope)
    return levels


def report(work: Callable[[], Any]) -> None:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    print([min(times), float(np.sum(result))])


rows, series, runs = map(int, sys.argv[1:])
values = np.sin(np.arange(rows * series) * 0.37).reshape(rows, series)
report(lambda: leaky(values))
report(lambda: rms(leaky(values)))
report(lambda: holt(values, 0.3))

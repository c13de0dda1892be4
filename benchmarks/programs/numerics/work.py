"""The work of work.flow in NumPy, SciPy and scikit-learn. Each line is the least seconds of a call, and an answer."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

SCALE, ROUNDS = float(sys.argv[1]), int(sys.argv[2])
PRIME = 2147483647


def measure(work: Callable[[], Any]) -> None:
    least, result, calls, done = np.inf, work(), 1, 0
    while done < ROUNDS:
        start = time.perf_counter()
        for _ in range(calls):
            result = work()
        seconds = time.perf_counter() - start
        least = min(least, seconds / calls)
        if seconds < 0.005:
            calls *= 2
        else:
            done += 1
    print(json.dumps([least, float(np.abs(result).sum())]))


def numbers(seed: int, *shape: int) -> Any:
    i = (np.arange(np.prod(shape)).reshape(shape) + seed) % PRIME
    return (i * i % PRIME * 48271 + i * 7919) % PRIME * 16807 % PRIME / PRIME - 0.5


def size(full: int, least: int) -> int:
    return max(int(full * SCALE), least)


def algebra(n: int) -> None:
    a, b = numbers(100000, n, n), numbers(9000000, n)
    positive = a @ a.T + np.eye(n)
    measure(lambda: a @ positive)
    measure(lambda: a @ b)
    measure(lambda: np.linalg.solve(a, b))
    measure(lambda: np.linalg.inv(a))
    measure(lambda: np.linalg.cholesky(positive))
    measure(lambda: np.linalg.qr(a).R)
    measure(lambda: np.linalg.eigh(positive).eigenvectors)
    measure(lambda: np.linalg.svd(a).S)


def transforms(n: int) -> None:
    re = numbers(100000, n)
    x = re + 1j * numbers(9000000, n)
    measure(lambda: scipy.fft.fft(x).real)
    measure(lambda: scipy.fft.rfft(re).imag)


def planes_and_filters() -> None:
    plane = numbers(100000, size(1024, 8), size(1024, 8))
    measure(lambda: scipy.fft.fft2(plane, workers=-1).real)
    signal, short, long = numbers(100000, size(1000000, 2000)), numbers(9000000, 32), numbers(9000000, 2000)
    measure(lambda: np.convolve(signal, short))
    measure(lambda: scipy.signal.oaconvolve(signal, long))


def models(rows: int, columns: int) -> None:
    x = numbers(100000, rows, columns)
    y = x @ numbers(500000, columns) + 2 * numbers(90000000, rows)
    classes = y > 0
    measure(lambda: np.linalg.lstsq(x, y)[0])
    measure(lambda: LinearRegression().fit(x, y).coef_)
    measure(lambda: Ridge(1).fit(x, y).coef_)
    measure(lambda: LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8).fit(x, classes).coef_)
    measure(lambda: KMeans(8, init=x[:8], n_init=1, max_iter=20, tol=0).fit(x).inertia_)


for side in (4, 32, size(1000, 40)):
    algebra(side)
for length in (64, 4096, size(1048576, 128), size(1000000, 100), 101 if SCALE < 1 else 100003):
    transforms(length)
planes_and_filters()
models(200, 4)
models(size(500000, 300), 20)

"""Sorting and matrix products on the CPU, by NumPy.

Each gives None, and leaves the work to the caller, until such work has cost about as much as importing NumPy would.
"""

import sys
from typing import Any

_IMPORT_SECONDS = 0.08
_SECONDS_PER_KEY = 40e-9
_SECONDS_PER_PRODUCT = 0.5e-9

_spent = [0.0]


def _numpy(array: object, seconds: float) -> Any:
    _spent[0] += seconds
    if not isinstance(array, memoryview) or (_spent[0] < _IMPORT_SECONDS and "numpy" not in sys.modules):
        return None
    import numpy

    return numpy


def sort_numbers(numbers: object, count: int) -> object:
    if not (numpy := _numpy(numbers, count * _SECONDS_PER_KEY)):
        return None
    given = numpy.asarray(numbers).ravel()
    ordered = numpy.sort(given)
    if given.dtype.kind == "f":
        # Zeros and NaNs are alike without having the same bits, and must keep their order.
        zeros = slice(ordered.searchsorted(0, "left"), ordered.searchsorted(0, "right"))
        if zeros.stop > zeros.start:
            ordered[zeros] = given[given == 0]
        if numpy.isnan(ordered[-1]):
            ordered[ordered.searchsorted(ordered[-1]) :] = given[numpy.isnan(given)]
    return ordered


def multiply_matrices(a: object, b: object, m: int, n: int, k: int) -> object:
    if not (numpy := _numpy(a, m * n * k * _SECONDS_PER_PRODUCT)):
        return None
    with numpy.errstate(all="ignore"):
        return (numpy.asarray(a).reshape(m, k) @ numpy.asarray(b).reshape(k, n)).ravel()

"""Plain `for` loops, beside the same loops under Numba, on one core and with `parallel=True`."""

import importlib.util
import json
import math
from collections.abc import Iterator

from benchmarks.measure import PROGRAMS, NotMeasured, Row, Settings, milliseconds, python

_SIDES = PROGRAMS / "loops"
_TITLES = ("sin and exp", "A stencil", "A matrix product", "Mandelbrot", "N-body forces", "Counting primes")


def loops(settings: Settings) -> Iterator[Row]:
    if importlib.util.find_spec("numba") is None:
        raise NotMeasured("Numba is missing; install the `benchmarks` extra")
    # A loop may run in order a few times before it has earned its kernel, and Numba's first run compiles.
    words = (settings.scale, settings.repeats + 10)
    ours = python("-m", "loader", _SIDES / "loops.flow", "--device", "cpu", "--", *words).lines
    for peer, is_parallel in (("Numba", 0), ("prange", 1)):
        theirs = python(_SIDES / "loops.py", *words, is_parallel).lines
        for title, our_line, peer_line in zip(_TITLES, ours, theirs, strict=True):
            (our_time, our_answer), (peer_time, peer_answer) = json.loads(our_line), json.loads(peer_line)
            if not math.isclose(our_answer, peer_answer, rel_tol=1e-9):
                raise NotMeasured(f"{title} gives {our_answer}, but Numba gives {peer_answer}")
            ratio = f"{peer_time / our_time:.1f}x"
            yield Row(f"Loop: {title}", milliseconds(our_time), f"{peer} {milliseconds(peer_time)}", ratio)

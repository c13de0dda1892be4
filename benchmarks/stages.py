"""A stage, an accumulator and a temporal stage written by a user, beside the same work in NumPy."""

import json
import math
from collections.abc import Iterator

from benchmarks.measure import PROGRAMS, NotMeasured, Row, Settings, milliseconds, python

_SERIES = 1000
_ROWS = 10_000
_SIDES = PROGRAMS / "stages"
_TITLES = ("A stage with a branch", "An accumulator on a stage", "A temporal stage")


def stages(settings: Settings) -> Iterator[Row]:
    rows = max(round(_ROWS * settings.scale), 1)
    words = (rows, _SERIES, settings.repeats + 1)  # the first run compiles
    ours = python("-m", "loader", _SIDES / "steps.flow", "--device", "cpu", "--", *words).lines
    peer = python(_SIDES / "steps.py", *words).lines
    for title, our_line, peer_line in zip(_TITLES, ours, peer, strict=True):
        (our_time, our_answer), (peer_time, peer_answer) = json.loads(our_line), json.loads(peer_line)
        if not math.isclose(our_answer, peer_answer, rel_tol=1e-9):
            raise NotMeasured(f"{title} gives {our_answer}, but NumPy gives {peer_answer}")
        yield Row(
            f"{title}, {rows * _SERIES:,}",
            milliseconds(our_time),
            f"NumPy {milliseconds(peer_time)}",
            f"{peer_time / our_time:.1f}x",
            "2x",
            2 * our_time <= peer_time,
        )

"""Linear algebra, Fourier transforms, regression and k-means, beside NumPy, SciPy and scikit-learn."""

import json
import math
from collections.abc import Iterator

from benchmarks.measure import PROGRAMS, NotMeasured, Row, Settings, milliseconds, python

_OURS = ("-m", "loader", PROGRAMS / "numerics" / "work.flow", "--device", "cpu", "--")
_PEERS = (PROGRAMS / "numerics" / "work.py",)


def _shown(seconds: float) -> str:
    return milliseconds(seconds) if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def numerics(settings: Settings) -> Iterator[Row]:
    sides = (python(*side, settings.scale, settings.repeats).lines for side in (_OURS, _PEERS))
    for our_line, peer_line in zip(*sides, strict=True):
        (title, our_time, ours), (peer_time, peer) = json.loads(our_line), json.loads(peer_line)
        if not math.isclose(ours, peer, rel_tol=1e-6):
            raise NotMeasured(f"{title} gives {ours!r}, but its peer gives {peer!r}")
        times = _shown(our_time), f"Python {_shown(peer_time)}"
        yield Row(title, *times, f"{peer_time / our_time:.2f}x", "2x", 2 * our_time <= peer_time)

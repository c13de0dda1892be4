"""A 1 GB CSV file through a pipeline, as whole processes, beside pandas with the file in memory."""

import importlib.util
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import PROGRAMS, NotMeasured, Row, Settings, python

_BYTES = 10**9
_MOST_MEMORY = 300e6
_SIDES = PROGRAMS / "streaming"
_PIPELINES = {"clean": "filter, derive, write CSV", "summarise": "filter, derive, group"}


def streaming(settings: Settings) -> Iterator[Row]:
    if not all(map(importlib.util.find_spec, ("pandas", "pyarrow"))):
        raise NotMeasured("pandas or pyarrow is missing; install the `benchmarks` extra")
    size = round(_BYTES * settings.scale)
    # Other processes do all the work, since a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as name:
        trades, tiny, ours, theirs = (Path(name, f"{stem}.csv") for stem in ("trades", "tiny", "ours", "theirs"))
        python(_SIDES / "files.py", "make", trades, size)
        python(_SIDES / "files.py", "make", tiny, 0)
        flow = ("-m", "loader", _SIDES / "trades.flow", "--device", "cpu", "--allow-read", "--allow-write", "--")
        python(*flow, "clean", tiny, ours)  # compiles it
        for pipeline, title in _PIPELINES.items():
            our_runs, peer_runs = [], []
            for _ in range(settings.repeats):
                our_runs.append(python(*flow, pipeline, trades, ours))
                peer_runs.append(python(_SIDES / "trades.py", pipeline, trades, theirs))
            if differences := python(_SIDES / "files.py", "compare", ours, theirs).lines:
                raise NotMeasured(f"{pipeline} differs from pandas: {''.join(differences)}")
            our_time, peer_time = (min(run.seconds for run in runs) for runs in (our_runs, peer_runs))
            our_peak, peer_peak = (max(run.peak_bytes for run in runs) for runs in (our_runs, peer_runs))
            yield Row(
                f"{size / 1e6:,.0f} MB CSV: {title}",
                f"{our_time:.2f} s, {our_peak / 1e6:.0f} MB",
                f"pandas {peer_time:.1f} s, {peer_peak / 1e6:.0f} MB",
                f"{peer_time / our_time:.1f}x",
                "5x, 300 MB",
                5 * our_time <= peer_time and our_peak < _MOST_MEMORY,
            )

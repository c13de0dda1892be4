"""The steps of tables on 20M rows in memory, beside pandas and DuckDB."""

import importlib.util
import json
import math
import tempfile
from collections.abc import Iterator

from benchmarks.measure import PROGRAMS, NotMeasured, Row, Settings, milliseconds, python

_ROWS = 20_000_000
_SIDES = PROGRAMS / "tables"
_PEERS = ("pandas", "DuckDB")
_TITLES = ("Filter and derive", "Group, 245 groups", "Group, 50 rows each", "Sort by two keys", "Join")


def tables(settings: Settings) -> Iterator[Row]:
    for package in ("duckdb", "pandas", "pyarrow"):
        if importlib.util.find_spec(package) is None:
            raise NotMeasured(f"{package} is missing; install the `benchmarks` extra")
    rows = max(round(_ROWS * settings.scale), 10_000)
    with tempfile.TemporaryDirectory() as folder:
        python(_SIDES / "peers.py", "make", folder, rows)
        options = ("--device", "cpu", f"--allow-read={folder}")
        ours = python("-m", "loader", _SIDES / "steps.flow", *options, "--", folder, settings.repeats).lines
        theirs = {peer: python(_SIDES / "peers.py", peer, folder, settings.repeats).lines for peer in _PEERS}
    for number, title in enumerate(_TITLES):
        seconds, count, total = json.loads(ours[number])
        for peer, lines in theirs.items():
            peer_seconds, peer_count, peer_total = json.loads(lines[number])
            if count != peer_count or not math.isclose(total, peer_total, rel_tol=1e-9):
                raise NotMeasured(f"{title} gives {ours[number].strip()}, but {peer} gives {lines[number].strip()}")
            ratio = peer_seconds / seconds
            peer_time = f"{peer} {milliseconds(peer_seconds)}"
            yield Row(f"{title}, {rows:,} rows", milliseconds(seconds), peer_time, f"{ratio:.1f}x", "2x", ratio >= 2)

"""SQL over 50M rows in memory, compilation included, beside DuckDB on its own tables."""

import importlib.util
import json
import math
from collections.abc import Iterator

from benchmarks.measure import PROGRAMS, NotMeasured, Row, Settings, milliseconds, python

_ROWS = 50_000_000
_SIDES = PROGRAMS / "queries"
# After the sixth and first queries of TPC-H.
_QUERIES = {
    "Filter and sum": """
        SELECT SUM(price * discount), COUNT(*) FROM items
        WHERE day >= 730 AND day < 1095 AND discount BETWEEN 0.05 AND 0.07 AND quantity < 24""",
    "Filter and group": """
        SELECT region, returned, SUM(quantity), SUM(price), SUM(price * (1 - discount)), AVG(discount), COUNT(*)
        FROM items WHERE day <= 2400 GROUP BY region, returned ORDER BY region, returned""",
}


def _agree(ours: list[list[object]], theirs: list[list[object]]) -> bool:
    return len(ours) == len(theirs) and all(
        math.isclose(a, b, rel_tol=1e-9) if isinstance(a, int | float) and isinstance(b, float) else a == b
        for our_row, their_row in zip(ours, theirs, strict=True)
        for a, b in zip(our_row, their_row, strict=True)
    )


def queries(settings: Settings) -> Iterator[Row]:
    if importlib.util.find_spec("duckdb") is None:
        raise NotMeasured("DuckDB is missing; install the `benchmarks` extra")
    rows = max(round(_ROWS * settings.scale), 1)
    words = (rows, *_QUERIES.values())
    runs = [
        (
            python("-m", "loader", _SIDES / "items.flow", "--device", "cpu", "--", *words).lines,
            python(_SIDES / "items.py", *words).lines,
        )
        for _ in range(settings.repeats)
    ]
    for number, title in enumerate(_QUERIES):
        ours, peer = ([json.loads(lines[number]) for lines in side] for side in zip(*runs, strict=True))
        if not _agree(ours[0]["rows"], peer[0]["rows"]):
            raise NotMeasured(f"{title} gives {ours[0]['rows']}, but DuckDB gives {peer[0]['rows']}")
        our_time, peer_time = (min(run["ms"] for run in side) / 1000 for side in (ours, peer))
        yield Row(
            f"{title}, {rows:,} rows",
            milliseconds(our_time),
            f"DuckDB {milliseconds(peer_time)}",
            f"{peer_time / our_time:.1f}x",
            "ahead",
            our_time < peer_time,
        )

"""Times work.flow under each `--device`: a pass of a running program, and then whole programs from their start."""

import math
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Finished, NotMeasured, Row, Settings, has_hardware_gpu, python
from octoflow import cache

_PROGRAM = Path(__file__).with_name("work.flow")
_DEVICES = ("cpu", "gpu", "auto")
_SMALL = (10, 10**3, 10**5, 10**6, 10**7)
_KINDS = {
    "sum": ("map and sum", (*_SMALL, 10**9)),
    "stage": ("a stage with a loop", _SMALL),
    "trip": ("map, from and to the host", _SMALL),
    "ema": ("ema between maps", (*_SMALL, 10**8)),
    "sort": ("sort", _SMALL),
    "product": ("matrix product", _SMALL),
}
# A kind, its size and its passes.
_WHOLE = (("sum", 10, 1), ("sum", 10**7, 20), ("sort", 10**8, 3), ("product", 1 << 24, 10))
_ALLOWED = 1.2


def _run(device: str, orders: list[str]) -> Finished:
    return python("-m", "loader", _PROGRAM, "--device", device, "--", ",".join(orders))


def _shown(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 1e-3 else f"{seconds * 1000:.4g} ms"


def _row(work: str, seconds: dict[str, float], answers: list[float]) -> Row:
    if not all(math.isclose(answer, answers[0], rel_tol=1e-4) for answer in answers):
        raise NotMeasured(f"the devices' answers for {work} differ: {answers}")
    ratio = seconds["auto"] / min(seconds["cpu"], seconds["gpu"])
    peers = f"CPU {_shown(seconds['cpu'])}, GPU {_shown(seconds['gpu'])}"
    return Row(work, _shown(seconds["auto"]), peers, f"{ratio:.2f}x", f"at most {_ALLOWED}x", ratio <= _ALLOWED)


def _settling_seconds(device: str, size: int) -> float:
    """`auto` moves work once it has lost as much as moving costs, so it takes longer to settle."""
    if size <= 10**3:
        return 0.1
    return 0.1 if device != "auto" else 1.2 if size >= 10**8 else 0.3


def placement(settings: Settings) -> Iterator[Row]:
    if not has_hardware_gpu():
        yield Row("auto beside the better device", "no hardware GPU")
        return
    cases = [(kind, max(int(size * settings.scale), 10)) for kind, (_, sizes) in _KINDS.items() for size in sizes]
    lines = {
        device: _run(device, [f"{kind}:{size}:4:{_settling_seconds(device, size)}" for kind, size in cases]).lines
        for device in _DEVICES
    }
    for index, (kind, size) in enumerate(cases):
        seconds, answers = zip(*(map(float, lines[device][index].split()) for device in _DEVICES), strict=True)
        yield _row(f"auto: {_KINDS[kind][0]}, {size:.0e}", dict(zip(_DEVICES, seconds, strict=True)), list(answers))

    for kind, size, passes in _WHOLE:
        orders = [f"{kind}:{max(int(size * settings.scale), 10)}:{passes}:0"]
        runs: dict[str, list[Finished]] = {side: [] for side in ("cpu", "gpu", "first run", "next run")}
        for _ in range(settings.repeats):
            cache.clean(lambda name: not name.endswith(".steps"))  # so that no earlier run is remembered
            for side, finished in runs.items():
                finished.append(_run(side if side in _DEVICES else "auto", orders))
        best = {side: min(each.seconds for each in finished) for side, finished in runs.items()}
        printed = [float(finished[0].lines[0].split()[1]) for finished in runs.values()]
        for run in ("first run", "next run"):
            work = f"auto, {run}: {passes} x {_KINDS[kind][0]}, {size * settings.scale:.0e}"
            yield _row(work, best | {"auto": best[run]}, printed)

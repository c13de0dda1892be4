"""Lexing and parsing a large source on the GPU, beside the same passes on one CPU core.

Each side is a process of its own: `python -m benchmarks.front_end cpu|gpu|device BYTES REPEATS` prints its result.
"""

import json
import os
import sys
from collections.abc import Iterator

from benchmarks.measure import NotMeasured, Row, Settings, milliseconds, python

_SIZE = 64 << 20
_TARGET = 10


def front_end(settings: Settings) -> Iterator[Row]:
    size = max(round(_SIZE * settings.scale), 1024)
    work = f"Lex and parse {size / 2**20:.3g} MiB"

    def side(name: str) -> dict[str, float]:
        return dict(json.loads(python("-m", __name__, name, size, settings.repeats).lines[-1]))

    cpu = side("cpu")
    peer = f"one core {milliseconds(cpu['seconds'])}"
    if not (device := json.loads(python("-m", __name__, "device").lines[-1])):
        yield Row(work, "no hardware GPU", peer, target=f"{_TARGET}x")
        return
    gpu = side("gpu")
    if gpu["fallbacks"] or not gpu["compiler_dispatches"] or gpu["bytes_uploaded"] < size:
        raise NotMeasured(f"the passes did not run wholly on {device}: {gpu}")
    ratio = cpu["seconds"] / gpu["seconds"]
    yield Row(
        f"{work} on {device}", milliseconds(gpu["seconds"]), peer, f"{ratio:.1f}x", f"{_TARGET}x", ratio >= _TARGET
    )


def _hardware_device() -> str:
    """If there is one, `--compile-on gpu` prefers it to any software device."""
    from octoflow.vulkan import list_devices

    return next((device.name for device in list_devices() if device.kind != "software" and not device.problem), "")


def _best_run(compile_on: str, size: int, repeats: int) -> dict[str, float]:
    """The fastest run's seconds and counts. An extra first run opens the device and makes the pipelines."""
    from benchmarks.sources import varied_source
    from octoflow.compiler import Compiler, Request

    if compile_on == "cpu":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    compiler, runs = Compiler(compile_on), []
    request = Request("<varied>", text=varied_source(size).decode(), emit="syntax")
    for _ in range(repeats + 1):
        before = dict(compiler.statistics)
        phases = compiler.compile(request).phases
        counts = {name: count - before.get(name, 0) for name, count in compiler.statistics.items()}
        runs.append({"seconds": phases["lex"] + phases["parse"], **counts})
    return min(runs[1:], key=lambda run: run["seconds"])


if __name__ == "__main__":
    what, *numbers = sys.argv[1:]
    print(json.dumps(_hardware_device() if what == "device" else _best_run(what, *map(int, numbers))))

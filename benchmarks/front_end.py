"""Lexing and parsing on one CPU core and on the GPU: a large source, a small one, and skewed ones.

Each side is a process of its own: `python -m benchmarks.front_end cpu|gpu REPEATS SHAPE=BYTES...` prints a result for
each source.
"""

import json
import os
import sys
from collections.abc import Iterator

from benchmarks.measure import NotMeasured, Row, Settings, milliseconds, python
from benchmarks.sources import SKEWED, varied_source

_LARGE = 64 << 20
_SMALL = 357_000  # 10,000 lines
_SKEWED_SIZE = 16 << 20
_LINES_PER_SECOND = 3e6
_LARGE_SECONDS, _LARGE_RATIO = 0.022, 30
_SMALL_SECONDS = 0.0017


def front_end(settings: Settings) -> Iterator[Row]:
    sources = [("varied", _LARGE), ("varied", _SMALL), *((shape, _SKEWED_SIZE) for shape in SKEWED)]
    words = [f"{shape}={max(round(size * settings.scale), 1024)}" for shape, size in sources]

    def side(name: str, wanted: list[str]) -> list[dict[str, float]]:
        return [json.loads(line) for line in python("-m", __name__, name, settings.repeats, *wanted).lines]

    device = json.loads(python("-m", __name__, "device").lines[-1])
    on_cpu = side("cpu", words if device else words[:1])
    rate, large = on_cpu[0]["lines"] / on_cpu[0]["seconds"], f"{on_cpu[0]['bytes'] / 2**20:.3g} MiB"
    ours, target = milliseconds(on_cpu[0]["seconds"]), f"{_LINES_PER_SECOND / 1e6:g}M lines/s"
    yield Row(f"Lex and parse {large}, one core", ours, "", f"{rate / 1e6:.2f}M", target, rate >= _LINES_PER_SECOND)
    if not device:
        yield Row(f"Lex and parse {large} on a GPU", "no hardware GPU")
        return
    for index, (cpu, gpu) in enumerate(zip(on_cpu, side("gpu", words), strict=True)):
        if gpu["fallbacks"] or not gpu["compiler_dispatches"] or gpu["bytes_uploaded"] < gpu["bytes"]:
            raise NotMeasured(f"the passes did not run on {device}: {gpu}")
        seconds, ratio = gpu["seconds"], cpu["seconds"] / gpu["seconds"]
        if index == 0:
            work, target = large, f"{_LARGE_SECONDS * 1000:g} ms, {_LARGE_RATIO}x"
            met: bool | None = seconds <= _LARGE_SECONDS and ratio >= _LARGE_RATIO
        elif index == 1:
            work, target, met = f"{gpu['lines']:,} lines", f"{_SMALL_SECONDS * 1000:g} ms", seconds <= _SMALL_SECONDS
        else:
            work, target, met = f"{gpu['bytes'] / 2**20:.3g} MiB {sources[index][0]}", "", None
        ours, peer = f"{seconds * 1000:.2f} ms", f"one core {milliseconds(cpu['seconds'])}"
        yield Row(f"Lex and parse {work} on {device}", ours, peer, f"{ratio:.1f}x", target, met)


def _hardware_device() -> str:
    """If there is one, `--compile-on gpu` prefers it to any software device."""
    from octoflow.vulkan import list_devices

    return next((device.name for device in list_devices() if device.kind != "software" and not device.problem), "")


def _best_runs(compile_on: str, repeats: int, sources: list[str]) -> Iterator[dict[str, float]]:
    """The fastest run's seconds and counts. An extra first run opens the device and makes the pipelines."""
    from octoflow.compiler import Compiler, Request

    if compile_on == "cpu":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    compiler = Compiler(compile_on)
    for shape, size in (source.split("=") for source in sources):
        text = SKEWED.get(shape, varied_source)(int(size))
        request, runs = Request("<generated>", text=text.decode(), emit="syntax"), []
        for _ in range(repeats + 1):
            before = dict(compiler.statistics)
            phases = compiler.compile(request).phases
            counts = {name: count - before.get(name, 0) for name, count in compiler.statistics.items()}
            runs.append({"seconds": phases["lex"] + phases["parse"], **counts})
        yield min(runs[1:], key=lambda run: run["seconds"]) | {"bytes": len(text), "lines": text.count(b"\n")}


if __name__ == "__main__":
    if sys.argv[1] == "device":
        print(json.dumps(_hardware_device()))
    else:
        for result in _best_runs(sys.argv[1], int(sys.argv[2]), sys.argv[3:]):
            print(json.dumps(result))

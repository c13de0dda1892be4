"""A sweep as text: the rows that have targets, and the tables of every time."""

import math
from collections.abc import Iterator

from benchmarks.measure import NotMeasured, Row, Settings, milliseconds
from benchmarks.scaling.sweep import MILLION_LINES, VARIED, Program, Sweep, measure
from benchmarks.scaling.worker import ALL_CORES, CRANELIFT, GPU, ONE_CORE, SIDES

SECONDS = 180
_LINES_PER_SECOND = 500_000
_GPU_SECONDS, _GPU_RATIO = 0.2, 10


def size_text(size: float) -> str:
    return f"{size / 2**20:.3g} MiB" if size >= 1000 << 10 else f"{size / 2**10:.3g} KiB"


def break_even(sweep: Sweep, side: str) -> float | None:
    """The size from which the GPU stays ahead of `side`, interpolated on logarithmic axes. None if it never does."""
    leads = [
        (math.log(program.size), math.log(program.runs[side].seconds / program.runs[GPU].seconds))
        for program in sweep.varied(side, GPU)
    ]
    behind = [at for at, (_, lead) in enumerate(leads) if lead <= 0]
    if not leads or len(leads) - 1 in behind:
        return None
    if not behind:
        return math.exp(leads[0][0])
    (left, deficit), (right, lead) = leads[behind[-1] : behind[-1] + 2]
    return math.exp(left + (right - left) * deficit / (deficit - lead))


def _cell(program: Program, side: str) -> str:
    return milliseconds(program.runs[side].seconds) if side in program.runs else program.missing.get(side, "")


def _gpu_rows(sweep: Sweep, program: Program) -> Iterator[Row]:
    work, target = f"{program.lines:,} lines to Wasm on", f"{_GPU_SECONDS * 1000:.0f} ms, {_GPU_RATIO}x"
    peer = f"one core {_cell(program, ONE_CORE)}"
    if GPU not in program.runs:
        yield Row(f"{work} a GPU", program.missing.get(GPU, "no hardware GPU"), peer, target=target)
        return
    seconds = program.runs[GPU].seconds
    ratio = program.runs[ONE_CORE].seconds / seconds
    met = seconds <= _GPU_SECONDS and ratio >= _GPU_RATIO if program.size >= MILLION_LINES else None
    yield Row(f"{work} {sweep.device}", milliseconds(seconds), peer, f"{ratio:.1f}x", target, met)
    for side in (ONE_CORE, ALL_CORES):
        size = break_even(sweep, side)
        yield Row(f"  ahead of {side} from", size_text(size) if size else "never")


def rows(sweep: Sweep) -> Iterator[Row]:
    """About the million lines, or the nearest smaller program that one core had time for."""
    measured = [program for program in sweep.varied(ONE_CORE) if program.size <= MILLION_LINES]
    if not measured:
        raise NotMeasured(f"no program was compiled on one core: {sweep.programs[0].missing[ONE_CORE]}")
    program = measured[-1]
    rate = program.lines / program.runs[ONE_CORE].seconds
    target = f"{_LINES_PER_SECOND // 1000}K lines/s"
    yield Row(
        "Annotated source to Wasm, one core", f"{rate / 1000:.0f}K lines/s", "", "", target, rate >= _LINES_PER_SECOND
    )
    yield Row(f"  {program.lines:,} lines, {sweep.cores} cores", _cell(program, ALL_CORES))
    yield Row(f"  then Cranelift, {sweep.cores} cores", _cell(program, CRANELIFT))
    yield from _gpu_rows(sweep, program)


def whole_compilations(settings: Settings) -> Iterator[Row]:
    return rows(measure(SECONDS, settings.repeats, settings.scale, skewed=False))


def _table(*lines: list[str]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in ruled)


def _passes(program: Program) -> str:
    runs = {side: program.runs[side] for side in SIDES if side in program.runs and side != CRANELIFT}
    passes = dict.fromkeys(name for run in runs.values() for name in run.phases)
    lines = [[name, *(milliseconds(run.phases.get(name, 0)) for run in runs.values())] for name in passes]
    counts = "".join(f"{name}: {count:,}\n" for name, count in runs[GPU].counts.items()) if GPU in runs else ""
    return _table([f"{program.name}, {size_text(program.size)}", *runs], *lines) + counts


def tables(sweep: Sweep) -> str:
    """Markdown: the targets, every time, and the passes of the skewed programs and the largest common varied one."""
    verdicts = {True: ": met", False: ": MISSED", None: ""}
    summary = [[row.work, row.ours, row.peer, row.result, row.target + verdicts[row.met]] for row in rows(sweep)]
    sides = [side for side in SIDES if side != GPU or sweep.device]
    times = [
        [program.name, size_text(program.size), f"{program.lines:,}", *(_cell(program, side) for side in sides)]
        for program in sorted(sweep.programs, key=lambda program: (program.name != VARIED, program.name, program.size))
    ]
    firsts = [milliseconds(sweep.first_seconds[side]) if side in sweep.first_seconds else "" for side in sides]
    detailed = sweep.varied(ONE_CORE)[-1:] + [each for each in sweep.programs if each.name != VARIED and each.runs]
    return "\n".join(
        [
            _table(["Work", "OctoFlow", "Peer", "Ratio", "Target"], *summary),
            _table(["Program", "Size", "Lines", *sides], *times, ["first in its process", "1 KiB", "", *firsts]),
            *map(_passes, detailed),
        ]
    )

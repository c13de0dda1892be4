"""A sweep as a picture: time against size, on logarithmic axes."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.scaling.report import break_even, size_text
from benchmarks.scaling.sweep import Sweep
from benchmarks.scaling.worker import ALL_CORES, CRANELIFT, GPU, ONE_CORE, SELFHOST, STDLIB

_COLOURS = {ONE_CORE: "#0072B2", ALL_CORES: "#E69F00", GPU: "#009E73", CRANELIFT: "#888888"}
_MARKERS = {SELFHOST: "s", STDLIB: "^"}


def draw(sweep: Sweep, path: Path) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    labels = {ALL_CORES: f"{sweep.cores} cores", GPU: sweep.device, CRANELIFT: f"then Cranelift, {sweep.cores} cores"}
    for side, colour in _COLOURS.items():
        if programs := sweep.varied(side):
            sizes, times = [each.size for each in programs], [each.runs[side].seconds for each in programs]
            axes.plot(sizes, times, ".--" if side == CRANELIFT else ".-", color=colour, label=labels.get(side, side))
        for real in (each for each in sweep.programs if each.name in _MARKERS and side in each.runs):
            axes.plot(real.size, real.runs[side].seconds, _MARKERS[real.name], color=colour, fillstyle="none")
    for name, marker in _MARKERS.items():
        axes.plot([], [], marker, color="black", fillstyle="none", label=name)
    for side in (ONE_CORE, ALL_CORES):
        if size := break_even(sweep, side):
            label = f"GPU ahead of {labels.get(side, side)} from {size_text(size)}"
            axes.axvline(size, color=_COLOURS[side], linestyle=":", label=label)
    axes.set(xscale="log", yscale="log", xlabel="Source size", title="Source text to Wasm, in a warm process")
    ticks = [1024 * 4**power for power in range(10) if 1024 * 4**power <= axes.get_xlim()[1]]
    axes.set_xticks(ticks, [size_text(tick) for tick in ticks])
    axes.yaxis.set_major_formatter(lambda seconds, _: f"{seconds:g} s" if seconds >= 1 else f"{seconds * 1000:g} ms")
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "octoflow"}):  # small, and the same for the same sweep
        figure.savefig(path, metadata={"Date": None})

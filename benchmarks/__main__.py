"""`python -m benchmarks [ROW...]`: prints a Markdown table, a row as soon as it is measured."""

import argparse
import os
import platform
import sys

from benchmarks import arrays, front_end, loops, queries, stages, steps, tables, twins, waiting
from benchmarks.editing import editing
from benchmarks.gpu.calls import launches
from benchmarks.gpu.overlap import overlap
from benchmarks.gpu.report import whole_arrays
from benchmarks.latency.report import new_kernels
from benchmarks.library import library
from benchmarks.measure import NotMeasured, Row, Settings
from benchmarks.numerics import numerics
from benchmarks.placement.report import placement
from benchmarks.python.report import from_python
from benchmarks.scaling.report import whole_compilations
from benchmarks.store import report as store
from benchmarks.streaming import streaming

BENCHMARKS = {
    "numeric": twins.numeric,
    "objects": twins.objects,
    "collections": twins.collections,
    "startup": waiting.startup,
    "bootstrap": waiting.bootstrap,
    "memory": twins.memory,
    "python": from_python,
    "parse": front_end.front_end,
    "latency": new_kernels,
    "compile": whole_compilations,
    "fused": arrays.fused,
    "single": arrays.single,
    "short": arrays.short,
    "gpu": whole_arrays,
    "launch": launches,
    "overlap": overlap,
    "store": store.first_result,
    "levels": store.memory_levels,
    "fresh": store.fresh_arrays,
    "idle": store.idle_memory,
    "choice": store.compiler_choice,
    "queries": queries.queries,
    "tables": tables.tables,
    "loops": loops.loops,
    "stages": stages.stages,
    "streaming": streaming,
    "library": library,
    "numerics": numerics,
    "auto": placement,
    "series": steps.series,
    "images": steps.images,
    "editing": editing,
}
_WIDTHS = (40, 16, 22, 7, 18)


def _print_cells(*cells: str) -> None:
    print("|", " | ".join(cell.ljust(width) for cell, width in zip(cells, _WIDTHS, strict=True)), "|", flush=True)


def _print_row(row: Row) -> None:
    verdict = {True: ": met", False: ": MISSED", None: ""}[row.met]
    _print_cells(row.work, row.ours, row.peer, row.result, row.target + verdict)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measures OctoFlow beside its peers.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each measurement (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes; the targets are set for 1")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(BENCHMARKS):
        parser.error(f"there is no row named {min(unknown)}")
    if arguments.repeats < 1 or not 0 < arguments.scale <= 100:
        parser.error("--repeats must be at least 1, and --scale above 0 and at most 100")
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, CPython {platform.python_version()}\n")
    _print_cells("Work", "OctoFlow", "Peer", "Ratio", "Target")
    _print_cells(*("-" * width for width in _WIDTHS))
    status = 0
    for name in arguments.rows or BENCHMARKS:
        try:
            for row in BENCHMARKS[name](Settings(arguments.repeats, arguments.scale)):
                _print_row(row)
        except NotMeasured as error:
            print(f"{name} was not measured: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())

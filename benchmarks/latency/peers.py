"""`python -m benchmarks.latency.peers PEER ROUNDS FACTOR` prints the seconds that each new kernel takes."""

import importlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy

# From a factor to the last element of the result.
Work = Callable[[int], float]

_DATA = numpy.arange(1000.0)

_NUMBA = """
def scale(x, y):
    for i in range(len(x)):
        y[i] = x[i] * {factor}.5 + 1.0
"""
_TAICHI = """
import taichi as ti

@ti.kernel
def scale(x: ti.types.ndarray(), y: ti.types.ndarray()):
    for i in x:
        y[i] = x[i] * {factor}.5 + 1.0
"""
_CUDA = """
extern "C" __global__ void scale(const double *x, double *y, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * {factor}.5 + 1.0;
}}
"""


def _on_cpu(template: str, compile_function: Callable[[Any], Any], folder: Path) -> Work:
    def work(factor: int) -> float:
        # Taichi reads a kernel's source from its file.
        path, source = folder / f"kernel_{factor}.py", template.format(factor=factor)
        path.write_text(source)
        names: dict[str, Any] = {}
        exec(compile(source, path, "exec"), names)
        result = numpy.empty_like(_DATA)
        compile_function(names["scale"])(_DATA, result)
        return float(result[-1])

    return work


def _numba(folder: Path) -> Work:
    return _on_cpu(_NUMBA, importlib.import_module("numba").njit, folder)


def _taichi(folder: Path) -> Work:
    os.environ |= {"ENABLE_TAICHI_HEADER_PRINT": "False", "TI_SKIP_VERSION_CHECK": "ON"}
    taichi = importlib.import_module("taichi")
    taichi.init(arch=taichi.cpu, default_fp=taichi.f64, offline_cache=False)
    return _on_cpu(_TAICHI, lambda kernel: kernel, folder)


def _cupy(folder: Path) -> Work:
    os.environ["CUPY_CACHE_DIR"] = str(folder)
    cupy = importlib.import_module("cupy")
    data = cupy.asarray(_DATA)

    def work(factor: int) -> float:
        result = cupy.empty_like(data)
        cupy.RawKernel(_CUDA.format(factor=factor), "scale")((8,), (128,), (data, result, numpy.int32(len(data))))
        return float(result[-1])

    return work


def main(peer: str, rounds: str, first_factor: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = {"numba": _numba, "taichi": _taichi, "cupy": _cupy}[peer](Path(folder))
        for factor in range(int(first_factor), int(first_factor) + int(rounds)):
            started = time.perf_counter()
            last = work(factor)
            print("seconds", time.perf_counter() - started)
            if last != 999 * (factor + 0.5) + 1:
                sys.exit(f"{peer} gave a wrong result")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""`python -m benchmarks.gpu.peers PEER WORK ROWS COLUMNS ROUNDS` prints what work.flow does, for a peer."""

import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

# The work, which waits for its result.
Work = Callable[[], Any]

_THREAD_PER_SERIES = """
extern "C" __global__ void ema(const float *__restrict__ x, float *__restrict__ y, int rows, int series) {
    int s = blockIdx.x * blockDim.x + threadIdx.x;
    if (s >= series) return;
    float level = x[s];
    #pragma unroll 16
    for (long at = s; at < (long)rows * series; at += series) y[at] = level = 0.1f * x[at] + 0.9f * level;
}
"""


def _torch(xs: Any, compiled: bool) -> Work:
    torch = importlib.import_module("torch")
    tensor = torch.from_dlpack(xs)

    def map_sum(values: Any) -> Any:
        return torch.sqrt(values * 2 + 1).sum()

    function = torch.compile(map_sum) if compiled else map_sum
    return lambda: function(tensor)


def _jax(xs: Any) -> Work:
    jax = importlib.import_module("jax")
    matrix = jax.dlpack.from_dlpack(xs)

    def step(level: Any, row: Any) -> tuple[Any, Any]:
        level = 0.1 * row + 0.9 * level
        return level, level

    def join(earlier: tuple[Any, Any], later: tuple[Any, Any]) -> tuple[Any, Any]:
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    def as_tree(rows: Any) -> Any:
        decays = jax.numpy.full((len(rows), 1), 0.9, rows.dtype)
        return jax.lax.associative_scan(join, (decays, (0.1 * rows).at[0].set(rows[0])))[1]

    ways = [jax.jit(as_tree), jax.jit(lambda rows: jax.lax.scan(step, rows[0], rows, unroll=32)[1])]
    quickest = min(ways, key=lambda way: _best(lambda: way(matrix).block_until_ready(), 3)[0])
    return lambda: quickest(matrix).block_until_ready()


def _cuda(xs: Any) -> Work:
    cupy = importlib.import_module("cupy")
    kernel, result = cupy.RawKernel(_THREAD_PER_SERIES, "ema"), cupy.empty_like(xs)
    rows, series = map(cupy.int32, xs.shape)

    def work() -> Any:
        kernel((-(-int(series) // 32),), (32,), (xs, result, rows, series))
        return result

    return work


def _cupy(xs: Any, work: str) -> Work:
    cupy = importlib.import_module("cupy")
    return {"scan": lambda: cupy.cumsum(xs), "sort": lambda: cupy.sort(xs), "product": lambda: xs @ xs}[work]


def _best(work: Work, rounds: int) -> tuple[float, Any]:
    wait = importlib.import_module("cupy").cuda.runtime.deviceSynchronize
    best, result = float("inf"), None
    for _ in range(rounds):
        started = time.perf_counter()
        result = work()
        wait()
        best = min(best, time.perf_counter() - started)
    return best, result


def main(peer: str, work: str, rows: str, columns: str, rounds: str) -> None:
    cupy = importlib.import_module("cupy")
    bits = cupy.arange(int(rows) * int(columns), dtype="u4") * cupy.uint32(0x9E3779B1) >> 8
    xs = (bits.astype("f4") / 16777216).reshape(int(rows), int(columns)).squeeze()
    peers: dict[str, Callable[[], Work]] = {
        "torch.compile": lambda: _torch(xs, compiled=True),
        "PyTorch": lambda: _torch(xs, compiled=False),
        "JAX": lambda: _jax(xs),
        "CUDA": lambda: _cuda(xs),
    }
    seconds, result = _best(peers[peer]() if peer in peers else _cupy(xs, work), int(rounds))
    flat = result.reshape(-1)
    print(seconds, float(flat[len(flat) // 3]))


if __name__ == "__main__":
    main(*sys.argv[1:])

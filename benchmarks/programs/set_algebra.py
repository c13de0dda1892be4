"""Unions, intersections and differences of two sets of `size` scattered numbers."""

import sys
import time


def run(size: int) -> int:
    left: set[int] = set()
    right: set[int] = set()
    seed = 1
    for _ in range(size):
        seed = seed * 48271 % 2147483647
        left.add(seed % (2 * size) * 7919)
        right.add(seed // 7 % (2 * size) * 7919)
    total = 0
    for _ in range(20):
        total += len(left | right) + len(left & right) + len(left - right)
        total += len(left ^ right)
    return total


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

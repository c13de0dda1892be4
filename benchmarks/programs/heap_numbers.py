"""Pushes `size` numbers on a heap, and pops them all."""

import sys
import time
from heapq import heappop, heappush


def run(size: int) -> int:
    h: list[int] = []
    seed = 1
    for _ in range(size):
        seed = seed * 48271 % 2147483647
        heappush(h, seed)
    check = 0
    while h:
        check = (check * 31 + heappop(h)) % 1000000007
    return check


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

"""`size` jobs with a thousand priorities pass through a queue of up to 10,000, equal ones in order."""

import sys
import time
from heapq import heappop, heappush


def run(size: int) -> str:
    h: list[tuple[int, int]] = []
    seed = 1
    check = 0
    for job in range(size):
        seed = seed * 48271 % 2147483647
        heappush(h, (job // 100 + seed % 1000, job))
        if len(h) > 10000:
            check = (check * 31 + heappop(h)[1]) % 1000000007
    return f"{check} {len(h)}"


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

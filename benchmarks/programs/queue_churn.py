"""`size` rounds of adding to and taking from both ends of a queue, which is then drained."""

import sys
import time
from collections import deque


def run(size: int) -> int:
    q: deque[int] = deque()
    seed = 1
    total = 0
    for i in range(size):
        seed = seed * 48271 % 2147483647
        q.append(i)
        q.appendleft(seed % 1000)
        total += q.pop()
        if len(q) > 1000:
            total -= q.popleft()
    while q:
        total += q.popleft()
    return total


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

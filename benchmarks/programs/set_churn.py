"""`size` rounds of additions, look-ups and removals, and the algebra of the sets now and then."""

import sys
import time


def run(size: int) -> str:
    left: set[int] = set()
    right: set[int] = set()
    seed = 1
    total = 0
    for i in range(size):
        seed = seed * 48271 % 2147483647
        item = seed % 50000
        if item in left:
            left.discard(item)
            right.add(item)
        else:
            left.add(item)
            right.discard(item + 1)
        if i % 100000 == 0:
            total += len(left | right) + len(left & right) + len(left - right)
    return f"{len(left)} {len(right)} {total}"


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

"""The longest common subsequence of two sequences of `size` items, by dynamic programming."""

import sys
import time


def sequence(size: int, seed: int) -> list[int]:
    items = []
    for _ in range(size):
        seed = seed * 48271 % 2147483647
        items.append(seed % 4)
    return items


def run(size: int) -> int:
    a = sequence(size, 1)
    b = sequence(size, 2)
    above = [0] * (size + 1)
    for item in a:
        row = [0] * (size + 1)
        for j, other in enumerate(b):
            if item == other:
                row[j + 1] = above[j] + 1
            else:
                up = above[j + 1]
                left = row[j]
                row[j + 1] = up if up > left else left
        above = row
    return above[size]


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

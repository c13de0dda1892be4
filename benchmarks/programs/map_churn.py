"""`size` rounds of insertions, look-ups and removals, with int and string keys."""

import sys
import time


def run(size: int) -> str:
    by_number: dict[int, int] = {}
    by_name: dict[str, int] = {}
    seed = 1
    removed = 0
    for i in range(size):
        seed = seed * 48271 % 2147483647
        key = seed % 50000
        if key in by_number:
            removed += by_number.pop(key)
        else:
            by_number[key] = i
        name = f"k{key % 5000}"
        if name in by_name:
            by_name[name] += 1
        else:
            by_name[name] = 1
    return f"{len(by_number)} {len(by_name)} {removed} {max(by_name.values())}"


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

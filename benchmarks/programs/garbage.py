"""Makes and drops arrays, strings and cyclic maps `size` times. Memory must level off."""

import sys
import time
from typing import Any


def run(size: int) -> int:
    recent: list[object] = [None] * 16
    total = 0
    for i in range(size):
        parent: dict[str, Any] = {"numbers": [i] * 32, "name": "x" * 64 + str(i)}
        parent["child"] = {"parent": parent}
        recent[i % 16] = parent
        total += len(parent["child"]["parent"]["name"]) + len(parent["numbers"])
    return total


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

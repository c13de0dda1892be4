"""Builds a tree of `size` leaves, and evaluates it ten times by matching."""

import sys
import time
from typing import Any

Expr = tuple[Any, ...]  # a tag, and then the values


def built(first: int, stop: int) -> Expr:
    if stop - first == 1:
        return ("neg", ("num", first)) if first % 3 == 0 else ("num", first)
    middle = (first + stop) // 2
    return ("add" if middle % 2 == 0 else "mul", built(first, middle), built(middle, stop))


def value_of(e: Expr) -> Any:
    kind = e[0]
    if kind == "num":
        return e[1]
    if kind == "neg":
        return -value_of(e[1])
    if kind == "add":
        return (value_of(e[1]) + value_of(e[2])) % 1000003
    return value_of(e[1]) * value_of(e[2]) % 1000003


def run(size: int) -> Any:
    tree = built(0, size)
    return sum(value_of(tree) for _ in range(10))


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

"""Pancake flips over every permutation of `size` items; gives a checksum and the most flips."""

import sys
import time


def count_flips(order: list[int]) -> int:
    stack = order[:]
    flips = 0
    while high := stack[0]:
        stack[: high + 1] = stack[high::-1]
        flips += 1
    return flips


def next_permutation(order: list[int], turns: list[int]) -> bool:
    for i in range(1, len(order)):
        order.insert(i, order.pop(0))
        turns[i] += 1
        if turns[i] <= i:
            return True
        turns[i] = 0
    return False


def run(size: int) -> str:
    order = list(range(size))
    turns = [0] * size
    checksum = most = 0
    direction = 1
    while True:
        flips = count_flips(order)
        checksum += direction * flips
        direction = -direction
        if flips > most:
            most = flips
        if not next_permutation(order, turns):
            return f"{checksum} {most}"


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

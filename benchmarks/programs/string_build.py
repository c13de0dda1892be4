"""Appends `size` formatted lines to one string, then scans and rewrites it."""

import sys
import time


def run(size: int) -> str:
    text = ""
    for i in range(size):
        text += f"item {i}: {i * i % 1000}"
        text += " fizz\n" if i % 3 == 0 else "\n"
    sevens = 0
    for character in text:
        if character == "7":
            sevens += 1
    shouted = text.replace("fizz", "fizzbuzz").upper()
    return f"{len(text)} {sevens} {len(shouted)} {shouted[:6]}"


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

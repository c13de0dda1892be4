"""Makes a text of `size` words, splits it, counts the words and ranks them."""

import sys
import time
from collections import Counter


def make_text(size: int) -> str:
    syllables = ["ka", "lo", "mi", "ne", "su", "ta", "ri", "po", "ve", "du", "xa", "bi", "go", "fe", "hu", "ja"]
    words = []
    seed = 1
    for _ in range(size):
        seed = seed * 48271 % 2147483647
        words.append(syllables[seed & 15] + syllables[seed >> 4 & 15] + syllables[seed >> 8 & 15])
    return " ".join(words)


def run(size: int) -> str:
    counts = Counter(make_text(size).split(" "))
    commonest = sorted(counts, key=lambda word: (-counts[word], word))[0]
    return f"{len(counts)} {commonest} {counts[commonest]}"


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

"""Counts the primes below `size` with the sieve of Eratosthenes, as an explicit loop."""

import sys
import time


def run(size: int) -> int:
    is_prime = [True] * size
    primes = 0
    for i in range(2, size):
        if is_prime[i]:
            primes += 1
            for multiple in range(i * i, size, i):
                is_prime[multiple] = False
    return primes


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

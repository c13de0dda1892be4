"""Builds, walks and drops complete binary trees of depths up to `size`."""

import sys
import time
from dataclasses import dataclass


@dataclass(slots=True)
class Node:
    left: "Node | None"
    right: "Node | None"


def build(depth: int) -> Node:
    if depth == 0:
        return Node(None, None)
    return Node(build(depth - 1), build(depth - 1))


def count_nodes(node: Node | None) -> int:
    if node is None:
        return 0
    return 1 + count_nodes(node.left) + count_nodes(node.right)


def run(size: int) -> int:
    long_lived = build(size)
    total = 0
    for depth in range(4, size + 1, 4):
        for _ in range(1 << (size - depth + 4)):
            total += count_nodes(build(depth))
    return total + count_nodes(long_lived)


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)

"""The device layer's decisions, on cases that a software driver never presents."""

import random

import pytest

from octoflow.vulkan import Unsupported, status
from octoflow.vulkan.allocation import choose_memory_type
from octoflow.vulkan.pipeline import fold_grid
from octoflow.vulkan.pool import size_class

LOCAL, VISIBLE, COHERENT, CACHED, PROTECTED = 1, 2, 4, 8, 32


def test_a_discrete_card_gets_its_own_memory_and_cached_staging():
    window = LOCAL | VISIBLE | COHERENT
    types = [0, LOCAL | PROTECTED, window, LOCAL, VISIBLE | CACHED, VISIBLE | COHERENT, VISIBLE | COHERENT | CACHED]
    assert choose_memory_type(types, 0b1111111, on_host=False) == 3
    assert choose_memory_type(types, 0b1111111, on_host=True) == 6
    assert choose_memory_type(types, 0b0111111, on_host=True) == 5
    with pytest.raises(Unsupported):
        choose_memory_type(types, 0b0011011, on_host=True)


def test_folded_grids_cover_each_group_once_within_the_limits():
    rng = random.Random(5)
    cases = [(rng.randrange(3000), rng.randrange(1, 9), rng.randrange(1, 9), rng.randrange(1, 9)) for _ in range(300)]
    for threads, block, most_x, most_y in [*cases, (2**34 + 1, 128, 2**31 - 1, 65535)]:
        covered = 0
        for first, x, y in fold_grid(threads, block, most_x, most_y):
            assert first == covered
            assert 1 <= x <= most_x and 1 <= y <= most_y and x * y * block < 2**32
            covered += x * y * block
        assert threads <= covered < threads + block


def test_size_classes_fit_and_big_ones_waste_little():
    rng = random.Random(6)
    for size in [0, 1, 256, 257, 2**20, 2**20 + 1, *(int(2 ** rng.uniform(0, 36)) for _ in range(500))]:
        assert size <= size_class(size) <= (size * 9 / 8 if size > 2**20 else max(2 * size, 256))
        assert size_class(size) % 256 == 0


def test_stale_records_in_the_ring_are_ignored():
    ring = status.RECORD.pack(9, 1, 1, 0, 0, 0) + status.RECORD.pack(5, 2, 3, 8, -4, 6)
    assert status.lowest_fault(status.HEADER.pack(0xFFFFFFFF - 5, 2, 0, 0) + ring) == (5, 2, 3, 8, -4, 6)
    assert status.lowest_fault(status.HEADER.pack(0xFFFFFFFF - 5, 1, 0, 0) + ring) == (5, 0, 0, 0, 0, 0)

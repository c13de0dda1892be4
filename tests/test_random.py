"""The random module, against SplitMix64 in Python and against the distributions themselves."""

from collections import Counter
from itertools import permutations
from statistics import NormalDist

import numpy as np
from module_harness import both_ways, check_errors, check_values
from stdlib_harness import evaluate


def split_mix(state):
    while True:
        bits = state = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        yield bits ^ bits >> 31


def is_even(counts, shares):
    """By chi-squared, with room for five standard deviations."""
    expected = np.array(shares) / sum(shares) * sum(counts)
    return ((counts - expected) ** 2 / expected).sum() < len(counts) + 5 * (2 * len(counts)) ** 0.5


@both_ways
def test_the_sequence(native):
    assert next(split_mix(0)) == 0xE220A8397B1DCDAF
    bits = split_mix(next(split_mix(2**64 - 7)))
    uniforms = [(next(bits) >> 11) / 2**53 for _ in range(4)]
    expected = {
        "random_uniform(g)": uniforms[0],
        "random_uniforms(g, 3)": uniforms[1:],
        "random_ints(g, 5, -3, 4)": [next(bits) % 7 - 3 for _ in range(5)],
        "random_int(g, -9223372036854775807 - 1, 9223372036854775807)": next(bits) - 2**63,
        "[seed_random(-7), random(), random()]": [None, *uniforms[:2]],
        "[seed_random(3), gpu_random(4)] == [seed_random(3), gpu_random(4)]": True,
        "shape(random_normals(g, [2, 3]))": [2, 3],
        "random_normals(g, 0)": [],
        "random_uniform(generator()) == random_uniform(generator())": False,
        "random_uniform(split_generator(g)) == random_uniform(g)": False,
        "[seed_random(1), secure_token()] == [seed_random(1), secure_token()]": False,
        '[len(secure_bytes(5)), regex_match(secure_token(300), "^[\\w-]{400}$")]': [5, True],
    }
    check_values("use random  let g = generator(-7)", expected, native)


def test_normals_are_the_quantiles_of_the_bits():
    bits = split_mix(next(split_mix(5)))
    expected = [NormalDist().inv_cdf(((next(bits) >> 12) + 0.5) / 2**52) for _ in range(20000)]
    found = evaluate("random_normals(generator(5), 20000)", setup="use random", native=True)
    np.testing.assert_allclose(found, expected, rtol=1e-14)
    far = evaluate("normal_quantile(1e-15)", setup='use "services/normal"', native=True, in_library=True)
    np.testing.assert_allclose(far, NormalDist().inv_cdf(1e-15), rtol=1e-14)


def test_arrays_are_single_draws_on_every_device(system_lavapipe):
    setup = """use random  let g = generator(2)  let h = clone(g)  let n = 200000  let far = 3 << 61
        fn each(draw)  return map_each(range(n), draw)  end"""
    expected = {
        "random_ints(g, n, -far, far) == each(fn(i) random_int(h, -far, far) end)": True,
        "random_uniforms(g, n, -1, 3) == each(fn(i) random_uniform(h, -1, 3) end)": True,
        "random_normals(g, n, 1, 2) == each(fn(i) random_normal(h, 1, 2) end)": True,
    }
    for device in ("cpu", "gpu"):
        check_values(setup, expected, device=device)


def test_nothing_is_favoured():
    setup = """use random  let g = generator(3)
        fn shuffled(items)  shuffle(g, items)  return join(items, "")  end
        fn often(draw)  return map_each(range(12000), draw)  end"""
    wide, orders, samples, chosen = evaluate(
        """[random_ints(g, 30000, -(3 << 61), 3 << 61), often(fn(i) shuffled(["a", "b", "c", "d"]) end),
        often(fn(i) join(sample(g, ["a", "b", "c", "d"], 3), "") end),
        often(fn(i) choice(g, [0, 1, 2], [1, 0, 3]) end)]""",
        setup=setup,
        native=True,
    )
    # A bare remainder would make the lowest third twice as likely as the others.
    assert is_even(np.bincount([(n + (3 << 61)) >> 62 for n in wide]), [1, 1, 1])
    for drawn, length in ((Counter(orders), 4), (Counter(samples), 3)):
        assert is_even(np.array([drawn["".join(each)] for each in permutations("abcd", length)]), [1] * 24)
    assert is_even(np.bincount(chosen)[::2], [1, 3])
    assert 1 not in chosen


def test_each_row_of_a_table_gets_its_own_draw():
    setup = """use random  let g = generator(4)  let h = clone(g)
        let t = table({"top": array_new(50, 1000)}) |> derive(x = random_uniform(g), n = random_int(g, 0, top))"""
    expected = {
        "[t.x == random_uniforms(h, 50), t.n == random_ints(h, 50, 0, 1000)]": [True, True],
        "len(unique(derive(t, key = secure_token()).key))": 50,
        "len(head(t, 0) |> derive(y = random_normal(g)))": 0,
    }
    check_values(setup, expected)


def test_mistakes():
    patterns = {
        "random_int(g, 2, 2)": "no int from 2",
        "random_uniform(g, 1, 0)": "not a finite interval",
        "random_normal(g, 0, -1)": "deviation",
        "random_ints(g, -1, 0, 2)": "negative",
        "choice(g, [])": "at least one",
        "choice(g, [1], [0])": "above 0",
        "sample(g, [1], 2)": "cannot sample 2 of 1",
        "secure_bytes(-1)": "the count must be",
    }
    check_errors("use random  let g = generator(1)", patterns)

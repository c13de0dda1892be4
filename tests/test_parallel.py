"""The parallel primitives against NumPy, at sizes on either side of each tile boundary."""

import math

import numpy as np
import pytest
from stdlib_harness import evaluate

from bootstrap.errors import FlowFault

TILE = 256
SIZES = [1, 2, 17, TILE, TILE + 1, 1100]
TYPES = {"int": np.int64, "float": np.float64, "f32": np.float32, "i32": np.int32, "u32": np.uint32, "u64": np.uint64}


@pytest.fixture(params=["stage 0", "cpu", "gpu"])
def parallel(request, system_lavapipe):
    way = {} if request.param == "stage 0" else {"native": True, "device": request.param}

    def parallel(expression, setup="", **variables):
        return evaluate(expression, setup=f"use parallel\n{setup}", **way, **variables)

    return parallel


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("size", SIZES)
def test_primitives_on_every_type(parallel, kind, size):
    a = np.random.default_rng(size).integers(0, 9, size).astype(TYPES[kind])
    expected = {
        "exclusive_scan(a)": [0, *np.cumsum(a)],
        "inclusive_scan(a)": list(np.cumsum(a)),
        "compact(a)": list(np.flatnonzero(a)),
        "[reduce_sum(a), reduce_min(a), reduce_max(a)]": [a.sum(), a.min(), a.max()],
        "stable_sort(a)": sorted(a),
        "[sort(a), sort_by(a, fn(x) x end), element_type(sort(a))]": [sorted(a), sorted(a), kind],
        "argsort(a)": list(np.argsort(a, kind="stable")),
        "gather(a, argsort(a))": sorted(a),
        "map_each([exclusive_scan(a), stable_sort(a), compact(a)], fn(r) element_type(r) end)": [kind, kind, "u32"],
    }
    assert parallel(f"[{', '.join(expected)}]", f"let a = {kind}(items)", items=a.tolist()) == list(expected.values())


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_integer_scans_across_spans_and_blocks(system_lavapipe, device):
    setup = """use parallel
    kernel numbers() -> u32 return u32(thread_id()) * 0x9E3779B1 >> 3 end
    kernel sparse(a: [u32]) -> bool return a[thread_id()] & 7 == 0 end
    kernel weighed(a: [u32]) -> u32 return a[thread_id()] * u32(thread_id() | 1) end
    fn digests(n: int)
      let a = numbers(grid=n)
      return [reduce_sum(weighed(exclusive_scan(a))), reduce_sum(weighed(compact(sparse(a))))]
    end
    """
    sizes, expected = [2048, 8192, 8193, 32769, 300000, 2048 * 2048 + 5000], []
    for size in sizes:
        a = np.arange(size, dtype=np.uint32) * np.uint32(0x9E3779B1) >> 3
        results = np.cumsum(np.insert(a, 0, 0), dtype=np.uint32), np.flatnonzero(a & 7 == 0).astype(np.uint32)
        expected.append([np.sum(r * (np.arange(len(r), dtype=np.uint32) | 1), dtype=np.uint32) for r in results])
    assert evaluate("map_each(sizes, digests)", setup=setup, native=True, device=device, sizes=sizes) == expected


def test_empty_arrays(parallel):
    calls = (
        "exclusive_scan(a), inclusive_scan(a), compact(a), stable_sort(a), argsort(a), reduce_sum(a), reduce_product(a)"
    )
    for empty in ("u32([])", "f32([])"):
        assert parallel(f"[{calls}]", f"let a = {empty}") == [[0], [], [], [], [], 0, 1]
    with pytest.raises(FlowFault, match="empty"):
        parallel("reduce_min(u32([]))")


def test_flags_may_be_bools_or_bytes(parallel):
    flags = [i % 3 == 0 for i in range(1000)]
    assert parallel("[compact(flags), compact(u8(flags))]", flags=flags) == [list(range(0, 1000, 3))] * 2


def test_sized_sums_wrap_and_int_sums_overflow(parallel):
    assert parallel("exclusive_scan(array_new(300, u32(4000000000)))") == [4000000000 * i % 2**32 for i in range(301)]
    with pytest.raises(FlowFault, match="integer overflow"):
        parallel("reduce_product(range(1, 300))")


def test_float_sums_have_the_blocked_order(parallel):
    a = np.random.default_rng(0).normal(size=9 * 4096 + 300)
    totals = a
    while len(totals) > TILE:
        blocks = np.pad(totals, (0, -len(totals) % 4096)).reshape(-1, 128, 32)
        totals = np.cumsum(blocks, axis=1)[:, -1].ravel()
    totals = np.cumsum(totals)[-1:]
    total, builtin_total, scan = parallel("[reduce_sum(a), sum(a), inclusive_scan(a)]", a=a.tolist())
    assert total == builtin_total == totals[0]
    np.testing.assert_allclose(scan, np.cumsum(a), atol=1e-10)


def test_f32_sums_do_not_drift(parallel):
    tenth = float(np.float32(0.1))
    total, scan = parallel("[reduce_sum(a), inclusive_scan(a)]", "let a = array_new(5000, f32(0.1))")
    assert total == np.float32(tenth * 5000)
    assert scan == (np.arange(1, 5001) * tenth).astype(np.float32).tolist()


def test_nan_sorts_last_and_wins_reductions(parallel):
    a = np.random.default_rng(0).choice([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0], 600)
    order, least, greatest = parallel("[argsort(a), reduce_min(a), reduce_max(a)]", a=a.tolist())
    assert order == np.argsort(a, kind="stable").tolist()
    assert math.isnan(least) and math.isnan(greatest)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("kind", ["f32", "float", "int", "u64"])
def test_long_sorts_are_stable(system_lavapipe, device, kind):
    rng = np.random.default_rng(1)
    if kind in ("f32", "float"):
        a = (rng.normal(size=19001) * 10.0 ** rng.integers(-30, 30, 19001)).astype(TYPES[kind])
        a[::3] = rng.choice([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0], 6334)
    else:
        a = rng.choice(rng.integers(-(2**63), 2**63, 3000), 19001)
    setup = f"use parallel\nlet a = {kind}(items)"
    given = {"setup": setup, "native": True, "device": device, "items": a.tolist()}
    ordered, order = evaluate("[stable_sort(a), argsort(a)]", **given)
    a = a.astype(TYPES[kind])
    assert order == np.argsort(a, kind="stable").tolist()
    np.testing.assert_array_equal(np.array(ordered, a.dtype), a[order])
    signs = np.signbit(a[order])
    assert np.signbit(ordered).tolist() == (sorted(signs, reverse=True) if kind == "f32" else signs.tolist())


@pytest.mark.parametrize("greatest", [16.0, math.inf])
def test_a_hasty_sort_is_right_where_it_is_not_stable(system_lavapipe, greatest):
    # These differ only in the last pass's byte, so they can pass the check. Infinity shares that byte with the padding.
    a = np.random.default_rng(2).choice([1.0, 4.0, 2.0**-8, greatest], 15360 + 7)
    assert evaluate("gpu_sort(a)", native=True, device="gpu", a=a.tolist()) == sorted(a)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize(("m", "n", "k"), [(129, 131, 17), (8, 300, 130), (2, 900, 200)])
def test_matrix_products_stay_within_their_bound(system_lavapipe, device, m, n, k):
    rng = np.random.default_rng(k)
    a, b = (rng.normal(size=shape).astype(np.float32).astype(float) for shape in ((m, k), (k, n)))
    given = {"native": True, "device": device, "a": a.ravel().tolist(), "b": b.ravel().tolist()}
    product = np.reshape(evaluate(f"gpu_matmul(a, b, {m}, {n}, {k})", **given), (m, n))
    assert np.all(abs(product - a @ b) <= k * 2.0**-24 * (abs(a) @ abs(b)))


def test_a_product_in_large_patches_is_exact_on_small_ints(system_lavapipe):
    m, n, k = 1281, 2563, 9
    a, b = (np.arange(m * k) % 7).reshape(m, k), (np.arange(k * n) % 11).reshape(k, n)
    product = f"gpu_matmul(range({m * k}) % 7, range({k * n}) % 11, {m}, {n}, {k})"
    weighted = evaluate(f"sum(float({product}) * (range({m * n}) % 1009))", native=True, device="gpu")
    assert weighted == (a @ b).ravel() @ (np.arange(m * n) % 1009)


def test_the_exceptions_to_equal_bits_keep_their_bounds(system_lavapipe):
    rng = np.random.default_rng(2)
    a, b = (np.exp(rng.uniform(-30, 30, 3000)).astype(np.float32) for _ in range(2))
    setup = """
    kernel quotients(a: [f32], b: [f32]) -> f32 return a[thread_id()] / b[thread_id()] end
    kernel roots(a: [f32]) -> f32 return sqrt(a[thread_id()]) end
    kernel halves(a: [float]) -> float return a[thread_id()] * 0.5 end
    """
    given = {"setup": setup, "native": True, "device": "gpu", "a": a.tolist(), "b": b.tolist()}
    quotients, roots, tiny = evaluate("[quotients(f32(a), f32(b)), roots(f32(a)), halves([1e-310])]", **given)
    assert np.all(abs(quotients - a.astype(float) / b) <= 2.5 * np.spacing(a / b))
    assert np.all(abs(roots - np.sqrt(a.astype(float))) <= 4.5 * np.spacing(np.sqrt(a)))
    assert tiny[0] in (0, 5e-311)

"""The linalg module, against NumPy and against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
from module_harness import both_ways, check_errors, check_values
from numerics_harness import assert_near, module
from stdlib_harness import evaluate

import octoflow

SIDES = [1, 2, 3, 5, 8, 9, 17, 33, 50, 67, 130]
SHAPES = [(1, 1), (1, 7), (7, 1), (2, 3), (5, 4), (9, 9), (33, 70), (70, 65), (131, 50), (1500, 9), (100, 100)]


@pytest.fixture(scope="module")
def la():
    calls = """matmul(a, b) transpose(a) lu(a) solve(a, b) inverse(a) determinant(a) log_determinant(a) cholesky(a)
        qr(a) least_squares(a, b) eigen(a) eigenvalues(a) svd(a) singular_values(a) pseudo_inverse(a) matrix_rank(a)
        condition_number(a) matrix_norm(a, kind) vector_norm(a, p)"""
    return module("linalg", calls)


@pytest.fixture
def normal():
    return lambda *shape, rng=np.random.default_rng(1): rng.normal(size=shape)  # noqa: B008


def hard_squares(normal):
    grades = 10.0 ** -np.arange(0, 120, 6)
    wilkinson = np.diag(np.abs(np.arange(-10.0, 11))) + np.eye(21, k=1)
    yield from (np.zeros((4, 4)), np.eye(5), np.ones((40, 40)), np.eye(6, k=1), scipy.linalg.hilbert(30), wilkinson)
    yield from (normal(9, 9) * 1e300, normal(9, 9) * 1e-300, normal(40, 3) @ normal(3, 40))
    yield from (normal(20, 20) * np.outer(each, each) for each in (grades, grades[::-1]))
    for _ in range(150):
        n = 2 + int(abs(normal(1)[0]) * 4)
        yield np.round(normal(n, n) * 0.6) * 10.0 ** np.round(normal(n, n) * 30 * (n % 2))


def assert_orthonormal(q):
    assert_near(q.T @ q, np.eye(q.shape[1]))


def test_products(la, normal):
    sizes = np.random.default_rng(2).choice([1, 2, 3, 4, 7, 8, 31, 33, 66, 201, 259], (120, 3))
    for m, k, n in [*sizes, (3, 9001, 1), (1, 9001, 5), (1, 40000, 1), (5, 3, 1000)]:
        a, b = np.round(normal(m, k) * 9), np.round(normal(k, n) * 9)
        for left, right in ((a, b), (a, b[:, 0]), (a[0], b), (a[0], b[:, 0])):
            np.testing.assert_array_equal(la.matmul(left, right), left @ right, strict=True)
        np.testing.assert_array_equal(la.transpose(a), a.T, strict=True)


def test_square_systems(la, normal):
    for n in SIDES:
        a, b = normal(n, n), normal(n, 3)
        assert_near(la.solve(a, b), np.linalg.solve(a, b), 1e-10)
        assert_near(la.solve(a, b[:, 0]), np.linalg.solve(a, b[:, 0]), 1e-10)
        assert_near(la.inverse(a), np.linalg.inv(a), 1e-10)
        assert_near(la.determinant(a), np.linalg.det(a), 1e-10)
        assert_near(la.log_determinant(a * 1e200), np.linalg.slogdet(a * 1e200)[1])
        positive = a @ a.T + np.eye(n)
        assert_near(la.cholesky(positive), np.linalg.cholesky(positive))


def test_units_do_not_matter(la, normal):
    for n in SIDES[1:7]:
        a, x, rows, columns = normal(n, n), normal(n), 10 ** (normal(n, 1) * 40), 10 ** (normal(n) * 20)
        assert_near(la.solve(a * rows, (a * rows) @ x), x, 1e-10)
        assert_near(la.solve(a * columns, a @ x) * columns, x, 1e-10)
        assert_near(la.solve(a * rows * columns, (a * rows) @ x) * columns, x, 1e-9)
        tall = normal(3 * n, n)
        assert_near(la.least_squares(tall * columns, tall @ x).solution * columns, x)
    assert la.determinant(np.diag([1e300, 1e300, 1e-300, -1e-300])) == pytest.approx(-1, rel=1e-15)


def test_hilbert_matrices(la):
    for n in range(2, 12):
        a = scipy.linalg.hilbert(n)
        assert_near(la.inverse(a), scipy.linalg.invhilbert(n), 2e-16 * np.linalg.cond(a))
        assert_near(a @ la.solve(a, a.sum(1)), a.sum(1), 1e-15)
    assert_near(la.determinant(scipy.linalg.hilbert(5)), float(Fraction(1, 266716800000)), 1e-10)
    with pytest.raises(octoflow.FlowError, match="singular"):
        la.inverse(scipy.linalg.hilbert(14))


def test_singular_matrices_are_refused(la, normal):
    for n in [*SIDES[1:], *[3, 4, 6] * 50]:
        a = np.round(normal(n, n - 1) * 9) @ np.round(normal(n - 1, n) * 9) / 10
        with pytest.raises(octoflow.FlowError, match="singular"):
            la.solve(a, normal(n))


def test_factors(la, normal):
    for a in [*(normal(*shape) for shape in SHAPES), *hard_squares(normal)]:
        lower, upper, order = la.lu(a).values()
        assert_near(lower @ upper, a[order])
        assert np.abs(lower).max() == 1 and not np.triu(lower, 1).any() and not np.tril(upper, -1).any()
        q, r = la.qr(a).values()
        assert_near(q @ r, a)
        assert_orthonormal(q)
        assert (r.diagonal() >= 0).all() and not np.tril(r, -1).any()


def test_singular_values(la, normal):
    for a in [*(normal(*shape) for shape in SHAPES), *hard_squares(normal)]:
        u, values, v = la.svd(a)["u"], la.svd(a)["values"], la.svd(a)["v"]
        assert_near(values, np.linalg.svd(a, compute_uv=False), 1e-13)
        assert_near(la.singular_values(a), values, 1e-13)
        assert_near(u * values @ v.T, a)
        assert_orthonormal(u)
        assert_orthonormal(v)


def test_eigenvalues(la, normal):
    for half in [*(normal(n, n) for n in SIDES), *hard_squares(normal)]:
        a = half + half.T
        values, vectors = la.eigen(a)["values"], la.eigen(a)["vectors"]
        assert_near(values, np.linalg.eigvalsh(a), 1e-13)
        assert_near(la.eigenvalues(a), values, 0)
        assert_near(vectors * values @ vectors.T, a)
        assert_orthonormal(vectors)
    np.testing.assert_allclose(la.eigenvalues([[1e30, 0, 0], [0, 2, 1], [0, 1, 2]]), [1, 3, 1e30], rtol=1e-15)


def test_least_squares(la, normal):
    for m, n in [*SHAPES, (9000, 40)]:
        for rank in {min(m, n), (min(m, n) + 1) // 2, 0}:
            a, b = normal(m, rank) @ normal(rank, n) * 10 ** (normal(n) / 2), normal(m, 2)
            expected = np.linalg.lstsq(a, b, rcond=1e-12)[0]
            found = la.least_squares(a, b)
            assert found.rank == la.matrix_rank(a) == rank
            assert_near(found.solution, expected, 1e-8)
            assert_near(found.residuals + a @ expected, b, 1e-8)
            assert_near(la.pseudo_inverse(a) @ b, expected, 1e-8)
    x = normal(30, 2)
    lopsided = la.least_squares(x[:, [0, 0, 1]] * [1e20, 3e20, 1], x.sum(1))
    assert lopsided.rank == 2 and np.abs(lopsided.residuals).max() < 1e-8


def test_norms(la, normal):
    a = normal(300, 7)
    for scale in (1, 1e200, 1e-200):
        for kind, theirs in {"frobenius": "fro", "nuclear": "nuc", 1: 1, 2: 2, "inf": np.inf}.items():
            assert_near(la.matrix_norm(a * scale, kind), np.linalg.norm(a, theirs) * scale)
        for p in (1, 2, 3.5, "inf", np.inf):
            assert_near(la.vector_norm(a[:, 0] * scale, p), np.linalg.norm(a[:, 0], float(p)) * scale)
    assert_near(la.condition_number(a), np.linalg.cond(a))


@both_ways
def test_what_programs_pass(native):
    expected = {
        "str(matmul([[1, 2.5], [true, 4]], identity(2)))": "[[1, 2.5], [1, 4]]",
        "matmul(reshape(u8(range(4)), [2, 2]), f32([1, 2]))": [2, 8],
        "[solve(m, [2, 8]), str(m)]": [[1, 2], "[[2, 0], [0, 4]]"],
        "[inverse(m)[1, 1], transpose([[1, 2]])[1, 0], diagonal(m), diagonal([1, 2])[1, 1]]": [0.25, 2, [2, 4], 2],
        "[determinant([[1, 2], [2, 4]]), eigen(m).values, svd(m).values]": [0, [2, 4], [4, 2]],
    }
    check_values("use linalg  let m = reshape([2.0, 0.0, 0.0, 4.0], [2, 2])", expected, native)


def test_errors():
    patterns = {
        "matmul([[1, 2]], [[1, 2]])": "cannot multiply 1 by 2 and 1 by 2",
        "solve([[1, 2]], [1])": "solve's matrix must be square, but is 1 by 2",
        "solve([[1]], [1, 2])": "right side has 2 rows, but the matrix has 1",
        "solve([[1]], [1 / 0])": "right side has inf at index 0",
        "inverse([[1, 2, 3], [4, 5, 6], [7, 8, 9]])": "singular",
        "inverse([[0]])": "singular",
        "svd([[1, 2], [0 / 0, 4]])": r"svd's matrix has NaN at \[1, 0\]",
        "qr([])": "qr's matrix is empty",
        "qr([[]])": "row 0 of qr's matrix is empty",
        "lu([[1, 2], [3]])": "row 1 of lu's matrix has 1 elements, but row 0 has 2",
        "lu([[1], 3])": "row 1 of lu's matrix must be an array",
        'lu([["1"]])': "must hold numbers, but has string at index 0",
        "lu([1, 2])": r"two axes .* shape \[2\]",
        "lu(3)": "must be an array, but got int",
        "eigen([[1, 2], [3, 4]])": r"symmetric, but has 3 at \[1, 0\] and 2 at \[0, 1\]",
        "cholesky([[1, 2], [2, 1]])": "not positive definite, as its first 2 by 2",
        "matrix_norm([[1]], 3)": "no matrix norm 3",
        "vector_norm([1], 0.5)": "at least 1",
        "identity(0)": "at least 1",
    }
    check_errors("use linalg", patterns)


def test_the_same_bits_on_a_device(system_lavapipe):
    setup = """use linalg  use random  let g = generator(1)
        fn some(rows, columns)  return random_normals(g, [rows, columns])  end"""
    work = """[matmul(some(37, 300), some(300, 203)), matmul(some(5, 3), some(3, 6)), transpose(some(11, 5)),
        matmul(some(9, 4999), some(4999, 1)), matmul(some(1, 70), some(70, 9)), matrix_norm(some(300, 3)),
        inverse(some(20, 20))]"""
    np.testing.assert_equal(*(evaluate(work, setup=setup, native=True, device=device) for device in ("cpu", "gpu")))

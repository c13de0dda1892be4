"""Regression and k-means, against exact arithmetic, NumPy, SciPy and scikit-learn."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from module_harness import check_errors, check_values
from numerics_harness import assert_near, module
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression, Ridge
from stdlib_harness import evaluate

import octoflow
from benchmarks.measure import Settings
from benchmarks.numerics import numerics


@pytest.fixture(scope="module")
def ours():
    bodies = {
        "linear(x, y, intercept = true)": "with_values(linear_regression(x, y, intercept=intercept), x)",
        "ridge(x, y, penalty)": "ridge_regression(x, y, penalty)",
        "polynomial(x, y, degree)": "with_values(polynomial_regression(x, y, degree), x)",
        "logistic(x, y, penalty = 0)": "with_values(logistic_regression(x, y, penalty=penalty), x)",
        "kmeans(x, k, seed = 0, restarts = 10)": "with_values(kmeans(x, k, seed=seed, restarts=restarts), x)",
        "lloyd(x, start)": "kmeans(x, shape(start)[0], start=start, tolerance=0)",
    }
    return module("regression  use kmeans  fn with_values(fit, x) return [fit, predict(fit, x)] end", "", bodies)


def exact_fit(columns, y):
    """Estimates, standard errors and the residual sum of squares, from the normal equations in fractions."""
    x, y = (np.vectorize(Fraction, otypes=[object])(each) for each in (columns, y))
    rows, count = x.shape
    system = np.hstack([x.T @ x, np.eye(count, dtype=int).astype(object)])
    for i in range(count):
        system[i] /= system[i, i]
        for other in set(range(count)) - {i}:
            system[other] -= system[other, i] * system[i]
    estimates = system[:, count:] @ (x.T @ y)
    squares = ((y - x @ estimates) ** 2).sum()
    errors = np.sqrt((system[:, count:].diagonal() * squares / (rows - count)).astype(float))
    return estimates.astype(float), errors, float(squares)


def assert_fit(fit, columns, y, digits):
    estimates, errors, squares = exact_fit(columns, y)
    np.testing.assert_allclose([fit.intercept, *fit.coefficients], estimates, rtol=10.0**-digits)
    np.testing.assert_allclose([fit.intercept_error, *fit.standard_errors], errors, rtol=10.0**-digits)
    assert_near(fit.r_squared, 1 - squares / (np.var(y) * len(y)))
    assert_near(fit.residual_error**2, squares / (len(y) - len(estimates)), 10.0**-digits)


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


def test_linear_fits(ours):
    rng = np.random.default_rng(1)
    for rows, count in [(3, 1), (40, 5), (200000, 3), (3000, 30), (400, 110)]:
        x = rng.normal(size=(rows, count))
        y = x @ rng.normal(size=count) + rng.normal(3, 1, rows)
        for intercept, columns in ((True, with_ones(x)), (False, x)):
            fit, values = ours.linear(x, y, intercept)
            estimates, (squares,), *_ = np.linalg.lstsq(columns, y)
            noise, total = squares / (rows - count - intercept), ((y - intercept * y.mean()) ** 2).sum()
            assert_near(fit.coefficients, estimates[-count:])
            assert_near(fit.standard_errors, np.sqrt(np.linalg.inv(columns.T @ columns).diagonal() * noise)[-count:])
            assert_near(values, columns @ estimates)
            assert_near(fit.residuals + values, y)
            assert_near(fit.adjusted_r_squared, 1 - noise / total * (rows - intercept))


def test_trends_like_longleys(ours):
    """Sixteen years of six series that nearly all follow the year."""
    rng, year = np.random.default_rng(2), np.arange(1947.0, 1963)
    trends = np.outer(year - 1947, [2.2, 20000, 130, 60, 1400]) + np.array([83, 234000, 2300, 1600, 107000])
    x = np.column_stack([np.round(trends + rng.normal(size=(16, 5)) * [0.5, 900, 50, 40, 90], 1), year])
    y = np.round(x @ [15, -0.03, -2, -1, -0.05, 1800] - 3.4e6 + rng.normal(0, 300, 16))
    assert np.linalg.cond(with_ones(x)) > 1e9
    assert_fit(ours.linear(x, y)[0], with_ones(x), y, 11)
    assert_fit(ours.linear(x * 1e100, y * 1e-40)[0], with_ones(x * 1e100), y * 1e-40, 11)
    seconds = 1.7e9 + np.arange(16.0)
    assert_fit(ours.linear(seconds, y)[0], with_ones(seconds), y, 13)


def test_polynomials_like_filips_and_wamplers(ours):
    rng = np.random.default_rng(3)
    x = rng.uniform(-9, -3, 82)
    y = np.tanh(x + 6) + rng.normal(0, 0.003, 82)
    fit, values = ours.polynomial(x, y, 10)
    assert_fit(fit, [[Fraction(each) ** power for power in range(11)] for each in x], y, 10)
    assert_near(values, np.polynomial.Polynomial.fit(x, y, 10)(x))
    fit, _ = ours.polynomial(np.arange(21), np.vander(np.arange(21), 6).sum(1), 5)
    assert_near([fit.intercept, *fit.coefficients], np.ones(6), 1e-8)


def test_ridge(ours):
    rng = np.random.default_rng(4)
    for rows, count, penalty in [(50, 4, 3), (5, 12, 0.1), (20, 20000, 50), (4000, 6, 1e4), (30, 3, 1e-3)]:
        x, y = rng.normal(5, 1, (rows, count)) * 10 ** rng.normal(size=count), rng.normal(size=rows)
        x[:, 1] = 2 * x[:, 0]
        fit, theirs = ours.ridge(x, y, penalty), Ridge(penalty, solver="svd").fit(x, y)
        assert_near([fit.intercept, *fit.coefficients], [theirs.intercept_, *theirs.coef_], 1e-8)
        assert_near(fit.r_squared, theirs.score(x, y), 1e-9)


def test_logistic_fits(ours):
    rng = np.random.default_rng(5)
    for rows, count, penalty in [(60, 1, 0), (3000, 8, 0), (200000, 2, 0), (500, 3, 2), (6, 9, 0.5), (300, 2, 1e-3)]:
        x = rng.normal(size=(rows, count))
        y = x[:, 0] > 0 if penalty else rng.random(rows) < expit(x @ rng.normal(size=count) + 1)
        fit, chances = ours.logistic(x, y, penalty)
        theirs = LogisticRegression(C=1 / penalty if penalty else np.inf, solver="newton-cholesky", tol=1e-13).fit(x, y)
        assert_near([fit.intercept, *fit.coefficients], [*theirs.intercept_, *theirs.coef_[0]], 1e-8)
        assert_near(chances, theirs.predict_proba(x)[:, 1], 1e-8)
        assert_near(fit.log_likelihood, np.log(np.where(y, chances, 1 - chances)).sum(), 1e-9)
        if not penalty:
            covariance = np.linalg.inv(with_ones(x).T * (chances * (1 - chances)) @ with_ones(x))
            assert_near([fit.intercept_error, *fit.standard_errors], np.sqrt(covariance.diagonal()), 1e-9)
            assert_near(ours.logistic(x * 1e-9 + 1e-4, y)[0].coefficients * 1e-9, fit.coefficients, 1e-8)


def test_separation_is_found_exactly_when_a_linear_program_finds_it(ours):
    rng, verdicts = np.random.default_rng(6), []
    for _ in range(200):
        x = rng.integers(-2, 3, (14, 2)).astype(float)
        y = rng.random(14) < expit(x @ [1.5, 1])
        if 0 < y.sum() < 14:
            margins = with_ones(x) * (2 * y - 1)[:, None]
            verdicts.append(linprog(-margins.sum(0), -margins, np.zeros(14), bounds=(-1, 1)).fun < -1e-6)
            if verdicts[-1]:
                with pytest.raises(octoflow.FlowError, match='separated by "x'):
                    ours.logistic(x, y)
            else:
                assert np.abs(with_ones(x).T @ (y - ours.logistic(x, y)[1])).max() < 1e-7
    assert 40 < sum(verdicts) < 160


def test_lloyds_steps(ours):
    rng = np.random.default_rng(7)
    for rows, count, k in [(1, 1, 1), (50, 1, 3), (333, 2, 5), (2500, 7, 8), (200, 30, 14)]:
        x = rng.normal(size=(rows, count))
        found, theirs = ours.lloyd(x, x[:k].copy()), KMeans(k, init=x[:k], n_init=1, tol=0).fit(x)
        np.testing.assert_array_equal(found.labels, theirs.labels_)
        np.testing.assert_array_equal(found.sizes, np.bincount(theirs.labels_))
        assert_near(found.centres, theirs.cluster_centers_)
        assert_near(found.inertia, theirs.inertia_)
        assert found.converged


def test_clusters_are_found_in_any_units(ours):
    rng = np.random.default_rng(8)
    truth = rng.integers(0, 12, 1500)
    x = rng.uniform(-50, 50, (12, 3))[truth] + rng.normal(size=(1500, 3))
    for moved in (x, x + 1e12, x * 1e200, x * 1e-200):
        found, labels = ours.kmeans(moved, 12)
        assert len(set(zip(truth, found.labels, strict=True))) == 12
        np.testing.assert_array_equal(labels, found.labels)


def test_seeds_restarts_and_empty_clusters(ours):
    x = np.random.default_rng(9).random((300, 2))
    once = [ours.kmeans(x, 9, seed, 1)[0].inertia for seed in range(20)]
    best = [ours.kmeans(x, 9, seed)[0].inertia for seed in range(20)]
    assert len(set(once)) > 10 and once[3] == ours.kmeans(x, 9, 3, 1)[0].inertia
    assert all(np.less_equal(best, once)) and np.mean(best) < np.mean(once)
    assert np.mean(best) < 1.02 * KMeans(9, n_init=10, random_state=0).fit(x).inertia_
    found = ours.lloyd(x, np.full((6, 2), 50.0))
    assert found.converged and min(found.sizes) > 20


def test_tables_with_gaps(ours):
    rng = np.random.default_rng(10)
    frame = pd.DataFrame({"a": rng.normal(size=60), "b": pd.array(rng.integers(0, 9, 60), "Int64"), "name": "n"})
    frame["flag"], frame["y"] = rng.random(60) < 0.5, rng.normal(size=60)
    frame.loc[3, "a"] = frame.loc[7, "b"] = frame.loc[9, "y"] = None
    complete = frame.dropna()
    x = complete[["a", "b", "flag"]].to_numpy(float)
    fit, values = ours.linear(frame, "y")
    assert (fit.names, fit.rows, fit.dropped) == (["a", "b", "flag"], 57, 3)
    assert_fit(fit, with_ones(x), complete.y, 12)
    assert [list(np.flatnonzero(np.isnan(each))) for each in (fit.residuals, values)] == [[3, 7, 9], [3, 7]]
    found, labels = ours.kmeans(frame, 3)
    assert labels == found.labels and [row for row in range(60) if labels[row] is None] == [3, 7, 9]
    assert found.inertia == ours.kmeans(np.column_stack([x, complete.y]), 3)[0].inertia


SETUP = """use regression  use kmeans
    let t = table({"a": [1, 2, 3, 4, 5], "b": [2, 1, 4, 3, 7], "y": [4, 5, 10, 9, 16], "city": split("abcde", "")})
    let fit = linear_regression(t, "Y", ["b", "a"])"""


def test_what_programs_pass():
    expected = {
        "coefficient_table(fit).term": ["intercept", "b", "a"],
        "predict(fit, [2, 1]) == predict(fit, [[2, 1]])": True,
        "[predict(fit, head(t, 0)), predict(kmeans(t, 2), head(t, 0))]": [[], []],
        'polynomial_regression(t, "y", 2, "a").names': ["a", "a^2"],
        "is_nan(linear_regression([1, 2], [3, 5]).residual_error)": True,
        "sort(kmeans([1, 1, 9, 9, 9], 2).sizes)": [2, 3],
    }
    check_values(SETUP, expected)


def test_errors():
    patterns = {
        'linear_regression(derive(t, c = a * 0.1 - b + 3), "y")': '"c" is a linear combination of "a" and "b"',
        'linear_regression(derive(t, c = 0.1), "y")': 'column "c" is constant',
        'linear_regression(derive(t, c = 0), "y")': 'column "c" is all zeros',
        'linear_regression(derive(t, c = a / 7 + 1e6), "y", ["c", "a"])': '"a" is a linear combination of "c"',
        'linear_regression(derive(t, c = 1 / (a - 2)), "y")': '"c" has an infinity in row 1',
        'linear_regression(derive(t, a = 0 / 0), "y")': "has 0, after leaving out 5 with gaps",
        'linear_regression(t, "y", "city")': 'column "city" is text',
        'linear_regression(t, "z")': 'no column "z"',
        'linear_regression(t, "y", ["a", "y"])': "both",
        'linear_regression(head(t, 2), "y")': "at least 3 rows, but has 2",
        "linear_regression([1, 2, 3], [1, 2])": "target has 2 values, but its data has 3 rows",
        "linear_regression([1, 0 / 0], [1, 2])": "data has NaN at index 1",
        "linear_regression([], [])": "empty",
        'ridge_regression(t, "y", -1)': "penalty",
        'ridge_regression(head(t, 2), "y", 0)': "without a penalty needs at least 3 rows",
        "polynomial_regression([1, 1, 2, 2], [1, 2, 3, 4], 2)": "so high a degree",
        'polynomial_regression(t, "y", 2)': "one predictor, but has 2",
        'logistic_regression(t, "y")': "0 and 1, but has 4",
        "logistic_regression([1, 2], [true, true])": "only one class",
        "logistic_regression([[1, 2], [2, 4], [3, 6], [4, 8]], [0, 1, 0, 1])": '"x1" is a linear combination of "x0"',
        "predict(fit, [[1, 2, 3]])": "3 columns, but the model has 2",
        "predict(fit, drop(t, a))": 'no column "a"',
        "predict(t, fit)": "a fitted model first",
        "kmeans([1, 2], 3)": "at least 3 rows",
        "kmeans([1, 1, 2, 2], 3)": "fewer different rows",
        "kmeans([1, 1, 2, 2], 3, start=[1, 2, 3])": "fewer different rows",
        "kmeans([1, 2], 0)": "at least 1",
        "kmeans(t, 2, start=[[1], [2]])": "must be 2 by 3, but is 2 by 1",
    }
    check_errors(SETUP, patterns)


def test_the_same_bits_on_a_device(system_lavapipe):
    setup = """use regression  use kmeans  use random  let g = generator(1)  let x = random_normals(g, [2100, 3])
        let y = random_normals(g, 2100)  let found = kmeans(x, 5, restarts=1, max_iterations=5)"""
    work = """[found.centres, found.labels, found.inertia, predict(linear_regression(x, y), x),
        predict(logistic_regression(x, y > 0), x), polynomial_regression(y, y * y * y, 2).standard_errors]"""
    np.testing.assert_equal(*(evaluate(work, setup=setup, native=True, device=device) for device in ("cpu", "gpu")))


def test_the_benchmark_agrees_with_its_peers(compiler):
    assert len(list(numerics(Settings(1, 0.002)))) == 47

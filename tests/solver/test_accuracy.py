"""Digits against 60-digit arithmetic, over conditioning, offsets, units, weights and row order."""

import numpy as np
import pytest
import scipy.linalg
from libraries import host
from oracles import assert_close, assert_same_fit, digits, exact_fit, regression, with_ones

import anyols
from anyols._backends import backend_of

pytestmark = pytest.mark.filterwarnings("ignore:Nearly collinear")


def conditioned(rng, n, p, condition):
    left, right = (np.linalg.qr(rng.normal(size=shape))[0] for shape in ((n, p), (p, p)))
    return left * np.geomspace(1, 1 / condition, p) @ right * n**0.5


def by_qr(X, y, weights=None, dtype=float):
    root = np.sqrt(np.ones(len(y)) if weights is None else weights)
    q, r = scipy.linalg.qr((with_ones(X) * root[:, None]).astype(dtype), mode="economic")
    return scipy.linalg.solve_triangular(r, q.T @ (y * root).astype(dtype))


@pytest.mark.parametrize("method", ["auto", "qr"])
@pytest.mark.parametrize("condition", [1, 30, 1e3, 1e5, 1e7])
def test_twelve_digits_or_what_qr_gives(lib, method, condition):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = conditioned(rng, 50, 4, condition) + rng.normal(size=4) * 10.0 ** rng.integers(0, 4)
        y = X @ rng.normal(size=4) + 5 + rng.normal(size=50) * 10.0 ** rng.integers(-6, 1)
        X *= 10.0 ** rng.integers(-9, 9, 4)
        w = 10 ** rng.uniform(-2, 2, 50) if seed % 2 else np.ones(50)
        truth, order = exact_fit(X, y, w), rng.permutation(50)
        fit = anyols.ols(lib(X[order]), lib(y[order]), weights=lib(w[order]), method=method)
        assert digits(fit.coef, truth.coef) >= min(11.5, digits(by_qr(X, y, w), truth.coef) - 0.5)
        noise = np.sqrt(truth.rss / np.sum(w * (y - y.mean()) ** 2))
        assert digits(fit.stderr, truth.stderr) >= min(11, 14.5 - np.log10(condition), 14.5 + np.log10(noise))


def test_two_timestamps(lib, rng):
    start = 1.7e9 + np.sort(rng.uniform(0, 60, 80))
    X = np.column_stack([start, start + rng.uniform(0, 0.1, 80)])
    y = 3 * (X[:, 1] - X[:, 0]) + rng.normal(size=80) / 100
    fit, truth = anyols.ols(lib(X), lib(y)), exact_fit(X, y)
    assert digits(fit.coef, truth.coef) > digits(by_qr(X, y), truth.coef) + 3
    assert digits(fit.coef[1:], truth.coef[1:]) > 12
    assert digits(fit.stderr, truth.stderr) > 12


def test_offsets(lib):
    t = 1.7e9 + 60.0 * np.arange(100)
    with pytest.warns(anyols.InferenceWarning, match="perfect"):
        fit = anyols.ols(lib(t), lib(5 + 0.001 * (t - 1.7e9)))
    assert_close(fit.coef, [-1_699_995, 0.001], 1e-13)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e-8, 1e7, 1e160, 1e300])
def test_units_change_nothing_else(lib, rng, scale, intercept):
    X, y = regression(rng)
    base, units = anyols.ols(X, y, intercept=intercept), np.array([1, scale, 1])
    fit = anyols.ols(lib(X * units), lib(y), intercept=intercept)
    rescaled = np.r_[[1] * intercept, units]
    assert_close(host(fit.coef) * rescaled, base.coef, 1e-12)
    assert_close(host(fit.stderr) * rescaled, base.stderr, 1e-12)
    fit_of_y = anyols.ols(lib(X), lib(y * scale), intercept=intercept)
    assert_close(host(fit_of_y.stderr) / scale, base.stderr, 1e-12)
    for other in (fit, fit_of_y):
        assert_close(other.pvalues, base.pvalues)
        assert_close(other.r2, base.r2)
        assert_close(other.fvalue, base.fvalue)


@pytest.mark.parametrize("scale", [1e-290, 1e290])
def test_the_scale_of_weights_does_not_matter(lib, rng, scale):
    X, y = regression(rng)
    w = rng.uniform(1, 2, len(y))
    fit, base = anyols.ols(lib(X), lib(y), weights=lib(w * scale)), anyols.ols(X, y, weights=w)
    assert_close(fit.coef, base.coef)
    assert_close(fit.stderr, base.stderr)


def test_uneven_weights(lib, rng):
    x = np.geomspace(1e-4, 1e4, 400)
    y = 2 + 3 * x + x * rng.normal(size=400)
    fit, truth = anyols.ols(lib(x), lib(y), weights=lib(x**-2)), exact_fit(x, y, x**-2)
    assert digits(fit.coef, truth.coef) >= 12
    assert digits(fit.stderr, truth.stderr) >= 11


def test_rows_that_the_sample_misses(lib, rng):
    """Every sampled row has weight zero, so the first shift is far off."""
    X, y = regression(rng, 400)
    X += 1e9
    w = np.where(np.arange(400) % 9 == 0, 0.0, 1.0)
    fit, truth = anyols.ols(lib(X), lib(y), weights=lib(w)), exact_fit(X[w > 0], y[w > 0])
    assert digits(fit.coef, truth.coef) >= 12
    assert digits(fit.stderr, truth.stderr) >= 12


def test_normal_equations_refuse_to_lose_half_the_digits(lib, rng):
    y = rng.normal(size=50)
    X = conditioned(rng, 50, 4, 1e3)
    assert digits(anyols.ols(lib(X), lib(y), method="normal").coef, exact_fit(X, y).coef) >= 8
    with pytest.raises(ValueError, match='method="normal"'):
        anyols.ols(lib(conditioned(rng, 50, 4, 1e6)), lib(y), method="normal")


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_many_blocks_equal_one(lib, rng, monkeypatch, method):
    X = conditioned(rng, 231, 3, 1e4) + 7
    y, w = rng.normal(size=231), rng.random(231)
    whole = anyols.ols(X, y, weights=w)
    monkeypatch.setattr(type(backend_of(lib(y)).blocks), "block_bytes", lambda *_: 1)
    fit = anyols.ols(lib(X), lib(y), weights=lib(w), method=method)
    assert_same_fit(fit, whole)
    assert_close(fit.predict(X), whole.predict(X), 1e-8)


def test_hundreds_of_columns(lib, rng):
    X, y = regression(rng, 900, 401)
    assert_close(anyols.ols(lib(X), lib(y)).coef, by_qr(X, y), atol=1e-9)


def test_float32_input_gives_the_float64_fit_rounded(lib, rng):
    X, y = (a.astype("float32") for a in regression(rng))
    X += 300
    fit, truth = anyols.ols(lib(X), lib(y)), exact_fit(X, y)
    assert host(fit.coef).dtype == host(fit.r2).dtype == "float32"
    np.testing.assert_array_equal(host(fit.coef), truth.coef.astype("float32"))
    np.testing.assert_array_equal(host(fit.stderr), truth.stderr.astype("float32"))


@pytest.mark.parametrize("condition", [1, 10, 1e2, 1e3, 1e4])
def test_without_float64_five_digits_or_what_qr_gives(lib32, condition):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = (conditioned(rng, 200, 4, condition) + 2).astype("float32")
        y = (X @ rng.uniform(1, 2, 4) + 3 + rng.normal(size=200) / 10**seed).astype("float32")
        truth = exact_fit(X, y)

        def error(coef, truth=truth):
            return np.linalg.norm(host(coef) - truth.coef) / np.linalg.norm(truth.coef)

        fit = anyols.ols(lib32(X), lib32(y))
        assert error(fit.coef) <= max(5e-6, error(by_qr(X, y, dtype="float32")))
        assert digits(fit.stderr, truth.stderr) >= 2.5


def tall_float32(rng, n):
    X = (rng.normal(size=(n, 2)) * [1, 100] + [1, 50]).astype("float32")
    return X, (1 + X @ [2, 0.03] + rng.normal(size=n)).astype("float32")


@pytest.mark.parametrize("n", [500_000, 9_000_000])
def test_float32_does_not_decay_with_rows(lib32, rng, n):
    X, y = tall_float32(rng, n)
    fit, double = anyols.ols(lib32(X), lib32(y)), anyols.ols(X.astype(float), y.astype(float))
    assert (int(fit.rank), int(fit.nobs)) == (3, n)
    assert_close(double.coef, [1, 2, 0.03], 1e-2)
    assert_close(fit.coef, double.coef, 1e-5)
    assert_close(fit.stderr, double.stderr, 1e-5)


def test_float32_on_request(lib, rng):
    X, y = tall_float32(rng, 500_000)
    fit = anyols.ols(lib(X.astype(float)), lib(y), precision="float32")
    assert host(fit.coef).dtype == "float64"
    assert 5 <= digits(fit.coef, anyols.ols(X.astype(float), y).coef) < 10

"""Collinear columns, and fits that leave nothing to infer from."""

import numpy as np
import pytest
from libraries import host
from oracles import assert_close, exact_fit, regression

import anyols
from anyols import InferenceWarning, RankWarning, Status

nan = np.nan


def aliased(fit):
    return np.flatnonzero(host(fit.aliased)).tolist()


@pytest.mark.parametrize("method", ["auto", "normal", "qr"])
def test_dummy_trap(lib, method):
    x = np.arange(1.0, 11)
    X, y = np.column_stack([x, x <= 5, x > 5]), np.array([1.0, 2, 1, 4, 6, 1, 7, 8, 1, 10])
    with pytest.warns(RankWarning, match="Collinear.*: late") as caught:
        fit = anyols.ols(lib(X), lib(y), names=["x", "early", "late"], method=method)
    assert [warning.filename for warning in caught] == [__file__]
    assert_close(fit.coef, [-4.2, 1.2, 3.4, nan], 1e-13)
    assert_close(fit.stderr, [*exact_fit(X[:, :2], y).stderr, nan])
    assert (int(fit.rank), int(fit.df_resid), int(fit.status)) == (3, 7, Status.ALIASED)
    assert_close(fit.rss, 59.2)
    with pytest.warns(InferenceWarning, match="not estimable"):
        assert_close(fit.predict(lib(X + [0, 0, 100])), -4.2 + X[:, :2] @ [1.2, 3.4])  # noqa: RUF005
    design = np.column_stack([np.ones(10), X])
    assert_close(fit.gram, design.T @ design, atol=1e-12)
    assert np.isnan(host(fit.cov)[3]).all()


def sorted_dummies(rng, n):
    X = (np.arange(n)[:, None] * 3 // n == np.arange(3)).astype("float32")
    return X, (X @ [1, 2, 4] + rng.normal(size=n)).astype("float32")


def check_large_dummy_trap(lib, rng, **options):
    X, y = sorted_dummies(rng, 4_000_000)
    with pytest.warns(RankWarning):
        fit = anyols.ols(lib(X), lib(y), **options)
    assert_close(fit.coef, [4, -3, -2, nan], 2e-3)


def test_large_dummy_trap(lib, rng):
    check_large_dummy_trap(lambda a: lib(a.astype(float)), rng)


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_large_dummy_trap_in_float32(lib32, rng, method):
    check_large_dummy_trap(lib32, rng, method=method)


@pytest.mark.parametrize("stored", ["12 digits", "float32"])
def test_collinear_as_stored(lib, rng, stored):
    X, y = regression(rng)
    X[:, 2] = X[:, 0] + X[:, 1]
    X = X.astype(stored) if stored == "float32" else np.char.mod("%.12g", X).astype(float)
    with pytest.warns(RankWarning, match="x3"):
        fit = anyols.ols(lib(X), lib(y))
    assert_close(fit.coef, [*exact_fit(X[:, :2], y).coef, nan])


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
@pytest.mark.parametrize("intercept", [True, False])
def test_the_later_columns_go_whatever_the_units(lib, intercept):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X, y = regression(rng, 40, 8)
        X += rng.normal(size=8) * 10.0 ** rng.integers(0, 4)
        dropped = np.sort(rng.choice(np.arange(1, 8), rng.integers(1, 4), replace=False))
        for j in dropped:
            X[:, j] = X[:, :j] @ rng.integers(-2, 3, j) + intercept * rng.normal()
        X *= 10.0 ** rng.integers(-20, 20, 8)
        fit = anyols.ols(lib(X), lib(y), intercept=intercept)
        truth = exact_fit(np.delete(X, dropped, axis=1), y, intercept=intercept)
        assert aliased(fit) == (dropped + intercept).tolist()
        assert_close(np.delete(host(fit.coef), aliased(fit)), truth.coef, 1e-9)
        assert_close(np.delete(host(fit.stderr), aliased(fit)), truth.stderr, 1e-9)


def test_a_column_explained_by_a_tiny_difference(lib, rng):
    a, b, c = rng.normal(size=(3, 60))
    X, y = np.column_stack([a, a + 1e-7 * b, b, c]), a + b + c + rng.normal(size=60)
    with pytest.warns(RankWarning, match="Collinear.*x3.*Nearly collinear.*x2"):
        fit = anyols.ols(lib(X), lib(y))
    assert_close(np.delete(host(fit.coef), 3), exact_fit(np.delete(X, 2, axis=1), y).coef, 1e-7)


@pytest.mark.parametrize("value", [0, 1, 0.1])
def test_constant_column(lib, rng, value):
    X, y = regression(rng)
    X[:, 1] = value
    with pytest.warns(RankWarning, match="Constant.*x2.*Remove"):
        fit = anyols.ols(lib(X), lib(y))
    rest = anyols.ols(X[:, ::2], y)
    assert_close(fit.coef, np.insert(rest.coef, 2, nan))
    assert_close(fit.pvalues, np.insert(rest.pvalues, 2, nan))
    assert_close(fit.fvalue, rest.fvalue)
    assert_close(fit.cond, rest.cond)


def test_own_constant_without_an_intercept(lib, rng):
    X, y = regression(rng)
    X[:, 0], X[:, 1] = 1, 1.7e9 + X[:, 1]
    with pytest.warns(RankWarning, match="Constant: x1.*uncentred"):
        fit = anyols.ols(lib(X), lib(y), intercept=False)
    assert_close(fit.coef, exact_fit(X[:, 1:], y).coef, 1e-9)


def test_an_offset_that_uses_up_the_digits(lib, rng):
    X, y = regression(rng)
    X[:, 0] = 1.7e9 + 100 * X[:, 0]
    with pytest.warns(RankWarning, match="x1. Centre"):
        assert aliased(anyols.ols(lib(X.astype("float32")), lib(y))) == [1]
    assert aliased(anyols.ols(lib(X), lib(y))) == []


def test_perfect_fit(lib):
    for seed in range(10):
        X, _ = regression(np.random.default_rng(seed))
        with pytest.warns(InferenceWarning, match="perfect"):
            fit = anyols.ols(lib(X), lib(0.3 + X @ [0.1, 0, -7]))
        assert_close(fit.coef, [0.3, 0.1, 0, -7], atol=1e-14)
        assert host(fit.stderr).max() < 1e-14
        assert np.isnan([*host(fit.pvalues), *host(fit.tvalues), float(fit.fvalue)]).all()
        assert_close(fit.r2, 1)


def test_a_very_close_fit_is_not_perfect(lib, rng):
    X, _ = regression(rng)
    y = X @ [1, 2, 3] + 1e-11 * rng.normal(size=len(X))
    assert_close(anyols.ols(lib(X), lib(y)).stderr, exact_fit(X, y).stderr, 1e-4)


@pytest.mark.parametrize("value", [0, 0.1])
def test_constant_outcome(lib, rng, value):
    X, y = regression(rng)
    with pytest.warns(InferenceWarning, match="y is constant"):
        fit = anyols.ols(lib(X), lib(0 * y + value))
    assert_close(fit.coef, [value, 0, 0, 0], atol=1e-16)
    assert_close(fit.r2, nan)


def test_as_many_rows_as_coefficients(lib):
    x, y = lib([0.0, 1]), lib([1.0, 3])
    with pytest.warns(InferenceWarning, match="degrees of freedom"):
        fit = anyols.ols(x, y)
    assert_close(fit.coef, [1, 2])
    for undefined in (fit.stderr, fit.pvalues, fit.sigma, fit.r2_adj, fit.conf_int(), fit.aic):
        assert_close(undefined, nan)
    known = anyols.ols(x, y, cov=anyols.Classical(sigma=2))
    assert_close(known.cov, [[4, -4], [-4, 8]])
    assert_close(known.pvalues, [0.6170750774519738, 0.4795001221869535])


def test_fewer_rows_than_coefficients(lib, rng):
    X, y = regression(rng, 3, 5)
    with pytest.warns(RankWarning, match="x3, x4, x5"), pytest.warns(InferenceWarning):
        fit = anyols.ols(lib(X), lib(y))
    assert int(fit.rank) == 3
    assert_close(fit.coef, [*exact_fit(X[:, :2], y).coef, nan, nan, nan])


@pytest.mark.filterwarnings("ignore::anyols.RankWarning", "ignore::anyols.InferenceWarning")
@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("kind", ["powers", "kahan", "hilbert", "wide"])
def test_the_ladder_ends_on_brutal_designs(rng, kind, precision):
    """Whatever is kept, the residuals are as small as those of QR on the same columns."""
    x, n = np.linspace(0, 1, 120), 60
    X = {
        "powers": np.vander(x, 41, increasing=True)[:, 1:],
        "kahan": np.linalg.qr(rng.normal(size=(120, n)))[0] @ (np.eye(n) - np.triu(np.ones((n, n)), 1)),
        "hilbert": 1 / (x[:, None] * 120 + np.arange(1, n)),
        "wide": rng.normal(size=(120, 200)),
    }[kind]
    y = rng.normal(size=120)
    fit = anyols.ols(X, y, precision=precision)
    basis = np.linalg.qr(np.column_stack([np.ones(120), X])[:, ~fit.aliased])[0]
    assert fit.rank <= 120
    assert_close(fit.rss, np.sum((y - basis @ (basis.T @ y)) ** 2), 0.02, atol=1e-5)

"""Designs whose singular values decay with no gap, so that no order of the columns reveals their rank."""

import numpy as np
import pytest
from libraries import host
from oracles import assert_close

import anyols

pytestmark = pytest.mark.filterwarnings("ignore::anyols.InferenceWarning")

T = np.linspace(0, 1, 200)
SIGNAL = np.sin(6 * T)


def bumps(count, width):
    return np.exp(-(((T[:, None] - np.linspace(0, 1, count)) / width) ** 2) / 2)


DESIGNS = {
    "bumps": bumps(30, 0.2),
    "many bumps": bumps(50, 0.1),
    "powers": np.vander(T, 30)[:, :-1],
    "sigmoids": 1 / (1 + np.exp(-10 * (T[:, None] - np.linspace(0, 1, 40)))),
}


def with_spectrum(rng, shape, values):
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    return left * values @ right


def residual(a, x, b):
    return np.linalg.norm(np.asarray(a, float) @ host(x).astype(float) - b)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("name", DESIGNS)
def test_lstsq_is_least_squares(lib, name, wide):
    a = DESIGNS[name].T if wide else DESIGNS[name]
    b = np.sin(6 * np.linspace(0, 1, len(a)))
    for rcond in (None, 1e-13):
        (x, _, rank, s), expected = anyols.lstsq(lib(a), lib(b), rcond), np.linalg.lstsq(a, b, rcond)
        assert residual(a, x, b) < 1.5 * residual(a, expected[0], b)
        assert int(rank) == expected[2]
        assert_close(s, expected[3], atol=1e-14 * expected[3][0])


@pytest.mark.parametrize("name", DESIGNS)
def test_lstsq_of_float32(name):
    a, b = DESIGNS[name].astype("float32"), SIGNAL.astype("float32")
    assert residual(a, anyols.lstsq(a, b)[0], b) < 3 * residual(a, np.linalg.lstsq(a, b)[0], b)


@pytest.mark.parametrize("name", DESIGNS)
def test_lstsq_without_float64(lib32, name):
    a, b = DESIGNS[name].astype("float32"), SIGNAL.astype("float32")
    assert residual(a, anyols.lstsq(lib32(a), lib32(b))[0], b) < 3 * residual(a, np.linalg.lstsq(a, b)[0], b)


@pytest.mark.parametrize("seed", range(8))
def test_any_spectrum_and_shape(seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        m, n = rng.choice([4, 9, 25, 60, 700], 2, p=[0.2, 0.3, 0.3, 0.15, 0.05])
        decay = np.sort(rng.random(min(m, n)) ** rng.choice([0.5, 1, 3]))
        values = 10.0 ** (-rng.uniform(2, 25) * (decay - decay[0]))
        a = with_spectrum(rng, (m, n), values) * 10.0 ** (rng.integers(2) * rng.uniform(-2, 2, n))
        s = np.linalg.svdvals(a)
        for b in (a @ rng.normal(size=n), rng.normal(size=m)):
            (x, *_), (numpys, *_) = anyols.lstsq(a, b), np.linalg.lstsq(a, b)
            rounding = 1e-15 * s[0] * np.linalg.norm(numpys) + 1e-12 * np.linalg.norm(b)
            assert residual(a, x, b) <= 1.01 * residual(a, numpys, b) + rounding

            rcond = 10.0 ** rng.uniform(-11, -1)
            (x, _, rank, _), (numpys, _, its_rank, _) = (
                anyols.lstsq(a, b, rcond),
                np.linalg.lstsq(a, b, rcond),
            )
            assert rank == its_rank
            assert np.linalg.norm(x - numpys) < 1e-11 * s[0] / s[rank - 1] * np.linalg.norm(numpys)


@pytest.mark.parametrize("shape", [(12, 7), (7, 12)])
def test_the_rank_does_not_depend_on_units(rng, shape):
    for rank in (2, 5):
        a, b = (
            rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])),
            rng.normal(size=shape[0]),
        )
        scaled = a * 10.0 ** rng.uniform(-20, 20, shape[1])
        x, _, found, _ = anyols.lstsq(scaled, b)
        assert found == anyols.lstsq(a.astype("float32"), b)[2] == rank
        assert_close(scaled @ x, a @ np.linalg.lstsq(a, b)[0], atol=1e-10)


def test_a_batch_of_easy_and_hard_systems(lib, rng):
    a = np.stack([DESIGNS["bumps"], rng.normal(size=(200, 30)), rng.normal(size=(200, 15)).repeat(2, axis=1)])
    x = host(anyols.lstsq(lib(a), lib(SIGNAL))[0])
    assert residual(a[0], x[0], SIGNAL) < 2e-7
    assert_close(x[1:], np.linalg.pinv(a[1:], 1e-10) @ SIGNAL, 1e-9)


def check_fit(fit, X, y, most):
    """It is the least-squares fit on the columns that it keeps, and they leave little of the others."""
    design, kept = np.column_stack([np.ones(len(X)), X]), ~host(fit.aliased)
    found = residual(design[:, kept], host(fit.coef)[kept], y)
    basis, triangle = np.linalg.qr(design[:, kept])
    assert not kept.all()
    assert found < most
    assert_close(np.sqrt(host(fit.rss)), np.linalg.norm(y - basis @ (basis.T @ y)), 1e-3)
    assert_close(fit.cov_unscaled[0, 0], np.sum(np.linalg.inv(triangle)[0] ** 2), 1e-3)
    assert_close(fit.gram, design.T @ design, atol=1e-3)


@pytest.mark.parametrize("method", ["auto", "normal", "qr"])
@pytest.mark.parametrize("name", ["many bumps", "powers", "sigmoids"])
def test_ols_names_the_columns_that_it_drops(lib, name, method):
    with pytest.warns(anyols.RankWarning, match=r"dropped \(coefficient NaN\): x"):
        fit = anyols.ols(lib(DESIGNS[name]), lib(SIGNAL), method=method)
    check_fit(fit, DESIGNS[name], SIGNAL, 1e-4)


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
@pytest.mark.parametrize("name", DESIGNS)
def test_ols_of_float32_keeps_the_columns_that_matter(name):
    X = DESIGNS[name].astype("float32")
    check_fit(anyols.ols(X, SIGNAL), X, SIGNAL, 2e-3)


@pytest.mark.filterwarnings("ignore::anyols.RankWarning", "error::anyols.InferenceWarning")
def test_every_way_of_fitting(rng):
    X, y = DESIGNS["many bumps"], SIGNAL + 0.1 * rng.normal(size=200)
    expected = X @ np.linalg.lstsq(X, y, 1e-9)[0]
    for fitted in (
        anyols.ols(X, y, cov="HC3").predict(X),
        anyols.ols(X, y, absorb=np.zeros(200)).predict(X, absorb=np.zeros(200)),
        anyols.ols(np.stack([X, rng.normal(size=X.shape)]), y)[0].predict(X),
        anyols.ols_chunks([(X[i::3], y[i::3]) for i in range(3)]).predict(X),
        anyols.rolling_ols(X, y, 200)[-1].predict(X),
    ):
        assert np.linalg.norm(fitted - expected) < 0.4  # a few terms of noise, 0.1 each


def test_under_jit_without_float64():
    jax = pytest.importorskip("jax")
    X = bumps(30, 0.1).astype("float32")
    with jax.enable_x64(False):
        fit = jax.jit(anyols.ols)(X, SIGNAL)
        assert residual(X, np.nan_to_num(fit.coef[1:]), SIGNAL - float(fit.coef[0])) < 2e-3
        assert int(fit.status) & anyols.Status.ALIASED

import tracemalloc
import warnings

import numpy as np
import pytest
from libraries import host
from oracles import assert_close

import anyols


def check(scan, G, y, covariates, **options):
    for j in range(G.shape[1]):
        with warnings.catch_warnings(action="ignore"):
            fit = anyols.ols(np.column_stack([covariates, G[:, j]]), y, **options)
        for field in ("coef", "stderr", "tvalues", "pvalues", "log10_pvalues"):
            assert_close(host(getattr(scan, field))[j], getattr(fit, field)[..., -1], 1e-9, atol=1e-300)
        assert_close(host(scan.nobs)[j], fit.nobs)


@pytest.fixture
def study(rng):
    G, covariates = rng.binomial(2, 0.3, (80, 9)).astype("int8"), rng.normal(size=(80, 3)) + 5
    return G, G[:, 0] + covariates.sum(axis=1) + rng.normal(size=80), covariates


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("count", [0, 3])
def test_int8(lib, study, count, intercept):
    G, y, covariates = study
    scan = anyols.ols_each(lib(G), lib(y), covariates=lib(covariates) if count else None, intercept=intercept)
    check(scan, G, y, covariates[:, :count], intercept=intercept)


@pytest.mark.parametrize("wrap", [np.asarray, anyols.Frequency])
@pytest.mark.parametrize("partial", [False, True])
def test_missing_values_weights_and_outcomes(lib, rng, study, wrap, partial):
    G, y, covariates = study
    G, Y = np.where(rng.random(G.shape) < 0.1, np.nan, G), y[:, None] + rng.normal(size=(80, 2))
    covariates[3, 1], Y[5, : 2 - partial] = np.nan, np.nan
    options = {"weights": wrap(rng.integers(0, 4, 80)), "missing": "drop"}
    check(anyols.ols_each(lib(G), lib(Y), covariates=covariates, **options), G, Y, covariates, **options)


def test_hard_columns(lib, rng, study):
    G, y, covariates = study
    G = G.astype(float)
    G[:, 1], G[:, 2], G[:, 3] = 0.1, covariates[:, 0] - covariates[:, 1], covariates[:, 2] + 1e-5 * G[:, 3]
    G[:, 4], G[:, 5], G[:, 6], G[:, 7] = 1e-200 * G[:, 4], 1.7e9 + G[:, 5], y + 1e-4 * G[:, 6], 0
    with pytest.warns(anyols.RankWarning, match="3 of 9 columns") as caught:
        scan = anyols.ols_each(lib(G), lib(y), covariates=lib(covariates))
    assert len(caught) == 1
    check(scan, G, y, covariates)


@pytest.mark.parametrize("cov", ["HC3", anyols.Cluster(np.arange(80) // 4), anyols.Classical(sigma=2)])
def test_other_covariances(study, cov):
    G, y, covariates = study
    check(anyols.ols_each(G, y, covariates=covariates, cov=cov), G, y, covariates, cov=cov)


def test_collinear_covariates_are_named_once(study):
    G, y, covariates = study
    with pytest.warns(anyols.RankWarning, match="x4"):
        scan = anyols.ols_each(G, y, covariates=covariates[:, [0, 1, 2, 0]])
    check(scan, G, y, covariates)


def test_bad_input(study):
    G, y, covariates = study
    with pytest.raises(ValueError, match=r"G has a missing value .* row 0, column 2"):
        anyols.ols_each(np.where(np.arange(9) == 2, np.nan, G), y)
    with pytest.raises(ValueError, match=r"G has an infinite value"):
        anyols.ols_each(np.where(np.arange(9) == 2, np.inf, G), y, missing="drop")
    with pytest.raises(ValueError, match="covariates has shape"):
        anyols.ols_each(G, y, covariates=covariates[1:])
    with pytest.raises(ValueError, match=r"y has shape \(79,\), but G has 80 rows"):
        anyols.ols_each(G, y[1:])


def test_g_is_converted_by_blocks(rng):
    G, y = rng.integers(0, 3, (1000, 60_000), "int8"), rng.normal(size=1000)
    tracemalloc.start()
    scan = anyols.ols_each(G, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < G.nbytes / 2
    assert_close(scan.stderr[-1], anyols.ols(G[:, -1], y).stderr[1])


def test_many_columns_as_tests_and_as_outcomes(lib, rng):
    X, G, weights = rng.normal(size=(700, 2)), rng.integers(0, 3, (700, 150), "int8"), rng.integers(0, 3, 700)
    scan = anyols.ols_each(lib(G), X[:, 0], covariates=X[:, 1:], weights=weights)
    outcomes = anyols.ols(lib(X), lib(G), weights=weights)
    # The t of one variable on another is the same either way round.
    assert_close(scan.tvalues, host(outcomes.tvalues)[:, 1], atol=1e-12)
    assert_close(host(outcomes.coef)[-1], anyols.ols(X, G[:, -1], weights=weights).coef)

"""The claims of docs/theory.md."""

import numpy as np
import pytest
from libraries import host
from oracles import assert_close, regression, with_ones

import anyols

BETA, SIGMA, DRAWS = np.array([1.0, 2, -1]), 0.5, 20_000


def test_the_gradient_of_the_loss_is_zero(lib, rng):
    X, y = regression(rng)
    w = rng.random(len(y))
    residuals = host(anyols.ols(lib(X), lib(y), weights=lib(w)).residuals(lib(X), lib(y)))
    assert_close(with_ones(X).T @ (w * residuals), 0, atol=1e-12)


def test_the_minimiser_is_unique_exactly_at_full_rank(lib, rng):
    X, y = regression(rng)

    def loss(coef):
        return np.sum((y - with_ones(X) @ coef) ** 2)

    fit = anyols.ols(lib(X), lib(y))
    assert all(loss(host(fit.coef) + step) > float(fit.rss) for step in 1e-4 * rng.normal(size=(50, 4)))

    X[:, 2] = X[:, 0] - X[:, 1]
    with pytest.warns(anyols.RankWarning):
        fit = anyols.ols(lib(X), lib(y))
    assert_close(loss(np.nan_to_num(host(fit.coef)) + np.array([0, 5, -5, -5])), fit.rss)


@pytest.fixture
def simulation(lib, rng):
    X, _ = regression(rng, 12, 2)
    Y = (with_ones(X) @ BETA)[:, None] + SIGMA * rng.normal(size=(12, DRAWS))
    return X, Y, anyols.ols(lib(X), lib(Y))


def test_unbiased_with_the_stated_covariance(simulation):
    X, _, fit = simulation
    cov = SIGMA**2 * np.linalg.inv(with_ones(X).T @ with_ones(X))
    whitened = (host(fit.coef) - BETA) @ np.linalg.inv(np.linalg.cholesky(cov)).T
    assert_close(whitened.mean(axis=0), 0, atol=4 / DRAWS**0.5)
    assert_close(np.cov(whitened.T), np.eye(3), atol=6 / DRAWS**0.5)
    assert_close(host(fit.cov).mean(axis=0), cov, 0.015)


def test_intervals_cover(simulation, rng):
    *_, fit = simulation
    new = np.array([[2.0, -1]])
    mean = with_ones(new) @ BETA
    for limits, truth in (
        (fit.conf_int(0.9), BETA),
        (host(fit.interval(new, level=0.9))[0], mean),
        (host(fit.interval(new, "prediction", 0.9))[0], mean + SIGMA * rng.normal(size=DRAWS)),
    ):
        low, high = np.moveaxis(host(limits), -1, 0)
        assert_close(np.mean((low < truth) & (truth < high), axis=0), 0.9, atol=0.008)


def test_gauss_markov(simulation, lib, rng):
    X, Y, fit = simulation
    rival = host(anyols.ols(lib(X), lib(Y), weights=lib(rng.random(12) ** 3)).coef)
    assert_close(rival.mean(axis=0), BETA, atol=0.02)
    assert np.linalg.eigvalsh(np.cov(rival.T) - np.cov(host(fit.coef).T)).min() > 0

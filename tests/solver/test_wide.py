"""Many columns: more than there are rows, or many of them aliased."""

import warnings

import numpy as np
import pytest
from libraries import host
from oracles import assert_close

import anyols

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning", "ignore::anyols.InferenceWarning")


def in_order(design):
    """The columns that R keeps: each that raises the rank of those before it."""
    kept = []
    for j in range(design.shape[1]):
        if np.linalg.matrix_rank(design[:, [*kept, j]]) > len(kept):
            kept.append(j)
    return kept


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("flaw", ["none", "repeated columns", "repeated rows", "absent rows"])
def test_more_columns_than_rows(lib, rng, flaw, intercept):
    X, y, weights = 3 + rng.normal(size=(12, 100)), rng.normal(size=12), 0.5 + rng.random(12)
    X[:, 90], X[:, 91] = 0, 7
    if flaw == "repeated columns":
        X[:, 1:8] = X[:, :1]
    if flaw == "repeated rows":
        X[6:] = X[:6]
    if flaw == "absent rows":
        X[:3], weights[:3] = np.nan, 0
    fit = anyols.ols(lib(X), y, weights=weights, intercept=intercept, cov=anyols.Classical(sigma=1))

    used = weights > 0
    root = np.sqrt(weights[used])
    design = np.column_stack([np.ones(12)] * intercept + [X])[used] * root[:, None]
    kept = in_order(design)
    assert np.flatnonzero(~host(fit.aliased)).tolist() == kept
    inverse = np.linalg.pinv(design[:, kept])
    assert_close(host(fit.coef)[kept], inverse @ (y[used] * root), 1e-8)
    assert_close(host(fit.stderr)[kept], np.linalg.norm(inverse, axis=1), 1e-8)
    assert_close(fit.gram, design.T @ design, atol=1e-8)


def test_only_new_rows_leave_the_span(rng):
    X, y = rng.normal(size=(10, 200)), rng.normal(size=10)
    fit = anyols.ols(X, y)
    with pytest.warns(anyols.InferenceWarning, match="^1 of 11 rows, starting with row 10"):
        predictions = fit.predict(np.vstack([X, X[0] + np.eye(200)[150]]))
    assert_close(predictions[:10], y, 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_many_aliased_columns(lib, seed):
    rng = np.random.default_rng(seed)
    n, p = (40, 60, 90, 200)[seed], 45
    X = rng.normal(size=(n, p))
    for j in np.sort(rng.choice(np.arange(2, p), 15, replace=False)):
        X[:, j] = X[:, :j] @ (rng.normal(size=j) * (rng.random(j) < 0.2))
    y, design = rng.normal(size=n), np.column_stack([np.ones(n), X])
    fit, kept = anyols.ols(lib(X), y), in_order(design)
    assert np.flatnonzero(~host(fit.aliased)).tolist() == kept
    assert_close(host(fit.coef)[kept], np.linalg.lstsq(design[:, kept], y)[0], 1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_a_wide_fit_predicts_its_own_rows_whatever_their_weights(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(10, 200)), rng.normal(size=10)
    fit = anyols.ols(X, y, weights=10 ** rng.uniform(-6, 6, 10))
    with warnings.catch_warnings(action="error"):
        assert_close(fit.predict(X), y, 1e-6)

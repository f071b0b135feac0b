"""Predictions of a rank-deficient fit, which the data determine only inside the span of its design."""

import numpy as np
import pandas as pd
import pytest
from libraries import host
from oracles import assert_close, regression

import anyols
from anyols import InferenceWarning

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")


def outside(count, row):
    return pytest.warns(InferenceWarning, match=f"^{count} of .* starting with row {row}, are not estimable")


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("column", ["sum", "zero", "constant"])
def test_only_rows_that_break_the_relation_warn(lib, rng, column, intercept):
    X, y = regression(rng)
    X[:, 0] = X[:, 0] if intercept or column != "constant" else 1
    X[:, 2] = {"sum": X[:, 0] + X[:, 1], "zero": 0, "constant": 0.3}[column]
    fit = anyols.ols(lib(X), lib(y), intercept=intercept)
    new = X[:4] + np.outer([0, 0, 1e-3, np.nan], [0, 0, 1])
    assert_close(fit.predict(lib(new[:2])), fit.predict(lib(X))[:2])
    for method in (fit.predict, fit.interval, lambda X: fit.residuals(X, y[:4])):
        with outside(1, 2):
            method(lib(new))


@pytest.mark.parametrize("seed", range(20))
def test_rows_in_the_span_never_warn(seed):
    rng = np.random.default_rng(seed)
    n, mix = rng.choice([8, 50, 3000]), rng.normal(size=(4, 7)) * 10.0 ** rng.uniform(-6, 6, 7)
    own, new = ((rng.normal(size=(n, 4)) * size + 10.0 ** (seed % 3)) @ mix for size in (1, 100))
    dtype, weights = ["float64", "float32"][seed % 2], 10.0 ** rng.uniform(-3, 3, n) * 10.0 ** (seed - 10)
    own, new, y = own.astype(dtype), new.astype(dtype), rng.normal(size=n)
    for fit in (anyols.ols(own, y, weights=weights, intercept=seed < 10), anyols.ols_chunks([(own, y)] * 2)):
        assert fit.aliased.sum() == 3
        assert np.isfinite([fit.predict(own), fit.predict(new)]).all()
        with outside(1, 0):
            fit.predict(own[:1] * [1, 1, 1, 1, 1, 1, 2])


def test_each_group_and_outcome_has_its_own_span(rng):
    X, y = regression(rng, 60, 2)
    by, Y = np.arange(60) // 30, np.column_stack([y, y])
    X[:30, 1], Y[30:, 1] = 5, np.nan
    with outside(30, 30):
        anyols.ols(X, y, by=by).predict(X, by=by * 0)
    with outside(30, 30):
        anyols.ols(X, Y, missing="drop").predict(X)
    assert np.isfinite(anyols.ols(X, y, by=by).predict(X, by=by)).all()
    assert np.isfinite(anyols.rolling_ols(X, y, 10).predict(X)[9:]).all()


@pytest.mark.parametrize("empty", [("p", "u"), ("q", "u"), ("q", "v")])
def test_an_empty_cell(rng, empty):
    cells = pd.DataFrame([(a, b) for a in "pqr" for b in "uv"], columns=["a", "b"])
    absent = (cells.a == empty[0]) & (cells.b == empty[1])
    data = cells[~absent].sample(100, replace=True, random_state=0).assign(y=rng.normal(size=100))
    with pytest.warns(anyols.RankWarning) as caught:
        fit = anyols.lm("y ~ a * b", data)
    assert not any("intercept" in str(warning.message) for warning in caught)
    assert_close(fit.predict(cells[~absent]), data.groupby(["a", "b"]).y.mean())
    with outside(1, absent.argmax()):
        fit.interval(cells)


@pytest.mark.parametrize("scale", [1, 1e-12, 1e12])
def test_regressors_that_the_effects_explain(lib, rng, scale):
    worker, firm = rng.integers(0, 20, 300), rng.integers(0, 8, 300)
    x, y = rng.normal(size=(2, 300))
    X = np.column_stack([x, worker % 2, 1e6 + np.sin(worker) + np.cos(firm), 3 * x, 0 * x])
    fit = anyols.ols(lib(X), y, absorb=[worker, firm], weights=scale * rng.random(300))
    moved = np.column_stack([x + 1, worker % 2, 1e6 + np.sin(worker) + np.cos(7 - firm), 3 * x + 3, 0 * x])
    assert np.isfinite(host(fit.predict(lib(moved), absorb=[worker, 7 - firm]))).all()
    for column in range(5):
        new = X.copy()
        new[4, column] += 1
        with outside(1, 4):
            fit.predict(lib(new), absorb=[worker, firm])

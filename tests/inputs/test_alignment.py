"""Rows are paired by position, so labels that say otherwise are refused."""

import numpy as np
import pandas as pd
import pytest
from oracles import assert_close, assert_same_fit, regression

import anyols

xr = pytest.importorskip("xarray")


@pytest.fixture
def arrays(rng):
    X, y = regression(rng, 20)
    time = {"time": np.arange(20)}
    return xr.DataArray(X, time, ("time", "feature")), xr.DataArray(y, time, "time")


def test_labels_that_agree(arrays):
    X, y = arrays
    expected = anyols.ols(X.values, y.values)
    for outcome in (y, y.to_series(), y.drop_vars("time"), y.rename(time="step")):
        assert_same_fit(anyols.ols(X, outcome), expected)
    assert_close(anyols.ols(X, xr.concat([y, y], "site").T).coef[1], expected.coef)
    assert_close(anyols.ols(xr.concat([X, X], "site"), y.expand_dims(site=[7])).coef[1], expected.coef)


@pytest.mark.parametrize(
    "spoil",
    [lambda a: a[::-1], lambda a: a.assign_coords(time=a.time + 1), lambda a: a.to_series()[::-1]],
    ids=["sorted otherwise", "shifted", "pandas"],
)
def test_labels_that_differ(arrays, spoil):
    X, y = arrays
    other, fit = spoil(y), anyols.ols(X, y)
    for call in (
        lambda: anyols.ols(X, other),
        lambda: anyols.ols(X.values, y, weights=abs(other)),
        lambda: anyols.ols(X, y, cov=anyols.Cluster(other > 0)),
        lambda: anyols.ols(X, y, absorb=[other > 0]),
        lambda: anyols.rolling_ols(X, other, 10),
        lambda: anyols.ols_each(X, y, covariates=other),
        lambda: anyols.ols_chunks([(X, other)]),
        lambda: anyols.lstsq(X, other),
        lambda: fit.residuals(X, other),
    ):
        with pytest.raises(ValueError, match=r"indexes of .* differ"):
            call()


def test_transposed_and_reordered_batches(rng):
    square = xr.DataArray(rng.normal(size=(6, 6)), dims=("time", "site"))
    for X, y in ((square[:, 0], square.T), (square[:, :2], square.T), (square.T, square[:, 0])):
        with pytest.raises(ValueError, match="transpose"):
            anyols.ols(X, y)
    y = square.T.assign_coords(site=pd.RangeIndex(6))
    with pytest.raises(ValueError, match="indexes of X and y differ"):
        anyols.ols(y.expand_dims("feature", -1), y[::-1])

"""Data as users hold it gives the fit of clean data."""

import decimal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracles import assert_close, assert_same_fit, regression

import anyols


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def columns(X):
    return {f"c{j}": column for j, column in enumerate(X.T)}


CONTAINERS = {
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "long double": lambda X: X.astype(np.longdouble),
    "list": np.ndarray.tolist,
    "objects": lambda X: np.frompyfunc(decimal.Decimal, 1, 1)(X),
    "masked": np.ma.masked_invalid,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "polars": lambda X: pl.DataFrame(columns(X), nan_to_null=True),
    "pyarrow": lambda X: pa.table({name: pa.array(c, from_pandas=True) for name, c in columns(X).items()}),
}


@pytest.mark.parametrize("shape", [(60, 3), (5000, 9)])
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(rng, container, shape):
    X, y = regression(rng, *shape)
    hold = CONTAINERS[container]
    assert_same_fit(anyols.ols(hold(X), y), anyols.ols(X, y), 1e-9)
    X[7, 1] = np.nan
    held, y_before = hold(X), y.copy()
    fit = anyols.ols(held, y, missing="drop")
    assert_same_fit(fit, anyols.ols(np.delete(X, 7, 0), np.delete(y, 7)), 1e-9)
    assert_close(fit.predict(held), fit.coef[0] + X @ fit.coef[1:], 1e-8)
    with pytest.raises(ValueError, match=r"X has a missing value .* row 7, column 1"):
        anyols.ols(held, y)
    assert_close(y, y_before, 0)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "bool"])
def test_integers(lib, rng, dtype):
    X = rng.integers(0, 2 if dtype == "bool" else 120, (30, 2)).astype(dtype)
    y = np.arange(50_000, 350_000, 10_000, dtype="int32")
    fit = anyols.ols(lib(X), lib(y), weights=lib(y // 50_000), intercept=False)
    assert_same_fit(fit, anyols.ols(X * 1.0, y * 1.0, weights=y // 50_000 * 1.0, intercept=False))


def test_read_only_and_reversed_host_vectors_follow_x(lib, rng):
    (X, y), weights = regression(rng), rng.random(60)[::-1]
    y.flags.writeable = False
    assert_same_fit(anyols.ols(lib(X), y, weights=weights), anyols.ols(X, y, weights=weights))


def test_rows_of_weight_zero_are_not_there(lib, rng):
    X, y = regression(rng, 30)
    w = np.r_[rng.uniform(1, 2, 20), np.zeros(10)]
    X[20:24, 0], y[24:28] = [np.nan, np.inf, 1e308, -1e200], [np.nan, -np.inf, 1e308, 1e200]
    for missing in ("raise", "drop"):
        fit = anyols.ols(lib(X), lib(y), weights=lib(w), missing=missing)
        assert_same_fit(fit, anyols.ols(X[:20], y[:20], weights=w[:20]))


def test_a_row_missing_anywhere_leaves_every_array(lib, rng):
    X, y = regression(rng, 30)
    w = rng.uniform(1, 2, 30)
    X[0, 1] = y[1] = w[2] = np.nan
    fit = anyols.ols(lib(X), lib(y), weights=lib(w), missing="drop")
    assert_same_fit(fit, anyols.ols(X[3:], y[3:], weights=w[3:]))


def test_a_missing_outcome_leaves_only_that_outcome(lib, rng):
    X, _ = regression(rng, 30)
    Y = rng.normal(size=(30, 3))
    Y[:5, 1] = X[9, 0] = np.nan
    fit = anyols.ols(lib(X), lib(Y), missing="drop")
    for j in range(3):
        single = anyols.ols(X, Y[:, j], missing="drop")
        assert_same_fit(fit, single, index=j)
        assert_close(fit.interval(X)[:, j, :], single.interval(X))


def test_frames_bring_names_and_predict_matches_them(rng):
    X, y = regression(rng)
    frame = pd.DataFrame({"größe": X[:, 0], "a b": X[:, 1] > 1, 7: np.round(X[:, 2]).astype(int)})
    fit = anyols.ols(frame, pd.Series(y))
    assert fit.names == ("Intercept", "größe", "a b", "7")
    assert_same_fit(fit, anyols.ols(frame.to_numpy(float), y))
    assert_close(fit.predict(frame.iloc[:, ::-1].assign(other="text")), fit.predict(frame))
    with pytest.raises(ValueError, match=r"lacks the columns .'a b'"):
        fit.predict(frame.drop(columns="a b"))


def test_each_column_of_a_frame_is_judged_by_its_own_type(rng):
    (a, b, c), y = rng.normal(size=(3, 60)), rng.normal(size=60)
    frame = pd.DataFrame({"time": 1.7e9 + c, "a": a, "b": b, "sum": (a + b).astype("float32")})
    with pytest.warns(anyols.RankWarning):
        assert anyols.ols(frame, y).aliased.tolist() == [False] * 4 + [True]


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
@pytest.mark.parametrize("kind", ["plain", "int8", "dropped", "collinear", "frame"])
def test_x_is_never_copied_whole(rng, kind):
    X, y = rng.random((1_500_000, 20)), rng.random(1_500_000)
    X[:, -1] = X[:, 0] if kind == "collinear" else X[:, -1]
    held = {"int8": lambda: (100 * X).astype("int8"), "frame": lambda: pl.DataFrame(X)}.get(kind, lambda: X)()
    tracemalloc.start()
    anyols.ols(held, y, missing="drop" if kind == "dropped" else "raise")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("correlated", [False, True])
def test_integer_timestamps_keep_their_digits_without_float64(lib32, rng, correlated):
    seconds = 600 * np.arange(60)
    X = np.column_stack([1_700_000_000 + seconds, correlated * seconds + rng.integers(0, 9000, 60)]).astype(
        "int32"
    )
    y = rng.normal(size=60).astype("float32")
    assert_close(anyols.ols(lib32(X), lib32(y)).coef, anyols.ols(X, y).coef, 1e-4)


def test_outcomes_in_a_frame_are_matched_by_name(rng):
    X, Y = rng.normal(size=(30, 2)), pd.DataFrame(rng.normal(size=(30, 2)), columns=["u", "v"])
    fit = anyols.ols(X, Y)
    assert_close(fit.residuals(X, Y[["v", "u"]]), fit.residuals(X, Y))

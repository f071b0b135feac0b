import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from libraries import open_library
from oracles import regression

import anyols

X, y = regression(np.random.default_rng(0), 10, 2)
frame = pd.DataFrame(X, columns=["a", "b"])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"X": 1.0}, ValueError, "X is a scalar"),
        ({"X": None}, TypeError, "X is None"),
        ({"X": X[:0], "y": y[:0]}, ValueError, "no rows"),
        ({"X": X[:, :0], "intercept": False}, ValueError, "nothing to fit"),
        ({"X": X.T}, ValueError, r"y has shape \(10,\), but X has \(2, 10\)"),
        ({"X": [[1, 2], [3]]}, ValueError, "X is not a rectangular"),
        ({"X": X * 1j}, TypeError, r"X holds complex.*\[X.real, -X.imag\]"),
        ({"X": X.astype(str)}, TypeError, "X holds text"),
        ({"X": frame.assign(b="1.5")}, TypeError, r"X\['b'\] holds '1.5'"),
        ({"X": frame.assign(b=pd.Timestamp("2020"))}, TypeError, r"X\['b'\] holds dates"),
        ({"X": frame.assign(b=pd.Categorical([1, 2] * 5))}, TypeError, r"X\['b'\] is categorical"),
        ({"X": frame[["a", "a"]]}, ValueError, "two columns called 'a'"),
        ({"X": pl.LazyFrame(X)}, TypeError, "collect"),
        ({"X": scipy.sparse.csr_array(X)}, TypeError, "sparse"),
        ({"X": np.broadcast_to(0.0, (10, 10**9))}, ValueError, "limit is 20,000"),
        ({"y": y[:, None, None]}, ValueError, "y has shape"),
        ({"y": X[:, :0]}, ValueError, "no outcomes"),
        ({"weights": y[:3]}, ValueError, r"weights has shape \(3,\)"),
        ({"weights": 0 * y}, ValueError, "No rows are left"),
        ({"y": np.nan * y, "missing": "drop"}, ValueError, "No rows are left"),
        ({"X": frame, "y": pd.Series(y)[::-1]}, ValueError, "indexes of X and y differ"),
        ({"X": frame, "weights": pd.Series(y**2)[::-1]}, ValueError, "indexes of X and weights differ"),
        ({"method": "svd"}, ValueError, "method='svd'.*'auto', 'normal', 'qr'"),
        ({"precision": np.float32}, ValueError, "precision="),
        ({"missing": "omit"}, ValueError, "missing='omit'"),
        ({"cov": "HC9"}, ValueError, "cov='HC9'"),
        ({"y": y * 1j}, TypeError, "y.real and y.imag as two outcomes"),
        ({"weights": anyols.Frequency(np.full(10, 2**60))}, ValueError, "counts sum to 1.15e\\+19"),
        ({"weights": anyols.Frequency(np.full(10, 1e30))}, ValueError, "counts sum to 1e\\+31"),
        ({"intercept": "no"}, TypeError, "intercept='no'"),
        ({"names": ["a"]}, ValueError, "names has 1 entries"),
        ({"names": "ab"}, TypeError, "names='ab'"),
        ({"names": ["a", "a"]}, ValueError, "'a' twice"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        anyols.ols(**{"X": X, "y": y} | changes)


@pytest.mark.parametrize("sigma", [0, -1, np.nan, np.inf, [1, 2]])
def test_bad_sigma(sigma):
    with pytest.raises(ValueError, match="sigma="):
        anyols.Classical(sigma=sigma)


@pytest.mark.parametrize(
    ("name", "value", "missing", "message"),
    [
        *[(name, np.nan, "raise", "a missing value") for name in ("X", "y", "weights")],
        *[
            (name, -np.inf, m, "an infinite value")
            for name in ("X", "y", "weights")
            for m in ("raise", "drop")
        ],
        *[("weights", -1.0, missing, "a negative value") for missing in ("raise", "drop")],
    ],
)
def test_bad_values_are_located(lib, name, value, missing, message):
    data = {"X": X.copy(), "y": y.copy(), "weights": np.ones(10)}
    if missing == "drop":
        data["X"][6, 0] = np.nan  # a row that is dropped is still checked
    data[name][(6, 1)[: data[name].ndim]] = value
    with pytest.raises(
        ValueError, match=f"{name} has {message} .* at row 6" + ", column 1 .x2" * (name == "X")
    ):
        anyols.ols(**{key: lib(values) for key, values in data.items()}, missing=missing)


def test_two_libraries_or_devices():
    with open_library("strict") as strict, open_library("jax") as jax:
        with pytest.raises(TypeError, match="y is a jax array, but X is in array_api_strict"):
            anyols.ols(strict(X), jax(y))
        with pytest.raises(TypeError, match="weights is a jax array, but X is in numpy"):
            anyols.ols(X, y, weights=jax(y))
        with pytest.raises(ValueError, match=r"y is on .*CPU_DEVICE.* X is on .*device1"):
            anyols.ols(strict(X), strict(y).__array_namespace__().asarray(y))


def test_counts_that_overflow_only_together_or_under_jit():
    counts = anyols.Frequency(np.full(10, 2**59))
    assert anyols.ols(X, y, weights=counts).nobs == 10 * 2**59
    with pytest.raises(ValueError, match="counts sum to"):
        anyols.ols_chunks([anyols.Chunk(X, y, counts)] * 2)
    with open_library("jax") as lib:
        fit = pytest.importorskip("jax").jit(lambda w: anyols.ols(lib(X), y, weights=anyols.Frequency(w)))
        assert int(fit(2 * counts.counts).status) == anyols.Status.NEGATIVE_WEIGHT

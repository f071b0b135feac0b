"""Narrow types: what is stored in them, and what is rounded to them."""

import numpy as np
import pandas as pd
import pytest
from libraries import available, host, open_library
from oracles import assert_close, assert_same_fit

import anyols


def sixteen_bit_problem(rng, dtype):
    X = rng.normal(6, 1, (1000, 200)).astype(dtype)
    return X, (X.astype(float) @ rng.normal(size=200) + 4 * rng.normal(size=1000)).astype(dtype)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("library", available("numpy", "jax", "torch"))
def test_sixteen_bits_give_the_fit_of_the_same_values(rng, name, library):
    pytest.importorskip("ml_dtypes")
    X, y = (part.astype("float32") for part in sixteen_bit_problem(rng, name))
    expected = anyols.ols(X, y)
    with open_library(library) as lib:
        xp = pytest.importorskip("array_api_compat").array_namespace(lib(y))
        narrow = [xp.astype(lib(part), getattr(xp, name, name)) for part in (X, y)]
        fit = anyols.ols(*narrow)
        assert (int(fit.status), host(fit.coef).dtype) == (0, "float32")
        assert_same_fit(fit, expected, 1e-6)
        assert_close(fit.residuals(*narrow), expected.residuals(X, y), 1e-5)
        assert int(anyols.lstsq(*narrow)[2]) == 200


def stamps(rng, n=400):
    """Unix seconds, which float32 rounds to multiples of 128."""
    t = 1.7e9 + 5.0 * np.arange(n)
    return pd.DataFrame({"t": t, "x": rng.normal(size=n), "y": 0.01 * (t - t[0]) + rng.normal(size=n)})


def assert_five_digits(fit, expected):
    assert not host(fit.status).any()
    assert_close(fit.coef, expected.coef, 2e-4)
    assert_close(fit.stderr, expected.stderr, 2e-4)


@pytest.mark.parametrize("dtype", ["float64", "int64", "int32"])
def test_host_data_is_shifted_before_it_is_rounded(rng, dtype):
    data = stamps(rng).astype({"t": dtype})
    expected = anyols.lm("y ~ t + x", data, cov="HC1")
    with open_library("jax-float32"):
        fit = anyols.lm("y ~ t + x", data, cov="HC1", backend="jax")
        assert_five_digits(fit, expected)
        assert_close(fit.predict(data[7:8]), expected.predict(data[7:8]), atol=1e-4)
        assert_close(fit.with_cov("HC1", data).stderr, expected.stderr, 2e-4)


def test_host_outcomes_and_new_rows_are_too(lib32, rng):
    data = stamps(rng)
    X, t = data[["x", "y"]].to_numpy("float32"), data.t.to_numpy(copy=True)
    t[3] = np.nan
    fit, expected = (anyols.ols(own, t, missing="drop") for own in (lib32(X), X))
    assert_five_digits(fit, expected)
    assert_close(fit.residuals(X, t), expected.residuals(X, t), atol=1e-3)


def test_streams_and_checkpoints_are_too(rng, tmp_path):
    data = stamps(rng, 128)
    chunks = [(part[["t", "x"]], part.y) for part in (data[:64], data[64:])]
    anyols.Accumulator().update(*chunks[0]).save(tmp_path / "half")
    with open_library("jax-float32"):
        resumed = anyols.Accumulator.load(tmp_path / "half", backend="jax").update(*chunks[1])
        for fit in (anyols.ols_chunks(chunks, backend="jax"), resumed.fit()):
            assert_five_digits(fit, anyols.ols_chunks(chunks))


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_so_is_data_under_precision_float32(lib, rng, dtype):
    data = stamps(rng).astype({"t": dtype})
    t, y, by = data.t.to_numpy(), data.y.to_numpy(), np.arange(400) // 200
    assert_five_digits(anyols.ols(lib(t), y, by=by, precision="float32"), anyols.ols(t, y, by=by))


def test_constants_that_float32_cannot_hold(rng):
    X = np.column_stack([rng.normal(size=50), np.full(50, 0.1)])
    with pytest.warns(anyols.RankWarning, match="Constant.*x2"), pytest.warns(match="y is constant"):
        anyols.ols(X, np.full(50, 1.7e9 + 1), precision="float32")

"""Outside truth: least squares in 60-digit arithmetic, and the reference data beside the clone."""

import json
import pathlib
import types

import mpmath
import numpy as np
import pandas as pd
import pytest
from libraries import host

REFERENCE = pathlib.Path(__file__).parents[2] / "shared" / "reference"
mpmath.mp.dps = 60


def with_ones(X):
    X = np.asarray(X, float)
    return np.column_stack([np.ones(len(X)), X])


def precise(array):
    return np.frompyfunc(mpmath.mpf, 1, 1)(np.asarray(array, float))


def exact_fit(X, y, weights=None, intercept=True):
    """The fit of the stored values. `design`, `residuals`, `weights` and `bread` keep all their digits."""
    A, y = precise(with_ones(X) if intercept else X), precise(y)
    w = precise(np.ones(len(y)) if weights is None else weights)
    gram = A.T @ (A * w[:, None])
    scale = np.array([1 / mpmath.sqrt(d) for d in gram.diagonal()])
    scale = np.outer(scale, scale)
    bread = np.array(mpmath.inverse(mpmath.matrix((gram * scale).tolist())).tolist()) * scale
    coef = bread @ (A.T @ (w * y))
    residuals = y - A @ coef
    rss = residuals @ (w * residuals)
    variances = bread.diagonal() * rss / max(1, len(y) - len(coef))
    return types.SimpleNamespace(
        coef=coef.astype(float),
        stderr=np.array([float(mpmath.sqrt(v)) for v in variances]),
        rss=float(rss),
        design=A,
        residuals=residuals,
        weights=w,
        bread=bread,
    )


def digits(found, expected):
    """The fewest correct digits in any entry, as NIST counts them."""
    expected = np.asarray(expected, float)
    error = np.max(np.abs(host(found) - expected) / np.where(expected == 0, 1, np.abs(expected)))
    return -np.log10(np.maximum(error, 1e-15))


def assert_close(found, expected, rtol=1e-10, atol=0.0):
    found, expected = host(found), np.asarray(host(expected), float)
    assert found.shape == expected.shape or expected.ndim == 0
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol)


def assert_same_fit(found, expected, rtol=1e-10, index=..., p_rtol=None):
    """`index` picks one fit out of `found`. A p-value magnifies the error of t by t², hence `p_rtol`."""
    for field in ("coef", "stderr", "pvalues", "nobs", "df_inference", "rss", "r2", "fvalue", "loglik"):
        tolerance = p_rtol if p_rtol and field == "pvalues" else rtol
        atol = 0 if field in ("coef", "stderr") and p_rtol else 1e-30
        assert_close(host(getattr(found, field))[index], getattr(expected, field), tolerance, atol)


def reference(path):
    if not REFERENCE.exists():
        pytest.skip("the reference data is not in ../shared/reference")
    path = REFERENCE / path
    return json.loads(path.read_text()) if path.suffix == ".json" else pd.read_csv(path, engine="pyarrow")


def nist_problem(name):
    """X, y and the certified values."""
    certified, data = reference("nist/certified.json")[name], reference(f"nist/{name}.csv").to_numpy(float)
    X, degree = data[:, 1:], certified["degree"]
    return np.vander(X[:, 0], degree + 1, increasing=True)[:, 1:] if degree else X, data[:, 0], certified


def r_cases(absorbing=False):
    """R's cases as parameters of a test, or one that skips."""
    if not REFERENCE.exists():
        return [
            pytest.param(None, marks=pytest.mark.skip("the reference data is not in ../shared/reference"))
        ]
    cases = reference("r/cases.json")
    return [pytest.param(case, id=case["name"]) for case in cases if bool(case["absorb"]) == absorbing]


def r_data(case):
    """The case's table, X, y and weights."""
    table = reference(f"r/{case['csv']}")
    weights = table[case["weights"]].to_numpy(float) if case["weights"] else None
    return table, table[case["x"]].to_numpy(float), table[case["y"]].to_numpy(float), weights


def regression(rng, n=60, p=3):
    X = rng.normal(size=(n, p)) + np.arange(p)
    return X, 1 + X @ np.linspace(0.5, -0.7, p) + rng.normal(size=n)

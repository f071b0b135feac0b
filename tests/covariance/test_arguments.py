"""Counts, names and levels as users of other packages write them."""

import datetime

import numpy as np
import pandas as pd
import pytest
from oracles import assert_close, assert_same_fit, regression

import anyols
from anyols import Cluster, Codes, DriscollKraay, NeweyWest

SPANS = [np.timedelta64(5, "ns"), datetime.timedelta(5), pd.Timedelta("5D"), pd.offsets.BDay(5), "5D"]


@pytest.mark.parametrize("span", SPANS)
def test_a_span_is_not_a_count(rng, span):
    X, y = regression(rng)
    for name, call in [
        ("window", lambda: anyols.rolling_ols(X, y, span)),
        ("min_nobs", lambda: anyols.rolling_ols(X, y, 10, min_nobs=span)),
        ("lags", lambda: NeweyWest(span)),
        ("lags", lambda: DriscollKraay(y, span)),
        ("count", lambda: Codes([0], span)),
        ("size", lambda: anyols.ols(X, y).sample(span)),
    ]:
        with pytest.raises(TypeError, match=f"{name}=.* is a span of time"):
            call()


def test_far_more_codes_than_rows(lib, rng):
    (X, y), ids = regression(rng), np.arange(60) % 6 * 10**9
    codes = Codes(lib(ids), 10**10)
    for argument in ("by", "absorb"):
        with pytest.raises(ValueError, match=f"Codes of {argument} have count=10,000,000,000 for 60 rows"):
            anyols.ols(lib(X), y, **{argument: codes})
    assert_close(anyols.ols(lib(X), y, cov=Cluster(codes)).cov, anyols.ols(X, y, cov=Cluster(ids)).cov)
    for make in (DriscollKraay, lambda unit: NeweyWest(2, unit=unit)):
        assert_close(anyols.ols(X, y, cov=make(Codes(ids, 10**10))).cov, anyols.ols(X, y, cov=make(ids)).cov)
    fit = anyols.ols(X, y, absorb=ids)
    assert_close(fit.predict(X, absorb=Codes(ids, 10**10)), fit.predict(X, absorb=ids))
    assert_close(anyols.ols(X, y, absorb=Codes(ids // 10**9, 10**5)).cov, fit.cov)


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("hc1", "HC1"),
        ("Hc3", "HC3"),
        ("robust", "HC1"),
        ("hetero", "HC1"),
        ("nonrobust", "classical"),
        ("IID", "classical"),
    ],
)
def test_names_with_one_meaning(rng, name, meaning):
    X, y = regression(rng)
    assert anyols.ols(X, y, cov=name).summary() == anyols.ols(X, y, cov=meaning).summary()


@pytest.mark.parametrize(
    ("cov", "advice"),
    [
        ("cluster", r"Cluster\(ids\)"),
        ({"CRV1": "firm"}, r"Cluster\(ids\)"),
        ("CR3", 'kind="CR3"'),
        ("twoway", r"Cluster\(first, second\)"),
        ("HAC", r"NeweyWest\(lags\)"),
        ("newey-west", r"NeweyWest\(lags\)"),
        ("hac-groupsum", "DriscollKraay"),
        ("white", '"HC0" for White'),
        ("HC4", "not known"),
    ],
)
def test_names_that_say_too_little(rng, cov, advice):
    with pytest.raises(ValueError, match=advice):
        anyols.ols(*regression(rng), cov=cov)


def test_a_significance_level_is_pointed_out(rng):
    X, y = regression(rng)
    fit = anyols.ols(X, y)
    contrast = fit.contrast([0, 1, 0, 0])
    for call in (fit.conf_int, fit.to_frame, contrast.conf_int, lambda level: fit.interval(X, level=level)):
        with pytest.warns(anyols.InferenceWarning, match=r"a 5% interval.* pass level=0\.95"):
            call(0.05)
    assert fit.conf_int(0.5).shape == (4, 2)


class CudfSeries:
    """What labels use of cuDF's interface, which turns nulls into NaN or None unless told otherwise."""

    def __init__(self, values, dtype):
        self.values, self.dtype, self.hasnans = values, np.dtype(dtype), None in values

    def to_cupy(self):
        raise ValueError("Column must have no nulls.")

    def to_pandas(self, nullable=False):
        integers = self.dtype.kind == "i"
        return pd.Series(self.values, dtype=("Int64" if nullable else float) if integers else object)


@pytest.mark.parametrize(("first", "dtype"), [(0, "int32"), (2**60, "int64"), (0, "bool")])
def test_cudf_labels_with_nulls(rng, first, dtype):
    (X, y), ids = regression(rng), (first + np.arange(60) % 7).astype(dtype)
    labels = CudfSeries([None, *ids[1:].tolist()], dtype)
    with pytest.raises(ValueError, match="missing label at row 0"):
        anyols.ols(X, y, by=labels)
    assert_same_fit(anyols.ols(X, y, by=labels, missing="drop"), anyols.ols(X[1:], y[1:], by=ids[1:]))

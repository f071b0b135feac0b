"""Few clusters, leverage one, and labels as users hold them."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from libraries import host
from oracles import assert_close, assert_same_fit, regression
from sandwiches import panel

import anyols
from anyols import Cluster, InferenceWarning, NeweyWest, Status


@pytest.mark.parametrize("cov", ["HC2", "HC3", "CR3"])
def test_leverage_one(lib, rng, cov):
    X, y = regression(rng, 30)
    ids = np.arange(30) // 3

    def fit(X, rows):
        return anyols.ols(
            lib(X[rows]), lib(y[rows]), cov=Cluster(ids[rows], kind=cov) if cov == "CR3" else cov
        )

    with pytest.warns(InferenceWarning, match="leverage one"):
        pinned = fit(np.column_stack([X, np.arange(30) == 0]), slice(None))
    assert_close(pinned.stderr, [*host(fit(X, slice(1, None)).stderr), np.nan])
    assert np.isnan(float(pinned.fvalue))


def test_two_clusters_for_three_slopes(lib, rng):
    X, y = regression(rng)
    with pytest.warns(InferenceWarning, match="too few clusters"):
        fit = anyols.ols(lib(X), lib(y), cov=Cluster(np.arange(60) % 2))
    assert (float(fit.df_inference), int(fit.status)) == (1, Status.UNDEFINED_F)
    assert np.isfinite(host(fit.pvalues)).all()
    assert_close(fit.fvalue, np.nan)
    with pytest.warns(InferenceWarning):
        assert_close(fit.wald(np.eye(4)[1:3]).statistic, np.nan)


def test_a_cluster_for_each_row_is_hc1(lib, rng):
    X, y = regression(rng)
    assert_close(
        anyols.ols(lib(X), lib(y), cov=Cluster(rng.permutation(60))).cov, anyols.ols(X, y, cov="HC1").cov
    )


def test_a_negative_two_way_variance_is_nan(lib):
    with pytest.warns(InferenceWarning, match="negative"):
        fit = anyols.ols(
            lib(np.empty((4, 0))), lib([1.0, -1, -1, 1]), cov=Cluster([0, 0, 1, 1], [0, 1, 0, 1])
        )
    for undefined in (fit.cov, fit.stderr, fit.pvalues):
        assert_close(undefined, np.nan)


@pytest.mark.parametrize("n", [60, 60_000])
def test_a_variance_that_is_zero_by_construction_is_nan(lib, rng, n):
    ids = np.arange(n) % 3
    with pytest.warns(InferenceWarning):
        fit = anyols.ols(lib(ids[:, None] == [1, 2]), lib(rng.normal(size=n) + 5 * ids), cov=Cluster(ids))
    assert_close(fit.pvalues, np.nan)


def test_a_perfect_fit_has_robust_errors_near_zero(rng):
    X, _ = regression(rng)
    with pytest.warns(InferenceWarning, match="perfect"):
        fit = anyols.ols(X, X @ [1, 2, 3], cov="HC1")
    assert (fit.stderr < 1e-14).all()
    assert_close(fit.pvalues, np.nan)


LABELS = {
    "negative": lambda ids: -ids,
    "int8": lambda ids: (ids * 19 - 128).astype("int8"),
    "huge": lambda ids: 2**62 + ids,
    "spread": lambda ids: (ids - 7) * 10**18,
    "unsigned": lambda ids: np.uint64(2**64 - 20) + ids.astype("uint64"),
    "beyond 64 bits": lambda ids: [10**30 + int(i) for i in ids],
    "floats": lambda ids: ids / 7,
    "strings": lambda ids: np.char.add("é", ids.astype(str)),
    "tuples": lambda ids: [(i // 3, str(i % 3)) for i in ids],
    "dates": lambda ids: np.datetime64("2020-01-01") + ids.astype("m8[D]"),
    "zoned": lambda ids: pd.Series(pd.to_datetime(ids, unit="D", utc=True)),
    "categorical": lambda ids: pd.Series(pd.Categorical(ids, range(40))),
    "pandas text": lambda ids: pd.Series(ids).astype("string"),
    "polars": lambda ids: pl.Series(ids).cast(str).cast(pl.Categorical),
    "pyarrow": lambda ids: pa.array(ids).dictionary_encode(),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_kind(rng, kind):
    X, y, labels = panel(rng)
    ids = labels["firm"]
    assert_same_fit(anyols.ols(X, y, cov=Cluster(LABELS[kind](ids))), anyols.ols(X, y, cov=Cluster(ids)))


def test_large_labels_are_not_narrowed_with_the_data(lib32, rng):
    X, y, labels = panel(rng)
    assert float(anyols.ols(lib32(X), lib32(y), cov=Cluster(labels["firm"] * 2**32)).df_inference) == 13


@pytest.mark.parametrize(
    "hold",
    [
        lambda ids: [None if i is None else str(i) for i in ids],
        lambda ids: np.array([np.nan if i is None else i % 100 for i in ids]),
        lambda ids: np.array([None if i is None else i % 100 for i in ids], "M8[D]"),
        lambda ids: np.ma.masked_equal([i or 0 for i in ids], 0),
        lambda ids: pd.Series(ids, dtype="Int64"),
        pl.Series,
        pa.array,
    ],
)
def test_missing_labels(rng, hold):
    X, y, labels = panel(rng)
    ids = hold([None if row == 4 else 2**60 + int(i) for row, i in enumerate(labels["firm"])])
    with pytest.raises(ValueError, match="cluster ids has a missing label at row 4"):
        anyols.ols(X, y, cov=Cluster(ids))
    rest = np.arange(90) != 4
    expected = anyols.ols(X[rest], y[rest], cov=Cluster(labels["firm"][rest]))
    assert_same_fit(anyols.ols(X, y, cov=Cluster(ids), missing="drop"), expected)
    assert_same_fit(anyols.ols(X, y, cov=Cluster(ids), weights=rest), expected)


@pytest.mark.parametrize(
    "calendar",
    [
        lambda t: 1990 + 5 * t,
        lambda t: [10**30 + int(i) for i in t],
        lambda t: [datetime.timedelta(hours=int(i)) for i in t],
        lambda t: [datetime.time(int(i)) for i in t],
        lambda t: pl.Series(pd.date_range("2020-03-25", periods=12, tz="Europe/Paris")[t]),
        lambda t: 1.7e9 + 60.0 * t,
        lambda t: np.datetime64("2020-01-01T09:00") + t.astype("m8[15m]"),
        lambda t: [datetime.date(2020, 1, 6) + datetime.timedelta(weeks=int(i)) for i in t],
        *[
            lambda t, step=step: pd.date_range("2020", periods=12, freq=step)[t]
            for step in ("MS", "ME", "QE", "BME", "YS", "28D")
        ],
        lambda t: pd.Series(pd.date_range("2020-03-25", periods=12, tz="Europe/Paris")[t]),
        lambda t: pd.Series(pd.period_range("2020", periods=12, freq="Q")[t]),
    ],
)
def test_times_are_counted_in_their_own_period(rng, calendar):
    X, y, labels = panel(rng)
    rows = labels["year"] != 4
    X, y, year, firm = X[rows], y[rows], labels["year"][rows], labels["firm"][rows]
    fit = anyols.ols(X, y, cov=NeweyWest(2, calendar(year), firm))
    assert_close(fit.cov, anyols.ols(X, y, cov=NeweyWest(2, year, firm)).cov)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Cluster(np.zeros(60)), ValueError, "one cluster"),
        (lambda: Cluster(np.zeros(60), kind="CR3"), ValueError, "one cluster"),
        (lambda: anyols.DriscollKraay(np.zeros(60)), ValueError, "one cluster or period"),
        (lambda: Cluster(np.arange(59)), ValueError, r"cluster ids has shape \(59,\), but X has 60 rows"),
        (lambda: Cluster(pd.Series(range(60))[::-1]), ValueError, "indexes of X and cluster ids differ"),
        (lambda: Cluster(anyols.Codes(pd.Series(range(60))[::-1], 60)), ValueError, "indexes of X and"),
        (lambda: Cluster("firm"), TypeError, "one label for each row"),
        (lambda: Cluster([1, "a"] * 30), TypeError, "one type"),
        (lambda: Cluster(), ValueError, "has no ids"),
        (lambda: Cluster([1], kind="CR2"), ValueError, "kind='CR2'"),
        (lambda: Cluster([1], [1], kind="CR3"), ValueError, "CR3.* not supported"),
        (lambda: Cluster(anyols.Codes(np.arange(60), 59)), ValueError, "run from 0 to 59, but count=59"),
        (lambda: NeweyWest(-1), ValueError, "lags=-1"),
        (lambda: NeweyWest(1.5), TypeError, "lags=1.5"),
        (lambda: NeweyWest(1, np.arange(60) // 2), ValueError, "time has a repeated value"),
        (
            lambda: NeweyWest(1, np.arange(60) // 4, np.arange(60) % 2),
            ValueError,
            "time has a repeated value",
        ),
        (lambda: NeweyWest(1, np.arange(60) / 12), ValueError, "time has fractions"),
    ],
)
def test_bad_covariances(rng, make, error, message):
    X, y = regression(rng)
    with pytest.raises(error, match=message):
        anyols.ols(pd.DataFrame(X), y, cov=make())


def test_counts_must_be_whole(lib, rng):
    with pytest.raises(ValueError, match=r"count of 1.5 at row 0"):
        anyols.ols(*map(lib, regression(rng)), weights=anyols.Frequency(np.full(60, 1.5)))


@pytest.mark.parametrize("name", ["HC3", "1-way", "2-way", "CR3", "series"])
def test_no_matrix_of_all_the_scores(rng, name):
    n = 600_000
    X, y, ids = rng.random((n, 40)), rng.random(n), np.arange(n)
    cov = {"1-way": Cluster(ids % 999), "2-way": Cluster(ids % 999, ids // 999), "series": NeweyWest()}
    tracemalloc.start()
    anyols.ols(X, y, cov=(cov | {"CR3": Cluster(ids % 999, kind="CR3")}).get(name, name))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_times_of_absent_rows_do_not_set_the_period(lib, rng):
    X, y = regression(rng)
    time, used = np.where(np.arange(60) == 5, 41.5, 10 * np.arange(60)), np.arange(60) != 5
    fit = anyols.ols(lib(X), lib(y), weights=lib(used), cov=NeweyWest(2, time))
    assert_close(fit.cov, anyols.ols(X[used], y[used], cov=NeweyWest(2, time[used] // 10)).cov)


def test_lags_that_reach_nothing_are_pointed_out(rng):
    unit, day = np.divmod(np.arange(60), 10)
    with pytest.warns(InferenceWarning, match="within the lags"):
        anyols.ols(*regression(rng), cov=NeweyWest(2, 24 * day + unit, unit))


def test_ordered_categories_keep_their_order(rng):
    X, y = regression(rng)
    months, codes = ["Jan", "Feb", "Mar", "Apr", "May", "Jun"], np.arange(60) % 6
    expected = anyols.ols(X, y, cov=anyols.DriscollKraay(codes, 2)).cov
    for time in (
        pd.Categorical.from_codes(codes, months, True),
        pl.Series(months * 10, dtype=pl.Enum(months)),
    ):
        assert_close(anyols.ols(X, y, cov=anyols.DriscollKraay(time, 2)).cov, expected)


def test_ill_conditioning_in_float32_is_not_leverage(lib32, rng):
    a, b, y = rng.normal(size=(3, 500)).astype("float32")
    X, cov = np.column_stack([a, a + 2e-4 * b]), Cluster(np.arange(500) % 10, kind="CR3")
    assert_close(anyols.ols(lib32(X), lib32(y), cov=cov).stderr, anyols.ols(X, y, cov=cov).stderr, 2e-3)
    X[:, 1] = a + 3e-6 * b
    fit = anyols.ols(lib32(X), lib32(y), cov="HC3")
    assert_close(host(fit.influence(X, y).leverage).sum(), 3, 0.05)
    with pytest.raises(ValueError, match="not the data"):
        fit.with_cov("HC1", X, 3 * y)


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("outlier", [1e8, 1e16])
def test_leverage_that_is_one_to_rounding(rng, precision, outlier):
    x, y = rng.normal(size=(2, 500))
    x[0] = outlier
    with pytest.warns(InferenceWarning, match="leverage one"):
        assert np.isnan(anyols.ols(x, y, cov="HC3", precision=precision).stderr[1])

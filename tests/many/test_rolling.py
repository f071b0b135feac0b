import numpy as np
import pytest
from libraries import host
from oracles import assert_close, assert_same_fit, regression

import anyols
from anyols import Status


def check(fit, X, y, window, least, ends, by=None, weights=None, wrap=lambda w: w, rtol=1e-9, **options):
    by = np.zeros(len(y)) if by is None else by
    for end in ends:
        rows = np.flatnonzero(by[: end + 1] == by[end])[-(window or len(y)) :]
        w = np.ones(len(y)) if weights is None else weights
        used = (
            (w[rows] * np.isfinite(y[rows]))
            if wrap is anyols.Frequency
            else (w[rows] > 0) & np.isfinite(y[rows])
        )
        if used.sum() < least:
            assert host(fit.status)[end] == Status.SHORT_WINDOW
            assert_close(host(fit.stderr)[end], np.nan)
        else:
            single = anyols.ols(X[rows], y[rows], weights=wrap(w[rows]), missing="drop", **options)
            assert_same_fit(fit, single, rtol, index=end)
            assert host(fit.status)[end] == single.status


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3"])
@pytest.mark.parametrize("window", [20, 70, None])
def test_equals_a_loop(lib, rng, window, cov):
    X, y = regression(rng, 230, 2)
    fit = anyols.rolling_ols(lib(X), lib(y), window, cov=cov, min_nobs=None if window else 10)
    check(fit, X, y, window, window or 10, range(230), cov=cov)


@pytest.mark.parametrize(
    "options", [{}, {"cov": "HC0"}, {"cov": "HC0", "intercept": False}, {"method": "qr"}]
)
@pytest.mark.parametrize("wrap", [np.asarray, anyols.Frequency])
@pytest.mark.parametrize("window", [25, 200, None])
def test_groups_weights_and_dropped_rows(rng, window, wrap, options):
    X, y = regression(rng, 1200, 2)
    by, w = rng.choice(4, 1200, p=[0.6, 0.3, 0.09, 0.01]), rng.integers(0, 4, 1200)
    y[rng.random(1200) < 0.1] = np.nan
    fit = anyols.rolling_ols(X, y, window, by=by, weights=wrap(w), missing="drop", min_nobs=14, **options)
    check(fit, X, y, window, 14, range(0, 1200, 11), by, w, wrap, **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("window", [30, 300])
def test_an_outlier_leaves_no_trace(lib, rng, window, cov):
    X, y = regression(rng, 1500, 2)
    X[:, 1] += 1e6 + np.arange(1500)
    X[600, 0], y[601] = 1e12, -1e12
    fit = anyols.rolling_ols(lib(X), lib(y), window, cov=cov)
    check(
        fit, X, y, window, window, [599, *range(601 + window, 605 + window), 1200, 1499], cov=cov, rtol=1e-8
    )
    assert_close(host(fit.coef)[610], anyols.ols(X[611 - window : 611], y[611 - window : 611]).coef, 1e-8)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("window", [40, 500, None])
def test_hard_windows_get_the_whole_solver(rng, window):
    X, y = regression(rng, 2000, 4)
    X[:, 1], X[:, 2] = X[:, 0] + 1e-4 * X[:, 1], np.arange(2000) > 900
    X[1200:, 3] = X[1200:, 0] + 0.1
    with pytest.warns(anyols.RankWarning, match="of 2,000 fits") as caught:
        fit = anyols.rolling_ols(X, y, window, min_nobs=10)
    assert len(caught) == 1
    check(fit, X, y, window, 10, range(0, 2000, 37), rtol=1e-7)


def test_batches_and_outcomes(rng):
    X, Y = rng.normal(size=(2, 100, 1)), rng.normal(size=(2, 100, 3))
    for missing in (False, True):
        Y[1, 50, 2] = np.nan if missing else 0
        fit = anyols.rolling_ols(X, Y, 20, missing="drop", cov="HC1")
        assert fit.coef.shape == (2, 100, 3, 2)
        assert_same_fit(fit[1, :, 2], anyols.rolling_ols(X[1], Y[1, :, 2], 20, missing="drop", cov="HC1"))
        assert_close(fit.predict(X), fit.coef[..., 0] + fit.coef[..., 1] * X)


def test_float32_does_not_decay(lib32, rng):
    X, y = (a.astype("float32") for a in regression(rng, 50_000, 1))
    fit = anyols.rolling_ols(lib32(X), lib32(y), 100)
    assert_close(host(fit.coef)[-1], anyols.ols(X[-100:], y[-100:]).coef, 2e-5)


@pytest.mark.parametrize(
    ("window", "options", "error", "message"),
    [
        (0, {}, ValueError, "window=0"),
        (2.5, {}, TypeError, "window=2.5"),
        (3, {}, ValueError, "too short for 4 coefficients"),
        (61, {}, ValueError, "window=61 is more than the 60 rows"),
        (10, {"min_nobs": 11}, ValueError, "min_nobs=11 is more than window=10"),
        (10, {"cov": anyols.NeweyWest(1)}, ValueError, "does not support NeweyWest"),
        (10, {"weights": np.r_[np.nan, np.ones(59)]}, ValueError, "weights has a missing value"),
    ],
)
def test_bad_arguments(rng, window, options, error, message):
    with pytest.raises(error, match=message):
        anyols.rolling_ols(*regression(rng), window, **options)


def test_methods_that_do_not_apply(rng):
    X, y = regression(rng)
    fit = anyols.rolling_ols(X, y, 20)
    with pytest.raises(ValueError, match="not supported on a rolling fit"):
        fit.influence(X, y)
    with pytest.raises(ValueError, match="60 windows"):
        fit.predict(X[:5])
    assert_close(fit[-1].influence(X[-20:], y[-20:]).leverage.sum(), 4)
    assert "window 59" in fit.summary()


def test_a_row_without_a_group_is_in_no_window(rng):
    X, y = regression(rng)
    by, rest = np.where(np.arange(60) == 20, np.nan, np.arange(60) % 3), np.arange(60) != 20
    fit = anyols.rolling_ols(X, y, 8, by=by, missing="drop")
    assert_same_fit(fit[rest], anyols.rolling_ols(X[rest], y[rest], 8, by=by[rest]))
    assert_close(fit.coef[20], np.nan)
    with pytest.warns(anyols.InferenceWarning, match="No window has 30 rows"):
        anyols.rolling_ols(X, y, 30, by=by, missing="drop")

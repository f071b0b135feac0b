"""Contrasts, joint tests, analysis of variance, influence and diagnostics."""

import numpy as np
import pytest
import statsmodels.api as sm
from libraries import host
from oracles import assert_close, regression, with_ones
from statsmodels.stats import diagnostic, outliers_influence, stattools

import anyols
from anyols import InferenceWarning


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_contrast_wald_and_intervals(lib, rng, cov):
    X, y = regression(rng)
    fit = anyols.ols(lib(X), lib(y), cov=cov)
    peer = sm.OLS(y, with_ones(X)).fit(cov_type=cov.replace("classical", "nonrobust"), use_t=True)
    R, values = np.array([[1, 2, -1, 0], [0, 1, 0, 3]]), [0.5, -1]

    contrast, expected = fit.contrast(R, values), peer.t_test((R, values))
    for ours, theirs in {
        "estimate": "effect",
        "stderr": "sd",
        "tvalue": "tvalue",
        "pvalue": "pvalue",
    }.items():
        assert_close(getattr(contrast, ours), getattr(expected, theirs))
        assert_close(getattr(fit.contrast(R[0], 0.5), ours), getattr(expected, theirs)[0])
    assert_close(contrast.conf_int(0.9), expected.conf_int(0.1))

    wald, expected = fit.wald(lib(R), values), peer.f_test((R, values))
    assert_close(wald.statistic, expected.fvalue)
    assert_close(wald.pvalue, expected.pvalue)
    assert (wald.df[0], float(wald.df[1])) == (2, 56)
    assert_close(fit.wald(np.eye(4)[1:]).statistic, fit.fvalue)
    assert_close(fit.interval(X), peer.get_prediction().conf_int())
    assert_close(np.cov(host(fit.sample(50_000, 0)).T), peer.cov_params(), atol=0.002)


def test_tests_keep_their_digits_at_large_offsets(lib, rng):
    X, y = regression(rng)
    X = np.round(X * 64) / 64
    far, near = anyols.ols(lib(X + 2.0**30), lib(y), cov="HC1"), anyols.ols(X, y, cov="HC1")
    assert_close(far.contrast([1, *X[0] + 2.0**30]).tvalue, near.contrast([1, *X[0]]).tvalue, 1e-9)


def test_a_test_that_touches_an_aliased_column_is_nan(lib, rng):
    X, y = regression(rng)
    with pytest.warns(anyols.RankWarning):
        fit = anyols.ols(lib(X[:, [0, 0, 1]]), lib(y))
    with pytest.warns(InferenceWarning, match="aliased"):
        assert_close(fit.contrast([0, 1, -1, 0]).stderr, np.nan)
    with pytest.warns(InferenceWarning, match="aliased"):
        assert_close(fit.wald(np.eye(4)[2:]).pvalue, np.nan)
    assert_close(fit.wald(np.eye(4)[[1, 3]]).statistic, anyols.ols(X[:, :2], y).fvalue)
    assert np.isnan(host(fit.vif)).tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("R", "value", "message"),
    [
        ([1, 0, 0], 0, "4 coefficients.*intercept"),
        ([[0, 1, 0, 0], [0, 2, 0, 0]], 0, "redundant"),
        ([0, 0, 0, 0], 0, "row of zeros"),
        ([0, 1, 0, 0], [1, 2], "value has shape"),
        ([0, np.nan, 0, 0], 0, "R holds NaN"),
    ],
)
def test_bad_restrictions(rng, R, value, message):
    with pytest.raises(ValueError, match=message):
        anyols.ols(*regression(rng)).wald(R, value)


def test_anova(lib, rng):
    X, y = regression(rng)
    fits = [anyols.ols(lib(X[:, :p]), lib(y)) for p in (0, 1, 3)]
    peers = [sm.OLS(y, with_ones(X[:, :p])).fit() for p in (0, 1, 3)]
    table, expected = anyols.anova(*fits), sm.stats.anova_lm(*peers)
    assert_close(table.rss, expected["ssr"])
    assert_close(host(table.fvalue)[1:], expected["F"][1:])
    assert_close(host(table.pvalue)[2], expected["Pr(>F)"][2])
    assert_close(host(anyols.anova(fits[2], fits[0]).pvalue)[1], fits[2].f_pvalue)
    assert "Res. df" in repr(table)
    through_origin = anyols.ols(lib(X), lib(y), intercept=False)
    assert_close(host(anyols.anova(through_origin, fits[2]).pvalue)[1], host(fits[2].pvalues)[0])


def test_anova_refuses_what_it_cannot_compare(rng):
    X, y = regression(rng)
    small = anyols.ols(X[:, :1], y)
    for other, message in (
        (anyols.ols(X[1:], y[1:]), "differ in their rows"),
        (anyols.ols(X, 2 * y), "differ in their rows, outcome"),
        (anyols.ols(X[:, 1:2], y), "not nested"),
        (anyols.ols(X, y, cov="HC1"), "wald"),
    ):
        with pytest.raises(ValueError, match=message):
            anyols.anova(small, other)


def test_influence_diagnostics_and_vif(lib, rng):
    X, y = regression(rng)
    w = rng.uniform(0.5, 2, 60)
    w[3], y[8] = 0, np.nan
    used, data = (w > 0) & np.isfinite(y), (lib(X), lib(y))
    fit, root = anyols.ols(*data, weights=lib(w), missing="drop"), w[used] ** 0.5
    peer = sm.OLS(y[used] * root, with_ones(X[used]) * root[:, None]).fit()

    influence, expected = fit.influence(*data, lib(w)), peer.get_influence()
    assert_close(host(influence.leverage)[used], expected.hat_matrix_diag)
    assert_close(host(influence.studentized)[used], expected.resid_studentized_external)
    assert_close(host(influence.cooks_distance)[used], expected.cooks_distance[0])
    assert_close(host(influence.leverage)[~used], np.nan)

    found = fit.diagnostics(*data, lib(w))
    assert_close(found.durbin_watson, stattools.durbin_watson(peer.resid))
    normality = found.jarque_bera, found.jarque_bera_pvalue, found.skewness, found.kurtosis
    assert_close(np.array([float(value) for value in normality]), stattools.jarque_bera(peer.resid))
    variance = diagnostic.het_breuschpagan(peer.resid, with_ones(X[used]))[:2]
    assert_close(np.array([float(found.breusch_pagan), float(found.breusch_pagan_pvalue)]), variance)

    inflation = [outliers_influence.variance_inflation_factor(with_ones(X), j) for j in (1, 2, 3)]
    assert_close(anyols.ols(data[0], lib(w)).vif, [np.nan, *inflation])


def test_frequency_in_influence_and_diagnostics(rng):
    X, y = regression(rng)
    counts = rng.integers(1, 4, 60)
    rows, weights = np.repeat(np.arange(60), counts), anyols.Frequency(counts)
    fit, repeated = anyols.ols(X, y, weights=weights), anyols.ols(X[rows], y[rows])
    for name, values in vars(repeated.influence(X[rows], y[rows])).items():
        assert_close(getattr(fit.influence(X, y, weights), name)[rows], values)
    for name, value in vars(repeated.diagnostics(X[rows], y[rows])).items():
        assert_close(getattr(fit.diagnostics(X, y, weights), name), value)


def test_outcomes_with_their_own_missing_rows(lib, rng):
    X, _ = regression(rng)
    Y = rng.normal(size=(60, 2))
    Y[:7, 1] = np.nan
    data = lib(X), lib(Y)
    fit, single = anyols.ols(*data, missing="drop"), anyols.ols(X, Y[:, 1], missing="drop")
    cov = anyols.NeweyWest(2)
    assert_close(host(fit.with_cov(cov, *data).stderr)[1], single.with_cov(cov, X, Y[:, 1]).stderr)
    assert_close(host(fit.influence(*data).studentized)[:, 1], single.influence(X, Y[:, 1]).studentized)
    assert_close(host(fit.diagnostics(*data).breusch_pagan)[1], single.diagnostics(X, Y[:, 1]).breusch_pagan)


def test_leverages_of_two_timestamps_sum_to_the_rank(lib, rng):
    start = 1.7e9 + rng.uniform(0, 60, 60)
    data = lib(np.column_stack([start, start + rng.uniform(0, 0.01, 60)])), lib(rng.normal(size=60))
    assert_close(host(anyols.ols(*data).influence(*data).leverage).sum(), 3)


def test_other_data_is_refused(lib, rng):
    X, y = regression(rng)
    fit, nudge = anyols.ols(lib(X), lib(y)), 1e-3 * (np.arange(60) == 7)
    for other in (
        (X, y + nudge),
        (X + nudge[:, None], y),
        (X[1:], y[1:]),
        (X, y[::-1]),
        (X, y + 1),
        (X, y, 1 + nudge),
    ):
        with pytest.raises(ValueError, match="not the data of this fit"):
            fit.with_cov("HC1", *(lib(a.copy()) for a in other))
    with pytest.raises(ValueError, match="the fit is weighted"):
        anyols.ols(X, y, weights=1 + nudge).influence(X, y)
    assert_close(fit.with_cov("HC1", X[::-1].copy(), y[::-1].copy()).cov, anyols.ols(X, y, cov="HC1").cov)


@pytest.mark.filterwarnings("ignore::anyols.RankWarning", "ignore::anyols.InferenceWarning")
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_its_own_data_is_always_accepted(precision):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = np.vander(rng.random(rng.integers(3, 400)) + rng.integers(0, 3), rng.integers(2, 9))[:, :-1]
        y = X.sum(axis=1) + rng.normal(size=len(X)) * 10.0 ** rng.integers(-17, 3)
        fit = anyols.ols(X, y, precision=precision, intercept=seed % 3 > 0, method=["auto", "qr"][seed % 2])
        assert fit.with_cov("HC0", X, y).nobs == len(y)


def test_summary_names_the_covariance(rng):
    summary = anyols.ols(*regression(rng), cov=anyols.Cluster(np.arange(60) % 9)).summary()
    assert "Covariance: clustered (CR1), 9 clusters; tests use t with 8 degrees of freedom" in summary
    assert "Wald F(3, 8)" in summary


@pytest.mark.parametrize("scale", [1, 3, 0.1])
def test_diagnostics_are_not_made_of_rounding(scale):
    row = np.arange(60)
    x, y = scale * (row % 2), scale * (0.7 * (row % 2) + 0.1 * (row // 2 % 2) + 0.3)
    with pytest.warns(InferenceWarning, match="of one size"):
        assert np.isnan(anyols.ols(x, y).diagnostics(x, y).breusch_pagan)
    y = scale * (2 * row + (row == 7))
    with pytest.warns(InferenceWarning, match="other rows fit perfectly"):
        assert np.isnan(anyols.ols(row, y).influence(row, y).studentized).nonzero()[0].tolist() == [7]

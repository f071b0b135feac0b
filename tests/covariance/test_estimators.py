"""Every estimator against R, its definition, and 60-digit arithmetic."""

import numpy as np
import pytest
import scipy.stats
from libraries import host
from oracles import assert_close, assert_same_fit, digits, exact_fit, r_cases, r_data
from sandwiches import ESTIMATORS, estimator, expected_cov, panel, sandwich, subset

import anyols
from anyols._backends import backend_of

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)


@pytest.mark.filterwarnings("ignore::anyols.RankWarning", "ignore::anyols.InferenceWarning")
@pytest.mark.parametrize("case", r_cases())
def test_equals_r(lib, case):
    table, X, y, w = r_data(case)
    expected, data = case["expected"], (lib(X), lib(y))
    covariances = {name: name for name in ("HC0", "HC1", "HC2", "HC3")}
    if case["cluster"]:
        ids = table[case["cluster"]]
        covariances |= {"cluster": anyols.Cluster(ids), "CR3": anyols.Cluster(ids, kind="CR3")}
    if case["cluster_twoway"]:
        covariances["cluster_twoway"] = anyols.Cluster(*(table[name] for name in case["cluster_twoway"]))
    if case["nw_lag"]:
        covariances["newey_west"] = anyols.NeweyWest(case["nw_lag"])
    if case["time"]:
        covariances["driscoll_kraay"] = anyols.DriscollKraay(table[case["time"]], case["dk_lag"])
    if lib.name == "jax":  # compiling for each data set is slow, and the definitions cover the rest
        covariances = dict(list(covariances.items())[-1:])
    for key, cov in covariances.items():
        fit = anyols.ols(*data, weights=lib(w), intercept=case["intercept"], missing="drop", cov=cov)
        assert_close(fit.stderr, np.array(expected["stderr"][key], float), 1e-8)
        if key in expected["pvalue"]:
            assert_close(fit.pvalues, np.array(expected["pvalue"][key], float), 1e-8)
        if key in expected["f_robust"]:
            assert_close(fit.fvalue, expected["f_robust"][key], 1e-8)
        if key == "cluster":
            assert float(fit.df_inference) == expected["n_clusters"] - 1
    influence, rows = fit.influence(*data, lib(w)), expected["rows_first5"]
    assert_close(host(influence.leverage)[rows], expected["leverage_first5"], 1e-8)
    assert_close(host(influence.cooks_distance)[rows], expected["cooks_first5"], 1e-8)


@every_estimator
def test_definition_with_weights_dropped_rows_and_an_alias(lib, rng, name):
    X, y, labels = panel(rng)
    w = rng.uniform(0.3, 3, len(y))
    w[labels["firm"] == 3], y[labels["year"] == 5], X[::17, 1] = 0, np.nan, np.nan
    used = (w > 0) & np.isfinite(y + X[:, 1])
    cov = expected_cov(name, X[used], y[used], w[used], subset(labels, used))
    on_device = {key: lib(ids) for key, ids in labels.items()}
    with pytest.warns(anyols.RankWarning):
        fit = anyols.ols(
            lib(X[:, [0, 0, 1]]), lib(y), weights=lib(w), missing="drop", cov=estimator(name, on_device)
        )
    kept = [0, 1, 3]
    assert_close(host(fit.cov)[np.ix_(kept, kept)], cov)
    assert_close(fit.stderr, np.insert(np.diag(cov) ** 0.5, 2, np.nan))
    df = {"1-way": 12, "CR3": 12, "2-way": 10, "3-way": 8, "DK": 10}.get(name, used.sum() - 3)
    slopes = host(fit.coef)[[1, 3]]
    f = slopes @ np.linalg.solve(cov[1:, 1:], slopes) / 2
    assert_close(fit.df_inference, df)
    assert_close(fit.fvalue, f)
    assert_close(fit.f_pvalue, scipy.stats.f.sf(f, 2, df))


@every_estimator
def test_many_blocks(lib, rng, monkeypatch, name):
    X, y, labels = panel(rng, 150)
    monkeypatch.setattr(type(backend_of(lib(y)).blocks), "block_bytes", lambda *_: 1)
    fit = anyols.ols(lib(X), lib(y), cov=estimator(name, labels))
    assert_close(fit.cov, expected_cov(name, X, y, np.ones(150), labels))


@pytest.mark.parametrize("name", ["HC3", "2-way", "CR3", "panel", "DK"])
def test_without_float64(lib32, rng, name):
    X, y, labels = panel(rng)
    fit = anyols.ols(lib32(X), lib32(y), cov=estimator(name, labels))
    assert_close(fit.stderr, np.diag(expected_cov(name, X, y, np.ones(90), labels)) ** 0.5, 1e-5)


@every_estimator
def test_under_jit_with_codes(rng, name):
    jax = pytest.importorskip("jax")
    X, y, labels = panel(rng)

    @jax.jit
    def fit(X, y, labels):
        codes = {key: anyols.Codes(ids, 20) for key, ids in labels.items()}
        return anyols.ols(X, y, cov=estimator(name, codes))

    with jax.enable_x64(True):
        assert_close(fit(X, y, labels).cov, expected_cov(name, X, y, np.ones(90), labels))
        if name not in ("HC0", "HC1", "HC2", "HC3", "series"):
            spoiled = fit(X, y, {key: ids + 15 for key, ids in labels.items()})
            assert spoiled.status == anyols.Status.BAD_LABELS
            assert_close(spoiled.stderr, np.nan)


@pytest.mark.parametrize("name", ["2-way", "CR3", "panel"])
def test_under_jit_with_fixed_labels(rng, name):
    jax = pytest.importorskip("jax")
    X, y, labels = panel(rng)
    with jax.enable_x64(True):
        fixed = labels | {"firm": labels["firm"].astype(str), "year": jax.numpy.asarray(labels["year"])}
        fit = jax.jit(lambda X, y: anyols.ols(X, y, cov=estimator(name, fixed)))(X, y)
        assert_close(fit.cov, expected_cov(name, X, y, np.ones(90), labels))


@pytest.mark.parametrize("name", ["classical", *(name for name in ESTIMATORS if name != "panel")])
def test_frequency_equals_repeating_the_rows(lib, rng, name):
    X, y, labels = panel(rng)
    counts = rng.integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    fit = anyols.ols(lib(X), lib(y), weights=anyols.Frequency(lib(counts)), cov=estimator(name, labels))
    assert_same_fit(fit, anyols.ols(X[rows], y[rows], cov=estimator(name, subset(labels, rows))))


def test_counts_beyond_two_billion(lib32):
    fit = anyols.ols(lib32([0.0, 1, 2]), lib32([0.0, 2, 1]), weights=anyols.Frequency([2**32] * 3))
    assert float(fit.nobs) == 3 * 2**32
    assert_close(fit.sigma, 0.5**0.5, 1e-6)


@pytest.mark.filterwarnings("ignore:Nearly collinear")
@pytest.mark.parametrize("name", ["HC1", "HC3", "1-way", "2-way", "panel", "DK"])
def test_digits_on_an_ill_conditioned_design(lib, rng, name):
    X, y, labels = panel(rng)
    X = np.column_stack([1.7e9 + 1000 * X[:, 0], 1.7e9 + 1000 * X[:, 0] + X[:, 1] / 1000])
    truth = exact_fit(X, y)
    variances = sandwich(name, truth.design, truth.residuals, truth.weights, truth.bread, labels).diagonal()
    fit = anyols.ols(lib(X), lib(y), cov=estimator(name, labels))
    assert digits(fit.stderr, variances.astype(float) ** 0.5) > 9  # squaring the condition number leaves 3


@pytest.mark.filterwarnings("ignore:The F test is NaN")  # the three-way estimate is indefinite here
@every_estimator
def test_with_cov(lib, rng, name):
    X, y, labels = panel(rng)
    data, w, cov = (lib(X), lib(y)), lib(rng.uniform(1, 2, len(y))), estimator(name, labels)
    fit = anyols.ols(*data, weights=w)
    assert_same_fit(fit.with_cov(cov, *data, w), anyols.ols(*data, weights=w, cov=cov))
    assert_same_fit(fit.with_cov(cov, *data, w).with_cov("classical", *data, w), fit)


@pytest.mark.parametrize(("n", "lags"), [(27, 2), (28, 3), (99, 3), (100, 4), (300, 5)])
def test_default_lags(rng, n, lags):
    X, y = rng.normal(size=(2, n + 40))
    y[n:] = np.nan
    for make in (anyols.NeweyWest, lambda lags: anyols.DriscollKraay(np.arange(n + 40), lags)):
        fit = anyols.ols(X, y, cov=make(None), missing="drop")
        assert_close(fit.cov, anyols.ols(X, y, cov=make(lags), missing="drop").cov)
        assert f"lags: {lags};" in fit.summary()


@pytest.mark.parametrize("lags", [0, 1, 7, 89, 500])
def test_any_lags(rng, lags):
    X, y, _ = panel(rng)
    time = rng.permutation(300)[:90]
    fit = anyols.ols(X, y, cov=anyols.NeweyWest(lags, time=time))
    scores = np.column_stack([np.ones(90), X]) * fit.residuals(X, y)[:, None] @ fit.cov_unscaled
    assert_close(fit.cov, scores.T @ np.maximum(0, 1 - abs(time[:, None] - time) / (lags + 1)) @ scores)


@pytest.mark.parametrize("trouble", ["heteroskedastic", "clustered"])
def test_intervals_cover(rng, trouble):
    n, draws = 1500, 3000
    ids = np.arange(n) // 5
    x = rng.normal(size=n) + rng.normal(size=300)[ids]
    noise = rng.normal(size=(n, draws))
    if trouble == "clustered":
        noise, robust = (
            noise + rng.normal(size=(300, draws))[ids],
            [anyols.Cluster(ids, kind=k) for k in ("CR1", "CR3")],
        )
    else:
        noise, robust = noise * x[:, None], ["HC1", "HC3"]

    def coverage(cov):
        low, high = anyols.ols(x, 2 * x[:, None] + noise, cov=cov).conf_int()[:, 1].T
        return np.mean((low < 2) & (high > 2))

    assert coverage("classical") < 0.87
    assert_close(np.array([coverage(cov) for cov in robust]), 0.95, atol=0.016)

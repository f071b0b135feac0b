import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest
import scipy.stats
import statsmodels.api as sm
from libraries import host
from oracles import assert_close, assert_same_fit, regression, with_ones

import anyols
from anyols._backends import backend_of

SCALARS = ["nobs", "rank", "df_resid", "df_inference", "rss", "sigma", "r2", "r2_adj", "fvalue", "f_pvalue"]
SCALARS += ["loglik", "aic", "bic", "cond", "status"]
VECTORS = ["coef", "stderr", "tvalues", "pvalues", "log10_pvalues", "aliased"]
MATRICES = ["cov", "cov_unscaled", "gram", "r_factor"]


@pytest.mark.parametrize("intercept", [True, False])
def test_fields_equal_statsmodels(lib, rng, intercept):
    X, y = regression(rng)
    w, design = rng.uniform(0.5, 2, len(y)), with_ones(X) if intercept else X
    fit, peer = anyols.ols(lib(X), lib(y), weights=lib(w), intercept=intercept), sm.WLS(y, design, w).fit()
    same = {"coef": "params", "stderr": "bse", "rss": "ssr", "r2": "rsquared", "r2_adj": "rsquared_adj"}
    same |= {"loglik": "llf", "cov_unscaled": "normalized_cov_params", "cond": "condition_number"}
    same |= {name: name for name in ("tvalues", "pvalues", "fvalue", "f_pvalue", "nobs", "df_resid")}
    for ours, theirs in same.items():
        assert_close(getattr(fit, ours), getattr(peer, theirs))
    assert_close(fit.cov, peer.cov_params())
    assert_close(fit.aic, peer.aic + 2)
    assert_close(fit.bic, peer.bic + np.log(len(y)))
    assert_close(fit.conf_int(0.9), peer.conf_int(0.1))
    assert_close(fit.gram, design.T * w @ design)
    assert_close(fit.r_factor, np.linalg.cholesky(design.T * w @ design).T)
    assert_close(fit.residuals(lib(X), lib(y)), peer.resid)
    predicted = peer.get_prediction(design, weights=w)
    assert_close(fit.interval(lib(X)), predicted.conf_int())
    assert_close(fit.interval(lib(X), "prediction", weights=lib(w)), predicted.conf_int(obs=True))


@pytest.mark.parametrize("outcomes", [(), (1,), (2,)])
def test_shapes_library_and_device(lib, rng, outcomes):
    X, y = lib(regression(rng)[0]), rng.normal(size=(60, *outcomes))
    fit, ops = anyols.ols(X, y), backend_of(X)
    results = [
        (getattr(fit, name), outcomes + (4,) * axes)
        for axes, names in enumerate((SCALARS, VECTORS, MATRICES))
        for name in names
    ]
    results += [(fit.conf_int(), (*outcomes, 4, 2)), (fit.sample(5, 0), (5, *outcomes, 4))]
    results += [(fit.predict(X), y.shape), (fit.residuals(X, y), y.shape), (fit.interval(X), (*y.shape, 2))]
    for values, shape in results:
        assert tuple(values.shape) == shape
        assert backend_of(values) is ops
        assert ops.device(values) == ops.device(X)
    for j in range(*outcomes or [0]):
        assert_same_fit(fit, anyols.ols(host(X), y[:, j]), index=j)


def test_no_columns_fit_a_mean(lib, rng):
    y = rng.normal(size=20)
    fit = anyols.ols(lib(np.empty((20, 0))), lib(y))
    assert_close(fit.coef, [y.mean()])
    assert_close(fit.pvalues, [scipy.stats.ttest_1samp(y, 0).pvalue])
    assert_close(fit.predict(np.empty((2, 0))), [y.mean()] * 2)
    assert (float(fit.r2), np.isnan(float(fit.fvalue))) == (0, True)


def test_known_sigma(lib, rng):
    X, y = regression(rng)
    fit = anyols.ols(lib(X), lib(y), cov=anyols.Classical(sigma=3))
    coef, cov = host(fit.coef), 9 * np.linalg.inv(with_ones(X).T @ with_ones(X))
    assert_close(fit.cov, cov)
    assert_close(fit.pvalues, 2 * scipy.stats.norm.sf(abs(coef) / np.diag(cov) ** 0.5))
    assert_close(host(fit.conf_int()).T, scipy.stats.norm.interval(0.95, coef, np.diag(cov) ** 0.5))
    assert_close(fit.f_pvalue, scipy.stats.chi2.sf(coef[1:] @ np.linalg.solve(cov[1:, 1:], coef[1:]), 3))


def test_sample(lib, rng):
    fit = anyols.ols(*map(lib, regression(rng)))
    draws = host(fit.sample(40_000, seed=1))
    whitened = (draws - host(fit.coef)) @ np.linalg.inv(np.linalg.cholesky(host(fit.cov))).T
    assert_close(whitened.mean(axis=0), 0, atol=0.02)
    assert_close(np.cov(whitened.T), np.eye(4), atol=0.03)
    assert_close(fit.sample(40_000, seed=1), draws, 0)


def test_prediction_keeps_its_digits_at_large_offsets(lib, rng):
    X, y = regression(rng)
    X = np.round(X * 64) / 64
    far, near = anyols.ols(lib(X + 2.0**40), lib(y)), anyols.ols(X, y)
    assert_close(far.interval(lib(X + 2.0**40)), near.interval(X), 1e-9)


def test_rows_for_prediction_are_checked(lib, rng):
    X, y = regression(rng)
    fit = anyols.ols(lib(X), lib(y))
    assert host(fit.predict(X[:0])).shape == (0,)
    X[1, 2] = np.nan
    assert np.isnan(host(fit.residuals(lib(X), lib(y)))).nonzero()[0].tolist() == [1]
    X[4, 0] = np.inf
    with pytest.raises(ValueError, match=r"infinite .* row 4, column 0"):
        fit.predict(lib(X))
    with pytest.raises(ValueError, match="X has 1 columns, but the fit has 3"):
        fit.predict(X[0])
    with pytest.raises(ValueError, match="weights has a negative"):
        fit.interval(X[:1], "prediction", weights=[-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.conf_int(95), "level=95"),
        (lambda fit: fit.interval([[1, 2, 3]], "mean"), "kind='mean'"),
        (lambda fit: fit.sample(-1), "size=-1"),
        (lambda fit: fit.residuals([[1, 2, 3]], [[1, 2]]), "y has 2 outcomes"),
    ],
)
def test_bad_arguments(rng, call, message):
    with pytest.raises(ValueError, match=message):
        call(anyols.ols(*regression(rng)))


def test_holds_no_data_and_cannot_be_changed(rng):
    X, y = regression(rng, 5000)
    fit, expected, alive = anyols.ols(X, y), anyols.ols(X.copy(), y.copy()), weakref.ref(X)
    X[:], y[:] = 0, 0
    del X
    gc.collect()
    assert alive() is None
    assert_same_fit(fit, expected, 0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.coef = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.coef[0] = 0
    assert len(pickle.dumps(fit)) < 3000


def test_pickle(lib, rng):
    fit = anyols.ols(*map(lib, regression(rng)), names=list("abc"))
    restored = pickle.loads(pickle.dumps(fit))
    assert_same_fit(restored, fit, 0)
    assert restored.names == ("Intercept", "a", "b", "c")


@pytest.mark.parametrize("offset", [1, 1.7e9])
@pytest.mark.parametrize("intercept", [True, False])
def test_predictions_of_many_rows_equal_those_of_few(rng, offset, intercept):
    X, y = regression(rng, 20_000)
    fit = anyols.ols(X + offset, np.column_stack([y, -y]), intercept=intercept)
    assert_close(
        fit.predict(X + offset)[:50], fit.predict(X[:50] + offset), atol=1e-13 if intercept else 1e-5
    )


def test_a_warning_when_singletons_take_most_rows(rng):
    X, y = regression(rng)
    labels = np.maximum(np.arange(60), 19)
    with pytest.warns(
        anyols.InferenceWarning, match="Most rows were dropped as singletons.*40, which leaves 20"
    ):
        anyols.ols(X, y, absorb=labels)
    assert anyols.ols(X, y, absorb=labels, drop_singletons=False).nobs == 60

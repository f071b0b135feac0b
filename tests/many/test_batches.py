"""Batch axes, outcomes and groups: each result equals a loop of single fits."""

import tracemalloc

import numpy as np
import pytest
from libraries import host
from oracles import assert_close, assert_same_fit, regression
from sandwiches import ESTIMATORS, estimator, panel, subset

import anyols
from anyols import Status
from anyols._backends import backend_of

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*The F test is NaN"
)  # small multi-way estimates are indefinite


@pytest.mark.parametrize("name", ["classical", *ESTIMATORS])
def test_batch_axes_and_outcomes(lib, rng, name):
    X, y, labels = panel(rng)
    X, Y = X + rng.normal(size=(2, 3, 90, 2)), y[:, None] + rng.normal(size=(1, 3, 90, 2))
    w = rng.uniform(1, 2, (2, 1, 90))
    X[1, 2, :9, 0] = Y[0, 1, 5:20, 1] = np.nan
    cov = estimator(name, labels)
    fit = anyols.ols(lib(X), lib(Y), weights=lib(w), cov=cov, missing="drop")
    for i, j, k in np.ndindex(2, 3, 2):
        single = anyols.ols(X[i, j], Y[0, j, :, k], weights=w[i, 0], cov=cov, missing="drop")
        assert_same_fit(fit, single, index=(i, j, k))
    assert_same_fit(fit[1, 2, 1], single)
    assert_close(fit[-1][-1][-1].interval(X[0, 0]), single.interval(X[0, 0]))


@pytest.mark.parametrize("name", ["classical", "HC1", "CR3"])
def test_a_batch_in_many_parts(lib, rng, monkeypatch, name):
    X, y, labels = panel(rng)
    X, cov = X + rng.normal(size=(2, 40, 90, 2)), estimator(name, labels)
    whole = anyols.ols(X, y, cov=cov)
    assert_same_fit(whole, anyols.ols(X[1, 39], y, cov=cov), index=(1, 39))
    monkeypatch.setattr(type(backend_of(lib(y)).blocks), "batch_bytes", lambda *_: 160_000)
    assert_same_fit(anyols.ols(lib(X), lib(y), cov=cov), whole)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize("method", ["auto", "qr"])
def test_a_degenerate_problem_spoils_only_itself(lib, rng, cov, method):
    X, y = rng.normal(size=(20, 30, 3)), rng.normal(size=(20, 30))
    X[1, :, 2], y[2], y[3, 4:], X[4, :, 0] = X[1, :, 0], np.nan, np.nan, 1e200 * X[4, :, 0]
    with pytest.warns(anyols.RankWarning, match="3 of 20 fits") as caught:
        fit = anyols.ols(lib(X), lib(y), missing="drop", cov=cov, method=method)
    assert len(caught) == 1
    assert host(fit.status)[:5].tolist() == [
        0,
        Status.ALIASED,
        Status.NO_ROWS,
        Status.NO_DEGREES_OF_FREEDOM,
        0,
    ]
    assert host(fit.nobs)[:5].tolist() == [30, 30, 0, 4, 30]
    for field in (fit.coef, fit.r2, fit.cond, fit.cov, fit.sample(1, 0)[0, ...]):
        assert_close(host(field)[2], np.nan)
    for i in (0, 4, 19):
        assert_same_fit(fit, anyols.ols(X[i], y[i], cov=cov), index=i)


def test_bad_batches(rng):
    X, y = rng.normal(size=(4, 30, 3)), rng.normal(size=(4, 30))
    with pytest.raises(ValueError, match=r"y has shape \(3, 30\), but X has \(4, 30, 3\)"):
        anyols.ols(X, y[:3])
    with pytest.raises(ValueError, match=r"X has batch axes \(3,\), but the fit has \(4,\)"):
        anyols.ols(X, y).predict(X[:3])
    X[2, 5, 1] = np.nan
    with pytest.raises(ValueError, match=r"row 5, column 1 \(x2\) of problem 2"):
        anyols.ols(X, y)


def test_indexing(rng):
    X, Y = rng.normal(size=(4, 30, 3)), rng.normal(size=(4, 30, 2))
    fit = anyols.ols(X, Y, cov="HC1")
    assert [one.coef.shape for one in fit] == [(2, 4)] * len(fit)
    for index in (
        1,
        -1,
        slice(None, None, -2),
        [3, 0],
        fit.r2[:, 0] > np.median(fit.r2),
        (slice(None), 1),
        (2, slice(1)),
    ):
        assert_close(fit[index].cov, fit.cov[index], 1e-14)
    assert_close(fit[..., 0].predict(X), fit.predict(X)[..., 0])
    assert_close(fit.residuals(X[0], Y[0])[3], fit[3].residuals(X[0], Y[0]))
    for index, error in ((4, IndexError), ((0, 0, 0), IndexError), ("x1", TypeError)):
        with pytest.raises(error):
            fit[index]


def test_outcomes_share_one_factor(rng):
    X, Y = rng.normal(size=(80, 49)), rng.normal(size=(80, 20_000))
    tracemalloc.start()
    fit = anyols.ols(X, Y)
    fields = fit.coef, fit.stderr, fit.r2, fit.fvalue, fit.cond, fit.vif, fit.sample(1), fit.predict(X[:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 50 * 50 * 8 / 4
    assert_close(fields[1][7], anyols.ols(X, Y[:, 7]).stderr)


def grouped_panels(rng, sizes=(150, 40, 41, 90)):
    parts = [panel(rng, n) for n in sizes]
    order = rng.permutation(sum(sizes))
    X, y = (np.concatenate([part[i] for part in parts])[order] for i in (0, 1))
    labels = {name: np.concatenate([part[2][name] for part in parts])[order] for name in parts[0][2]}
    return X, y, labels, np.repeat(list("dbca"), sizes)[order]


@pytest.mark.filterwarnings("ignore:.*Some robust standard errors are NaN")
@pytest.mark.parametrize("name", ["classical", *ESTIMATORS])
def test_groups(lib, rng, name):
    X, y, labels, by = grouped_panels(rng)
    labels["firm"] = labels["firm"] + 100 * np.unique(by, return_inverse=True)[1]
    w, y[::13] = rng.uniform(1, 2, len(y)), np.nan
    fit = anyols.ols(lib(X), lib(y), weights=lib(w), by=by, cov=estimator(name, labels), missing="drop")
    assert fit.groups.tolist() == list("abcd")
    for i, group in enumerate(fit.groups):
        rows = by == group
        cov = estimator(name, subset(labels, rows))
        assert_same_fit(fit, anyols.ols(X[rows], y[rows], weights=w[rows], cov=cov, missing="drop"), index=i)


@pytest.mark.parametrize("partial", [False, True])
def test_methods_of_a_grouped_batch_of_outcomes(lib, rng, partial):
    X, y, labels, by = grouped_panels(rng)
    X, Y = X + rng.normal(size=(2, *X.shape)), y[:, None] + rng.normal(size=(1, len(y), 3))
    Y[0, ::7, 2] = np.nan if partial else 0
    data, rows, cov = (lib(X), lib(Y)), by == "b", anyols.Cluster(labels["year"])
    fit = anyols.ols(*data, by=by, missing="drop")
    own = X[1, rows], Y[0, rows, 2]
    single = anyols.ols(*own, missing="drop")
    assert_same_fit(fit[1, 1, 2], single)
    assert_close(host(fit.residuals(*data, by=by))[1, rows, 2], single.residuals(*own))
    assert_close(
        host(fit.interval(data[0], "prediction", by=by))[1, rows, 2], single.interval(own[0], "prediction")
    )
    assert_close(
        host(fit.influence(*data, by=by).cooks_distance)[1, rows, 2], single.influence(*own).cooks_distance
    )
    assert_close(
        host(fit.diagnostics(*data, by=by).breusch_pagan)[1, 1, 2], single.diagnostics(*own).breusch_pagan
    )
    expected = single.with_cov(anyols.Cluster(labels["year"][rows]), *own)
    assert_same_fit(fit.with_cov(cov, *data, by=by), expected, index=(1, 1, 2))


def test_labels_of_new_rows(lib, rng):
    X, y = regression(rng)
    fit = anyols.ols(lib(X), lib(y), by=lib(np.arange(60) % 3 * -10))
    assert host(fit.groups).tolist() == [-20, -10, 0]
    assert host(fit[1:].groups).tolist() == [-10, 0]
    with pytest.warns(anyols.InferenceWarning, match="not seen, such as 5"):
        predicted = fit.predict(X[:3], by=[0, 5, None])
    assert_close(predicted, [host(fit[2].predict(X[:1]))[0], np.nan, np.nan])
    with pytest.raises(ValueError, match="pass by="):
        fit.predict(X)
    assert host(fit.predict(X[:0], by=[])).shape == (0,)
    limits = fit.interval(X[:2], "prediction", weights=[1, 100], by=[0, -10])
    assert_close(host(limits)[1:], fit[1].interval(X[1:2], "prediction", weights=[100]))
    assert "group -20" in fit.summary()


def test_very_uneven_groups_are_not_padded(rng):
    by = np.r_[np.zeros(200_000, int), np.arange(50_000) // 5 + 1, 99_999]
    X, y = regression(rng, len(by), 2)
    tracemalloc.start()
    with pytest.warns(anyols.RankWarning, match="1 of 10,002 fits"):
        fit = anyols.ols(X, y, by=by)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * X.nbytes
    for group in (0, 77):
        assert_same_fit(fit, anyols.ols(X[by == group], y[by == group]), index=group)


@pytest.mark.parametrize("options", [{}, {"cov": "HC3", "missing": "drop"}, {"by": np.arange(40) % 2}])
@pytest.mark.parametrize("varied", ["y", "weights"])
def test_a_design_with_a_batch_axis_of_one_is_shared(lib, rng, options, varied):
    X, by = rng.normal(size=(1, 40, 2)), options.get("by")
    data = {name: rng.random((5 if name == varied else 1, 40)) for name in ("y", "weights")}
    fit, expected = anyols.ols(lib(X), **data, **options), anyols.ols(X.repeat(5, axis=0), **data, **options)
    assert_same_fit(fit, expected)
    assert_close(fit.predict(lib(X), by=by), expected.predict(X, by=by))
    assert_same_fit(
        fit.with_cov("HC1", lib(X), **data, by=by),
        expected.with_cov("HC1", X.repeat(5, axis=0), **data, by=by),
    )


@pytest.mark.parametrize("shape", [(9, 3), (3, 9)])
def test_a_shared_design_in_windows_and_lstsq(rng, shape):
    a, b = rng.normal(size=(1, *shape)), rng.normal(size=(5, shape[0]))
    assert_close(anyols.lstsq(a, b)[0], b @ np.linalg.pinv(a[0]).T)
    X, y = rng.normal(size=(1, 20, 2)), rng.normal(size=(5, 20))
    assert_same_fit(anyols.rolling_ols(X, y, 8), anyols.rolling_ols(X.repeat(5, axis=0), y, 8))

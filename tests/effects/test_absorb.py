import itertools
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from libraries import host
from oracles import assert_close, r_cases, r_data

import anyols
from anyols import Cluster, Codes, Status
from anyols._absorb import projection
from anyols._backends import backend_of
from anyols._backends.numpy import elimination
from anyols._kernels import Gram
from anyols._rows import DemeanedRows


def dummies(*effects):
    return np.column_stack([ids[:, None] == np.unique(ids)[1:] for ids in effects])


def with_dummies(X, y, effects, **options):
    """The oracle. The dummies come first, so that a regressor that they explain is the one dropped."""
    with warnings.catch_warnings(action="ignore"):
        return anyols.ols(np.column_stack([dummies(*effects), X]), y, **options)


def assert_as_with_dummies(fit, expected, rtol=1e-9):
    p = len(fit.names)
    for field in ("coef", "stderr"):
        assert_close(getattr(fit, field), getattr(expected, field)[..., expected.coef.shape[-1] - p :], rtol)
    for field in ("nobs", "rank", "df_resid", "df_inference", "rss", "r2", "r2_adj", "aic"):
        assert_close(getattr(fit, field), getattr(expected, field), rtol)


def panel(rng, effects=2, islands=1, n=400):
    """Unbalanced, with the first two effects in islands that share no level."""
    island = rng.integers(0, islands, n)
    labels = [
        island * 100 + rng.geometric(0.1, n) % 25,
        -island * 100 + rng.integers(0, 6, n),
        rng.integers(0, 4, n),
    ]
    X = rng.normal(size=(n, 2)) + np.cos(labels[0])[:, None] + [0, 1e4]
    return (
        X,
        X @ [1, -2] + sum(np.sin(ids) for ids in labels[:effects]) + rng.normal(size=n),
        labels[:effects],
    )


@pytest.mark.parametrize("case", r_cases(absorbing=True))
def test_r(lib, case):
    (table, X, y, weights), expected = r_data(case), case["expected"]
    effects = [lib(table[name]) for name in case["absorb"]]
    covariances = {
        "classical": "classical",
        "HC0": "HC0",
        "HC1": "HC1",
        "cluster": Cluster(table[case["cluster"]]),
    }
    if case["cluster_twoway"]:
        covariances["cluster_twoway"] = Cluster(*(table[name] for name in case["cluster_twoway"]))
        covariances["driscoll_kraay"] = anyols.DriscollKraay(table[case["time"]], case["dk_lag"])
    options = {"weights": weights, "absorb": effects, "drop_singletons": case["drop_singletons"]}
    for name, cov in reversed(covariances.items()):
        fit = anyols.ols(lib(X), y, cov=cov, **options)
        assert_close(fit.stderr, expected["stderr"][name], 1e-8)
        if name in expected["f_robust"]:
            assert_close(fit.fvalue, expected["f_robust"][name], 1e-8)
            assert_close(fit.pvalues, expected["pvalue"][name], 1e-7)
    for field in ("coef", "nobs", "df_resid", "sigma", "r2", "r2_adj", "r2_within", "loglik", "aic", "bic"):
        assert_close(getattr(fit, field), expected[field], 1e-8)
    assert_close(fit.fvalue, expected["f"], 1e-8)


@pytest.mark.parametrize("effects", [1, 2, 3])
@pytest.mark.parametrize("islands", [1, 3])
@pytest.mark.parametrize("kind", [None, np.asarray, anyols.Frequency])
def test_equals_the_fit_with_dummies(rng, effects, islands, kind):
    X, y, labels = panel(rng, effects, islands)
    y, weights = np.column_stack([y, rng.normal(size=len(y))]), kind and kind(rng.integers(0, 4, len(y)))
    X[0, 0] = y[1] = np.nan
    time = rng.integers(0, 30, len(y))
    for cov in ("classical", "HC1", Cluster(time), anyols.NeweyWest(3), anyols.DriscollKraay(time, 2)):
        options = {"cov": cov, "weights": weights, "missing": "drop"}
        fit = anyols.ols(X, y, absorb=labels, drop_singletons=False, **options)
        assert_as_with_dummies(fit, with_dummies(X, y, labels, **options))


def test_every_library(lib, rng):
    X, y, labels = panel(rng, 3, 2)
    y, weights = np.column_stack([y, rng.normal(size=len(y))]), rng.random(len(y))
    fit = anyols.ols(
        lib(X),
        y,
        absorb=[lib(labels[0]), labels[1].astype(str), labels[2]],
        weights=weights,
        drop_singletons=False,
    )
    expected = with_dummies(X, y, labels, weights=weights)
    assert_as_with_dummies(fit, expected)
    predictions = fit.predict(lib(X), absorb=[labels[0], labels[1].astype(str), labels[2]])
    assert type(predictions) is type(fit.effects[0]) is type(lib(y))
    assert_close(predictions, expected.predict(np.column_stack([dummies(*labels), X])), atol=1e-9)
    assert_close(host(fit.effects[2])[:, 1:], expected.coef[:, -5:-2], 1e-8)


def test_without_float64(lib32, rng):
    X, y, labels = panel(rng, 3)
    X, y = (X - [0, 1e4]).astype("float32"), (y + 2e4).astype("float32")
    X = np.column_stack([X, np.cos(labels[0]) + labels[1]]).astype("float32")
    with pytest.warns(anyols.RankWarning, match="x3"):
        fit = anyols.ols(lib32(X), lib32(y), absorb=labels, drop_singletons=False)
    assert_close(fit.coef, with_dummies(X, y, labels).coef[-3:], 1e-4)


def test_effects_are_the_coefficients_of_dummies(rng):
    X, y, labels = panel(rng)
    fit = pickle.loads(pickle.dumps(anyols.ols(X, y, absorb=labels, drop_singletons=False)))
    coef, split = with_dummies(X, y, labels).coef, len(fit.levels[0])
    assert_close(fit.effects[0], coef[0] + np.r_[0, coef[1:split]])
    assert_close(fit.effects[1], np.r_[0, coef[split:-2]], 1e-8)
    assert [list(levels) for levels in fit.levels] == [list(np.unique(ids)) for ids in labels]


def test_outcomes_with_their_own_missing_rows(rng):
    X, y, labels = panel(rng, 2, 2)
    Y = np.column_stack([y, y**2])
    Y[:30, 0] = Y[30:50, 1] = np.nan
    fit = anyols.ols(X, Y, absorb=labels, missing="drop", cov="HC1")
    for j in range(2):
        alone = anyols.ols(X, Y[:, j], absorb=labels, missing="drop", cov="HC1")
        assert fit[j].summary() == alone.summary()
        assert_close(fit.effects[0][j], alone.effects[0])


def test_singletons_are_dropped_repeatedly(lib, rng):
    X, y, (workers, firms) = panel(rng)
    workers %= 8
    # A tail of four rows, of which only the last starts alone.
    workers[:4], firms[:4] = [50, 50, 51, 51], [0, 60, 60, 61]
    fit = anyols.ols(lib(X), y, absorb=[workers, firms])
    with pytest.raises(ValueError, match=r"infinite value .* row 3"):
        anyols.ols(lib(X), np.where(firms == 61, np.inf, y), absorb=[workers, firms])
    assert_as_with_dummies(fit, with_dummies(X[4:], y[4:], [workers[4:], firms[4:]]))
    assert "Observations: 396 (4 singletons dropped)" in fit.summary()
    assert anyols.ols(X, y, absorb=[workers, firms], weights=anyols.Frequency(np.full(400, 2))).nobs == 800
    with pytest.raises(ValueError, match="singleton"):
        anyols.ols(X, y, absorb=np.arange(400))


@pytest.mark.parametrize("effects", [1, 3])
@pytest.mark.parametrize("scale", [1, 1e-160, 1e160])
def test_a_regressor_that_the_effects_explain_is_aliased(rng, effects, scale):
    X, y, labels = panel(rng, effects)
    explained = sum(np.sqrt(np.abs(ids) + j) for j, ids in enumerate(labels))
    X = np.column_stack([explained, X[:, 0], 1.7e9 + explained + X[:, 0], np.full(len(y), 0.1), X[:, 1]])
    with pytest.warns(anyols.RankWarning, match="absorbed effects.*x1, x3, x4"):
        fit = anyols.ols(X * scale, y, absorb=labels, drop_singletons=False)
    assert_close(fit.coef[[1, 4]] * scale, with_dummies(X[:, [1, 4]], y, labels).coef[-2:], 1e-9)
    with pytest.warns(anyols.InferenceWarning, match="perfect"):
        assert anyols.ols(X[:, 1], explained + 2 * X[:, 1], absorb=labels).status == Status.PERFECT_FIT


def test_effects_alone(rng):
    X, y, labels = panel(rng)
    fit = anyols.ols(X[:, :0], y, absorb=labels, drop_singletons=False, cov="HC1")
    assert_as_with_dummies(fit, with_dummies(X[:, :0], y, labels))
    assert "Absorbed: absorb[0]" in fit.summary()


def chain(rng, firms, spell=6):
    """Each firm is linked to the next by one worker."""
    worker = np.repeat(np.arange(3 * firms), spell)
    moves = (worker % 3 == 0) & (np.arange(len(worker)) % spell == 0)
    firm = rng.permutation(firms + 1)[worker // 3 + moves]
    X = rng.normal(size=(len(worker), 2)) + np.cos(firm)[:, None]
    return X, X @ [1, 2] + firm / firms + rng.normal(size=len(worker)), [worker, firm]


def test_a_long_chain_converges(lib, rng):
    X, y, (worker, firm) = chain(rng, 1500)
    fit = anyols.ols(lib(X), y, absorb=[worker, firm], drop_singletons=False, cov="HC0")
    # On a tree, the effects span a dummy for each pair of worker and firm.
    expected = anyols.ols(X, y, absorb=worker * 10_000 + firm, drop_singletons=False, cov="HC0")
    assert_as_with_dummies(fit, expected)


def test_a_long_chain_without_float64_is_right_or_an_error(lib32, rng):
    X, y, labels = chain(rng, 1000)
    X, y = np.column_stack([X, labels[1] / 100]).astype("float32"), y.astype("float32")
    if lib32.name == "strict-float32":  # the device has none, where JAX has it switched off
        with pytest.raises(ValueError, match="did not converge"):
            anyols.ols(lib32(X), lib32(y), absorb=labels, drop_singletons=False)
        return
    with pytest.warns(anyols.RankWarning, match="x3"):
        fit = anyols.ols(lib32(X), lib32(y), absorb=labels, drop_singletons=False)
    assert host(fit.coef).dtype == host(fit.effects[0]).dtype == "float32"
    assert_close(fit.coef[:2], anyols.ols(X[:, :2], y, absorb=labels, drop_singletons=False).coef, 1e-5)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_an_effect_nested_in_another_adds_nothing(rng, order):
    X, y, (firm, _, year) = panel(rng, 3)
    labels = [[firm, year, firm // 5 * 4 + year][j] for j in order]
    assert_as_with_dummies(anyols.ols(X, y, absorb=labels, drop_singletons=False), with_dummies(X, y, labels))


def test_failure_to_converge_is_an_error(monkeypatch, rng):
    monkeypatch.setattr(projection, "MOST_ITERATIONS", 2)
    monkeypatch.setattr(elimination, "_WORK_PER_LINK", 0)
    X, y, labels = chain(rng, 3000)
    with pytest.raises(ValueError, match=r"did not converge: the relative residual is still \d"):
        anyols.ols(X, y, absorb=labels, drop_singletons=False)


def test_what_the_fit_does_not_determine_predicts_nan(rng):
    X, y, (workers, firms) = panel(rng, 2, 2)
    fit = anyols.ols(X, y, absorb=[workers % 4 + workers // 100 * 100, firms])
    with pytest.warns(anyols.InferenceWarning, match="not seen, such as 77"):
        assert np.isnan(fit.predict(X[:2], absorb=[[1, 77], [0, 0]])).tolist() == [False, True]
    with pytest.warns(anyols.InferenceWarning, match="connect their levels"):
        assert np.isnan(fit.predict(X[:2], absorb=[[1, 101], [0, 0]])).tolist() == [False, True]


def test_under_jit(rng):
    jax = pytest.importorskip("jax")
    X, y, labels = panel(rng, 2, 2)
    ids = [np.unique(column, return_inverse=True)[1] for column in labels]

    def fit(X, y, first):
        return anyols.ols(X, y, absorb=[Codes(first, 50), labels[1]], cov=Cluster(labels[0]))

    with jax.enable_x64(True):
        compiled = jax.jit(fit)
        assert_close(compiled(X, y, ids[0]).stderr, fit(X, y, ids[0]).stderr)
        assert_close(compiled(X, y, ids[0] + 50).coef, np.nan)
        with pytest.raises(TypeError, match="not differentiable"):
            jax.eval_shape(jax.grad(lambda y: fit(jax.numpy.asarray(X), y, ids[0]).coef[0]), y)


def test_refusals(rng):
    X, y, labels = panel(rng)
    fit = anyols.ols(X, y, absorb=labels)
    for message, call in {
        "HC2 errors are not": lambda: anyols.ols(X, y, absorb=labels, cov="HC2"),
        r"\(CR3\) errors are not": lambda: fit.with_cov(Cluster(labels[0], kind="CR3"), X, y, absorb=labels),
        "not the data of this fit": lambda: fit.with_cov("HC1", X, y[::-1], absorb=labels),
        "influence is not": lambda: fit.influence(X, y),
        "interval is not": lambda: fit.interval(X),
        "with by": lambda: anyols.ols(X, y, absorb=labels, by=labels[1]),
        "batch axes": lambda: anyols.ols(X[None], y, absorb=labels),
        "absorb has 0 sets": lambda: fit.predict(X),
        r"absorb\[1\] has shape \(5,\)": lambda: anyols.ols(X, y, absorb=[labels[0], labels[1][:5]]),
        "y has a missing value": lambda: anyols.ols(X, y * np.nan, absorb=labels),
        "weights has a negative": lambda: anyols.ols(X, y, absorb=labels, weights=y - y.mean()),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_extra_memory_is_under_one_copy(rng):
    n = 1_000_000
    X, y, labels = rng.random((n, 10)), rng.random(n), [rng.integers(0, count, n) for count in (50_000, 5000)]
    tracemalloc.start()
    anyols.ols(X, y, absorb=labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes + y.nbytes


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
@pytest.mark.parametrize("gap", [1, 1e-7, 3e-9])
def test_other_data_is_refused_however_collinear_the_regressors(rng, gap):
    (a, b, y, other), effects = rng.normal(size=(4, 300)), rng.integers(0, 10, (2, 300))
    X, order = np.column_stack([a, a + gap * b]), rng.permutation(300)
    fit = anyols.ols(X, y, absorb=list(effects))
    assert np.isfinite(fit.with_cov("HC1", X[order], y[order], absorb=list(effects[:, order])).stderr).all()
    with pytest.raises(ValueError, match="not the data of this fit"):
        fit.with_cov("HC1", X, other, absorb=list(effects))


def test_rows_are_demeaned_by_blocks_even_where_kernels_could_take_them_all(lib, rng, monkeypatch):
    (X, y), ids, sizes = rng.normal(size=(2, 203)), rng.integers(0, 9, 203), []
    read = DemeanedRows.read
    monkeypatch.setattr(type(backend_of(lib(y)).blocks), "block_bytes", lambda *_: 2**11)
    monkeypatch.setattr(DemeanedRows, "read", lambda rows, pick: sizes.append(pick.size) or read(rows, pick))
    anyols.ols(lib(X), y, absorb=ids, cov="HC1")
    assert max(sizes, default=0) < 100
    assert (
        sizes or backend_of(lib(y)).kernel(Gram, lib(X[:, None]), lib(y[:, None]), lib(y).dtype).reads_views
    )


@pytest.mark.parametrize("kind", ["HC1", "clusters", "Newey-West", "Driscoll-Kraay"])
def test_robust_errors_with_no_regressors(lib, rng, kind):
    y, (a, b) = rng.normal(size=200), rng.integers(0, 9, (2, 200))
    cov = {
        "clusters": Cluster(b),
        "Newey-West": anyols.NeweyWest(2),
        "Driscoll-Kraay": anyols.DriscollKraay(b),
    }
    fit = anyols.ols(lib(np.empty((200, 0))), y, absorb=[a, b], cov=cov.get(kind, kind))
    assert host(fit.stderr).shape == (0,)
    assert_close(fit.rss, anyols.ols(dummies(a, b), y).rss)


@pytest.mark.parametrize("shape", ["chain", "ring", "two chains", "chain with years"])
def test_elimination_takes_a_few_steps_however_long_the_chain(rng, monkeypatch, shape):
    monkeypatch.setattr(projection, "_DIRECT_ITERATIONS", 6)
    monkeypatch.setattr(projection, "MOST_ITERATIONS", 0)
    worker, year = np.divmod(np.arange(30_000), 6)
    moves = (year > 2) & ((worker != 2000) | (shape != "two chains"))
    firm = rng.permutation(5001)[(worker + moves) % (5000 if shape == "ring" else 5001)]
    labels = [worker, firm, year][: 3 if "years" in shape else 2]
    x, effects = rng.normal(size=len(worker)), sum(np.cos(ids) for ids in labels)
    fit = anyols.ols(x + effects, 2 * x + firm / 5000 + 1e-6 * rng.normal(size=len(x)), absorb=labels)
    assert_close(fit.coef, [2], 1e-7)
    assert_close(fit.sigma, 1e-6, 0.03)


@pytest.mark.parametrize("decades", [-8, 8, 12])
def test_a_chain_whose_weights_rise_along_it(rng, decades):
    row, X = np.arange(6000), rng.normal(size=(6000, 2))
    worker, y, weights = row // 6, X.sum(axis=1) + rng.normal(size=6000), 10 ** (row / 6000 * decades)
    firm = worker // 2 + row % 2
    fit = anyols.ols(X, y, absorb=[worker, firm], weights=weights)
    # The two workers of a pair of firms share the gap between those firms.
    gaps = (worker[:, None] // 2 == np.arange(500)) & (row[:, None] % 2 == 1)
    assert_close(fit.coef, anyols.ols(np.column_stack([X, gaps]), y, absorb=worker, weights=weights).coef[:2])

"""Three or more effects, against the singular values of their dummies; and weights of many decades."""

import pickle
import warnings

import mpmath
import numpy as np
import pytest
import scipy.linalg
from libraries import host
from oracles import assert_close

import anyols
from anyols import Cluster, Codes, InferenceWarning
from anyols._absorb import uneven


def dummies(effects):
    return np.column_stack([ids[:, None] == np.unique(ids) for ids in effects]).astype(float)


def cells(rng, shape, share=1.0):
    grid = np.indices(shape).reshape(len(shape), -1)
    return grid[:, rng.random(grid.shape[1]) < share]


def crossed(*labels):
    return np.ravel_multi_index(labels, [ids.max() + 1 for ids in labels])


def gravity(rng, countries=5, years=4, share=1.0):
    grid = cells(rng, (countries, countries, years), share)
    i, j, t = grid[:, grid[0] != grid[1]]
    return [crossed(i, t), crossed(j, t), crossed(i, j)]


def sectors(rng):
    i, j, k, t = cells(rng, (5, 5, 4, 4), 0.8)
    return [crossed(i, k, t), crossed(j, k, t), crossed(i, j, k), crossed(i, j, t)]


def cohorts(rng, regions=1):
    age, period, region, sex = cells(rng, (6, 5, regions, 2))
    effects = [crossed(ids, region) for ids in (age, period, period - age + 5)]
    return effects + [sex] * (regions > 1)


DESIGNS = {
    "gravity": gravity,
    "sparse gravity": lambda rng: gravity(rng, 12, 8, 0.35),
    "age, period, cohort": cohorts,
    "the same by region": lambda rng: cohorts(rng, 7),
    "gravity by sector": sectors,
    "more levels than rows": lambda rng: list(rng.integers(0, 150, (3, 300))),
    "five effects": lambda rng: list(rng.integers(0, 30, (5, 130))),
}


def fit_effects(y, effects, **options):
    with warnings.catch_warnings(action="ignore", category=InferenceWarning):  # some are saturated
        return anyols.ols(y[:, None][:, :0], y, absorb=effects, **{"drop_singletons": False} | options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", DESIGNS)
def test_rank_and_what_is_estimable(name, seed):
    rng = np.random.default_rng(seed)
    effects = [rng.permutation(1000)[ids] for ids in DESIGNS[name](rng)]
    n = len(effects[0])
    weights = (rng.random(n) < 0.9) * 10 ** rng.uniform(0, 5 * seed, n) if seed else np.ones(n)
    fit = fit_effects(rng.normal(size=n), effects, weights=weights if seed else None)
    used = dummies(effects)[weights > 0]
    assert fit.rank == np.linalg.matrix_rank(used)

    new = [np.r_[ids, rng.permutation(ids) if j == 1 else ids] for j, ids in enumerate(effects)]
    estimable = np.abs(dummies(new) @ scipy.linalg.null_space(used)).max(axis=1) < 1e-8
    with pytest.warns(InferenceWarning, match="not estimable"):
        predictions = pickle.loads(pickle.dumps(fit)).predict(np.empty((2 * n, 0)), absorb=new)
    assert np.isfinite(predictions).tolist() == estimable.tolist()


def test_age_period_and_cohort_in_every_library(lib, rng):
    effects = cohorts(rng)
    x, Y = rng.normal(size=60), rng.normal(size=(60, 2))
    fit = anyols.ols(lib(x), Y, absorb=effects)[1]
    design = np.column_stack([x, dummies(effects)])
    coef, _, rank, _ = np.linalg.lstsq(design, Y[:, 1])
    assert int(fit.rank) == rank == 19
    with pytest.warns(InferenceWarning, match="not estimable"):
        predictions = fit.predict(lib(x[:2]), absorb=[[0, 0], [0, 0], [5, 6]])
    assert_close(predictions, [design[0] @ coef, np.nan])


def test_rank_without_float64(lib32, rng):
    effects = cohorts(rng, 7)
    y = rng.normal(size=len(effects[0])).astype("float32")

    def rank(y):
        return anyols.ols(y**2, y, absorb=effects).rank

    rank = pytest.importorskip("jax").jit(rank) if lib32.name == "jax-float32" else rank
    assert int(rank(lib32(y))) == 1 + np.linalg.matrix_rank(dummies(effects))


def test_rank_under_jit(rng):
    jax = pytest.importorskip("jax")
    effects = gravity(rng, 12, 8, 0.35)
    (x, y), weights = rng.normal(size=(2, len(effects[0]))), 1e9 ** rng.random(len(effects[0]))
    weights[:20] = 0

    def fit(x, weights, ids):
        absorb = [Codes(ids, 200), *effects[1:]]
        return anyols.ols(x, y, weights=weights, absorb=absorb, drop_singletons=False)

    with jax.enable_x64(True):
        compiled = jax.jit(fit)(x, weights, effects[0])
        assert int(compiled.rank) == 1 + np.linalg.matrix_rank(dummies(effects)[20:])
        assert_close(compiled.stderr, fit(x, weights, effects[0]).stderr, 1e-8)


def test_thousands_of_redundant_dummies(rng):
    for effects, redundant in [(gravity(rng, 100, 12), 2 * 100 + 12 - 1), (cohorts(rng, 1000), 3 * 1000 + 1)]:
        fit = fit_effects(rng.normal(size=len(effects[0])), effects)
        assert fit.rank == sum(len(np.unique(ids)) for ids in effects) - redundant


def test_outcomes_have_their_own_rank_after_singletons(rng):
    effects = gravity(rng, 7, 5, 0.8)
    x, Y = rng.normal(size=len(effects[0])), rng.normal(size=(len(effects[0]), 2))
    Y[rng.random(len(x)) < 0.3, 1] = np.nan
    fit = anyols.ols(x, Y, absorb=effects, missing="drop")
    for j, y in enumerate(Y.T):
        used = dummies(effects)[~np.isnan(y)]
        while (alone := used[:, used.sum(axis=0) == 1].any(axis=1)).any():
            used = used[~alone]
        assert (fit[j].nobs, fit[j].rank) == (len(used), 1 + np.linalg.matrix_rank(used))
        assert_close(
            fit.effects[2][j], anyols.ols(x, y, absorb=effects, missing="drop").effects[2], atol=1e-9
        )


@pytest.mark.parametrize("nested", [(), (2,), (0, 2)])
def test_clustered_errors_count_the_effects_that_are_not_nested(rng, nested):
    effects = sectors(rng)
    n = len(effects[0])
    clusters = {0: rng.integers(0, 20, n), 1: effects[2], 2: effects[2] // 20}[len(nested)]
    nested += (3,) * (len(nested) == 2)  # exporters hold the pairs by year too
    x, y = rng.normal(size=(2, n))
    fit = anyols.ols(x, y, absorb=effects, cov=Cluster(clusters), drop_singletons=False)

    design = dummies(effects)
    x, y = (v - design @ np.linalg.lstsq(design, v)[0] for v in (x, y))
    scores = (x * (y - x * (x @ y) / (x @ x))) @ dummies([clusters])
    k = 1 + np.linalg.matrix_rank(dummies([ids for j, ids in enumerate(effects) if j not in nested]))
    factor = len(scores) / (len(scores) - 1) * (n - 1) / (n - k)
    assert_close(fit.cov[0, 0], factor * (scores @ scores) / (x @ x) ** 2, 1e-8)


def test_effects_start_from_zero_in_each_component(rng):
    effects = gravity(rng)
    y = rng.normal(size=80)
    fit, design = fit_effects(y, effects), dummies(effects)
    assert_close(design @ np.concatenate(fit.effects), design @ np.linalg.lstsq(design, y)[0], atol=1e-9)
    (importer, _), (origin, destination) = np.divmod(fit.levels[1], 4), np.divmod(fit.levels[2], 5)
    first = [np.unique(ids, return_index=True)[1] for ids in (origin, destination)]
    assert not fit.effects[1][importer == 0].any()
    assert not fit.effects[2][np.concatenate(first)].any()


def exact_fit(X, y, effects, weights):
    """Slopes, their errors and the fitted values, from the normal equations of the dummies in 50 digits."""
    design = dummies(effects)
    independent = scipy.linalg.qr(design, pivoting=True, mode="r")[1][: np.linalg.matrix_rank(design)]
    with mpmath.workdps(50):
        design, y = np.column_stack([X, design[:, independent]]) * mpmath.mpf(1), y * mpmath.mpf(1)
        bread = np.array((mpmath.matrix((design.T * weights @ design).tolist()) ** -1).tolist())
        coef = bread @ (design.T @ (weights * y))
        variance = weights @ (y - design @ coef) ** 2 / (len(y) - len(coef))
        return (a.astype(float) for a in (coef[:2], (variance * np.diag(bread)[:2]) ** 0.5, design @ coef))


@pytest.mark.parametrize("seed", range(12))
def test_weights_of_many_decades(lib, seed):
    rng = np.random.default_rng(seed)
    n, count = rng.integers(20, 61), 2 + seed % 2
    effects = list(rng.integers(0, n // (2 * count), (count, n)))
    # Spread evenly over the decades, or a few heavy rows among light ones.
    weights = 10 ** (rng.uniform(8, 12) * (rng.random(n) if seed % 4 < 2 else rng.random(n) < 0.3))
    X = rng.normal(size=(n, 2))
    y = X @ [1, 2] + rng.normal(size=n)
    fit = anyols.ols(lib(X), y, weights=weights, absorb=effects, drop_singletons=False)
    coef, stderr, fitted = exact_fit(X, y, effects, weights)
    assert_close(fit.coef, coef, 1e-9)
    assert_close(fit.stderr, stderr, 1e-9)
    # Heavy residuals reach the light rows' own effects, by rounding times the ratio of the weights.
    assert_close(host(fit.predict(lib(X), absorb=effects)), fitted, atol=1e-15 * weights.max() + 1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_weights_of_many_decades_in_a_problem_too_large_to_factor(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    effects, weights = list(rng.integers(0, 60, (3, 500))), 1e12 ** (rng.random(500) < 0.3)
    X, y = rng.normal(size=(500, 2)), rng.normal(size=500)
    factored = anyols.ols(X, y, weights=weights, absorb=effects, drop_singletons=False)
    monkeypatch.setattr(uneven, "_MOST_ENTRIES", 0)
    fit = anyols.ols(X, y, weights=weights, absorb=effects, drop_singletons=False)
    assert_close(fit.coef, factored.coef, 1e-7)
    assert_close(fit.stderr, factored.stderr, 1e-7)
    assert_close(fit.predict(X, absorb=effects), factored.predict(X, absorb=effects), atol=1e-2)

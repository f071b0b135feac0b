"""JAX's vmap, jit and grad, in any order."""

import numpy as np
import pytest
from oracles import assert_close, assert_same_fit, regression

import anyols

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning", "ignore::anyols.InferenceWarning")


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def finite_difference(function, point, direction, step=1e-6):
    ahead, behind = (
        function(*(a + s * d for a, d in zip(point, direction, strict=True))) for s in (step, -step)
    )
    return (ahead - behind) / (2 * step)


def check_derivatives(rng, function, *point):
    """Forward and reverse under JAX, against finite differences under NumPy."""
    direction = tuple(rng.normal(size=a.shape) * (a != 0) for a in point)
    expected = finite_difference(function, point, direction)

    @jax.jit
    def both(point, direction):
        gradient = jax.grad(lambda point: function(*point))(point)
        return jax.jvp(function, point, direction)[1], sum(map(jax.numpy.vdot, gradient, direction))

    for found in both(point, direction):
        assert_close(found, expected, 1e-6)


def test_an_orthogonal_design():
    X, y = np.array([[1.0, 1], [1, -1], [1, 1], [1, -1]]), np.array([1.0, 2, 3, 5])
    expected = [[-1.625, 0.125], [-0.375, -0.375], [-1.125, 0.625], [0.375, 0.375]]
    assert_close(
        jax.grad(lambda X: anyols.ols(X, y, intercept=False).coef.sum())(jax.numpy.asarray(X)), expected
    )
    assert_close(jax.grad(lambda X: anyols.lstsq(X, y)[0].sum())(jax.numpy.asarray(X)), expected)


@pytest.mark.parametrize("cov", ["classical", "HC3", anyols.Cluster(np.arange(60) // 4), anyols.NeweyWest(2)])
def test_fields_against_finite_differences(rng, cov):
    X, y = regression(rng)
    w = rng.uniform(1, 2, 60) * (np.arange(60) != 5)
    gap = np.where(np.arange(60) == 9, np.nan, 0)

    def everything(X, y, w):
        fit = anyols.ols(X, y + gap, weights=w, cov=cov, missing="drop")
        return sum(
            field.sum()
            for field in (fit.coef, 30 * fit.cov, 10 * fit.stderr, fit.rss / 30, fit.predict(X[:3]))
        )

    check_derivatives(rng, everything, X, y, w)


def test_rank_deficient_designs(rng):
    X, y = regression(rng)
    trap = np.array([[1.0, 0, 1, 0], [0, 1, 1, 0], [0, 0, 0, 1]])

    def function(X, y):
        fit = anyols.ols(X @ trap, y)
        return (fit.predict(X[:4] @ trap) ** 2).sum() + fit.rss + fit.stderr[1]

    check_derivatives(rng, function, X, y)
    check_derivatives(rng, lambda X, y, mix: (anyols.lstsq(X @ mix, y)[0] ** 2).sum(), X, y, trap + 0.1)


def test_a_perfect_fit_has_a_finite_gradient():
    X = jax.numpy.array([[1.0, 1], [1, -1], [1, 1], [1, -1]])
    gradient = jax.grad(lambda y: anyols.ols(X, y, intercept=False).coef.sum())(X[:, 1])
    assert_close(gradient, [0.5, 0, 0.5, 0], atol=1e-15)


def test_second_derivatives(rng):
    X, y = regression(rng, 12, 2)
    design = np.column_stack([np.ones(12), X])
    hessian = jax.hessian(lambda y: anyols.ols(jax.numpy.asarray(X), y).rss)(y)
    assert_close(hessian, 2 * (np.eye(12) - design @ np.linalg.pinv(design)), atol=1e-12)


def test_over_many_blocks(rng):
    X, y = regression(rng, 150_000, 2)
    check_derivatives(rng, lambda X, y: anyols.ols(X, y, cov="HC1").tvalues[1], X, y)


def test_groups_and_windows(rng):
    X, y = regression(rng, 300, 1)
    by = np.arange(300) % 3
    check_derivatives(rng, lambda X, y: anyols.ols(X, y, by=by).stderr.sum(), X, y)
    check_derivatives(rng, lambda X, y: anyols.rolling_ols(X, y, 200).coef[199:].sum(), X, y)


@pytest.mark.parametrize("double", [True, False])
def test_any_order(rng, double):
    X, y = rng.normal(size=(5, 30, 2)), rng.normal(size=(5, 30))
    X[3, :, 1] = X[3, :, 0] + 0.02 * X[3, :, 1]
    design = np.concatenate([np.ones((5, 30, 1)), X], axis=-1)

    def slope(X, y):
        return anyols.ols(X, y).coef[1]

    with jax.enable_x64(double):
        tolerance = 1e-9 if double else 1e-3
        for gradient in (
            jax.vmap(jax.jit(jax.grad(slope, 1))),
            jax.jit(jax.grad(lambda X, y: jax.vmap(slope)(X, y).sum(), 1)),
        ):
            assert_close(gradient(X, y), np.linalg.pinv(design)[:, 1], tolerance, atol=tolerance / 10)
        assert_same_fit(jax.vmap(anyols.ols)(X, y), anyols.ols(X, y), tolerance)


def test_gradients_lower_at_the_highest_precision():
    shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((50, 3), (50,))]
    with jax.enable_x64(False):
        gradient = jax.jit(jax.grad(lambda X, y: anyols.ols(X, y).stderr.sum()))
        text = jax.export.export(gradient, platforms=["tpu"])(*shapes).mlir_module()
    assert text.count("stablehlo.dot") == text.count("precision = [HIGHEST, HIGHEST]") > 0


def test_traced_labels_and_scans(rng):
    X, y = regression(rng, 90, 2)
    by = rng.integers(0, 3, 90)
    X[:, 1] = np.where(by == 0, 1, X[:, 1])

    def everything(X, y, by):
        scan = anyols.ols_each(X[:, [0, 1, 0]], y, covariates=X[:, 0], missing="drop")
        fit = anyols.ols(X, y, by=anyols.Codes(by, 3))
        rolling = anyols.rolling_ols(X, y, 12, by=anyols.Codes(by, 3))
        return fit.stderr, fit.predict(X, by=anyols.Codes(by, 3)), rolling.stderr, scan.pvalues

    for found, expected in zip(jax.jit(everything)(X, y, by), everything(X, y, by), strict=True):
        assert_close(found, expected, 1e-9)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_a_degenerate_problem_leaves_other_gradients_alone(rng, cov):
    X, y = rng.normal(size=(3, 20, 2)), rng.normal(size=(3, 20))
    y[1, 1:] = y[2] = np.nan
    check_derivatives(rng, lambda X: anyols.ols(X, y, cov=cov, missing="drop").stderr[0].sum(), X)


def test_a_scan_refuses_to_be_differentiated(rng):
    X, y = regression(rng)
    with pytest.raises(TypeError, match="not differentiable"):
        jax.grad(lambda G: anyols.ols_each(G, y).coef.sum())(jax.numpy.asarray(X))

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from oracles import assert_close, assert_same_fit, regression

import anyols
from anyols import Status

jax = pytest.importorskip("jax")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def test_a_pass_that_is_not_needed_is_not_moved_out_of_its_branch():
    from anyols._backends.jax.backend import JAX

    guarded = jax.jit(lambda needed, X: JAX.when(needed, lambda: X.T @ X, X[:3]))
    loops, entry = guarded.lower(False, np.ones((400, 3))).compile().as_text().split("ENTRY")
    assert "dot_general" in loops
    assert "dot_general" not in entry


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
def test_one_compiled_program_climbs_every_rung(x64, rng):
    fit = jax.jit(lambda X, y, w: anyols.ols(X, y, weights=w, names=list("abc")))
    X, y = regression(rng)
    w = rng.uniform(1, 2, len(y))
    for last in (X[:, 2], X[:, 2] * 1e200, X[:, 1] + 1e-5 * X[:, 2], X[:, 0] + X[:, 1]):
        design = np.column_stack([X[:, :2], last])
        assert_same_fit(fit(design, y, w), anyols.ols(design, y, weights=w), 1e-8)
    assert fit(design, y, w).status == Status.ALIASED

    for arguments, status in (
        ((X * np.inf, y, w), Status.NOT_FINITE),
        ((X, y, w - 1.5), Status.NEGATIVE_WEIGHT),
        ((X, y, 0 * w), Status.NO_ROWS),
    ):
        spoiled = fit(*arguments)
        assert spoiled.status == status
        for field in ("coef", "stderr", "pvalues", "r2", "gram", "cond"):
            assert_close(getattr(spoiled, field), np.nan)


def test_a_fit_passes_into_compiled_code(x64, rng):
    X, y = map(jax.numpy.asarray, regression(rng))
    fit, key = anyols.ols(X, y), jax.random.key(0)

    def use(fit):
        return fit.pvalues, fit.conf_int(), fit.interval(X), fit.sample(2, key)

    for passed, closed_over, eager in zip(
        jax.jit(use)(fit), jax.jit(lambda: use(fit))(), use(fit), strict=True
    ):
        assert_close(passed, eager)
        assert_close(closed_over, eager)


def test_lstsq_under_jit(x64, rng):
    X, y = regression(rng)
    X[:, 2] = X[:, 0]
    x, rss, rank, _ = jax.jit(anyols.lstsq)(X, y)
    assert_close(x, np.linalg.lstsq(X, y)[0])
    assert_close(rss, [np.sum((y - X @ x) ** 2)])
    assert rank == 2


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_lowers_for_tpu_in_float32_at_the_highest_precision(method):
    def everything(X, y, w):
        fit = anyols.ols(X, y, weights=w, method=method, missing="drop")
        return fit.coef, fit.cov, fit.pvalues, fit.r2, fit.gram, fit.interval(X), fit.residuals(X, y)

    shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((300_001, 7), (300_001,), (300_001,))]
    with jax.enable_x64(False):
        text = jax.export.export(jax.jit(everything), platforms=["tpu"])(*shapes).mlir_module()
    products = re.findall(r"stablehlo\.dot.*", text)
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    assert not re.search(r"f64\b|callback", text)


def test_results_stay_on_the_device(rng):
    first, second = jax.devices("cpu")[:2]
    X, y = regression(rng)
    fit = anyols.ols(jax.device_put(X, second), y)
    assert fit.coef.devices() == fit.pvalues.devices() == fit.predict(X).devices() == {second}
    with pytest.raises(ValueError, match="one device"):
        anyols.ols(jax.device_put(X, second), jax.device_put(y, first))


def test_large_batches_of_triangles_side_by_side_do_not_hang():
    code = """
import os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, numpy as np
from anyols._backends.jax.backend import JAX

A = np.random.default_rng(0).normal(size=(10_001, 30, 6))
R = np.linalg.cholesky(A.mT @ A).mT
both = lambda gram, R: (JAX.inverse_cholesky(gram), JAX.invert_triangle(R))
for program in (jax.jit(both), jax.jit(jax.vmap(both))) * 3:
    np.testing.assert_allclose(program(A.mT @ A, R), [np.linalg.inv(R)] * 2, atol=1e-5)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, timeout=120)


def test_derivatives_of_triangles(x64, rng):
    from jax.test_util import check_grads

    from anyols._backends.jax.backend import JAX

    A = rng.normal(size=(2, 9, 3))
    check_grads(jax.jit(lambda A: JAX.invert_triangle(JAX.inverse_cholesky(A.mT @ A) + np.eye(3))), (A,), 2)


def test_importing_loads_no_extra():
    code = "import sys, anyols; anyols.ols([1, 2, 4], [1, 3, 2]).summary(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"jax", "cupy", "pandas", "dask", "sklearn", "matplotlib", "torch", "tqdm"} & set(
        modules.split()
    )

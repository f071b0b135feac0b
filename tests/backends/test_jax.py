import os
import pathlib
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from oracles import assert_close, assert_same_fit, regression

import anyols
from anyols import Status
from anyols._array import Shift
from anyols._kernels import Block
from anyols._kernels.gram import ColumnProducts, Gram
from anyols._kernels.projected import LinearMap, ScoreSums

jax = pytest.importorskip("jax")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def test_a_pass_that_is_not_needed_is_not_moved_out_of_its_branch():
    from anyols._backends.jax.backend import JAX

    guarded = jax.jit(lambda needed, X: JAX.flow.when(needed, lambda: X.T @ X, X[:3]))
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


@pytest.fixture
def gpu_by_default(monkeypatch):
    """A stand-in for a machine with an H200 and CuPy. The arrays are still on its CPU."""
    from anyols._backends.jax import cuda

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(cuda, "_capability", lambda: 90)
    monkeypatch.setenv("ANYOLS_CUDA_KERNELS", "1")


def test_cpu_arrays_beside_a_gpu_take_the_route_of_the_cpu(gpu_by_default):
    from anyols._backends.jax.backend import JAX

    X, routes = jax.device_put(np.ones((9, 2), "float32"), jax.devices("cpu")[0]), []

    def route(X):
        routes.append((bool(JAX.kernel(Gram, X, X, X.dtype)), JAX.blocks.block_bytes(2**34, X)))
        return X.sum()

    route(X)
    jax.grad(route)(X)
    with JAX.scope(X):
        JAX.flow.run(route, X)
    JAX.flow.run(route, X)  # here nothing tells where the array is
    assert routes == [(False, 2**21)] * 3 + [(True, 2**29)]


def test_under_jit_cpu_arrays_beside_a_gpu_go_by_blocks(gpu_by_default, monkeypatch, x64, rng):
    from anyols._backends.jax.backend import JAX
    from anyols._backends.numpy.backend import NUMPY

    n, p = 20_001, 32
    X, y, w, ids = rng.random((n, p)), rng.random((n, 1)), rng.random(n), rng.integers(0, 5, n)
    shift, r_inverse = Shift(rng.random(p), rng.random(1)), np.triu(rng.random((p + 1, p + 1)))
    mapping = LinearMap(shift, r_inverse, rng.random((1, p + 1)), rng.random(1), True)

    def passes(ops, X, y, w, mapping, ids):
        block = Block(X, y, w, X.dtype, labels=ids)
        return [
            job.run(ops, block)
            for job in (Gram(mapping.shift), ScoreSums(mapping, 5), ColumnProducts(mapping.shift.x))
        ]

    monkeypatch.setattr(type(JAX.blocks), "block_bytes", lambda *_: 2**16)
    arguments = jax.device_put((X, y, w, mapping, ids), jax.devices("cpu")[0])
    traced = jax.jit(passes).trace(JAX, *arguments)
    assert traced.lower(lowering_platforms=("cuda",)).as_text().count("python_gpu_callback") == 3
    program = traced.lower().compile()
    assert program.memory_analysis().temp_size_in_bytes < X.nbytes / 4
    jax.tree.map(assert_close, program(JAX, *arguments), passes(NUMPY, X, y, w, mapping, ids))


def test_export_beside_a_gpu_works_or_says_how(gpu_by_default, monkeypatch):
    from anyols._backends.jax.backend import JAX

    def export(*platforms):
        gram = jax.jit(lambda X, shift: Gram(Shift(shift, shift)).run(JAX, Block(X, X, None, X.dtype)).xx)
        return jax.export.export(gram, platforms=platforms)(np.ones((9, 1), "f"), np.zeros(1, "f"))

    assert "dot_general" in export("cpu", "tpu").mlir_module()
    for platforms in (["cuda"], ["cpu", "cuda"]):
        with pytest.raises(NotImplementedError, match="ANYOLS_CUDA_KERNELS=0"):
            export(*platforms)
    monkeypatch.setenv("ANYOLS_CUDA_KERNELS", "0")
    assert "dot_general" in export("cpu", "cuda").mlir_module()


def test_an_old_jax_is_told_to_upgrade(monkeypatch):
    monkeypatch.setattr(jax, "__version__", "0.7.2")
    with pytest.raises(ImportError, match=r"JAX 0\.10 or later, but 0\.7\.2.*pip install"):
        runpy.run_path(str(pathlib.Path(anyols.__file__).parent / "_backends/jax/__init__.py"))


def test_large_batches_of_triangles_side_by_side_do_not_hang():
    code = """
import os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, numpy as np
from anyols._backends.jax.backend import JAX

A = np.random.default_rng(0).normal(size=(10_001, 30, 6))
R = np.linalg.cholesky(A.mT @ A).mT
both = lambda gram, R: (JAX.linalg.inverse_cholesky(gram), JAX.linalg.invert_triangle(R))
for program in (jax.jit(both), jax.jit(jax.vmap(both))) * 3:
    np.testing.assert_allclose(program(A.mT @ A, R), [np.linalg.inv(R)] * 2, atol=1e-5)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, timeout=120)


def test_derivatives_of_triangles(x64, rng):
    from jax.test_util import check_grads

    from anyols._backends.jax.backend import JAX

    A = rng.normal(size=(2, 9, 3))
    check_grads(
        jax.jit(lambda A: JAX.linalg.invert_triangle(JAX.linalg.inverse_cholesky(A.mT @ A) + np.eye(3))),
        (A,),
        2,
    )


def test_importing_loads_no_extra():
    code = "import sys, anyols; anyols.ols([1, 2, 4], [1, 3, 2]).summary(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"jax", "cupy", "pandas", "dask", "sklearn", "matplotlib", "torch", "tqdm"} & set(
        modules.split()
    )

"""The CUDA kernels: compiled for each generation of card, and run on a GPU or an emulation of one."""

import contextlib

import numpy as np
import pytest
from libraries import host
from numpy.testing import assert_allclose, assert_array_equal

import anyols
from anyols._array import Backend, Shift, map_leaves
from anyols._backends import dispatch
from anyols._backends.numpy.backend import NUMPY
from anyols._kernels import Block
from anyols._kernels.cuda import launch, sources
from anyols._kernels.cuda.passes import Launch, find_kernel
from anyols._kernels.gram import ColumnProducts, Gram
from anyols._kernels.projected import LinearMap, ProjectedGram, ResidualProducts, ScoreGram, ScoreSums
from anyols._kernels.splitting import Grid, SplitGradient


def twin(job, X, y, weights, labels=None):
    return job.on_block(NUMPY, Block(X, y, weights, np.dtype(float), labels=labels))


def cross_products(X, y, weights, x_shift, y_shift):
    Z = np.concatenate(
        [np.ones_like(y[..., :1], float), X - x_shift[..., None, :], y - y_shift[..., None, :]], -1
    )
    if weights is not None:
        Z = np.where(weights[..., None] == 0, 0, Z) * np.sqrt(weights)[..., None]
    return Z.mT @ Z


LAYOUTS = {
    "packed": lambda xp, X: xp.asarray(X),
    "fortran": lambda xp, X: xp.asfortranarray(xp.asarray(X)),
    "unaligned": lambda xp, X: xp.asarray(np.pad(X, ((1, 0), (1, 2))))[1:, 1:-2],
    "reversed": lambda xp, X: xp.asarray(X[::-1].copy())[::-1],
}


@pytest.mark.parametrize(
    ("n", "p", "k", "dtype", "weighted", "layout"),
    [
        (1, 1, 1, "float64", False, "packed"),
        (2500, 6, 1, "float32", True, "unaligned"),
        (700, 8, 2, "int8", False, "fortran"),
        (300, 33, 1, "float64", True, "reversed"),
        (200, 46, 1, "float64", False, "packed"),
        (70, 50, 4, "float64", False, "packed"),
        (70, 75, 1, "float64", True, "fortran"),
        (37, 142, 1, "float64", False, "packed"),
        (70, 143, 1, "float64", False, "packed"),
        (21, 254, 3, "float32", True, "fortran"),
    ],
)
def test_gram(device, rng, n, p, k, dtype, weighted, layout):
    xp = device.xp
    X, y = (5 + 3 * rng.normal(size=(n, p))).astype(dtype), rng.normal(size=(n, k))
    weights, shifts = None, (rng.normal(size=p), rng.normal(size=k))
    if weighted:
        weights = rng.random(n) * (rng.random(n) < 0.8)
        X[weights == 0] = np.nan
    arguments = [None if a is None else xp.asarray(a) for a in (y, weights, *shifts)]
    found = host(launch.gram(device, LAYOUTS[layout](xp, X), *arguments))
    expected = cross_products(X, y, weights, *shifts)
    assert_allclose(found, expected, rtol=0, atol=1e-14 * expected.max())
    assert_array_equal(found, found.T)


@pytest.mark.parametrize(
    ("dtype", "weighted", "layout"), [("int8", False, "packed"), ("float32", True, "fortran")]
)
def test_column_products(device, rng, dtype, weighted, layout):
    G, shift, Z = (
        (3 * rng.normal(size=(555, 130))).astype(dtype),
        rng.normal(size=130),
        rng.normal(size=(555, 5)),
    )
    weights = rng.integers(0, 3, 555) * 0.7 if weighted else None
    G[weights == 0] = np.nan if weighted else 0
    arguments = map_leaves(device.xp.asarray, (shift, Z, weights))
    found = host(launch.column_products(device, LAYOUTS[layout](device.xp, G), *arguments))
    products, squares = twin(ColumnProducts(shift), G, Z, weights)
    assert_allclose(found, np.vstack([products.T, squares]), atol=1e-11)


def test_gram_of_a_batch_that_shares_y(device, rng):
    arrays = [rng.random(shape) for shape in ((2, 3, 40, 3), (1, 1, 40, 1), (2, 1, 40), (2, 3, 3), (2, 3, 1))]
    found = launch.gram(device, *map(device.xp.asarray, arrays))
    arrays[1] = np.broadcast_to(arrays[1], (2, 3, 40, 1))
    assert_allclose(host(found), cross_products(*arrays), atol=1e-13)


@pytest.mark.parametrize("q", [1, 9, 70])
def test_factor(device, rng, q):
    A = rng.normal(size=(3, 3 * q, q)) * 10.0 ** rng.integers(-9, 9, q)
    gram = A.mT @ A
    gram[2, -1, -1] = -1
    triangle, condition = map(host, launch.factor(device, device.xp.asarray(gram)))
    scale = np.linalg.diagonal(gram[:2])[..., None] ** -0.5
    unit = gram[:2] * scale * scale.mT
    assert_allclose(triangle[:2] / scale, np.linalg.inv(np.linalg.cholesky(unit)).mT, atol=1e-13)
    assert_allclose(condition[:2], np.linalg.norm(np.linalg.inv(unit), axis=-1).max(axis=-1), rtol=1e-12)
    assert np.isnan(condition[2])


@pytest.mark.parametrize("q", [1, 9, 70])
def test_invert_triangle(device, rng, q):
    upper = np.linalg.qr(rng.normal(size=(3, 2 * q, q)))[1]
    found = launch.invert_triangle(device, device.xp.asarray(upper.mT.copy()).mT)
    assert_allclose(host(found), np.linalg.inv(upper), atol=1e-14)


@pytest.mark.parametrize(
    ("n", "p", "k", "intercept", "weighted", "layout"),
    [
        (700, 3, 2, True, True, "fortran"),
        (150, 33, 1, False, False, "packed"),
        (70, 50, 1, True, True, "unaligned"),
    ],
)
def test_projected_passes_equal_their_twins(device, rng, n, p, k, intercept, weighted, layout):
    xp, q = device.xp, p + intercept
    X, y, weights = rng.normal(size=(n, p)), rng.normal(size=(n, k)), None
    shift, r_inverse = Shift(rng.random(p), rng.random(k)), np.triu(rng.random((q, q)))
    mapping = LinearMap(shift, r_inverse, rng.random((k, q)), rng.random(k), intercept)
    if weighted:
        weights = rng.random(n) * (rng.random(n) < 0.8)
        X[weights == 0] = np.nan
    ids = np.r_[np.arange(n // 2) // 20, rng.integers(0, 40, n - n // 2)]
    block = Block(
        LAYOUTS[layout](xp, X), *map_leaves(xp.asarray, (y, weights)), np.dtype(float), labels=xp.asarray(ids)
    )

    def call(plan, job, block):
        planned = plan(Backend(xp), job, block)
        sums = host(planned.function(device, *planned.arguments))
        assert sums.shape == planned.shape
        return plan(NUMPY, job, map_leaves(host, block)).finish(sums)

    def compare(found, expected):
        assert_allclose(found, expected, rtol=0, atol=1e-14 * abs(expected).max())

    for job in (
        ProjectedGram(mapping),
        ResidualProducts(mapping),
        ScoreGram(mapping, weighted and k > 1),
        ScoreSums(mapping, 41),
    ):
        found = find_kernel(NUMPY, call, job.kind, X, y).run(map_leaves(xp.asarray, job), block)
        map_leaves(compare, found, twin(job, X, y, weights, ids))


@pytest.mark.parametrize(
    ("batch", "n", "p", "k", "dtype", "weighted", "layout"),
    [
        ((), 900, 3, 2, "float64", True, "fortran"),
        ((2,), 70, 21, 1, "float32", False, "packed"),
        ((), 50, 131, 1, "float64", True, "unaligned"),
    ],
)
def test_split_gradient_equals_its_twin(device, rng, batch, n, p, k, dtype, weighted, layout):
    def draw(*shape, size=1.0):
        return size * rng.normal(size=(*batch, *shape))

    X, y, weights = draw(n, p).astype(dtype), draw(n, k), None
    if weighted:
        weights = 2.0 ** rng.integers(-2, 2, n) * (rng.random(n) < 0.8)
        X[weights == 0] = np.nan
    x_scale, y_scale, *scales = (
        2 ** (power + draw(*shape).round())
        for power, shape in ((16, (1, p)), (32, (k, 1)), (-20, (k, 1)), (0, (1, 1)))
    )
    x_shift, y_shift, constant = (draw(*shape, size=1e4).round() for shape in ((1, p), (k, 1), (k, 1)))
    grid = Grid(x_scale, x_shift, draw(k, p, size=1e4), y_scale, y_shift, constant, draw(k, 1), *scales)
    arguments = map_leaves(device.xp.asarray, (y, weights, grid))
    found = host(launch.split_gradient(device, LAYOUTS[layout](device.xp, X), *arguments))
    exact, rest, squares = twin(SplitGradient(grid), X, y, weights)
    assert_array_equal(found[..., : 1 + p], exact)
    assert_allclose(found[..., 1 + p : -1], rest, rtol=0, atol=1e-18 * abs(exact).max())
    assert_allclose(found[..., -1], squares, rtol=1e-14)


def test_kernel_inside_jit_vmap_and_grad(emulator, monkeypatch, rng):
    jax = pytest.importorskip("jax")
    from anyols._backends.jax import cuda
    from anyols._backends.jax.backend import JAX

    monkeypatch.setattr(cuda, "PLATFORM", "cpu")
    X, y, w, x_shift, y_shift = (rng.random(s, "f") for s in ((2, 30, 3), (30, 1), 30, (2, 3), 1))
    # A twin that differs from the kernel shows which of the two gave what.
    monkeypatch.setattr(Gram, "on_block", lambda job, ops, block: jax.numpy.full((5, 5), block.X.sum()))

    def plan(ops, job, block):
        return Launch(launch.gram, (block.X, block.y, block.weights, *job.shift), (5, 5))

    def gram(X, y, w, *shift):
        block = Block(X, y, w, X.dtype)
        return cuda.call(JAX, plan, Gram(Shift(*shift)), block, lambda *_: contextlib.nullcontext(emulator))

    with jax.default_device(jax.devices("cpu")[0]):
        found = jax.jit(jax.vmap(gram, (0, None, None, 0, None)))(X, y, w, x_shift, y_shift)
        slopes = jax.grad(lambda X: gram(X, y, w, x_shift[0], y_shift)[0, 0])(X[0])
    assert_allclose(found, cross_products(X, np.stack([y, y]), w, x_shift, y_shift), atol=1e-5)
    assert_array_equal(slopes, np.ones((30, 3)))


def test_whole_fits_through_the_kernels(emulator, monkeypatch, rng):
    launched = set()

    def find(source, name):
        launched.add(name)
        return emulator.kernel(source, name)

    class Emulated(Backend):
        def kernel(self, kind, X, y, dtype):
            return find_kernel(self, self.launch, kind, X, y)

        def launch(self, plan, job, block):
            planned = plan(self, job, block)
            return planned.finish(planned.function(emulator._replace(kernel=find), *planned.arguments))

    designs = rng.normal(size=(300, 143)), rng.uniform(1, 3, (300, 1)) ** np.arange(1, 7)
    y = rng.normal(size=300)
    expected = [anyols.ols(X, y).coef for X in designs]
    monkeypatch.setitem(dispatch._by_type, np.ndarray, Emulated(np))
    for X, coef, rtol in zip(designs, expected, (1e-10, 1e-14), strict=True):
        assert_allclose(anyols.ols(X, y).coef, coef, rtol)
    assert launched == {"narrow", "wide", "gradient"}


@pytest.mark.parametrize("architecture", [70, 80, 90, 100])
@pytest.mark.parametrize(
    "kernel",
    [
        sources.sums("float64", "float64", 12, 1, "packed", sources.Sums(1, True, True)),
        sources.sums("int8", "float64", 5, 1, "rows", sources.Sums(2, True, True, True)),
        sources.sums("float32", "int64", 47, 4, "columns", sources.Sums(1, True, True)),
        sources.sums("float32", "float64", 300, 2, "rows", sources.Sums(1)),
        sources.gradient("int32", "float64", 21, True),
        sources.columns("int8", 22, True),
        sources.factor(40),
        sources.invert(40),
    ],
    ids=lambda kernel: kernel.name,
)
def test_compiles(kernel, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="cuda-bindings is not installed")
    if architecture not in nvrtc.nvrtcGetSupportedArchs()[1]:
        pytest.skip(f"this NVRTC does not know sm_{architecture}")
    _, program = nvrtc.nvrtcCreateProgram(kernel.source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"-std=c++17", f"-arch=sm_{architecture}".encode()])
    log = b" " * (nvrtc.nvrtcGetProgramLogSize(program)[1] + 1)  # bytes of length one are shared
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


def test_every_width_fits_in_shared_memory():
    for p in (1, 2, 3, *range(sources.NARROW_COLUMNS - 1, sources.MOST_COLUMNS - 1)):
        rows = sources.sums("float64", "float64", p, 1, "columns", sources.Sums()).rows
        padded = -(-(p + 2) // 8) * 8
        assert 8 * (max(rows * (padded + 4), (rows + 4) * padded) + 2 * rows + 2 * p + 3) <= 48 * 1024

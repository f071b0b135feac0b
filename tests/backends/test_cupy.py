"""What is particular to CuPy: graphs, wide designs, streams and huge arrays."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from libraries import available, host, open_library
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_same_fit, regression

import anyols


@pytest.fixture
def cupy(request):
    with open_library(request.param):
        yield importlib.import_module("cupy")


def on_a_gpu(value):
    """A case that is too large to emulate."""
    return pytest.param("cupy", value, marks=pytest.mark.needs("cupy"))


def anywhere(value):
    return [(library, value) for library in available("cupy", "cupy-double")]


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
@pytest.mark.parametrize(("cupy", "n"), [*anywhere(60), on_a_gpu(100_000)], indirect=["cupy"])
def test_replayed_graphs_follow_their_data_and_repeat_to_the_bit(cupy, rng, n):
    from anyols._backends.cupy import graphs

    pairs = []
    for trap in (False, True) * 4:
        X, y = regression(rng, n)
        X[:, 2] = X[:, 0] if trap else X[:, 2]
        options = {"cov": "HC1", "weights": rng.random(n)}
        fits = [anyols.ols(cupy.asarray(X), y, **options) for _ in range(2)]
        assert_array_equal(*(host(fit.stderr) for fit in fits))
        pairs.append((fits[0], anyols.ols(X, y, **options)))
    for found, expected in pairs:  # no later replay has overwritten an earlier result
        assert_same_fit(found, expected, p_rtol=1e-6)
    assert any(isinstance(graph, graphs._Graph) for graph in graphs._graphs.values())


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("cupy", "shape"),
    [*anywhere((200, 143)), on_a_gpu((20_000, 143)), on_a_gpu((2, 3000, 300))],
    indirect=["cupy"],
)
def test_more_columns_than_one_block_holds(cupy, rng, shape, order):
    X, weights = rng.normal(2, 1, shape), rng.random(shape[:-1])
    y = X[..., :5].sum(axis=-1) + rng.normal(size=shape[:-1])
    y[..., 7] = np.nan
    options = {"weights": weights, "missing": "drop", "cov": "HC1"}
    found = anyols.ols(cupy.asarray(X, order=order), y, **options)
    assert_same_fit(found, anyols.ols(X, y, **options), 1e-8, p_rtol=1e-6)


@pytest.mark.parametrize(("cupy", "n"), [*anywhere(300), on_a_gpu(200_000)], indirect=["cupy"])
def test_concurrent_fits_on_separate_streams(cupy, n):
    ids = np.arange(n) % 100

    def fit(seed):
        X, y = regression(np.random.default_rng(seed), len(ids), 9)
        with cupy.cuda.Stream(non_blocking=True):
            found = anyols.ols(cupy.asarray(X), y, cov=anyols.Cluster(ids))
            assert_same_fit(found, anyols.ols(X, y, cov=anyols.Cluster(ids)), p_rtol=1e-6)

    with ThreadPoolExecutor(4) as pool:
        others = pool.map(fit, range(12))
        for seed in range(12, 16):
            fit(seed)
        assert len(list(others)) == 12


@pytest.mark.needs("cupy")
@pytest.mark.parametrize("kernels", ["0", "1"])
def test_more_than_two_billion_elements(monkeypatch, kernels):
    import cupy

    monkeypatch.setenv("ANYOLS_CUDA_KERNELS", kernels)
    n = 2**27 + 1000
    X = cupy.random.default_rng(0).integers(0, 2, (n, 16), dtype="int8")
    X[:, -1] = cupy.arange(n) >= n - 1000
    fit = anyols.ols(X, 1 + 2 * X[:, 0] + 3 * X[:, -1] + cupy.arange(n) % 2 - 0.5)
    assert int(fit.nobs) == n
    assert_allclose(host(fit.coef)[[0, 1, -1]], [1, 2, 3], atol=2e-3)

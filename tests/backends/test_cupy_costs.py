"""What fits cost on CuPy, counted on its double, and that the double is strict enough to be believed."""

import pickle

import cupy_double
import numpy as np
import pytest
from cupy_double import counting
from cupy_double.counts import Counts
from libraries import host, open_library
from numpy.testing import assert_array_equal
from oracles import assert_close, regression

import anyols

pytestmark = pytest.mark.needs("cupy-double")

# X has more than the 2 MB that a graph would copy, which would hide the passes over it.
N, P = 18_750, 14
MOST_CALLS = 16


@pytest.fixture
def cupy():
    with open_library("cupy-double"):
        import cupy

        yield cupy


def fit_of(change=None, **options):
    """A case gives X on the device, and the work to count. Each of `options` is a function of labels."""

    def case(cupy, rng):
        X, y = regression(rng, N, P)
        X, y = map(cupy.asarray, change(X, y, rng) if change else (X, y))
        codes = [anyols.Codes(cupy.asarray(rng.integers(0, count, N)), count) for count in (50, 20)]
        given = {name: option(codes) for name, option in options.items()}
        return X, lambda: anyols.ols(X, y, **given).stderr

    return case


def dummy_trap(X, y, rng):
    X[:, :4] = rng.integers(0, 4, (N, 1)) == np.arange(4)
    return X, y


def condition_1e5(X, y, rng):
    X[:, 1] = X[:, 0] + 2e-5 * rng.normal(size=N)
    return X, y


def batch(X, y, rng):
    return X.reshape(30, -1, P), y.reshape(30, -1)


def chunk(cupy, rng):
    X, y = map(cupy.asarray, regression(rng, N, P))
    # Summaries merge in pairs, so each call gets an accumulator that has seen one chunk.
    totals = [anyols.Accumulator().update(X[:50], y[:50]) for _ in range(MOST_CALLS)]
    return X, lambda: totals.pop().update(X, y)


# The most passes, launches and waits: of a first call, and of one that replays graphs. The sample that
# gives the shifts is the fraction of a pass.
COSTS = {
    "classical": (fit_of(), (1.05, 60, 3), (1.05, 21, 2)),
    "dummy trap": (fit_of(dummy_trap), (2.05, 582, 15), (2.05, 101, 14)),
    "condition 1e5": (fit_of(condition_1e5), (3.05, 828, 15), (3.05, 119, 14)),
    "HC1": (fit_of(cov=lambda codes: "HC1"), (2.05, 323, 7), (2.05, 43, 2)),
    "clusters": (fit_of(cov=lambda codes: anyols.Cluster(codes[0])), (2.05, 363, 9), (2.05, 52, 4)),
    "batch": (fit_of(batch), (1.11, 60, 3), (1.11, 21, 2)),
    "chunk": (chunk, (1.05, 93, 1), (1.05, 43, 1)),
    "two effects": (fit_of(absorb=lambda codes: codes), (4.05, 624, 28), (4.05, 548, 27)),
}


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
@pytest.mark.parametrize("name", COSTS)
def test_costs(cupy, rng, name):
    case, first, replayed = COSTS[name]
    with cupy.cuda.Stream():  # graphs belong to a stream, so this one has none yet
        X, work = case(cupy, rng)
        calls = []
        # A stage is recorded only after those before it, so it takes some calls until the counts settle.
        while len(calls) < 2 or calls[-1] != calls[-2]:
            assert len(calls) < MOST_CALLS, f"the counts do not settle: {calls}"
            with counting(X) as counts:
                work()
            calls.append((round(counts.passes, 2), counts.launches, counts.waits))
    for found, most in ((calls[0], first), (calls[-1], replayed)):
        assert found[0] >= 1
        assert all(np.less_equal(found, most)), f"{found} exceeds {most}"


def test_the_counts_of_operations(cupy):
    X = cupy.ones((8, 4))
    with counting(X) as counts:
        (X * X).sum()  # one pass, in two launches
        X.T[None, 1:].reshape(3, 8)  # views are free
        float(cupy.broadcast_to(X[:, :1], (8, 9)).max())  # a column, and a copy to the host
        cupy.take(X, cupy.arange(2), axis=0)
    assert counts == Counts(passes=1.5, launches=6, waits=1)


def test_a_kernel_is_counted_by_what_it_loads(cupy):
    X = cupy.ones((8, 4))
    walk = cupy.ElementwiseKernel("T first", "T total", "total = first + (&first)[1] + (&first)[2]")
    with counting(X) as counts:
        total = walk(X[:, 0])
    assert counts == Counts(passes=0.75, launches=1)
    assert total.tolist() == [3] * 8


SCALE = 'extern "C" __global__ void scale(double* x, double by) { x[threadIdx.x] *= by; }'
REFUSED = {
    "to NumPy": (TypeError, lambda cp, x: np.asarray(x)),
    "into NumPy": (TypeError, lambda cp, x: np.ones(3).__setitem__(..., x)),
    "host operand": (TypeError, lambda cp, x: x + np.ones(3)),
    "host operand first": (TypeError, lambda cp, x: np.ones(3) * x),
    "host factor": (TypeError, lambda cp, x: x @ np.ones(3)),
    "host part": (TypeError, lambda cp, x: cp.concatenate([x, np.ones(3)])),
    "list operand": (TypeError, lambda cp, x: cp.maximum(x, [1, 2, 3])),
    "host value": (ValueError, lambda cp, x: x.__setitem__(..., np.ones(3))),
    "host to raw kernel": (TypeError, lambda cp, x: cp.RawKernel(SCALE, "scale")((1,), (3,), (x.get(), 2.0))),
    "host to kernel": (TypeError, lambda cp, x: cp.ElementwiseKernel("T a", "T b", "b = a")(x.get())),
    "two types": (TypeError, lambda cp, x: cp.ElementwiseKernel("T a, T b", "T c", "")(x, x.astype("f"))),
    "text": (ValueError, lambda cp, x: cp.asarray(["a"])),
    "device=": (TypeError, lambda cp, x: cp.zeros(3, device=x.device)),
    "initial=": (TypeError, lambda cp, x: x.max(initial=0)),
    "errstate": (AttributeError, lambda cp, x: cp.errstate),
    "writeable": (AttributeError, lambda cp, x: x.flags.writeable),
    "maximum.at of int64": (TypeError, lambda cp, x: cp.maximum.at(x.astype(int), cp.arange(3), 1)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_double_refuses_what_cupy_does(cupy, name):
    error, attempt = REFUSED[name]
    with pytest.raises(error):
        attempt(cupy, cupy.ones(3))


def test_scalars_stay_on_the_device(cupy):
    x = cupy.arange(3.0)
    for scalar in (
        x.sum(),
        x[1],
        x @ x,
        np.float64(2) * x[1],
        x[x.argmax()],
        pickle.loads(pickle.dumps(x[1])),
    ):
        assert (type(scalar), scalar.shape) == (cupy.ndarray, ())


def test_failures_are_silent(cupy):
    assert np.isfinite(host(cupy.linalg.cholesky(cupy.asarray([[1.0, 2], [2, 1]])))).all()
    assert not np.isfinite(host(cupy.linalg.inv(cupy.ones((2, 2))))).any()
    assert cupy.arange(3)[cupy.asarray([4])].tolist() == [1]


def test_the_array_api_is_whole(cupy):
    import array_api_compat.cupy as xp

    strict = pytest.importorskip("array_api_strict")
    names = {name for name in strict.__all__ if name.islower() and "strict" not in name and name[0] != "_"}
    assert {name for name in names if not hasattr(xp, name)} == {"from_dlpack"}
    assert [name for name in strict.linalg.__all__ if not hasattr(xp.linalg, name)] == []


FORBIDDEN = {
    "read back": (RuntimeError, lambda cp, x: bool(x[0, 0])),
    "upload": (RuntimeError, lambda cp, x: cp.asarray([1, 2])),
    "host index": (RuntimeError, lambda cp, x: x[[1, 0]]),
    "synchronize": (RuntimeError, lambda cp, x: cp.cuda.Device().synchronize()),
    "mask": (RuntimeError, lambda cp, x: x[x > 0]),
    "nonzero": (RuntimeError, lambda cp, x: cp.nonzero(x)),
    "cuBLAS": (NotImplementedError, lambda cp, x: x @ x),
    "cuSOLVER": (NotImplementedError, lambda cp, x: cp.linalg.cholesky(x)),
}


@pytest.mark.parametrize("name", FORBIDDEN)
def test_capture_forbids_what_cuda_does(cupy, name):
    (error, attempt), x = FORBIDDEN[name], cupy.eye(2)

    def record(stream):
        stream.begin_capture()
        try:
            attempt(cupy, x)
        finally:
            stream.end_capture()

    with cupy.cuda.Stream(non_blocking=True) as stream:
        with pytest.raises(error):
            record(stream)
        attempt(cupy, x)


def test_capture_runs_nothing_and_a_graph_keeps_addresses_and_constants(cupy):
    x, factor = cupy.arange(3.0), np.array(2.0)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        x += 1
        result = x * cupy.asarray(factor)
        cupy.RawKernel(SCALE, "scale")((1,), (3,), (result, 10.0))
        graph = stream.end_capture()
    assert_array_equal(host(x), [0, 1, 2])
    assert np.isnan(host(result)).all()
    x[0], factor[...] = 4, 0
    with counting() as counts:
        graph.launch()
    assert counts == Counts(launches=1)
    assert_close(result, [100, 40, 60])


def test_what_was_imported_before_comes_back(cupy):
    with cupy_double.installed(fresh=True) as inner:
        assert __import__("cupy") is inner is not cupy
    assert __import__("cupy") is cupy

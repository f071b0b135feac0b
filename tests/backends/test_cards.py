"""The choice between kernels and library calls, on the double of CuPy with kernels that fail."""

import contextlib
import copy
import operator
from unittest import mock

import cupy_double
import numpy as np
import pytest
from cupy_double.streams import CompileException, CUDADriverError
from libraries import CUPY_BACKEND, host
from oracles import assert_close, regression

import anyols
from anyols._backends import dispatch
from anyols._backends.numpy.backend import NUMPY
from anyols._kernels.gram import Gram


@pytest.fixture
def card(monkeypatch):
    """A function that gives a CuPy, which notes the kernels that are `asked` for, and its backend."""

    def install(capability="90", version="14.2.0", is_hip=False, error=CompileException):
        def kernel(name):
            def run(*arguments):  # all but the subtraction fail
                cupy.asked.append(name)
                if name != "anyols_subtract":
                    raise error
                return arguments[0].astype(arguments[1].dtype) - arguments[1]

            return mock.Mock(side_effect=run, compile=run)

        cupy = stack.enter_context(cupy_double.installed(CUPY_BACKEND, version=version, fresh=True))
        cupy.asked, cupy.cuda.runtime.is_hip = [], is_hip
        cupy.ElementwiseKernel = lambda *arguments: kernel(arguments[-1])
        cupy.RawKernel = lambda source, name, options: kernel(name)
        monkeypatch.setattr(cupy.cuda.Device, "compute_capability", capability)
        return cupy, dispatch.backend_of(cupy.empty(0))

    monkeypatch.setenv("ANYOLS_CUDA_KERNELS", "1")
    with contextlib.ExitStack() as stack, mock.patch.dict(dispatch._by_type, clear=True):
        yield install


def fit_on(xp, X, y, **options):
    """The coefficients and their errors."""
    fit = anyols.ols(xp.asarray(X), y, **options)
    return host(fit.coef), host(fit.stderr)


@pytest.mark.parametrize(
    "kind", [{"is_hip": True}, {"capability": "52"}, {"capability": "61"}, {"version": "13.6.0"}], ids=str
)
def test_other_cards_use_library_calls(card, rng, kind):
    (cupy, ops), (X, y) = card(**kind), regression(rng)
    options = {"cov": anyols.Cluster(np.arange(len(y)) % 9), "weights": rng.random(len(y)), "missing": "drop"}
    assert_close(fit_on(cupy, X, y, **options), fit_on(np, X, y, **options))
    upper = np.triu(1 + rng.random((2, 3, 3)))
    assert_close(ops.linalg.invert_triangle(cupy.asarray(upper)), np.linalg.inv(upper))
    assert cupy.asked == []


@pytest.mark.parametrize("error", [CompileException(), CUDADriverError(222)], ids=["compiler", "driver"])
def test_a_kernel_that_fails_is_tried_once(card, rng, caplog, error):
    (cupy, _), (X, y) = card(error=error), regression(rng)
    for _ in range(2):
        assert_close(fit_on(cupy, X, y, cov="HC1"), fit_on(np, X, y, cov="HC1"))
    assert len(cupy.asked) == len(caplog.records) == 1


def test_other_errors_of_the_driver_are_raised(card, rng):
    cupy, ops = card(error=CUDADriverError(700))
    with pytest.raises(CUDADriverError):
        fit_on(cupy, *regression(rng))
    assert ops.kernel(Gram, cupy.ones((2, 1)), cupy.ones((2, 1)), np.float64)


SQUARE, IDS = np.array([[2.0, 1], [1, 3]]), np.array([1, 1])
PRIMITIVES = {
    "segments.add_at": (SQUARE, IDS, SQUARE),
    "segments.max_at": (IDS, IDS, 2 * IDS),
    "segments.gather_and_sum": (IDS, IDS, SQUARE[0], SQUARE, 2),
    "columns.row_flaws": (SQUARE,),
    "columns.centre": (SQUARE, SQUARE[0], SQUARE[1]),
    "columns.total": (SQUARE,),
    "linalg.factor": (SQUARE,),
    "linalg.inverse_cholesky": (SQUARE,),
    "linalg.invert_triangle": (np.triu(SQUARE),),
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_any_kernel_may_be_the_first_to_fail(card, name):
    cupy, ops = card()
    found = operator.attrgetter(name)(ops)(*(cupy.asarray(a) if np.ndim(a) else a for a in PRIMITIVES[name]))
    expected = operator.attrgetter(name)(NUMPY)(*copy.deepcopy(PRIMITIVES[name]))
    for pair in zip(found, expected, strict=True):
        assert_close(*(host(part).astype(float) for part in pair))
    assert len(cupy.asked) == 1


@pytest.mark.parametrize("capability", ["75", "86", "89", "120", "80", "90"])
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_float32_work_avoids_float64_kernels_where_they_are_slow(card, rng, capability, precision):
    (cupy, _), (X, y) = card(capability), regression(rng)
    found = fit_on(
        cupy, X.astype("float32"), y.astype("float32"), cov="HC1", precision=precision, missing="drop"
    )
    assert_close(found, fit_on(np, X, y, cov="HC1"), 1e-4)
    in_float64 = set(cupy.asked) - {"anyols_subtract"}
    assert bool(in_float64) == (precision == "auto" or capability in ("80", "90"))


def test_an_old_cupy_is_told_to_upgrade(card):
    with pytest.raises(ImportError, match=r"CuPy 13 or later, but 12\.3\.0.*pip install"):
        card(version="12.3.0")


@pytest.mark.parametrize(
    ("kind", "compiles", "in_float64", "in_float32"),
    [
        ({}, True, True, True),
        ({"capability": "75"}, True, True, False),
        ({}, False, False, False),
        ({"version": "13.6.0"}, True, False, False),
        ({"is_hip": True}, True, False, False),
    ],
)
def test_jax_asks_the_card_too(card, monkeypatch, kind, compiles, in_float64, in_float32):
    jax = pytest.importorskip("jax")
    from anyols._backends.jax import cuda

    cupy, _ = card(**kind)
    if compiles:
        cupy.RawKernel = mock.Mock()
    monkeypatch.setattr(jax, "local_devices", lambda backend: [mock.Mock(local_hardware_id=0)])
    monkeypatch.setattr(cuda, "_capability", cuda._capability.__wrapped__)
    assert (cuda.available(np.dtype("float64")), cuda.available(np.dtype("float32"))) == (
        in_float64,
        in_float32,
    )

"""The choice between kernels and library calls, on a stand-in for CuPy that computes with NumPy."""

import contextlib
import copy
import importlib
import sys
import types
from unittest import mock

import numpy as np
import pytest
from oracles import assert_close, regression

import anyols
from anyols._backends import dispatch
from anyols._backends.numpy.backend import NUMPY
from anyols._backends.portable import Backend

PACKAGE = "anyols._backends.cupy"


class CompileException(Exception):
    pass


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        self.status = status


def stand_in(version, capability, is_hip, error):
    """A CuPy that notes which kernels are asked for. All but the subtraction fail with `error`."""

    def kernel(name):
        def run(*arguments):
            cupy.asked.append(name)
            if name != "anyols_subtract":
                raise error
            return arguments[0].astype(arguments[1].dtype) - arguments[1]

        return mock.Mock(side_effect=run, compile=run)

    class Device(contextlib.AbstractContextManager):
        id, compute_capability, attributes = 0, capability, types.MappingProxyType({"MultiProcessorCount": 1})

        def __init__(self, index):
            pass

        def __exit__(self, *_):
            pass

    cupy = types.SimpleNamespace(**vars(np) | {"__version__": version, "asked": []})
    cupy.ndarray = type("ndarray", (np.ndarray,), {})
    cupy.ElementwiseKernel = lambda *arguments: kernel(arguments[-1])
    cupy.RawKernel = lambda source, name, options: kernel(name)
    cupy.cuda = mock.Mock(Device=Device, runtime=mock.Mock(is_hip=is_hip, getDevice=lambda: 0))
    cupy.cuda.compiler.CompileException, cupy.cuda.driver.CUDADriverError = CompileException, CUDADriverError
    return cupy


@pytest.fixture
def card(monkeypatch):
    """A function that gives a stand-in for CuPy, and its backend."""

    def install(capability="90", version="14.2.0", is_hip=False, error=CompileException):
        cupy = stand_in(version, capability, is_hip, error)

        def solve_triangular(a, b):
            assert a.ndim == 2 or version >= "14"
            return np.linalg.solve(a, b)

        sys.modules["cupy"] = sys.modules["array_api_compat.cupy"] = cupy
        sys.modules["cupyx"] = sys.modules["cupyx.scipy.linalg"] = mock.Mock(
            solve_triangular=solve_triangular
        )
        monkeypatch.setitem(vars(sys.modules["array_api_compat"]), "cupy", cupy)

        class OnHost(importlib.import_module(f"{PACKAGE}.backend").CuPyBackend):
            scope, device, to_host = Backend.scope, Backend.device, staticmethod(np.asarray)
            may_hold, run = Backend.may_hold, Backend.run

        return cupy, OnHost(np, np.asarray)

    def modules():
        return [name for name in sys.modules if name.startswith((PACKAGE, "cupy", "array_api_compat.cupy"))]

    monkeypatch.setenv("ANYOLS_CUDA_KERNELS", "1")
    monkeypatch.setitem(vars(anyols._backends), "cupy", None)
    real = {name: sys.modules.pop(name) for name in modules()}
    yield install
    for name in modules():
        del sys.modules[name]
    sys.modules.update(real)


def fit_on(ops, *arguments, **options):
    """The coefficients and their errors."""
    with mock.patch.dict(dispatch._by_type, {np.ndarray: ops}):
        fit = anyols.ols(*arguments, **options)
        return fit.coef, fit.stderr


@pytest.mark.parametrize(
    "kind", [{"is_hip": True}, {"capability": "52"}, {"capability": "61"}, {"version": "13.6.0"}], ids=str
)
def test_other_cards_use_library_calls(card, rng, kind):
    (cupy, ops), (X, y) = card(**kind), regression(rng)
    options = {"cov": anyols.Cluster(np.arange(len(y)) % 9), "weights": rng.random(len(y)), "missing": "drop"}
    assert_close(fit_on(ops, X, y, **options), fit_on(NUMPY, X, y, **options))
    upper = np.triu(1 + rng.random((2, 3, 3)))
    assert_close(ops.invert_triangle(upper), np.linalg.inv(upper))
    assert cupy.asked == []


@pytest.mark.parametrize("error", [CompileException(), CUDADriverError(222)], ids=["compiler", "driver"])
def test_a_kernel_that_fails_is_tried_once(card, rng, caplog, error):
    (cupy, ops), (X, y) = card(error=error), regression(rng)
    for _ in range(2):
        assert_close(fit_on(ops, X, y, cov="HC1"), fit_on(NUMPY, X, y, cov="HC1"))
    assert len(cupy.asked) == len(caplog.records) == 1


def test_other_errors_of_the_driver_are_raised(card, rng):
    _, ops = card(error=CUDADriverError(700))
    with pytest.raises(CUDADriverError):
        fit_on(ops, *regression(rng))
    assert ops.has_kernels(None, None)


SQUARE, IDS = np.array([[2.0, 1], [1, 3]]), np.array([1, 1])
PRIMITIVES = {
    "add_at": (SQUARE, IDS, SQUARE),
    "max_at": (IDS, IDS, 2 * IDS),
    "gather_and_sum": (IDS, IDS, SQUARE[0], SQUARE, 2),
    "row_flaws": (SQUARE,),
    "centre": (SQUARE, SQUARE[0], SQUARE[1]),
    "total": (SQUARE,),
    "factor": (SQUARE,),
    "inverse_cholesky": (SQUARE,),
    "invert_triangle": (np.triu(SQUARE),),
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_any_kernel_may_be_the_first_to_fail(card, name):
    cupy, ops = card()
    found, expected = (getattr(each, name)(*copy.deepcopy(PRIMITIVES[name])) for each in (ops, NUMPY))
    for pair in zip(found, expected, strict=True):
        assert_close(*(np.asarray(part, float) for part in pair))
    assert len(cupy.asked) == 1


@pytest.mark.parametrize("capability", ["75", "86", "89", "120", "80", "90"])
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_float32_work_avoids_float64_kernels_where_they_are_slow(card, rng, capability, precision):
    (cupy, ops), (X, y) = card(capability), regression(rng)
    found = fit_on(
        ops, X.astype("float32"), y.astype("float32"), cov="HC1", precision=precision, missing="drop"
    )
    assert_close(found, fit_on(NUMPY, X, y, cov="HC1"), 1e-4)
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
    from anyols._backends.cuda import xla

    cupy, _ = card(**kind)
    if compiles:
        cupy.RawKernel = mock.Mock()
    monkeypatch.setattr(jax, "local_devices", lambda backend: [mock.Mock(local_hardware_id=0)])
    monkeypatch.setattr(xla, "_capability", xla._capability.__wrapped__)
    assert (xla.available(np.dtype("float64")), xla.available(np.dtype("float32"))) == (
        in_float64,
        in_float32,
    )

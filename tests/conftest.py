import collections
import contextlib
import importlib.metadata
import os

import numpy as np
import pytest
from cupy_double import compiler
from libraries import DOUBLE, SINGLE, available, numba_kernels, obstacle, open_library

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave room on a GPU for CuPy
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# Compilation is most of the suite's time.
XLA_FLAGS = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):  # later versions abort on this flag
    XLA_FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)

MOST_CASES = {"jax": 1, "numpy-numba": 4, "strict": 4, "cupy-double": 4}
TOO_LARGE_TO_EMULATE = {
    "test_float32_on_request",
    "test_hundreds_of_columns",
    "test_large_dummy_trap",
    "test_many_rows_are_thinned_and_keep_their_extremes",
}
collect_ignore = ["backends/test_torch.py"] if obstacle("torch") else []


@pytest.fixture(params=available(*DOUBLE))
def lib(request):
    """A function that puts an array in each library that has float64."""
    with open_library(request.param) as library:
        yield library


@pytest.fixture(params=available(*SINGLE))
def lib32(request):
    """The same, for the libraries that have only float32."""
    with open_library(request.param) as library:
        yield library


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture(autouse=True)
def numba_option(request):
    choice = request.config.getoption("numba")
    with numba_kernels(at_any_size=choice == "always") if choice else contextlib.nullcontext():
        yield


def pytest_addoption(parser):
    parser.addoption("--numba", choices=["always", "never"], help="whatever the size of the input")
    parser.addoption("--thorough", action="store_true", help="run every case on the slow libraries too")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(library): left out where the library cannot be used")
    if hasattr(config, "cache"):
        compiler.folder = config.cache.mkdir("kernels")


def pytest_collection_modifyitems(config, items):
    left_out = {item for item in items for mark in item.iter_markers("needs") if obstacle(*mark.args)}
    if not config.getoption("thorough"):
        left_out |= spare_cases(items)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def spare_cases(items):
    """JAX compiles each case for seconds, array-api-strict checks each operation, and the double emulates.
    Numba's kernels also have tests of their own.

    They run every test, but on a few of its cases, chosen evenly.
    """
    cases, spare = collections.defaultdict(list), set()
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        library = parameters.get("lib") or parameters.get("lib32")
        if library == "cupy-double" and item.originalname in TOO_LARGE_TO_EMULATE:
            spare.add(item)
        elif library and library.removesuffix("-float32") in MOST_CASES:
            cases[item.function, library].append(item)
    for (_, library), own in cases.items():
        count = min(MOST_CASES[library.removesuffix("-float32")], 1 + len(own) // 4)
        spare |= set(own) - {own[(2 * i + 1) * len(own) // (2 * count)] for i in range(count)}
    return spare

import collections
import importlib.metadata
import os

import numpy as np
import pytest
from libraries import DOUBLE, SINGLE, open_library

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave room on a GPU for CuPy
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# Compilation is most of the suite's time.
XLA_FLAGS = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):  # later versions abort on this flag
    XLA_FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)

MOST_CASES = {"jax": 1, "strict": 4}


@pytest.fixture(params=DOUBLE)
def lib(request):
    """A function that puts an array in each library that has float64."""
    with open_library(request.param) as library:
        yield library


@pytest.fixture(params=SINGLE)
def lib32(request):
    """The same, for the libraries that have only float32."""
    with open_library(request.param) as library:
        yield library


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run every case on the slow libraries too")


def pytest_collection_modifyitems(config, items):
    """JAX compiles each case for seconds, and array-api-strict checks each operation.

    They run every test, but on a few of its cases, chosen evenly.
    """
    cases = collections.defaultdict(list)
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        library = parameters.get("lib") or parameters.get("lib32")
        if library and library.partition("-")[0] in MOST_CASES and not config.getoption("thorough"):
            cases[item.function, library].append(item)
    spare = set()
    for (_, library), own in cases.items():
        count = min(MOST_CASES[library.partition("-")[0]], 1 + len(own) // 4)
        spare |= set(own) - {own[(2 * i + 1) * len(own) // (2 * count)] for i in range(count)}
    config.hook.pytest_deselected(items=list(spare))
    items[:] = [item for item in items if item not in spare]

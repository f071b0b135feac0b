import importlib.metadata
import os

import numpy as np
import pytest
from libraries import DOUBLE, SINGLE, open_library

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave room on a GPU for CuPy
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
if importlib.metadata.version("jaxlib").startswith("0.10."):
    # Compilation is most of the suite's time, and these cut it fourfold. An unknown flag is fatal to XLA.
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    )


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

import numpy as np
import pytest
from cupy_double import compiler
from libraries import available

from anyols._kernels.cuda import launch


def kernel_on_cpu(source, name):
    def run(grid, block, arguments):
        words = [a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments]
        compiler.run_grid(source, name, grid[0], block[0], words)

    return run


@pytest.fixture
def emulator():
    if compiler.obstacle():
        pytest.skip(compiler.obstacle())
    return launch.Device(np, kernel_on_cpu, processors=1)


@pytest.fixture(params=["emulator"] + ["gpu"] * len(available("cupy")))
def device(request):
    if request.param == "emulator":
        return request.getfixturevalue("emulator")
    from anyols._backends.cupy.support import current_device

    return current_device()

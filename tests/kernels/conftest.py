import ctypes
import functools
import pathlib
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from libraries import require_cupy

from anyols._backends.cuda import launch

HEADER = pathlib.Path(__file__).with_name("cuda_on_cpu.h")


@functools.cache
def kernel_on_cpu(source, name):
    entry = f'extern "C" void run(unsigned b, unsigned t, long long* a) {{ run_grid({name}, b, t, a); }}'
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/kernel.so"
        command = [
            "g++",
            "-std=c++17",
            "-w",
            "-shared",
            "-fPIC",
            "-include",
            HEADER,
            "-xc++",
            "-",
            "-o",
            path,
        ]
        subprocess.run(command, input=source + entry, text=True, check=True)
        library = ctypes.CDLL(path)

    def run(grid, block, arguments):
        words = np.array([a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments], np.int64)
        library.run(int(grid[0]), int(block[0]), ctypes.c_void_p(words.ctypes.data))

    return run


@pytest.fixture
def emulator():
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("running the kernels on the CPU needs Linux and g++")
    return launch.Device(np, kernel_on_cpu, processors=1)


@pytest.fixture(params=["emulator", "gpu"])
def device(request):
    if request.param == "emulator":
        return request.getfixturevalue("emulator")
    require_cupy()
    from anyols._backends.cupy.backend import current_device

    return current_device()

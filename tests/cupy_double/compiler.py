"""Compile CUDA source for the emulator with g++, and keep the result on disk."""

import ctypes
import functools
import hashlib
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile

import numpy as np

from cupy_double import counts

EMULATOR = pathlib.Path(__file__).parents[1] / "kernels" / "cuda_on_cpu.h"
READS = pathlib.Path(__file__).with_name("reads.h")
COMMAND = "g++ -std=c++17 -w -pipe -shared -fPIC -O1 -fno-strict-aliasing -ffp-contract=off -fno-exceptions"
TRACING = "-fsanitize=kernel-address --param asan-instrument-writes=0"

folder = None
"""Where compiled kernels are kept between runs, if anywhere."""


def obstacle():
    """Why kernels cannot run here, or None."""
    if sys.platform != "linux" or not shutil.which("g++"):
        return "running the kernels on the CPU needs Linux and g++"
    return None


@functools.cache
def load(source, traced):
    """A failure is not CuPy's CompileException, which a caller might catch and so hide."""
    text = "\n".join([READS.read_text() * traced, EMULATOR.read_text(), source])
    command = f"{COMMAND} {TRACING * traced} -xc++ - -nodefaultlibs -lm -lc -lgcc"
    name = hashlib.sha256((command + text).encode()).hexdigest()[:32] + ".so"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = pathlib.Path(folder or scratch, name)
        if not path.exists():
            # Renamed when whole, since another process may be looking for the same kernel.
            subprocess.run([*command.split(), "-o", f"{scratch}/new.so"], input=text, text=True, check=True)
            os.replace(f"{scratch}/new.so", path)
        # PyDLL holds the interpreter's lock, which guards the emulator's static state.
        return ctypes.PyDLL(str(path))


def run(source, words):
    """Call the function `run` of `source` with an array of words, and count what it reads."""
    words = np.array(words, np.int64)
    library = load(source, counts.watching())
    with counts.tracing(library):
        library.run(ctypes.c_void_p(words.ctypes.data))


def run_grid(source, name, blocks, threads, words):
    entry = f'extern "C" void run(long long* w) {{ run_grid<{name}>(w[0], w[1], w + 2); }}'
    run(source + entry, [blocks, threads, *words])

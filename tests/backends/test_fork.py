"""A fork while another thread is in the middle of things. Each runs in a process that has no JAX threads."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")

PRELUDE = """
import os, signal, sys, threading, time, traceback
import numpy as np, anyols

X = np.random.default_rng(0).normal(size=(300_000, 4))
y = X.sum(axis=1) + np.arange(len(X)) % 2
paused, resume = threading.Event(), threading.Event()

def pause():
    paused.set()
    resume.wait()

def in_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def fork_during(work, check):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    assert paused.wait(60)
    in_child(check)
    resume.set()
    thread.join()
"""

MID_FIT = """
import threadpoolctl
from anyols._forks import lock_for
from anyols._backends.numpy.threads import at_most, parallel_map

def limits():
    return [library["num_threads"] for library in threadpoolctl.threadpool_info()]

total, path = anyols.Accumulator().update(X, y), sys.argv[1]
before, (signals, go_on) = limits(), os.pipe()

def work():
    with at_most(1), lock_for(id(total)):
        os.fsync = lambda _: (paused.set(), os.read(signals, 1))
        total.save(path)

def check():
    assert limits() == before
    with parallel_map(8) as apply:
        assert (apply is map) == (min(before) == 1)
    os.fsync = lambda _: None
    total.update(X, y).save(path)
    assert anyols.Accumulator.load(path).chunks == 2
    assert limits() == before
    os.write(go_on, b".")
    assert anyols.ols_chunks([(X, y)]).nobs == len(y)

fork_during(work, check)
assert anyols.Accumulator.load(path).chunks == 1
assert anyols.ols_chunks([(X, y)]).nobs == len(y)
"""

MID_WIDE_FIT = """
wide = X.reshape(-1, 150)[:1500]

def work():
    while not resume.is_set():
        anyols.ols(wide, y[:1500])
        paused.set()

for _ in range(2):
    paused.clear(), resume.clear()
    fork_during(work, lambda: anyols.ols(wide, y[:1500]))
"""

MID_FORMULA = """
data = {"x": X[:50, 0], "y": y[:50], "g": np.arange(50) % 3}

def slowly(x):
    if not paused.is_set():
        paused.set()
        time.sleep(0.2)
    return x

fork_during(lambda: anyols.lm("y ~ slowly(x) | g", data), lambda: anyols.lm("y ~ slowly(x) | g", data))
"""

MID_IMPORT = """
class Witness:
    def find_spec(name, path, target=None):
        if name == "scipy.special":
            paused.set()

sys.meta_path.insert(0, Witness)
fork_during(lambda: anyols.ols(X[:9, 1:], y[:9]), lambda: anyols.ols(X[:9, 1:], y[:9]).pvalues)
"""


BEFORE_COMPILING = """
from anyols import _forks
from anyols._kernels.numba.launch import Reader

_forks._LONGEST_WAIT, run = 600, Reader.run  # so that a stall outlasts the test

def run_once_a_fork_waits(*arguments):
    paused.set()
    time.sleep(0.3)
    run(*arguments)

Reader.run = run_once_a_fork_waits
wide = np.random.default_rng(0).normal(size=(8000, 510))
fork_during(lambda: anyols.ols(wide, y[:8000]), lambda: anyols.ols(X, y))
"""


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("BEFORE_COMPILING", marks=pytest.mark.needs("numpy-numba")),
        "MID_FIT",
        "MID_WIDE_FIT",
        "MID_FORMULA",
        "MID_IMPORT",
    ],
)
def test_neither_process_hangs(case, tmp_path):
    subprocess.run(
        [sys.executable, "-c", PRELUDE + globals()[case], tmp_path / "job"], check=True, timeout=120
    )

"""When Numba is loaded, what happens without it or its cache, and that its kernels repeat to the bit."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from libraries import available, host, numba_kernels, open_library
from numpy.testing import assert_allclose, assert_array_equal

import anyols
from anyols._backends.numpy.threads import _map_ahead

pytestmark = pytest.mark.needs("numpy-numba")

PRELUDE = """
import sys
import numpy as np, anyols

X = np.random.default_rng(0).normal(size=(200_000, 4))
y = X.sum(axis=1) + np.arange(len(X)) % 2

def fit_large():
    assert np.allclose(anyols.ols(X, y).coef, [0.5, 1, 1, 1, 1], atol=0.01)
"""


def run(code, **environment):
    subprocess.run(
        [sys.executable, "-c", PRELUDE + code], check=True, env=os.environ | environment, timeout=200
    )


def test_only_large_fits_load_numba():
    run("""
A, b, ids = X[:2000], y[:2000], np.arange(2000) % 40
for options in [{}, {"cov": "HC3"}, {"cov": anyols.Cluster(ids)}, {"by": ids}, {"absorb": [ids, ids // 3]}]:
    anyols.ols(A, b, **options).stderr
anyols.ols(A.reshape(100, 20, 4), b.reshape(100, 20)).predict(A)
anyols.rolling_ols(A[:1000], b[:1000], 100, cov="HC1").stderr
assert "numba" not in sys.modules and "llvmlite" not in sys.modules
fit_large()
assert "anyols._kernels.numba.passes" in sys.modules
""")


@pytest.mark.parametrize(
    ("code", "environment"), [("sys.modules['numba'] = None\n", {}), ("", {"NUMBA_DISABLE_JIT": "1"})]
)
def test_without_numba(code, environment):
    run(code + "fit_large()\nassert 'anyols._kernels.numba.passes' not in sys.modules", **environment)


def test_a_cache_that_is_damaged_or_cannot_be_written(tmp_path):
    sort = """
from anyols._kernels.numba.labels import by_label
assert by_label(np.array([1, 0, 1]), 2)[0].tolist() == [1, 0, 2]
"""
    run(sort, NUMBA_CACHE_DIR=str(tmp_path))
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:40])
    run(sort, NUMBA_CACHE_DIR=str(tmp_path))
    refuse = """
import tempfile
def read_only(*_, **__):
    raise PermissionError
tempfile.TemporaryFile = read_only  # with which Numba tries each folder
"""
    run(refuse + sort)


def test_no_width_is_compiled_for(rng):
    from anyols._kernels.numba import compiler

    X, y, counts = rng.normal(size=(100_000, 20)), rng.normal(size=100_000), set()
    for p in range(1, 21):
        anyols.ols(X[:, :p], y, cov="HC1")
        counts.add(len(compiler._compiled))
    assert len(counts) == 1


def many_fits(lib, X, y, ids):
    X, y, few = lib(X), lib(y), ids % 70
    fits = [
        *(anyols.ols(X, y, cov=cov) for cov in ("HC3", anyols.Cluster(ids), anyols.NeweyWest(5))),
        anyols.ols(X, y, by=few),
        anyols.ols(X, y, absorb=[ids // 9, few], drop_singletons=False),
        anyols.ols(X.reshape(-1, 50, 6), y.reshape(-1, 50)),
        anyols.rolling_ols(X[:60_000], y[:60_000], 500),
    ]
    assert all(type(fit.coef) is type(X) for fit in fits)
    return [host(values) for fit in fits for values in (fit.coef, fit.stderr)]


@pytest.fixture
def large(rng):
    X = rng.normal(size=(300_000, 6))
    return X, X.sum(axis=1) + rng.normal(size=len(X)), rng.integers(0, 50_000, len(X))


def test_results_repeat_to_the_bit_on_any_number_of_threads(large):
    with threadpoolctl.threadpool_limits(1):
        expected = many_fits(np.asarray, *large)
    with threadpoolctl.threadpool_limits(5):
        found = [many_fits(np.asarray, *large)]
    with ThreadPoolExecutor(2) as pool:
        found += pool.map(lambda _: many_fits(np.asarray, *large), range(2))
    for results in found:
        for a, b in zip(results, expected, strict=True):
            assert_array_equal(a, b)


@pytest.mark.parametrize("name", available("numpy", "torch", "jax"))
def test_host_arrays_of_each_library_use_the_kernels(large, name, monkeypatch):
    from anyols._kernels.numba import passes

    with numba_kernels(at_any_size=False):
        expected = many_fits(np.asarray, *large)
    kinds, run_pass = set(), passes.run
    monkeypatch.setattr(
        passes, "run", lambda ops, job, block: kinds.add(job.kind) or run_pass(ops, job, block)
    )
    with open_library(name) as lib:
        for a, b in zip(many_fits(lib, *large), expected, strict=True):
            assert_allclose(a, b, rtol=1e-9, atol=1e-12)
    wanted = "Gram CentredGram AdjustedScoreGram ScoreSums BartlettSum ColumnSums WindowGram"
    assert {kind.__name__ for kind in kinds} >= set(wanted.split())


@pytest.mark.needs("torch")
def test_kernels_keep_to_torchs_threads_and_leave_it_its_derivatives(large, monkeypatch):
    import torch

    from anyols._kernels.numba.launch import Reader

    threads, run_task, before = set(), Reader.run, torch.get_num_threads()
    monkeypatch.setattr(Reader, "run", lambda *given: threads.add(threading.get_ident()) or run_task(*given))
    X, y = (torch.tensor(a, requires_grad=True) for a in large[:2])
    torch.set_num_threads(1)
    try:
        fit = anyols.ols(X, y, cov="HC1")
    finally:
        torch.set_num_threads(before)
    assert threads == {threading.get_ident()}
    (found,) = torch.autograd.grad(fit.stderr.sum(), y)
    assert_allclose(
        torch.func.grad(lambda y: anyols.ols(X.detach(), y, cov="HC1").stderr.sum())(y.detach()), found
    )


@pytest.mark.needs("torch")
@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "bool"])
def test_torch_tensors_are_left_as_they_were(large, dtype):
    import torch

    X, y = torch.tensor(large[0]).relu().to(getattr(torch, dtype)), torch.tensor(large[1])
    negated = torch.complex(y, y).conj().imag  # a view with a flag for its sign
    assert_allclose(anyols.ols(X, negated).coef, -anyols.ols(X.double().clone().numpy(), large[1]).coef)
    assert X.resize_(len(X) + 1, 6).shape == (len(y) + 1, 6)


@pytest.mark.parametrize("split", ["none", "batch", "by"])
def test_infinities_that_spoil_the_shift_are_not_dropped_as_missing(large, split):
    X, y, ids = large
    X[::2, 0], X[1::2, 0], by = np.inf, -np.inf, ids % 9 if split == "by" else None
    X, y = (X.reshape(100, -1, 6), y.reshape(100, -1)) if split == "batch" else (X, y)
    with pytest.raises(ValueError, match="X has an infinite value"):
        anyols.ols(X, y, by=by, missing="drop")


def test_an_interrupt_waits_for_the_task_that_it_was_waiting_for(monkeypatch):
    started, finished, wait = threading.Event(), [], Future.exception

    def interrupted(future):
        started.wait()
        monkeypatch.setattr(Future, "exception", wait)
        raise KeyboardInterrupt

    def task(number):
        if number == 0:
            started.set()
            time.sleep(0.2)
        finished.append(number)

    monkeypatch.setattr(Future, "exception", interrupted)
    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(KeyboardInterrupt):
            list(_map_ahead(pool, 2, task, range(2)))
        assert 0 in finished


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="this system has no alarm")
def test_an_interrupt_stops_a_fit_between_tasks():
    # These rows take no memory, and would take hours.
    run("""
import signal
fit_large()
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.5)
try:
    anyols.ols(np.broadcast_to(X[:1], (10**11, 4)), np.broadcast_to(y[:1], 10**11))
except KeyboardInterrupt:
    fit_large()
else:
    sys.exit(1)
""")

import os
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from oracles import regression

import anyols
from anyols._backends.numpy import blas, threads
from anyols._backends.numpy.threads import at_most, parallel_map


def blas_threads():
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]


def test_concurrent_fits_agree_and_restore_the_limit(rng):
    X, y = regression(rng, 400_000, 8)
    expected = anyols.ols(X, y).coef
    before = blas_threads()
    with ThreadPoolExecutor(4) as pool:
        for coef in pool.map(lambda _: anyols.ols(X, y).coef, range(12)):
            np.testing.assert_array_equal(coef, expected)
    assert blas_threads() == before


def test_keeps_to_the_users_limit():
    with threadpoolctl.threadpool_limits(1), parallel_map(8) as apply:
        assert set(apply(lambda _: threading.get_ident(), range(20))) == {threading.get_ident()}


def test_any_thread_lowers_and_restores_the_limit():
    before, block = blas_threads(), at_most(1)

    def while_lowered():
        with at_most(1):
            return blas_threads()

    with ThreadPoolExecutor(1) as other:
        assert other.submit(while_lowered).result() == while_lowered() == [1] * len(before)
        assert other.submit(while_lowered).result() == [1] * len(before)
        with at_most(1):
            other.submit(block.__enter__).result()
        other.submit(block.__exit__, None, None, None).result()
        assert blas_threads() == before


def test_no_pool_competes_with_blas_threads_that_stay_on():
    def threads_at_work():
        with parallel_map(8) as apply:
            return (1 if apply is map else 2) * max(blas_threads(), default=1)

    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(1) as other:
        other.submit(threadpoolctl.threadpool_limits, 2).result()  # where limits are per thread
        assert other.submit(threads_at_work).result() == 2


def test_workers_have_one_blas_thread():
    with threadpoolctl.threadpool_limits(2), parallel_map(8) as apply:
        assert set(apply(lambda _: max(blas_threads(), default=1), range(8))) == {1}


class StandIn:
    """A library as threadpoolctl controls it, with a limit of four for the process or for each thread."""

    threading_layer = "openmp"

    def __init__(self, user_api, internal_api, per_thread):
        self.user_api, self.internal_api = user_api, internal_api
        self.state = threading.local() if per_thread else types.SimpleNamespace()

    @property
    def num_threads(self):
        return getattr(self.state, "limit", 0) or 4

    def set_num_threads(self, limit):
        replaced, self.state.limit = getattr(self.state, "limit", 0), limit
        return replaced


@pytest.fixture
def load(monkeypatch):
    """A function that makes its arguments the only libraries that threadpoolctl finds."""

    def only(*libraries):
        def select(user_api):
            return types.SimpleNamespace(lib_controllers=[a for a in libraries if a.user_api == user_api])

        monkeypatch.setattr(blas, "_controller", lambda: types.SimpleNamespace(select=select))
        monkeypatch.setattr(threads, "_idle", {})
        blas.libraries.cache_clear()

    yield only
    blas.libraries.cache_clear()


def threads_in_pool():
    with parallel_map(64) as apply:
        return 1 if apply is map else apply.args[0]._max_workers


@pytest.mark.parametrize("per_thread", [True, False])
def test_openmp_builds_use_the_callers_threads_in_all_and_restore_them(load, per_thread):
    both = StandIn("blas", "openblas", per_thread), StandIn("openmp", "openmp", per_thread=True)
    load(*both)

    def limits(_=None):
        return tuple(library.num_threads for library in both)

    both[0].set_num_threads(3)
    assert threads_in_pool() == 3
    with parallel_map(8) as apply:
        assert set(apply(limits, range(8))) == {(1, 1)}
    with ThreadPoolExecutor(1) as other:
        block, theirs = at_most(1), other.submit(limits).result()
        with at_most(1):  # the first in is the first out
            other.submit(block.__enter__).result()
        assert other.submit(limits).result() == (1, 1)
        other.submit(block.__exit__, None, None, None).result()
        assert (limits(), other.submit(limits).result()) == ((3, 4), theirs)


def test_a_thread_follows_the_limit_of_the_process_again_on_mkl(load):
    mkl = StandIn("blas", "mkl", per_thread=True)
    mkl.check_symbols = ["MKL_Set_Num_Threads_Local"]
    load(mkl)
    assert (threads_in_pool(), mkl.state.limit) == (4, 0)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, 8),
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"OMP_NUM_THREADS": "4", "VECLIB_MAXIMUM_THREADS": " 2"}, 2),
        ({"OMP_NUM_THREADS": "0", "MKL_NUM_THREADS": "", "OPENBLAS_NUM_THREADS": "many"}, 8),
    ],
)
def test_the_environment_sets_the_limit_where_no_blas_is_found(load, monkeypatch, environment, expected):
    load()
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    assert threads_in_pool() == expected

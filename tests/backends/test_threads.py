import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl
from oracles import regression

import anyols
from anyols._backends.numpy.threads import parallel_map, serial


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
    before, block = blas_threads(), serial()

    def while_lowered():
        with serial():
            return blas_threads()

    with ThreadPoolExecutor(1) as other:
        assert other.submit(while_lowered).result() == while_lowered() == [1] * len(before)
        assert other.submit(while_lowered).result() == [1] * len(before)
        with serial():
            other.submit(block.__enter__).result()
        other.submit(block.__exit__, None, None, None).result()
        assert blas_threads() == before


def test_no_pool_competes_with_blas_threads_that_stay_on():
    def threads_at_work():
        with parallel_map(8) as apply:
            return (1 if apply is map else 2) * max(blas_threads(), default=1)

    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(1) as other:
        assert other.submit(threads_at_work).result() == 2

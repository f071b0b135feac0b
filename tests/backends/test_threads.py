import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl
from oracles import regression

import anyols
from anyols._backends.numpy.threads import parallel_map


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

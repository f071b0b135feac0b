import itertools

import mpmath
import numpy as np
import pytest
import scipy.stats
from oracles import assert_close

from anyols._backends import backend_of


def log_tail(lib, f, df1, df2):
    arguments = [lib(np.asarray(a, float)) for a in (np.log(f), df1, df2)]
    ops = backend_of(arguments[0])
    with ops.scope(arguments[0]):
        return ops.tails.log_f_tail(*arguments)


def exact(f, df1, df2):
    x = mpmath.mpf(df2) / (df2 + df1 * mpmath.mpf(f))
    return float(mpmath.log(mpmath.betainc(df2 / 2, df1 / 2, 0, x, regularized=True)))


def test_f_tail_against_mpmath(lib):
    grid = list(itertools.product([1e-9, 0.3, 1, 1.1, 4, 300, 1e30], [1, 2, 7, 400], [1, 3, 30, 1000]))
    assert_close(log_tail(lib, *np.transpose(grid)), [exact(*point) for point in grid], 1e-13, atol=1e-12)


def test_huge_degrees_of_freedom_in_float32(lib32):
    t, df = np.array([2, 2, 0.1, 30, 5]), np.array([1e8, np.inf, 1e12, 1e8, 4])
    assert_close(log_tail(lib32, t**2, np.ones(5), df), np.log(2 * scipy.stats.t.sf(t, df)), 1e-5)


def test_finite_where_the_tail_underflows(lib):
    assert_close(log_tail(lib, [1e4], [1], [np.inf]), [np.log(2) + scipy.stats.norm.logsf(100)])


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 1 - 2.0**-30])
def test_t_critical(lib, level):
    df = np.array([1, 2, 5, 40, 1e4, 1e9, np.inf])
    ops = backend_of(lib(df))
    with ops.scope(lib(df)):
        assert_close(ops.tails.t_critical(level, lib(df)), scipy.stats.t.isf((1 - level) / 2, df))

"""Tail areas by SciPy, where that is accurate."""

import numpy as np
import scipy
from scipy import special

from anyols._array import Array, Tails

_OLD_SCIPY = scipy.__version__.startswith("1.16.")


class SciPyTails(Tails):
    def t_critical(self, level: float, df: Array) -> Array:
        t = -special.stdtrit(df, (1 - level) / 2)
        if _OLD_SCIPY:  # its search stops at about eleven digits. t² / (df + t²) has a beta distribution.
            half = np.asarray(df, float) / 2
            odds = special.betaincinv(0.5, half, level) / special.betainccinv(half, 0.5, level)
            t = np.where(np.isinf(df), -special.ndtri((1 - level) / 2), np.sqrt(2 * half * odds))
        return t.astype(df.dtype)

    def log_f_tail(self, log_f: Array, df1: Array, df2: Array) -> Array:
        dtype = log_f.dtype
        log_f, df1, df2 = np.broadcast_arrays(np.asarray(log_f, float), df1, df2)
        tail = np.asarray(np.log(_f_tail(df1, df2, np.exp(log_f))))
        # SciPy is faster, but it underflows, and does not take an infinite df2.
        hard = ((tail < -600) | np.isinf(df2)) & ~np.isnan(log_f)
        if hard.any():
            tail[hard] = super().log_f_tail(*(np.asarray(a[hard], float) for a in (log_f, df1, df2)))
        return tail.astype(dtype, copy=False)


def _f_tail(df1: Array, df2: Array, f: Array) -> Array:
    tail = np.asarray(special.fdtrc(df1, df2, f))
    if _OLD_SCIPY:  # it forms 1 / (1 + ratio), in which a small ratio loses its digits
        ratio = df1 * f / df2
        near = (ratio < 1e-3) & ~np.isnan(tail)
        tail[near] = special.betaincc(df1[near] / 2, df2[near] / 2, ratio[near] / (1 + ratio[near]))
    return tail

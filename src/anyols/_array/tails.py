"""Tail areas of F and t in elementary functions, accurate in float32 and at any degrees of freedom.

With a and b half the degrees of freedom, z = log F has a log-concave density whose mode is 0. Its tail is
integrated by a fixed double-exponential rule, in logs, so nothing iterates and nothing underflows.
"""

import math
import statistics
from typing import Any

import numpy as np

from anyols._array.arrays import Array, Arrays, Part
from anyols._array.flow import Flow

_STEP = 1 / 16
_T = np.arange(-55, 70) * _STEP
_NODES = np.exp(_T - np.exp(-_T))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_T))
_NODE_BUDGET = 2**24  # values at a time, to bound memory
_ALMOST_INFINITE = 1e20  # degrees of freedom: finite in float32, and at the limit to rounding


class Tails(Part):
    def __init__(self, ops: Arrays, flow: Flow) -> None:
        super().__init__(ops)
        self.flow = flow

    def log_f_tail(self, log_f: Array, df1: Array, df2: Array) -> Array:
        """The log of P(F > exp(log_f)). `df2` may be infinite."""
        return _tail_and_density(self.ops, log_f, df1, df2)[0]

    def t_critical(self, level: float, df: Array) -> Array:
        """The t with P(|T| < t) = `level`, by Newton's method on the log tail, which is concave in log t²."""
        xp, normal = self.xp, -statistics.NormalDist().inv_cdf((1 - level) / 2)

        def improve(_: Any, z: Array) -> Array:
            tail, density = _tail_and_density(self.ops, z, xp.ones_like(df), df)
            return z + (tail - math.log1p(-level)) * xp.exp(tail - density)

        start = 2 * math.log(max(normal, level)) + (normal**2 + 1) / (2 * df)
        return xp.exp(self.flow.repeat(7, improve, start) / 2)


def _tail_and_density(ops: Arrays, z: Array, df1: Array, df2: Array) -> tuple[Array, Array]:
    xp = ops.xp
    a, b = df1 / 2, xp.where(df2 > _ALMOST_INFINITE, _ALMOST_INFINITE, df2) / 2
    log_mode = xp.log(a / (1 + a / b) / (2 * math.pi)) / 2
    log_mode = log_mode + _stirling_error(ops, a + b) - _stirling_error(ops, a) - _stirling_error(ops, b)

    # Left of the mode, integrate the other tail: 1/F is F with the degrees of freedom exchanged.
    left, distance = z < 0, xp.abs(z)
    a, b = xp.where(left, b, a), xp.where(left, a, b)
    odds = xp.log(a / b)
    density = log_mode + _fall(xp, distance, a, b, odds)

    odds = odds + distance
    share, rest = 1 / (1 + xp.exp(-odds)), 1 / (1 + xp.exp(odds))
    width = 1 / (xp.abs(b * share - a * rest) + xp.sqrt((a + b) * share * rest))
    area = xp.zeros_like(width)
    groups = min(8, 1 + math.prod(width.shape) * len(_NODES) // _NODE_BUDGET)
    for group in range(groups):
        nodes, weights = (ops.asarray(table[group::groups].copy(), z) for table in (_NODES, _WEIGHTS))
        falls = _fall(xp, width[..., None] * nodes, a[..., None], b[..., None], odds[..., None])
        area = area + xp.sum(xp.exp(falls) * weights, axis=-1)
    tail = xp.where(distance == math.inf, -math.inf, density + xp.log(width * area))
    return xp.where(left, xp.log1p(-xp.exp(tail)), tail), density


def _fall(xp: Any, step: Array, a: Array, b: Array, odds: Array) -> Array:
    """The change in the log density over `step`, from the point where a·F/b = exp(odds)."""
    # Of two equal forms, take the one whose share is below a half: the other cancels.
    small = odds < 0
    share = 1 / (1 + xp.exp(xp.abs(odds)))
    signed = xp.where(small, step, -step)
    near = xp.log1p(share * xp.expm1(signed))
    far = xp.logaddexp(xp.log1p(-share), xp.log(share) + signed)
    return xp.where(small, a, b) * signed - (a + b) * xp.where(signed > 30, far, near)


def _stirling_error(ops: Arrays, x: Array) -> Array:
    """log Γ(x) less Stirling's approximation: its series at x + 12, brought down by the recurrence."""
    xp = ops.xp
    steps = x[..., None] + ops.cast(ops.arange(12, x), x.dtype)
    descent = xp.sum((steps + 0.5) * xp.log1p(1 / steps) - 1, axis=-1)
    top = xp.where(x < 12, x + 12, x)
    r = 1 / top / top
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / top
    return series + xp.where(x < 12, descent, 0.0)

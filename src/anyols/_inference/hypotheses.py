"""Tests of linear combinations of the coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyols._array import Array, compiled, positive, pytree, static
from anyols._backends import backend_of
from anyols._inference import coefficients, sandwich
from anyols._inference.estimates import Estimates
from anyols._inference.restrictions import parse_restrictions
from anyols._inputs import as_array, beside, check_level, float_bits, whole


@pytree
class Contrast:
    """An estimate of c·β, and its test against a value."""

    estimate: Array
    stderr: Array
    tvalue: Array
    pvalue: Array
    df: Array
    _working: str = static(repr=False)

    def conf_int(self, level: float = 0.95) -> Array:
        """The confidence interval of the estimate, on a last axis of 2."""
        ops = backend_of(self.estimate)
        with ops.scope(self.estimate):
            df = ops.cast(self.df, getattr(ops.xp, self._working))
            critical = ops.tails.t_critical(check_level(level), df)
            margin = self.stderr * ops.cast(critical, self.stderr.dtype)
            return ops.xp.stack([self.estimate - margin, self.estimate + margin], axis=-1)


@pytree
class Wald:
    """A joint test of R·β = value. `df` is the numerator's and the denominator's degrees of freedom."""

    statistic: Array
    pvalue: Array
    df: tuple[int, Array]


def read_restrictions(
    fit: Estimates, matrix: Any, value: Any, name: str, names: Sequence[str]
) -> tuple[Array, Array, Array, bool]:
    """R, u and v of R·β + u = v on the fit's device, and whether a matrix was given."""
    like = fit.solution.coef
    ops, q = fit.ops, like.shape[-1]
    offset = np.zeros(())
    listed = isinstance(matrix, list | tuple) and matrix and all(isinstance(item, str) for item in matrix)
    if listed or isinstance(matrix, str):
        matrix, offset, stated = parse_restrictions(", ".join(matrix) if listed else matrix, names, name)
        matrix = matrix if listed or len(matrix) > 1 else matrix[0]
        if stated.any() and np.any(value):
            raise ValueError(f"{name} has a value of its own, and value is not zero. Give it in one place.")
        value = stated if stated.any() else value
    matrix, value = whole(as_array(matrix, name)), whole(as_array(value, "value"))
    if matrix.ndim not in (1, 2) or matrix.shape[-1] != q or 0 in matrix.shape:
        raise ValueError(
            f"{name} has shape {tuple(matrix.shape)}, but the fit has {q} coefficients. "
            f"Pass {q} numbers, or rows of {q}" + (", the intercept's first." if fit.intercept else ".")
        )
    several = matrix.ndim == 2
    matrix = matrix if several else matrix[None, :]
    if tuple(value.shape) not in ((), (1,), (matrix.shape[0],)):
        raise ValueError(
            f"value has shape {tuple(value.shape)}. Pass a number, or one for each row of {name}."
        )
    for label, array in ((name, matrix), ("value", value)):
        if not backend_of(array).is_traced(array) and not np.isfinite(backend_of(array).to_host(array)).all():
            raise ValueError(f"{label} holds NaN or infinity. Pass finite numbers.")
    if not backend_of(matrix).is_traced(matrix):
        _check_rows(backend_of(matrix).to_host(matrix).astype(float), name)
    arrays = matrix, offset, value
    matrix, offset, value = (ops.cast(beside(like, a, name, "the fit"), like.dtype) for a in arrays)
    return matrix, offset, value, several


def _check_rows(matrix: np.ndarray, name: str) -> None:
    if not matrix.any(axis=1).all():
        raise ValueError(f"{name} has a row of zeros, which tests nothing. Remove it.")
    if name == "R":
        matrix = matrix / np.abs(matrix).max(axis=1, keepdims=True)
        matrix = matrix[:, matrix.any(axis=0)]
        if np.linalg.matrix_rank(matrix / np.abs(matrix).max(axis=0)) < len(matrix):
            raise ValueError("R has a row that follows from the others. Remove the redundant restrictions.")


def _combine(fit: Estimates, matrix: Array) -> tuple[Array, Array]:
    """The estimates, NaN if they touch an aliased column, and their directions."""
    xp, solution = fit.ops.xp, fit.solution
    touches = xp.any((matrix != 0) & fit.aliased[..., None, :], axis=-1)
    estimate = fit.ops.linalg.dot(matrix, solution.coef[..., None, :])
    if fit.intercept:
        # Shifting the combination, not R⁻¹, keeps the digits of a prediction at a large offset.
        shifted = matrix[:, 1:] - matrix[:, :1] * solution.x_shift[..., None, :]
        near = matrix[:, 0] * (solution.y_shift[..., None] + solution.beta[..., :1])
        terms = shifted * solution.beta[..., None, 1:]
        cancelled = xp.sum(xp.abs(matrix * solution.coef[..., None, :]), axis=-1)
        is_better = xp.sum(xp.abs(terms), axis=-1) + xp.abs(near) < cancelled
        estimate = xp.where(is_better, near + xp.sum(terms, axis=-1), estimate)
        matrix = xp.concat([xp.broadcast_to(matrix[:, :1], (*shifted.shape[:-1], 1)), shifted], axis=-1)
    return fit.nan_where(touches, estimate), matrix @ fit.r_inverse


@compiled
def contrast(fit: Estimates, matrix: Array, offset: Array, value: Array) -> Contrast:
    xp = fit.ops.xp
    estimate, directions = _combine(fit, matrix)
    estimate = estimate + offset
    stderr = fit.nan_where(xp.isnan(estimate), sandwich.standard_errors(fit, directions))
    t = fit.nan_where(fit.untestable[..., None], (estimate - value) / stderr)
    df = xp.broadcast_to(fit.df_of(lambda: directions), t.shape)
    p = xp.exp(coefficients.log_p(fit.ops, t, df))
    return Contrast(estimate, stderr, t, p, df, f"float{float_bits(fit.ops, matrix.dtype)}")


@compiled
def wald(fit: Estimates, matrix: Array, value: Array) -> tuple[Array, Array, Array]:
    ops, xp = fit.ops, fit.ops.xp
    estimate, directions = _combine(fit, matrix)
    lengths = positive(ops, ops.linalg.norm(directions))
    axes, triangle = xp.linalg.qr(xp.where(xp.isnan(directions), 0.0, directions / lengths[..., None]).mT)
    # The directions have length one, so a pivot of a few roundings is zero.
    dependent = xp.any(xp.abs(xp.linalg.diagonal(triangle)) < 8 * xp.finfo(lengths.dtype).eps, axis=-1)
    triangle = xp.where(dependent[..., None, None], ops.eye(matrix.shape[0], lengths), triangle)
    effects = (((estimate - value) / lengths)[..., None, :] @ ops.linalg.invert_triangle(triangle))[..., 0, :]
    count = xp.full_like(fit.noise, matrix.shape[0])
    statistic = fit.nan_where(dependent, sandwich.wald_f(fit, axes.mT, effects, count))
    df = xp.broadcast_to(fit.df_inference, statistic.shape)
    return statistic, xp.exp(ops.tails.log_f_tail(xp.log(statistic), count, df)), df

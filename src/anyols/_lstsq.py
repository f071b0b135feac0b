"""`lstsq`: NumPy's interface to the same solver."""

import math
import numbers
from typing import Any

from anyols._backends import Array, Backend, backend_of, compiled
from anyols._covariance import Errors
from anyols._inputs.arrays import as_array, check_whole, result_type, storage_eps
from anyols._inputs.bad_values import raise_on_bad_value
from anyols._inputs.host import check_indexes, whole
from anyols._inputs.problem import align_outcomes, check_columns
from anyols._results import Estimates
from anyols._results.report import raise_on_failure
from anyols._rows import ArrayRows, Block, in_parts
from anyols._solver import Settings, solve
from anyols._status import BAD_VALUES, FAILED

# Lower than for regressions: a linear system is more often ill-conditioned by design than read from text.
_PRINTED = 1e-11


def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """Solve `a @ x = b` by least squares, with the smallest `x` if there are many.

    Parameters
    ----------
    a : array, shape (..., m, n)
        The matrix, tall or wide.
    b : array, shape (..., m) or (..., m, k)
        One right-hand side, or k if it has as many axes as `a`.
    rcond : float, optional
        Singular values up to `rcond` times the largest count as zero. By default, rank is decided
        column by column, whatever the units and the number of rows.

    Returns
    -------
    x : array, shape (..., n) or (..., n, k)
    residuals : array, shape (..., 1) or (..., k)
        Residual sums of squares. As in NumPy it is empty if m <= n, and for a single matrix of
        deficient rank outside `jax.jit`.
    rank : array, shape (...)
    s : array, shape (..., min(m, n))
        The singular values of `a`.

    Examples
    --------
    >>> x, residuals, rank, s = anyols.lstsq([[1, 1], [2, 2], [3, 3]], [2, 4, 6])
    >>> x.round(12), int(rank)
    (array([1., 1.]), 1)
    """
    if rcond is not None and (not isinstance(rcond, numbers.Real) or math.isnan(rcond)):
        raise TypeError(f"rcond={rcond!r} is not a number. Pass a float, or None to decide by the data.")
    check_indexes(a=a, b=b)
    ops = backend_of(a)
    xp = ops.xp
    with ops.scope(a):
        a, b = as_array(a, "a"), as_array(b, "b")
        check_whole(a, "lstsq")
        if a.ndim < 2:
            raise ValueError(
                f"a has shape {tuple(a.shape)}, but must be a matrix. For one column, pass a[:, None]."
            )
        m, n = a.shape[-2:]
        check_columns(min(m, n), "a")
        kind = getattr(xp, result_type(a, b))
        b, several = align_outcomes(a, b, ("a", "b"))
        rows = ArrayRows(a, b, None, ops.widest("float", a))
        if rcond is not None:
            rcond = float(rcond if rcond >= 0 else xp.finfo(rows.dtype).eps / 2)
        x, rss, rank, s = (_empty if 0 in a.shape else _tall if m >= n else _wide)(rows, rcond)
        if m <= n or (a.ndim == 2 and not ops.is_traced(rank) and int(rank) < n):
            rss = rss[..., :0]
        return (
            ops.cast(x.mT if several else x[..., 0, :], kind),
            ops.cast(rss, kind),
            ops.freeze(rank) if a.ndim == 2 else rank,
            ops.cast(s, kind),
        )


def _solved(rows: ArrayRows, given: ArrayRows, rcond: float | None) -> Estimates:
    """The solver's answer for `rows`. Bad values are reported by their place in `given`."""
    ops, eps = rows.ops, storage_eps(given.X, rows.eps)
    eps = eps if rows is given else (max(eps),)
    settings = Settings(False, "auto", eps, min(eps), printed=_PRINTED if rcond is None else 0.0)
    solution = in_parts(lambda part: solve(part, settings), rows)
    if not ops.is_traced(solution.status):
        status = ops.to_host(solution.status)
        if (status & int(BAD_VALUES)).any():
            raise_on_bad_value(ops.stop_gradient(given), names=("a", "b"), can_drop=False)
        if (status & int(FAILED)).any():
            raise_on_failure(int(status.max()))
    return Estimates(solution, Errors())


def _empty(rows: ArrayRows, rcond: float | None) -> tuple[Array, Array, Array, Array]:
    ops, batch, (n, k) = rows.ops, rows.X.shape[:-2], (rows.X.shape[-1], rows.y.shape[-1])
    b = ops.cast(whole(rows.y), rows.dtype)
    rss = ops.full((*batch, k), 0, b) + ops.squares(b.mT)
    return (
        ops.full((*batch, k, n), 0, b),
        rss,
        ops.full(batch, 0, b, ops.xp.int32),
        ops.full((*batch, 0), 0, b),
    )


def _tall(
    rows: ArrayRows, rcond: float | None, given: ArrayRows | None = None
) -> tuple[Array, Array, Array, Array]:
    fit = _solved(rows, given or rows, rcond)
    x, rss, rank, s = _basic_solution(fit)
    if rcond is not None and rows.ops.may_hold(s <= rcond * s[..., :1]):
        return _truncated(fit, x, rss, rank, rcond)
    if rows.ops.may_hold(rank < x.shape[-1]):
        x = _shortest(fit, x)
    return x, rss, rank, s


def _wide(rows: ArrayRows, rcond: float | None) -> tuple[Array, Array, Array, Array]:
    """With aᵀ = U·R, the shortest x is U·z, for the shortest z that solves the small system Rᵀ·z = b."""
    a = whole(rows.X)
    transposed = ArrayRows(a.mT, a.mT[..., :1], None, rows.dtype)  # any outcome will do
    fit = _solved(transposed, rows, rcond)
    z, rss, rank, s = _tall(ArrayRows(fit.factor[..., 0, :, :].mT, rows.y, None, rows.dtype), rcond, rows)
    x = transposed.map(_combine_rows, z @ fit.basis[..., 0, :, :].mT, outputs=math.prod(z.shape[:-1]))
    return x, rss, rank, s


def _combine_rows(ops: Backend, block: Block, weights: Array) -> Array:
    return weights @ ops.cast(block.X, weights.dtype).mT


@compiled
def _basic_solution(fit: Estimates) -> tuple[Array, Array, Array, Array]:
    """The solution with zeros for aliased columns."""
    ops, xp, factor = fit.ops, fit.ops.xp, fit.factor[..., 0, :, :]
    s = xp.linalg.svdvals(xp.where(xp.isnan(factor), 0.0, factor)) + 0 * factor[..., 0, :1]
    return fit.solution.coef, fit.solution.residual_norm**2, ops.cast(fit.rank[..., 0], xp.int32), s


@compiled
def _shortest(fit: Estimates, x: Array) -> Array:
    """`x` less its part in the null space, which the aliased columns of the basis span."""
    ops, xp = fit.ops, fit.ops.xp
    aliased, null = fit.aliased[..., 0, :], fit.solution.basis[..., 0, :, :]
    null = xp.where(aliased[..., None, :], null / ops.norm(null.mT)[..., None, :], 0.0)
    order = xp.argsort(ops.cast(~aliased, xp.int8), axis=-1, stable=True)
    null = xp.take_along_axis(null, xp.broadcast_to(order[..., None, :], null.shape), axis=-1)
    inside = xp.take_along_axis(aliased, order, axis=-1)[..., None, :]
    # QR has no derivative here, so it only preconditions a Cholesky step that has.
    spare = xp.where(inside, 0.0, ops.eye(null.shape[-1], null))
    null = null @ ops.invert_triangle(xp.linalg.qr(ops.stop_gradient(null))[1] + spare)
    null = null @ ops.inverse_cholesky(null.mT @ null + spare)
    for _ in range(2):  # the second removes what the first left by cancellation
        x = x - (x @ null) @ null.mT
    return x


@compiled
def _truncated(
    fit: Estimates, x: Array, rss: Array, rank: Array, rcond: float
) -> tuple[Array, Array, Array, Array]:
    """`x` less its part along the singular vectors that `rcond` cuts off."""
    ops, xp, factor = fit.ops, fit.ops.xp, fit.factor[..., 0, :, :]
    left, s, right = xp.linalg.svd(factor)
    position = ops.cast(ops.arange(s.shape[-1], s), rank.dtype)
    kept = (s > rcond * s[..., :1]) & (position < rank[..., None])
    along = (x @ factor.mT) @ left
    cut = xp.where(kept[..., None, :], along / s[..., None, :], 0.0) @ right
    lost = xp.where(kept[..., None, :], 0.0, along)
    x = ops.select(xp.all(kept, axis=-1), x, cut)
    return x, rss + ops.dot(lost, lost), ops.cast(xp.count_nonzero(kept, axis=-1), rank.dtype), s

"""`lstsq`: NumPy's interface to the same solver."""

import math
import numbers
from typing import Any

from anyols._array import Array
from anyols._backends import backend_of
from anyols._inputs import (
    align_outcomes,
    as_array,
    check_columns,
    check_indexes,
    check_whole,
    raise_on_bad_value,
    result_type,
    storage_eps,
    whole,
)
from anyols._linalg import minimum_norm
from anyols._report import raise_on_failure
from anyols._rows import DenseRows
from anyols._status import BAD_VALUES


def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """Solve `a @ x = b` by least squares, with the smallest `x` if there are many.

    Parameters
    ----------
    a : array, shape (..., m, n)
        The matrix, tall or wide.
    b : array, shape (..., m) or (..., m, k)
        One right-hand side, or k if it has as many axes as `a`.
    rcond : float, optional
        Singular values up to `rcond` times the largest count as zero. By default, those count
        that NumPy would keep, and also those that stand above rounding once the columns' units are removed.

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
        rows = DenseRows(a, b, None, ops.widest("float", a))
        if rows.batch != a.shape[:-2]:
            rows = DenseRows(xp.broadcast_to(whole(a), (*rows.batch, m, n)), b, None, rows.dtype)
        if rcond is not None:
            rcond = float(rcond if rcond >= 0 else xp.finfo(rows.dtype).eps / 2)
        x, rss, rank, s = _empty(rows) if 0 in a.shape else _solved(rows, rcond)
        if m <= n or (a.ndim == 2 and not ops.is_traced(rank) and int(rank) < n):
            rss = rss[..., :0]
        x = x.mT if several else x[..., 0, :]
        rank = ops.freeze(rank) if a.ndim == 2 else rank
        return ops.cast(x, kind), ops.cast(rss, kind), rank, ops.cast(s, kind)


def _solved(rows: DenseRows, rcond: float | None) -> tuple[Array, Array, Array, Array]:
    ops, answer = rows.ops, minimum_norm(rows, storage_eps(rows.X), rcond)
    if ops.known_to_hold(answer.status):
        status = ops.to_host(answer.status)
        if (status & int(BAD_VALUES)).any():
            raise_on_bad_value(ops.flow.stop_gradient(rows), names=("a", "b"), can_drop=False)
        raise_on_failure(int(status.max()))
    return answer.x, answer.rss, answer.cut.rank, answer.s


def _empty(rows: DenseRows) -> tuple[Array, Array, Array, Array]:
    ops, batch, (n, k) = rows.ops, rows.X.shape[:-2], (rows.X.shape[-1], rows.y.shape[-1])
    b = ops.cast(whole(rows.y), rows.dtype)
    rss = ops.full((*batch, k), 0, b) + ops.columns.squares(b.mT)
    x, s = ops.full((*batch, k, n), 0, b), ops.full((*batch, 0), 0, b)
    return x, rss, ops.full(batch, 0, b, ops.xp.int32), s

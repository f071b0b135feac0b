"""Outcomes that miss different rows share no factor, so each is a problem of its own."""

from collections.abc import Callable
from typing import Any, TypeVar

from anyols._array import Array, Backend, map_leaves, pytree
from anyols._kernels import Block, Pass
from anyols._rows.dense import DenseRows

T = TypeVar("T")


@pytree
class _PartialRows(Pass):
    def on_block(self, ops: Backend, block: Block) -> Array:
        xp = ops.xp
        missing = xp.isnan(ops.cast(block.y, xp.float32))
        return xp.count_nonzero(xp.any(missing, axis=-1) & ~xp.all(missing, axis=-1))


def outcomes_differ(rows: DenseRows) -> bool:
    """Whether a row may be dropped for one outcome and kept for another."""
    if not rows.drop_missing or rows.y.shape[-1] < 2:
        return False
    return rows.ops.may_hold(rows.changed(drop_missing=False).reduce(_PartialRows()))


def outcomes_as_batch(rows: DenseRows) -> DenseRows:
    """One problem for each outcome, on a new last batch axis."""
    shared = rows.weights is None or rows.weights.ndim == 1
    weights = rows.weights if shared else rows.weights[..., None, :]  # type: ignore[index]
    return rows.changed(X=rows.X[..., None, :, :], y=rows.y[..., :, :].mT[..., None], weights=weights)


def by_outcome(
    work: Callable[[DenseRows, Any], T],
    rows: DenseRows,
    fit: Any = None,
    *,
    axes: int = 0,
    batched: bool = True,
) -> T:
    """`work(rows, fit)`, for each outcome alone if they miss different rows, or did so in `fit`.

    Results have the batch axes, then `axes` more, then the outcomes. Work that cannot be `batched` is looped.
    """
    ops, xp, axis = rows.ops, rows.ops.xp, len(rows.batch)
    if not (outcomes_differ(rows) if fit is None else fit.outcomes_apart):
        return work(rows, fit)
    if not batched:
        y = rows.y[..., :, :]
        each = (slice(j, j + 1) for j in range(y.shape[-1]))
        parts = [work(rows.changed(y=y[:, j]), map_leaves(lambda a, j=j: a[j, ...], fit)) for j in each]
        return ops.blocks.join(parts, axes)
    if fit is not None:
        last = fit.status.ndim - 1
        fit = map_leaves(lambda a: xp.expand_dims(xp.moveaxis(a, last, axis), axis=last + 1), fit)
    results = work(outcomes_as_batch(rows), fit)
    return map_leaves(lambda a: xp.moveaxis(xp.squeeze(a, axis + axes + 1), axis, axis + axes), results)

"""Pick fits out of a batch."""

import operator
from typing import Any

import numpy as np

from anyols._array import Array, map_leaves
from anyols._backends import backend_of
from anyols._inference.estimates import Estimates
from anyols._inputs import Levels, Model


def leading_shape(fit: Estimates, model: Model) -> tuple[int, ...]:
    shape = tuple(fit.solution.status.shape)
    return shape if model.outcome_axis else shape[:-1]


def select(fit: Estimates, model: Model, index: Any) -> tuple[Estimates, Model]:
    """Index each leading axis on its own, by an integer, a slice, or a vector of positions or booleans."""
    shape, index = leading_shape(fit, model), index if isinstance(index, tuple) else (index,)
    if (gap := next((i for i, item in enumerate(index) if item is ...), None)) is not None:
        index = (*index[:gap], *[slice(None)] * (len(shape) - len(index) + 1), *index[gap + 1 :])
    if len(index) > len(shape):
        raise IndexError(
            f"The fit has leading axes {shape}, too few for {len(index)} indexes. For a coefficient, "
            "index fit.coef."
        )
    outcomes = fit.solution.status.ndim - 1
    for axis in reversed(range(len(index))):
        chosen = _positions(index[axis], shape[axis])
        single = isinstance(chosen, int)
        if axis == outcomes:
            names = model.outcomes and tuple(model.outcomes[j] for j in np.atleast_1d(chosen))
            model = model._replace(outcome_axis=not single, outcomes=names)
        elif axis == outcomes - 1 and single:
            model = model._replace(groups=None, windows=False)
        elif axis == outcomes - 1 and model.groups is not None:
            model = model._replace(groups=Levels(model.groups.values[chosen], model.groups.on_device))
        fit = _take(fit, np.atleast_1d(chosen), axis, axis == outcomes, single and axis != outcomes)
    return fit, model


def _positions(item: Any, length: int) -> Any:
    if isinstance(item, slice):
        return np.arange(*item.indices(length))
    if getattr(item, "ndim", isinstance(item, list)) == 1:
        return np.arange(length)[backend_of(item).to_host(item)]
    try:
        position = operator.index(item)
    except TypeError:
        raise TypeError(
            f"A fit is indexed by position, not by {item!r}. For a group, look it up in fit.groups."
        ) from None
    if not -length <= position < length:
        raise IndexError(f"Index {position} is out of range for an axis of {length} fits.")
    return position % length


def _take(fit: Estimates, positions: np.ndarray, axis: int, outcomes: bool, drop: bool) -> Estimates:
    ops, xp, like = fit.ops, fit.ops.xp, fit.solution.coef
    chosen = ops.asarray(positions, like, ops.widest("int", like))

    def take(part: Array) -> Array:
        if outcomes and part.shape[axis] == 1 < like.shape[axis]:
            return part  # the outcomes share it
        if drop:  # NumPy's take would first copy the whole of a strided array
            return xp.astype(part[(*[slice(None)] * axis, int(positions[0]), ...)], part.dtype, copy=True)
        return xp.take(part, chosen, axis=axis)

    return map_leaves(take, fit)

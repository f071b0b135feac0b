"""Fields of a fit, derived on first use and put into the shape and type of its results."""

from collections.abc import Callable
from typing import Any

from anyols._array import Array, compiled
from anyols._inference.estimates import Estimates


@compiled
def _evaluate(fit: Estimates, *, field: "Field", outcome_axis: bool, result_type: str) -> Array:
    values, axes = field.formula(fit), field.axes
    shape = (*fit.solution.status.shape, *values.shape[values.ndim - axes :])
    if values.shape != shape:
        values = fit.ops.xp.broadcast_to(values, shape)
    return present(fit, values, axes, outcome_axis, result_type)


def present(fit: Estimates, values: Array, axes: int, outcome_axis: bool, result_type: str) -> Array:
    """`values` in the type of results, less the outcome axis, which `axes` others follow, if y had none."""
    if not outcome_axis:
        values = values[(..., 0, *[slice(None)] * axes)]
    if values.dtype == fit.solution.coef.dtype:
        return fit.ops.cast(values, getattr(fit.ops.xp, result_type))
    return values


class Field:
    """A field that is derived on first use. `axes` counts those after the batch and outcome axes."""

    def __init__(self, formula: Callable[[Estimates], Array], axes: int, doc: str) -> None:
        self.formula, self.axes, self.__doc__ = formula, axes, doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, fit: Any, owner: type) -> Array:
        if fit is None:
            return self
        estimates, model = fit._estimates, fit._model
        ops = estimates.ops

        def evaluate(part: Estimates) -> Array:
            return _evaluate(part, field=self, outcome_axis=model.outcome_axis, result_type=model.result_type)

        with ops.scope(estimates.solution.coef):
            values = ops.freeze(estimates.in_parts(evaluate))
        # A value kept from a time when derivatives were off would later stop them in silence.
        if not (ops.is_traced(values) or estimates.tracked):
            fit.__dict__[self._name] = values
        return values

"""Whether new rows lie in the span of a rank-deficient design. Only there is a prediction estimable."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from anyols._backends import Array, Backend
from anyols._backends.frames import combine
from anyols._masks import positive
from anyols._results.estimates import Estimates
from anyols._results.grouped import for_new_rows
from anyols._results.model import Model
from anyols._rows import ArrayRows, Block
from anyols._solver.fitted import shifted_design
from anyols._status import ZERO_COLUMN, InferenceWarning, warn

T = TypeVar("T")

# An aliased column's combination has length one at most over all the rows of the fit, and so in any one.
MARGIN = 4


def checking_span(
    formula: Callable[[Estimates, ArrayRows], T], fit: Estimates, model: Model, rows: ArrayRows, by: Any
) -> T:
    """`for_new_rows`, with a warning of rows whose values would differ had other columns been dropped."""
    ops = fit.ops
    if model.effects or not can_leave_span(fit, rows):  # with effects, the span depends on the labels too
        return for_new_rows(formula, fit, model, rows, by)

    def both(some: Estimates, own: ArrayRows) -> tuple[T, Array]:
        return formula(some, own), _outside_span(*ops.stop_gradient((some, own)))

    values, marks = for_new_rows(both, fit, model, rows, by)
    warn_outside_span(rows, marks == 1)
    return values


def can_leave_span(fit: Estimates, rows: ArrayRows) -> bool:
    """Whether the design is rank deficient, and a warning could be given."""
    return not (rows.traced or fit.ops.is_traced(fit.aliased)) and fit.ops.may_hold(fit.aliased)


def warn_outside_span(rows: ArrayRows, outside: Array) -> None:
    ops = rows.ops
    if not ops.is_traced(outside) and ops.may_hold(outside):
        found = np.flatnonzero(ops.to_host(outside).reshape(-1, rows.length).any(axis=0))
        warn(
            f"{len(found):,} of {rows.length:,} rows, starting with row {found[0]}, are not estimable: "
            "they lie outside the span of the fit's rank-deficient design, as a cell with no rows does. "
            "Their values take the dropped coefficients as zero, which is arbitrary. Leave such rows out.",
            InferenceWarning,
        )


def _outside_span(fit: Estimates, rows: ArrayRows) -> Array:
    """`(..., k or 1, rows)`: one for each row that breaks a relation that the fit's own rows all keep."""
    ops, xp, solution = fit.ops, fit.ops.xp, fit.solution
    somewhere = ops.to_host(fit.aliased).reshape(-1, fit.aliased.shape[-1]).any(axis=0)
    chosen = ops.asarray(np.flatnonzero(somewhere), solution.basis, ops.widest("int", solution.basis))
    relations = xp.take(xp.where(fit.aliased[..., None, :], solution.basis, 0.0), chosen, axis=-1).mT
    exact = xp.take(solution.column_status & ZERO_COLUMN != 0, chosen, axis=-1)[..., None]
    # Rounding grows with a row's size, counted here in root mean squares of the fit's columns.
    lengths = xp.where(fit.aliased, 0.0, ops.norm(fit.factor.mT))
    scale = xp.where(lengths > 0, xp.sqrt(fit.real(solution.nobs))[..., None] / positive(ops, lengths), 0.0)

    def step(ops: Backend, block: Block) -> Array:
        x = shifted_design(ops, block.X, solution)
        allowed = xp.where(exact, 0.0, MARGIN * xp.sqrt(combine(scale[..., None, :] ** 2, x * x)))
        broken = xp.any(xp.abs(combine(relations, x)) > allowed, axis=-2) & ~xp.any(xp.isnan(x), axis=-2)
        return ops.cast(broken, x.dtype)

    return rows.map(step, outputs=int(np.prod(relations.shape[:-1])))

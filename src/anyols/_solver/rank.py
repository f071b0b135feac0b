"""The rank decision: which columns have nothing left after the kept columns before them."""

import math
from typing import Any, NamedTuple

from anyols._backends import Array, Backend, compiled
from anyols._masks import flag, nonnegative, positive
from anyols._solver.conditioning import Norms
from anyols._solver.estimate import Estimate
from anyols._solver.settings import NEARLY_COLLINEAR, OFFSET_FLOOR, ROUNDING_UNITS, Settings, tolerances
from anyols._status import ZERO_COLUMN, Status

# Ordinary sums and differences of columns magnify their rounding by less than this.
_MAGNIFIED = 100


class Resolution(NamedTuple):
    """How well each column of the design is known, as lengths."""

    blur: Array
    """Its rounding error, which it passes on to any combination that it is part of."""
    floor: Array
    """The least that must be left of the column itself."""


class Step(NamedTuple):
    """A change of basis that makes the kept columns orthonormal."""

    triangle: Array
    kept: Array
    aliased: Array
    """Columns that are neither kept nor aliased are too small to judge until the rows are read again."""
    growth: Array


def blur(ops: Backend, norms: Norms, eps: Any, terms: int, roundings: int) -> Array:
    """Rounding in columns stored to `eps`, or in a sum of `terms` shifted columns if that is more."""
    working = tolerances(ops, norms.raw.dtype).eps * (ROUNDING_UNITS * roundings + math.sqrt(terms) / 2)
    return ops.xp.maximum(norms.raw * (ROUNDING_UNITS * eps), norms.shifted * working)


def resolution(ops: Backend, x: Norms, eps: Array, settings: Settings) -> Resolution:
    floor = ops.xp.maximum(settings.printed * x.centred, OFFSET_FLOOR * x.raw)
    return Resolution(blur(ops, x, eps, x.raw.shape[-1], settings.roundings), floor)


def orthonormalise(ops: Backend, gram: Array, basis: Array, known: Resolution, wanted: Array) -> Step:
    """Factor `gram`, the cross-products of the design in `basis`, leaving out what is aliased."""
    plain, clear = _all_columns(ops, gram, basis, known)
    return ops.when(wanted & ~clear, lambda: _column_by_column(ops, gram, basis, known), plain)


@compiled
def _all_columns(ops: Backend, gram: Array, basis: Array, known: Resolution) -> tuple[Step, Array]:
    """The step that keeps every column, and whether that is clearly right."""
    xp, tol = ops.xp, tolerances(ops, gram.dtype)
    triangle, growth = ops.factor(gram)
    new = basis @ triangle
    doubt = ops.norm(new.mT * known.blur[..., None, :]) + xp.linalg.diagonal(new) * known.floor
    clear = (growth * tol.pivot < 0.1) & xp.all(doubt < 1, axis=-1)
    everything = xp.ones_like(doubt, dtype=xp.bool)
    return Step(triangle, everything, ~everything, growth), clear


@compiled
def _column_by_column(ops: Backend, gram: Array, basis: Array, known: Resolution) -> Step:
    """Gram-Schmidt in the inner product `gram`, with a mask in place of deletion, so shapes are fixed."""
    xp, tol = ops.xp, tolerances(ops, gram.dtype)
    lengths = xp.linalg.diagonal(gram)
    scale = 1 / xp.sqrt(positive(ops, lengths))
    gram = gram * scale[..., None] * scale[..., None, :]
    blurs = basis.mT * known.blur[..., None, :] * scale[..., None]
    floors = (xp.linalg.diagonal(basis) * known.floor * scale) ** 2
    position = ops.arange(gram.shape[-1], gram)

    def take(j: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, kept, aliased = state
        here = position == j
        along = xp.where(kept[..., None, :], gram[..., j, :][..., None, :] @ rows.mT, 0.0)
        combination = ops.cast(here, gram.dtype) - along @ rows
        left = nonnegative(ops, gram[..., j, j][..., None] - ops.dot(along, along))
        noise = tol.pivot * ops.dot(combination, combination) * gram[..., j, j][..., None]
        blurred = combination @ blurs
        least = xp.maximum(ops.dot(blurred, blurred), floors[..., j][..., None])
        length = xp.sqrt(positive(ops, xp.maximum(xp.maximum(left, noise), least)))
        return (
            ops.set_row(rows, j, combination[..., 0, :] / length),
            kept | (here & (left > noise) & (left + noise > least)),
            aliased | (here & (left + noise <= least)),
        )

    nothing = xp.zeros_like(lengths, dtype=xp.bool)
    rows, kept, aliased = ops.repeat(gram.shape[-1], take, (xp.zeros_like(gram), nothing, nothing))
    return Step(
        rows.mT * scale[..., None], kept, aliased, growth(ops, xp.where(kept[..., None], rows, 0.0).mT)
    )


@compiled
def order_misleads(ops: Backend, estimate: Estimate, x: Norms, known: Resolution) -> Array:
    """Whether a column was dropped only because the kept ones magnify rounding by half of all its digits."""
    xp = ops.xp
    own = xp.maximum(known.blur, known.floor)
    # An aliased column's combination is scaled by the most that can be left of it.
    left = 1 / xp.linalg.diagonal(estimate.basis)
    material = xp.maximum(xp.sqrt(known.blur) * xp.sqrt(x.shifted), _MAGNIFIED * own)
    return xp.any(~estimate.kept & (x.raw > 0) & (left > material), axis=-1)


def growth(ops: Backend, triangle: Array) -> Array:
    """How much normal equations magnify rounding, from the inverse factor of unit-length columns."""
    inverse = triangle @ triangle.mT
    return ops.xp.sqrt(ops.xp.max(ops.dot(inverse, inverse), axis=-1))


def column_status(ops: Backend, basis: Array, aliased: Array, x: Norms, known: Resolution) -> Array:
    """What there is to say of each column."""
    xp, tol = ops.xp, tolerances(ops, basis.dtype)
    constant = (x.centred <= tol.eps / 4 * x.raw) & (aliased | ((x.raw > 0) & (x.centred <= known.blur)))
    offset = aliased & ~constant & (xp.maximum(known.blur, OFFSET_FLOOR * x.raw) > x.centred / 100)
    weak = ~aliased & (xp.linalg.diagonal(basis) * x.centred * NEARLY_COLLINEAR > 1)
    return (
        flag(ops, aliased, Status.ALIASED)
        | flag(ops, constant, Status.CONSTANT_COLUMN)
        | flag(ops, aliased & (x.raw == 0), ZERO_COLUMN)
        | flag(ops, offset, Status.LARGE_OFFSET)
        | flag(ops, weak, Status.NEARLY_COLLINEAR)
    )

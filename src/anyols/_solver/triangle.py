"""Rows reduced in one visit to a triangle, for data that cannot be read again. Triangles merge by QR.

No column is judged here: what is constant or collinear in one chunk need not be in the whole.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from anyols._backends import Array, Backend, Gram, backend_of, compiled, pytree, static
from anyols._backends.trees import add
from anyols._masks import nonnegative, positive, power_of_two
from anyols._rows import ArrayRows, Rows
from anyols._solver import conditioning, householder, passes
from anyols._solver.ladder import solve
from anyols._solver.normal_equations import normal_equations
from anyols._solver.passes import Shift, Tally
from anyols._solver.settings import Settings, tolerances
from anyols._solver.solution import Solution, recounted

T = TypeVar("T")

_FEW_VALUES = 2**13
_MERGE_ROUNDING = 4


class Triangle(NamedTuple):
    """With A = √W·[1, X - shift.x] = Q·factor: the triangle, and Qᵀ times the shifted, weighted outcomes."""

    shift: Shift
    factor: Array  # (q, q)
    outcomes: Array  # (q, k)
    residual_norm: Array  # (k,), of what Q leaves of them
    tally: Tally


def triangle_of(rows: ArrayRows, method: str) -> tuple[Triangle, int]:
    """The triangle, and a status that is zero if it means anything."""
    triangle, doubtful, gram = _by_cholesky(rows)
    q = triangle.factor.shape[-1]
    by_householder = method == "qr" or rows.length < max(2 * q, _FEW_VALUES // q)
    if not by_householder and not rows.ops.may_hold(doubtful):
        return triangle, 0
    triangle, status = _with_care(rows, triangle.shift, gram, triangle.tally, by_householder=by_householder)
    return triangle, int(status)


@compiled
def _by_cholesky(rows: ArrayRows) -> tuple[Triangle, Array, Gram]:
    ops, xp, shift = rows.ops, rows.ops.xp, conditioning.guess_shift(rows)
    # Sorted data has columns that are constant within a chunk. An exact shift makes them zero.
    first = ops.cast(rows.block(0, 1).X[0, :], rows.dtype)
    shift = shift._replace(
        x=xp.where(xp.abs(shift.x - first) <= 64 * rows.eps * xp.abs(shift.x), first, shift.x)
    )
    gram, tally = rows.sweep(passes.shifted_gram, shift, fusable=True, through="gram")
    return *_from_gram(rows.ops, shift, gram, tally), gram


@compiled
def _from_gram(ops: Backend, shift: Shift, gram: Gram, tally: Tally) -> tuple[Triangle, Array]:
    tol = tolerances(ops, gram.xx.dtype)
    settings = Settings(True, "auto", (tol.eps,), tol.eps)
    xp, q = ops.xp, gram.xx.shape[-1]
    zero = xp.all(xp.concat([gram.xx, gram.yx]) == 0, axis=0) & (ops.arange(q, gram.xx) > 0)
    # A zero column gets a length and no offset, only so that the rest can be factored.
    filled = gram._replace(xx=xp.where(zero, ops.eye(q, gram.xx), gram.xx))
    offsets = shift._replace(x=xp.where(zero[1:], 0.0, shift.x))
    solution, doubtful = normal_equations(
        ops, offsets, filled, tally, settings=settings, most_growth=tol.growth
    )
    basis = solution.basis[0, ...]
    factor = xp.where(zero, 0.0, ops.invert_triangle(xp.where(doubtful, ops.eye(q, basis), basis)))
    return Triangle(shift, factor, (gram.yx @ basis).mT, solution.residual_norm, tally), doubtful


@compiled
def _with_care(
    rows: ArrayRows, shift: Shift, gram: Gram, tally: Tally, *, by_householder: bool
) -> tuple[Triangle, Array]:
    ops, xp = rows.ops, rows.ops.xp
    moments, status = conditioning.condition(rows, shift, gram, tally.nobs)
    shift, (xx, yx, yy), x_unit, y_unit = ops.select(status == 0, moments, _blank(ops, moments))
    x_size, y_size = xp.sqrt(positive(ops, xp.linalg.diagonal(xx))), xp.sqrt(positive(ops, yy))
    x_unit, y_unit = x_unit * x_size, y_unit * y_size
    if by_householder:
        x_unit, y_unit = power_of_two(ops, x_unit), power_of_two(ops, y_unit)
        reduced = householder.reduce_rows(rows, shift, 1 / x_unit, y_unit)
    else:
        unit_gram = xx / x_size / x_size[:, None], yx / x_size / y_size[:, None]
        reduced = _preconditioned(rows, shift, *unit_gram, x_unit, y_unit)
    return _in_units(ops, shift, reduced, x_unit, y_unit, tally), status


def _blank(ops: Backend, moments: conditioning.Moments) -> conditioning.Moments:
    """Finite stand-ins, since LAPACK raises on NaN."""
    xp = ops.xp
    gram = Gram(*map(xp.zeros_like, moments.gram))
    return conditioning.Moments(moments.shift, gram, *map(xp.ones_like, moments[2:]))


def _preconditioned(
    rows: ArrayRows, shift: Shift, xx: Array, yx: Array, x_unit: Array, y_unit: Array
) -> householder.Reduced:
    """Shifted Cholesky QR (Fukaya and others 2020): a ridge makes any Gram matrix give a usable basis."""
    ops, xp, tol, q = rows.ops, rows.ops.xp, tolerances(rows.ops, rows.dtype), xx.shape[-1]
    basis = ops.inverse_cholesky(xx + ops.eye(q, xx) * (tol.pivot * math.sqrt(q)))
    beta = (yx @ basis) @ basis.mT
    frame = basis / x_unit[:, None], beta / x_unit * y_unit[:, None], y_unit
    gram = rows.sweep(passes.projected_gram, shift, *frame, fusable=True)
    xx, yx, yy = (xp.where(xp.isfinite(part), part, 0.0) for part in gram)

    # Eigenvalues give a square root of a singular matrix too.
    lengths = xp.sqrt(xp.linalg.diagonal(xx))
    scale = 1 / positive(ops, lengths)
    values, vectors = xp.linalg.eigh(xx * scale * scale[:, None])
    real = values > tol.eps * q
    roots = xp.sqrt(xp.where(real, values, 1.0))
    along = xp.where(real, (yx * scale) @ vectors / roots, 0.0)
    design = (xp.where(real, roots, 0.0)[:, None] * vectors.mT * lengths) @ ops.invert_triangle(basis)
    reduced = householder.reduce_stack(ops, design, along.mT + design @ beta.mT)
    return reduced._replace(rss=nonnegative(ops, yy - ops.dot(along, along)))


def _in_units(
    ops: Backend, shift: Shift, reduced: householder.Reduced, x_unit: Array, y_unit: Array, tally: Tally
) -> Triangle:
    factor, outcomes, rss = reduced
    return Triangle(shift, factor * x_unit, outcomes * y_unit, ops.xp.sqrt(rss) * y_unit, tally)


def shifted_to(ops: Backend, triangle: Triangle, shift: Shift) -> Triangle:
    """The triangle of the same rows, less another shift."""
    ones = triangle.factor[:, :1]
    factor = ops.xp.concat([ones, triangle.factor[:, 1:] + ones * (triangle.shift.x - shift.x)], axis=1)
    outcomes = triangle.outcomes + ones * (triangle.shift.y - shift.y)
    return triangle._replace(shift=shift, factor=factor, outcomes=outcomes)


@compiled
def merge(ops: Backend, a: Triangle, b: Triangle) -> Triangle:
    """The triangle of the rows of both, shifted to their joint mean."""
    shift, design, outcome, left, x_unit, y_unit = _stacked(ops, a, b)
    reduced = householder.reduce_stack(ops, design, outcome)
    reduced = reduced._replace(rss=reduced.rss + left)
    return _in_units(ops, shift, reduced, x_unit, y_unit, add(a.tally, b.tally))


@compiled
def _stacked(ops: Backend, a: Triangle, b: Triangle) -> tuple[Shift, Array, Array, Array, Array, Array]:
    """The joint shift; the factors, outcomes and residual squares of both; and their units."""
    xp = ops.xp
    share = (b.factor[0, 0] / xp.hypot(a.factor[0, 0], b.factor[0, 0])) ** 2
    shift = Shift(*(mine + (other - mine) * share for mine, other in zip(a.shift, b.shift, strict=True)))
    a, b = shifted_to(ops, a, shift), shifted_to(ops, b, shift)
    design, outcome = xp.concat([a.factor, b.factor]), xp.concat([a.outcomes, b.outcomes])
    left = xp.hypot(a.residual_norm, b.residual_norm)
    x_unit, y_unit = (
        power_of_two(ops, ops.norm(design.mT)),
        power_of_two(ops, xp.hypot(ops.norm(outcome.mT), left)),
    )
    return shift, design / x_unit, outcome / y_unit, (left / y_unit) ** 2, x_unit, y_unit


@pytree
@dataclasses.dataclass(frozen=True)
class Points:
    """`Rows` with the cross-products of a triangle: q + 1 weighted points.

    They are stored less the triangle's shift, since adding a large offset would round them.
    """

    stored: ArrayRows
    origin: Shift
    nobs: Array
    source: Rows | None = static()
    """The rows that they stand for, if those can be read again."""

    @property
    def ops(self) -> Backend:
        return self.stored.ops

    @property
    def dtype(self) -> Any:
        return self.stored.dtype

    @property
    def external(self) -> bool:
        return self.source is not None

    def means(self) -> tuple[Array, Array, Array]:
        return *self.origin, self.stored.means()[2]

    def originals(self, nobs: Array) -> tuple[Rows, Array] | None:
        return None if self.source is None else (self.source, self.nobs)

    def inherited_blur(self) -> None:
        return None

    def sweep(self, step: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """The solver's passes all take their shift first."""
        shift = Shift(*(given - own for given, own in zip(arguments[0], self.origin, strict=True)))
        return self.stored.sweep(step, shift, *arguments[1:], **options)


def points_of(triangle: Triangle, source: Rows | None = None) -> Points:
    stored = _stored(backend_of(triangle.factor), triangle)
    return Points(stored, triangle.shift, triangle.tally.nobs, source)


@compiled
def _stored(ops: Backend, triangle: Triangle) -> ArrayRows:
    xp, (_, factor, outcomes, left, _) = ops.xp, triangle
    count = factor.shape[0] + 1
    # A reflection keeps cross-products, and gives each row a share of the first column: its root weight.
    # Small shares keep the first row, and the rounding of any offset with it, out of the other rows.
    small = tolerances(ops, factor.dtype).eps ** 0.25 / count**0.5
    first = ops.eye(count, factor)[0, :]
    shares = (1 - first) * small + first * math.sqrt(1 - (count - 1) * small**2)
    normal, roots = first + shares, shares * factor[0, 0]
    reflection = normal * normal[:, None] / normal[0] - ops.eye(count, factor)
    X, y = reflection[:, :-1] @ factor[:, 1:], reflection @ xp.concat([outcomes, left[None, :]])
    return ArrayRows(X / roots[:, None], y / roots[:, None], roots**2, factor.dtype)


def solve_triangle(triangle: Triangle, settings: Settings, source: Rows | None = None) -> Solution:
    """The whole ladder, on points that stand for the rows. Only refinement reads `source`."""
    points = points_of(triangle, source)
    solution = solve(points, settings._replace(roundings=_MERGE_ROUNDING))
    return recounted(points.ops, solution, triangle.tally)

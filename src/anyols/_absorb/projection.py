"""Solve DᵀWD·α = DᵀWZ for the dummies D, by work on the levels and their links alone.

The effect with the most levels is eliminated exactly. Conjugate gradients solve what is left, the Schur
complement S. Its diagonal is the preconditioner, which already discounts workers who never move. If that is
slow, as on a chain of firms, the library's direct solve takes its place, if it has a quick one. Otherwise an
exact solve on a coarse version of the levels is added to it.

In float32, sums are too rough for S to stay singular, so it gets a ridge, whose bias the caller takes out by
solving again. A design that needs the coarse solve is beyond float32, and does not converge.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from anyols._absorb.levels import Links
from anyols._array import Array, Backend, positive
from anyols._linalg import tolerances

MARGIN = 100
"""What is within this factor of the `accuracy` may be error alone."""
MOST_ITERATIONS = 10_000
_PLAIN_ITERATIONS = 14  # before the coarse solve is built
_DIRECT_ITERATIONS = 100  # with a direct solve: a few do, on chains of under a million levels
_SINGLE_ITERATIONS = 100  # in float32, which has no coarse solve
_SINGLE_RIDGE = 1e-4  # as a share of each level's weight
_COARSE_LEVELS = 512  # of each effect, since the coarse matrix is dense
_MOST_HOPS = 300  # a level farther from every seed is left out of the coarse solve


def accuracy(ops: Backend, dtype: object) -> float:
    """The error left in a projected column, as a share of its spread."""
    return 1e-6 if dtype == ops.xp.float32 else 1e-11


@dataclasses.dataclass(frozen=True)
class _Schur:
    """Its vectors are the levels of the remaining effects, end to end, by the columns of the data."""

    ops: Backend
    links: Links

    @property
    def first(self) -> int:
        return self.links.order[0]

    @property
    def spans(self) -> dict[int, slice]:
        rest = self.links.order[1:]
        ends = [0, *itertools.accumulate(self.links.totals[j].shape[0] for j in rest)]
        return {j: slice(start, end) for j, start, end in zip(rest, ends, ends[1:], strict=False)}

    def means(self, sums: Array) -> Array:
        """Sums over the levels of the eliminated effect, as means."""
        return sums / positive(self.ops, self.links.totals[self.first])[:, None]

    def forward(self, vectors: Array) -> Array:
        """Their sums over each level of the eliminated effect."""
        first, *others = (
            self.links.pairs[self.first, j].times(vectors[span, :]) for j, span in self.spans.items()
        )
        for other in others:
            first += other
        return first

    def back(self, values: Array) -> Array:
        parts = [self.links.pairs[self.first, j].transposed_times(values) for j in self.spans]
        return self.ops.xp.concat(parts)

    def times(self, vectors: Array) -> Array:
        parts = {j: vectors[span, :] for j, span in self.spans.items()}
        ridge = _SINGLE_RIDGE if vectors.dtype == self.ops.xp.float32 else 0
        products = {j: part * (self.links.totals[j] * (1 + ridge))[:, None] for j, part in parts.items()}
        for i, j in itertools.combinations(parts, 2):
            products[i] += self.links.pairs[i, j].times(parts[j])
            products[j] += self.links.pairs[i, j].transposed_times(parts[i])
        means = self.forward(vectors)
        means /= positive(self.ops, self.links.totals[self.first])[:, None]
        return self.ops.xp.concat(list(products.values())) - self.back(means)

    def inverse_diagonal(self) -> Array:
        """Zero for a level that the eliminated effect explains."""
        ops, xp, parts = self.ops, self.ops.xp, []
        for j, diagonal in zip(self.spans, self.links.unexplained, strict=True):
            total = self.links.totals[j]
            real = diagonal > total * tolerances(ops, total.dtype).pivot
            parts.append(xp.where(real, 1 / positive(ops, diagonal), 0.0))
        return xp.concat(parts)[:, None]


class _State(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    size: Array
    """The residual's squared length, through the preconditioner."""
    error: Array
    steps: Array


def solve_effects(
    ops: Backend, links: Links, sums: list[Array], held: Sequence[Array] | None = None
) -> tuple[list[Array], Array]:
    """α for each effect, from sums by level of columns of length one; and the error left in each.

    `held` marks levels of each effect, but for the eliminated one, that stay at zero.
    """
    xp, schur = ops.xp, _Schur(ops, links)
    first = sums[schur.first]
    if len(sums) == 1:
        return [schur.means(first)], xp.zeros_like(first[0, :])
    right = xp.concat([sums[j] for j in schur.spans]) - schur.back(schur.means(first))
    inverse, target = schur.inverse_diagonal(), accuracy(ops, right.dtype)
    if held is not None:
        inverse = xp.where(xp.concat([held[j] for j in schur.spans])[:, None], 0.0, inverse)
    single = right.dtype == xp.float32
    plain = _SINGLE_ITERATIONS if single else _PLAIN_ITERATIONS
    solved = _conjugate_gradients(schur, lambda r: r * inverse, xp.zeros_like(right), right, plain)

    def with_better_steps() -> _State:
        free, some = inverse[:, 0] > 0, next(iter(links.pairs.values()))
        start = solved.solution, solved.residual
        if direct := some.schur_inverse(links.totals, links.pairs, links.order, free):
            state = _conjugate_gradients(schur, direct, *start, _DIRECT_ITERATIONS)
            if ops.known_to_hold(xp.all(state.error <= target)):
                return state
        return _conjugate_gradients(schur, _with_coarse_levels(schur, inverse), *start, MOST_ITERATIONS)

    final = solved if single else ops.flow.when(xp.any(solved.error > target), with_better_steps, solved)
    effects = {j: final.solution[span, :] for j, span in schur.spans.items()}
    effects[schur.first] = schur.means(first - schur.forward(final.solution))
    return [effects[j] for j in range(len(sums))], final.error


def _conjugate_gradients(
    schur: _Schur, precondition: Callable[[Array], Array], solution: Array, residual: Array, limit: int
) -> _State:
    """Every column at once, each with its own steps. One that has converged stands still."""
    ops, xp, target = schur.ops, schur.ops.xp, accuracy(schur.ops, residual.dtype)

    def advance(state: _State) -> _State:
        active, image = state.error > target, schur.times(state.direction)
        curvature = ops.columns.column_dot(state.direction, image)
        step = xp.where(active & (curvature > 0), state.size / positive(ops, curvature), 0.0)
        residual = state.residual - image * step
        search = precondition(residual)
        size, steps = ops.columns.column_dot(residual, search), state.steps + 1
        direction = search + state.direction * xp.where(active, size / positive(ops, state.size), 0.0)
        # The error exceeds the residual by the root of the condition number, which the steps so far measure.
        error = xp.where(active, xp.sqrt(xp.abs(size)) * (1 + steps / 10), state.error)
        return _State(state.solution + state.direction * step, residual, direction, size, error, steps)

    search = precondition(residual)
    size = ops.columns.column_dot(residual, search)
    start = _State(solution, residual, search, size, xp.sqrt(xp.abs(size)), ops.full((), 0, size))
    return ops.flow.loop(lambda state: xp.any(state.error > target), advance, start, limit)


def _with_coarse_levels(schur: _Schur, diagonal: Array) -> Callable[[Array], Array]:
    """The inverse `diagonal`, plus the inverse of S among vectors that are constant on neighbourhoods."""
    ops, xp, links, free = schur.ops, schur.ops.xp, schur.links, diagonal[:, 0] > 0
    cells, count = {}, 0
    for j, span in schur.spans.items():
        own, size = _neighbourhoods(schur, j, free[span])
        cells[j], count = xp.where((own < 0) | ~free[span], -1, own + count), count + size
    cell = xp.concat(list(cells.values()))
    inside, cell = ops.cast(cell >= 0, links.totals[0].dtype), xp.where(cell < 0, 0, cell)

    def coarsened(i: int, j: int) -> tuple[Array, Array, Array]:
        rows, columns, values = links.pairs[i, j].triplets
        columns = columns + schur.spans[j].start
        return rows, xp.take(cell, columns), values * xp.take(inside, columns)

    totals = ops.segments.bincount(cell, xp.concat([links.totals[j] for j in cells]) * inside, count)
    matrix, eliminated = ops.eye(count, totals) * totals, links.totals[schur.first]
    for i, j in itertools.combinations(cells, 2):
        rows, columns, values = coarsened(i, j)
        rows = rows + schur.spans[i].start
        places = xp.take(cell, rows) * count + columns
        sums = ops.segments.bincount(places, values * xp.take(inside, rows), count**2)
        matrix = matrix + xp.reshape(sums, (count, count)) + xp.reshape(sums, (count, count)).mT
    shared = ops.sparse(
        *ops.blocks.join([coarsened(schur.first, j) for j in cells]), (eliminated.shape[0], count)
    )
    matrix = matrix - shared.cross(1 / positive(ops, eliminated), shared)

    scale = 1 / xp.sqrt(positive(ops, totals))
    values, vectors = xp.linalg.eigh(matrix * scale * scale[:, None])
    real = values > 16 * tolerances(ops, values.dtype).pivot  # S is singular: effects can trade a constant
    root = vectors * scale[:, None] * xp.where(real, 1 / xp.sqrt(xp.where(real, values, 1.0)), 0.0)
    inverse = root @ root.mT
    levels = ops.cast(ops.arange(cell.shape[0], cell), cell.dtype)
    membership = ops.sparse(levels, cell, inside, (cell.shape[0], count))
    return lambda r: r * diagonal + membership.times(inverse @ membership.transposed_times(r))


def _neighbourhoods(schur: _Schur, effect: int, free: Array) -> tuple[Array, int]:
    """The nearest of some evenly spaced seeds to each level, or -1; and the number of seeds."""
    ops, xp, matrix = schur.ops, schur.ops.xp, schur.links.pairs[schur.first, effect]
    (rows, columns, values), (others, levels) = matrix.triplets, matrix.shape
    integer = ops.widest("int", values)
    if levels <= _COARSE_LEVELS:
        return ops.cast(ops.arange(levels, values), integer), levels
    rank = xp.cumulative_sum(ops.cast(free, integer)) - 1
    spacing = rank[-1] // _COARSE_LEVELS + 1
    seeds = xp.where(free & (rank % spacing == 0), rank // spacing, -1)

    def hop(nearest: Array, sources: Array, targets: Array, count: int) -> Array:
        offered = xp.where(values != 0, xp.take(nearest, sources), -1)
        return ops.segments.max_at(ops.full((count,), -1, seeds), targets, offered)

    def spread(nearest: Array) -> tuple[Array, Array]:
        reached = hop(hop(nearest, columns, rows, others), rows, columns, levels)
        new = (nearest < 0) & (reached >= 0)
        return xp.where(new, reached, nearest), xp.any(new) & xp.any(free & (reached < 0))

    return ops.flow.settle(spread, seeds, xp.any(free), _MOST_HOPS), _COARSE_LEVELS

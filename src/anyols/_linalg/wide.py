"""More columns than rows. Once n columns are kept, all the rest are aliased at no cost."""

from collections.abc import Callable
from dataclasses import replace

from anyols._array import Array, compiled, flag, positive
from anyols._kernels import Block
from anyols._linalg.iterate import lost_in_offset
from anyols._linalg.settings import ROUNDING_UNITS, Settings, tolerances
from anyols._linalg.solution import Solution
from anyols._rows import DenseRows, Rows
from anyols._status import ZERO_COLUMN, Status

_FEWEST_SPARED = 64  # for fewer columns, this saves less than it costs


def solve_wide(
    rows: Rows, settings: Settings, solve: Callable[[Rows, Settings], Solution]
) -> Solution | None:
    """The solution from the leading columns alone, or None if they do not span the rows."""
    n, p = rows.length, rows.stored.X.shape[-1]
    if (
        p < n + _FEWEST_SPARED
        or rows.batch
        or rows.stored.traced
        or not rows.on_one_device
        or rows.error_bounds
    ):
        return None
    ops, xp, block = rows.ops, rows.ops.xp, rows.block(0, n)
    if ops.is_traced(block.X):
        return None
    used = n if block.weights is None else xp.count_nonzero(block.weights)
    for head in (n + n // 8 + 1, 2 * n):  # with room for a few aliased columns among them, and then for many
        if p < head + _FEWEST_SPARED:
            break
        leading = DenseRows(block.X[:, :head], block.y, block.weights, rows.dtype, frequency=block.frequency)
        solution = solve(leading, settings._replace(x_eps=settings.x_eps[:head]))
        rest = ops.columns.centre(block.X[:, head:], ops.full((p - head,), 0, solution.beta), block.weights)
        if not ops.may_hold((solution.rank != used) | (used == 0) | ~xp.all(xp.isfinite(rest))):
            return _with_rest(solution, replace(block, X=leading.X), rest, eps=max(settings.x_eps))
    return None


@compiled
def _with_rest(solution: Solution, block: Block, rest: Array, *, eps: float) -> Solution:
    """`rest` holds the other columns as rows. The null vector of each is its regression on those kept."""
    ops, xp, norm = solution.ops, solution.ops.xp, solution.ops.linalg.norm
    count = rest.shape[0]
    weights = block.weighted(xp.ones_like(rest[:1, :]))[0, :]
    mean = rest @ (weights / xp.sum(weights))
    raw, centred = (norm(block.root_weighted(ops, values)) for values in (rest, rest - mean[:, None]))
    shift = mean if solution.intercept else xp.zeros_like(mean)

    mapping = solution.linear_map(xp.ones_like(solution.y_shift))
    design = block.shifted(ops, mapping.shift).combine(
        ops.eye(solution.beta.shape[-1], rest), solution.intercept
    )
    regress = mapping.r_inverse @ (mapping.r_inverse.mT @ block.weighted(design))
    columns, slopes = rest - shift[:, None], 0.0
    for _ in range(2):  # the second step is one of iterative refinement
        step = regress @ columns.mT
        columns, slopes = columns - step.mT @ design, slopes + step
    # As for any aliased column, the null vector is scaled by the most that rounding could leave of it.
    terms = raw + norm(block.root_weighted(ops, design)) @ xp.abs(slopes)
    left = norm(xp.where(weights == 0, 0.0, columns)) * xp.sqrt(xp.max(weights))
    rounding = max(ROUNDING_UNITS * eps, tolerances(ops, raw.dtype).pivot)
    scale = 1 / positive(ops, xp.maximum(rounding * terms, left))
    r_inverse = ops.linalg.bordered(solution.r_inverse[0, ...], -slopes * scale, scale)

    constant = centred <= ROUNDING_UNITS * tolerances(ops, raw.dtype).eps * raw
    offset = ~constant & lost_in_offset(ops, ROUNDING_UNITS * eps * raw, raw, centred)
    status = (
        flag(ops, constant, Status.CONSTANT_COLUMN)
        | flag(ops, offset, Status.LARGE_OFFSET)
        | int(Status.ALIASED)
    )

    def longer(vectors: Array, more: Array) -> Array:
        return xp.concat([vectors, xp.broadcast_to(more, (vectors.shape[0], count))], axis=-1)

    zeros = xp.zeros_like(raw)
    return replace(
        solution,
        x_shift=longer(solution.x_shift, shift),
        r_inverse=r_inverse[None, ...],
        beta=longer(solution.beta, zeros),
        coef=longer(solution.coef, zeros),
        unit_stderr=longer(solution.unit_stderr, zeros),
        column_status=longer(solution.column_status, status | flag(ops, raw == 0, ZERO_COLUMN)),
        status=solution.status | xp.max(status & int(Status.CONSTANT_COLUMN)) | xp.max(status),
    )

"""Every window's normal equations, from running sums over stretches of the series as long as the window."""

import functools
import math
from dataclasses import replace

from anyols._array import Array, Shift, compiled, map_leaves, spans
from anyols._inference.estimates import Estimates
from anyols._inputs import Codes
from anyols._kernels import WindowGram, WindowScoreGram
from anyols._linalg import Settings, Solution, solve_gram, tolerances
from anyols._rows import DenseRows, IndexedRows, Rows, partition, slot_of_each_row
from anyols._status import Status
from anyols._vcov import Covariance, Scores


def meat_pays(series: DenseRows, window: int) -> bool:
    """Whether running sums of fourth powers cost less than going over each window's rows."""
    q = series.X.shape[-1] + 1
    terms_per_row = 4 if series.kernel_bytes(WindowScoreGram) is None else 24  # that take the same time
    return math.comb(q + 2, 2) * math.comb(q + 1, 2) < terms_per_row * window


def fit_all(
    series: DenseRows, codes: Codes, window: int, least: int, settings: Settings, covariance: Covariance
) -> tuple[Estimates, Array]:
    """Each row's window, with classical, HC0 or HC1 errors, and whether it needs a refit."""
    ops, xp, n = series.ops, series.ops.xp, series.length
    q, k = 1 + series.X.shape[-1], series.y.shape[-1]
    values = 4 * (q + k) * (q + 1)  # a few Gram matrices for each row
    layout = partition(ops, codes.ids, codes.count, values, 0)
    budget = ops.blocks.batch_bytes(8 * n * values, codes.ids)
    parts = []
    for batch in layout.batches:
        index, length = layout.rows(batch), min(window, batch.length)
        earlier = (
            length - 1 if length < batch.length else 0
        )  # a window that holds its whole series needs none
        blank = functools.partial(ops.full, value=-1, like=index)
        before, after = (blank((len(batch.groups), size)) for size in (earlier, -batch.length % length))
        padded = xp.concat([before, index, after], axis=1)
        stretches = xp.reshape(padded[:, earlier:], (-1, length))
        if earlier:
            previous = xp.reshape(padded[:, : padded.shape[1] - earlier], (-1, length))[:, :earlier]
            stretches = xp.concat([previous, stretches], axis=1)
        for start, size in spans(stretches.shape[0], max(1, budget // (8 * values * length))):
            parts.append((stretches[start : start + size, :], length))

    def solve(part: tuple[Array, int]) -> tuple[Estimates, Array]:
        (index, length), robust = part, covariance.reads_rows
        solution, meat, needs_refit = _solve_stretches(
            series, index, length=length, least=least, settings=settings, robust=robust
        )
        return Estimates(solution, covariance.finish(Scores(solution), meat)), needs_refit

    joined = ops.blocks.joined(solve, parts, [index.shape[0] * length for index, length in parts], axis=0)
    if codes.count == 1:
        return map_leaves(lambda part: part[:n, ...], joined)
    slots = slot_of_each_row(ops, [index[:, -length:] for index, length in parts], n)
    return map_leaves(lambda part: xp.take(part, slots, axis=0), joined)


@compiled
def _solve_stretches(
    series: DenseRows, index: Array, *, length: int, least: int, settings: Settings, robust: bool
) -> tuple[Solution, Array | None, Array]:
    ops, xp, rows = series.ops, series.ops.xp, IndexedRows(series, index)
    shift, gram, counts = rows.in_one_block(WindowGram(length))
    limit = tolerances(ops, series.dtype).most_condition
    first = solve_gram(ops, shift, gram, counts, settings=settings, most_condition=limit)
    solution, needs_refit = first.solution, first.inaccurate
    if not robust:
        return blank_short(solution, least), None, needs_refit
    outcomes = range(series.y.shape[-1])
    meats, inexact = zip(*(_meat(rows, length, shift, solution, j) for j in outcomes), strict=True)
    meat = meats[0][:, None, ...] if len(meats) == 1 else xp.stack(meats, axis=1)
    return blank_short(solution, least), meat, needs_refit | xp.any(xp.stack(inexact), axis=0)


def blank_short(solution: Solution, least: int) -> Solution:
    xp, short = solution.ops.xp, solution.nobs < least
    if not solution.ops.may_hold(short):
        return solution
    return replace(
        solution.blank_where(short),
        rank=xp.where(short, 0, solution.rank),
        column_status=xp.where(short[..., None], 0, solution.column_status),
        status=xp.where(short, int(Status.SHORT_WINDOW), solution.status),
    )


def _meat(rows: Rows, length: int, shift: Shift, solution: Solution, outcome: int) -> tuple[Array, Array]:
    """The meat of HC0, and whether it has lost digits."""
    ops, xp, product = rows.ops, rows.ops.xp, rows.ops.linalg.product
    beta, r_inverse = solution.beta[:, outcome, :], solution.r_inverse[:, 0, ...]
    if not solution.intercept:  # the ones carry the shift
        constant = ops.linalg.dot(beta, shift.x) - shift.y[:, outcome]
        beta = xp.concat([constant[:, None], beta], axis=1)
        r_inverse = xp.concat([product(shift.x[:, None, :], r_inverse), r_inverse], axis=1)
    df = ops.cast(solution.nobs - solution.rank, beta.dtype)[:, 0]
    sigma = solution.residual_norm[:, outcome] / xp.sqrt(df)
    v = xp.concat([-beta.mT, xp.ones_like(sigma)[None, :]], axis=0) / sigma
    anchors = map_leaves(lambda points: points[::length, :], shift)
    middle, sizes = rows.in_one_block(WindowScoreGram(anchors, v, outcome, length))
    meat, tol = product(product(r_inverse.mT, middle), r_inverse), tolerances(ops, rows.dtype)
    error = tol.eps * product(xp.sqrt(sizes)[:, None, :], xp.abs(r_inverse))[:, 0, :] ** 2
    # The bound takes every rounding at its worst, so it may be two digits over the target.
    return meat, ~xp.all(error < 100 * tol.target * xp.linalg.diagonal(meat), axis=-1)

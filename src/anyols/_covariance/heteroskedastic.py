"""HC0 to HC3 (White 1980; MacKinnon and White 1985). They differ by one weight for each row."""

import dataclasses

from anyols._backends import Array, Backend, compiled
from anyols._covariance.estimator import Covariance, Errors, Labels
from anyols._covariance.scores import leverage, score_values, slack, standardise
from anyols._masks import positive
from anyols._rows import ArrayRows, Block
from anyols._solver import Solution


@dataclasses.dataclass(frozen=True)
class HC(Covariance):
    kind: int

    def estimate(self, rows: ArrayRows, solution: Solution, labels: Labels) -> Errors:
        return _estimate(rows, solution, kind=self.kind)

    def describe(self) -> str:
        return f"HC{self.kind}"


@compiled
def _estimate(rows: ArrayRows, solution: Solution, *, kind: int) -> Errors:
    ops, outputs = rows.ops, score_values(solution)
    if kind >= 2:
        meat, unidentified = rows.sweep(_deflated, solution, slack(ops, solution), kind - 1, outputs=outputs)
        return Errors(meat=meat, unidentified=unidentified)
    return uniform_errors(ops, rows.sweep(_plain, solution, outputs=outputs), solution, kind)


def uniform_errors(ops: Backend, meat: Array, solution: Solution, kind: int) -> Errors:
    """HC0 or HC1, from the meat of HC0."""
    if kind == 1:
        nobs, df = (ops.cast(count, meat.dtype) for count in (solution.nobs, solution.nobs - solution.rank))
        meat = meat * (nobs / positive(ops, df))[..., None, None]
    return Errors(meat=meat)


def _plain(ops: Backend, block: Block, solution: Solution) -> Array:
    rows = standardise(ops, block, solution)
    return _outer(ops, block, rows.design, rows.residuals, rows.weights)


def _deflated(ops: Backend, block: Block, solution: Solution, near: Array, power: int) -> tuple[Array, Array]:
    """The meat with each squared residual over (1 - leverage) to `power`, less the rows of leverage one."""
    xp, rows = ops.xp, standardise(ops, block, solution)
    room = 1 - leverage(ops, block, rows)
    pinned = room <= near[..., None]
    residuals = xp.where(pinned, 0.0, rows.residuals / xp.where(pinned, 1.0, room) ** (power / 2))
    meat = _outer(ops, block, rows.design, residuals, rows.weights)
    if not ops.may_hold(pinned):
        return meat, xp.zeros_like(solution.basis)
    return meat, ops.cross(
        rows.design * (ops.cast(pinned, room.dtype) * rows.weights)[..., None, :], rows.design
    )


def _outer(ops: Backend, block: Block, design: Array, residuals: Array, weights: Array) -> Array:
    scores = design * (residuals * weights)[..., None, :]
    # Repeats of a row are independent, so a count enters once, where a precision enters squared.
    return ops.cross(scores, design * residuals[..., None, :] if block.frequency else scores)

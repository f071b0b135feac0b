"""HC0 to HC3 (White 1980; MacKinnon and White 1985). They differ by one weight for each row."""

import dataclasses

from anyols._backends import Array, Backend, Frame, compiled, frames
from anyols._covariance.estimator import Covariance, Errors, Labels
from anyols._covariance.scores import frame_of, leverage, score_values, slack, standardise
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
    ops, outputs, frame = rows.ops, score_values(solution), frame_of(rows.ops, solution)
    if kind >= 2:
        meat, unidentified = rows.sweep(_deflated, frame, slack(ops, solution), kind - 1, outputs=outputs)
        return Errors(meat=meat, unidentified=unidentified)
    return uniform_errors(ops, rows.sweep(score_gram, frame, outputs=outputs, fusable=True), solution, kind)


def uniform_errors(ops: Backend, meat: Array, solution: Solution, kind: int) -> Errors:
    """HC0 or HC1, from the meat of HC0."""
    if kind == 1:
        nobs, df = (ops.cast(count, meat.dtype) for count in (solution.nobs, solution.nobs - solution.rank))
        meat = meat * (nobs / positive(ops, df))[..., None, None]
    return Errors(meat=meat)


def score_gram(ops: Backend, block: Block, frame: Frame) -> Array:
    return ops.score_gram(block.X, block.y, block.weights, frame, block.frequency)


def _deflated(ops: Backend, block: Block, frame: Frame, near: Array, power: int) -> tuple[Array, Array]:
    """The meat with each squared residual over (1 - leverage) to `power`, less the rows of leverage one."""
    xp, rows = ops.xp, standardise(ops, block, frame)
    room = 1 - leverage(ops, block, rows)
    pinned = room <= near[..., None]
    residuals = xp.where(pinned, 0.0, rows.residuals / xp.where(pinned, 1.0, room) ** (power / 2))
    meat = frames.outer_scores(ops, rows.design, residuals, block.weights, block.frequency)
    if not ops.may_hold(pinned):
        return meat, xp.zeros_like(frame.basis)[..., None, :, :]
    alone = rows.design * rows.weighted(ops.cast(pinned, room.dtype))
    return meat, ops.cross(alone, rows.design)[..., None, :, :]

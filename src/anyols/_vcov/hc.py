"""HC0 to HC3 (White 1980; MacKinnon and White 1985). They differ by one weight for each row."""

from typing import Any, NamedTuple

from anyols._array import Array, Backend, compiled, positive, pytree, static
from anyols._kernels import Block, ScoreGram, ScorePass, outer_scores
from anyols._rows import Rows
from anyols._vcov.estimator import Covariance, Labels, Vcov
from anyols._vcov.scores import Scores, leverages


class _Sums(NamedTuple):
    meat: Array
    unidentified: Array


class HC(Covariance):
    mergeable = True

    def __init__(self, kind: int) -> None:
        self.kind = kind
        self.needs_leverage, self.from_score_gram = kind >= 2, kind < 2

    @property
    def name(self) -> str:
        return f"HC{self.kind}"

    def accumulate(self, scores: Scores, rows: Rows, labels: Labels) -> Any:
        return _accumulate(rows, scores, kind=self.kind)

    def finish(self, scores: Scores, sums: Any) -> Vcov:
        if self.needs_leverage:
            return Vcov(self.name, meat=sums.meat, unidentified=sums.unidentified)
        return Vcov(self.name, meat=_corrected_for_df(scores, sums) if self.kind == 1 else sums)


@compiled
def _accumulate(rows: Rows, scores: Scores, *, kind: int) -> Any:
    if kind < 2:
        return rows.reduce(ScoreGram(scores.linear_map(), repeats=rows.stored.frequency))
    return rows.reduce(_LeverageAdjusted(scores.linear_map(), scores.leverage_tolerance(), power=kind - 1))


@compiled
def _corrected_for_df(scores: Scores, meat: Array) -> Array:
    return meat * (scores.nobs / positive(scores.ops, scores.df_resid))[..., None, None]


@pytree
class _LeverageAdjusted(ScorePass):
    """The meat with each squared residual over (1 - h) to a `power`. Rows of leverage one are set apart."""

    tolerance: Array
    power: int = static()

    def on_block(self, ops: Backend, block: Block) -> _Sums:
        xp, (design, residuals) = ops.xp, self.map.apply(ops, block)
        h = leverages(ops, block, design)
        is_one = 1 - h <= self.tolerance[..., None]
        adjusted = xp.where(is_one, 0.0, residuals / xp.where(is_one, 1.0, 1 - h) ** (self.power / 2))
        meat = outer_scores(ops, block, design, adjusted, block.frequency)
        if not ops.may_hold(is_one):
            return _Sums(meat, xp.zeros_like(self.map.r_inverse)[..., None, :, :])
        alone = design * block.weighted(ops.cast(is_one, h.dtype))
        return _Sums(meat, ops.columns.cross(alone, design)[..., None, :, :])

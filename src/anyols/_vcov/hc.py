"""HC0 to HC3 (White 1980; MacKinnon and White 1985). They differ by one weight for each row."""

from typing import Any

from anyols._array import Array, compiled, positive
from anyols._kernels import AdjustedScoreGram, ScoreGram
from anyols._rows import Rows
from anyols._vcov.estimator import Covariance, Labels, Vcov
from anyols._vcov.scores import Scores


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
    return rows.reduce(AdjustedScoreGram(scores.linear_map(), scores.leverage_tolerance(), power=kind - 1))


@compiled
def _corrected_for_df(scores: Scores, meat: Array) -> Array:
    return meat * (scores.nobs / positive(scores.ops, scores.df_resid))[..., None, None]

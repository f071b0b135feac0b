"""Errors correlated across units and over time (Driscoll and Kraay 1998): Newey-West on sums by period."""

from collections.abc import Callable
from typing import Any

from anyols._array import Array, compiled, take_last
from anyols._inputs import Codes
from anyols._kernels import ScoreSums, bartlett
from anyols._rows import Rows
from anyols._vcov.estimator import Covariance, Labels, Vcov
from anyols._vcov.labels import label_status, outside_range
from anyols._vcov.lags import check_lags, most_lags, window_span, with_halo
from anyols._vcov.scores import Scores


class DriscollKraay(Covariance):
    """Errors that may be correlated across units in a period, and with those of nearby periods.

    Parameters
    ----------
    time : labels, shape (n,)
        The period of each row. The periods in use, in sorted order, are taken as consecutive.
    lags : int, optional
        The last lag with any weight. By default floor(4·(T/100)^(2/9)), for T periods.

    Examples
    --------
    >>> cov = anyols.DriscollKraay([2020, 2021, 2022] * 2, lags=1)
    >>> float(anyols.ols([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 3, 7], cov=cov).df_inference)
    2.0
    """

    name = "Driscoll-Kraay"

    def __init__(self, time: Any, lags: int | None = None) -> None:
        self.time, self.lags = time, check_lags(lags)

    def columns(self) -> dict[str, Any]:
        return {"time": self.time}

    def relabelled(self, find: Callable[[Any], Any]) -> Covariance:
        return DriscollKraay(find(self.time), self.lags)

    def accumulate(self, scores: Scores, rows: Rows, labels: Labels) -> Vcov:
        return _driscoll_kraay(rows, scores, labels["time"], lags=self.lags)

    def __repr__(self) -> str:
        return f"<anyols.DriscollKraay: lags={self.lags}>"


@compiled
def _driscoll_kraay(rows: Rows, scores: Scores, time: Codes, *, lags: int | None) -> Vcov:
    ops, xp = rows.ops, rows.ops.xp
    table = rows.sum_by(ScoreSums(scores.linear_map(), time.count), time.ids)
    integer, present = ops.widest("int", rows.stored.X), table[..., :1, -1, :] > 0
    count = ops.cast(xp.count_nonzero(present, axis=-1), integer)
    span, apart = window_span(ops, lags, count, time.count), most_lags(lags, time.count) + 1
    halo = min(apart, time.count)
    gaps = with_halo(ops, ops.full((time.count - 1,), 1, count), halo + 1, apart)[..., :-1]
    order = with_halo(ops, ops.segments.stable_order(ops.cast(~present, integer)), halo, -1)[..., None, :]

    def step(start: Any, size: int) -> Array:
        at, own_gaps = (ops.slice_rows(vector, start, size + 2 * halo, -1) for vector in (order, gaps))
        sums = take_last(ops, table, xp.where(at < 0, 0, at))[..., :-1, :]
        return bartlett(ops, xp.where(at < 0, 0.0, sums), own_gaps, span, halo)

    period_bytes = 24 * max(1, scores.values_per_row)
    size = max(2 * halo, ops.blocks.block_bytes(time.count * period_bytes, table) // period_bytes)
    meat = ops.blocks.reduce(step, None, time.count, size)
    df = ops.cast(count, rows.dtype) - 1
    status = label_status(ops, count, outside_range(ops, [time]))
    return Vcov(DriscollKraay.name, meat=meat, df=df, lags=span - 1, status=status)

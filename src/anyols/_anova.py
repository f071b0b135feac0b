"""`anova`: F tests between nested models."""

import dataclasses
import math

import numpy as np

from anyols._array import Array, pytree
from anyols._backends import backend_of
from anyols._fit import Fit
from anyols._inference import goodness
from anyols._inference.estimates import Estimates
from anyols._inputs import check_same_place
from anyols._report import Section, Table, number, p_value


@pytree
class Anova:
    """R's table, with the models on the last axis. Each is tested against the one before it."""

    df_resid: Array
    rss: Array
    df: Array
    sum_sq: Array
    fvalue: Array
    pvalue: Array

    def summary(self) -> Table:
        """The table, for the first problem of a batch."""
        ops = backend_of(self.rss)
        columns = np.stack([ops.to_host(getattr(self, field.name)) for field in dataclasses.fields(self)], -1)
        first_problem = columns.reshape(-1, *columns.shape[-2:])[0]
        grid = [["Model", "Res. df", "RSS", "df", "Sum of sq.", "F", "P>F"]]
        for i, (df_resid, rss, df, sum_sq, f, p) in enumerate(first_problem):
            test = [f"{df:.0f}", number(sum_sq), number(f), p_value(np.log10(p)) if p else "0"]
            grid.append([str(i + 1), f"{df_resid:.0f}", number(rss), *(test if i else [""] * 4)])
        return Table([Section("Analysis of variance" + ", first fit" * (self.rss.ndim > 1), grid, ())])

    def __repr__(self) -> str:
        return str(self.summary())


def anova(*fits: Fit) -> Anova:
    """Compare nested models of the same rows and outcome, as R's `anova` does.

    Parameters
    ----------
    *fits : Fit
        Two or more fits with classical errors, each within the next or each containing it. The largest
        supplies the variance. Fits hold no data, so nesting is checked only as far as their sums show.

    Returns
    -------
    Anova
        `df_resid`, `rss`, `df`, `sum_sq`, `fvalue` and `pvalue`, with the models on the last axis.

    Examples
    --------
    >>> X, y = np.array([[1, 0], [2, 1], [3, 1], [4, 0], [5, 1]]), [1, 4, 5, 4, 8]
    >>> anyols.anova(anyols.ols(X[:, :1], y), anyols.ols(X, y)).df
    array([nan,  1.])
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("anova needs two or more fits, as separate arguments: anova(small, large).")
    parts = [fit._estimates for fit in fits]
    first = parts[0]
    for i, part in enumerate(parts, start=1):
        if part.vcov.meat is not None or part.vcov.sigma is not None:
            raise ValueError(
                f"anova needs estimated classical errors, and fit {i} has others. Use its wald()."
            )
        check_same_place(first.solution.coef, part.solution.coef, f"fit {i}", "fit 1")
        if part.solution.status.shape != first.solution.status.shape:
            raise ValueError(
                f"fit {i} and fit 1 differ in their batch or outcomes. Fit both to the same data."
            )
    ops, xp = first.ops, first.ops.xp
    with fits[0]._scope():
        df_resid = _stack(parts, [part.real(part.df_resid) for part in parts])
        norms = _stack(parts, [part.solution.residual_norm for part in parts])
        largest = df_resid[..., -1] <= df_resid[..., 0]
        sigma = xp.where(largest, parts[-1].sigma, first.sigma)
        sigma = first.nan_where(xp.where(largest, parts[-1].untestable, first.untestable), sigma)[..., None]
        df = df_resid[..., :-1] - df_resid[..., 1:]
        gain, total = norms[..., :-1] - norms[..., 1:], norms[..., :-1] + norms[..., 1:]
        if not ops.is_traced(df):
            _check_nested(parts, df, gain / total)
        f = first.nan_where(df == 0, xp.abs((gain / sigma) * (total / sigma) / df))
        p = xp.exp(ops.tails.log_f_tail(xp.log(f), xp.abs(df), xp.min(df_resid, axis=-1, keepdims=True)))
        blank = xp.full_like(sigma, math.nan)
        tests = (xp.concat([blank, column], axis=-1) for column in (df, gain * total, f, p))
        return Anova(*(fits[0]._present(column, 1) for column in (df_resid, norms**2, *tests)))


def _stack(parts: list[Estimates], values: list[Array]) -> Array:
    ops, like = parts[0].ops, parts[0].solution.residual_norm
    columns = [ops.xp.broadcast_to(ops.cast(value, like.dtype), like.shape) for value in values]
    return ops.xp.stack(columns, axis=-1)


def _check_nested(parts: list[Estimates], df: Array, gain: Array) -> None:
    ops, xp = parts[0].ops, parts[0].ops.xp
    near = max(float(xp.finfo(part.solution.coef.dtype).eps) for part in parts) ** 0.5
    centred = all(part.intercept or part.absorbed is not None for part in parts)
    lengths = _stack(parts, [goodness.outcome_norm(part, centred) for part in parts])
    nobs = _stack(parts, [part.solution.nobs for part in parts])
    if ops.may_hold((nobs != nobs[..., :1]) | (xp.abs(lengths - lengths[..., :1]) > near * lengths)):
        raise ValueError(
            "The fits differ in their rows, outcome or weights. Fit them all to the same data, "
            "after dropping the rows that any of them lacks."
        )
    exact = xp.any(_stack(parts, [part.untestable for part in parts]) != 0, axis=-1, keepdims=True)
    turning = xp.any(df > 0, axis=-1) & xp.any(df < 0, axis=-1)
    wrong_gain = ~exact & xp.where(df == 0, xp.abs(gain) > near, gain * xp.sign(df) < -near)
    if ops.may_hold(turning) or ops.may_hold(wrong_gain):
        raise ValueError("The fits are not nested. Pass models that each add columns to the one before.")

"""The summary of a fit."""

import math
from typing import Any

import numpy as np

from anyols._results.estimates import Estimates
from anyols._results.model import Model
from anyols._results.report import explain
from anyols._results.table import Section, Table, number
from anyols._status import Status

_MOST_FITS = 6
_FIELDS = (
    *("coef", "stderr", "tvalues", "log10_pvalues", "aliased", "nobs", "rank", "df_resid", "df_inference"),
    *("sigma", "r2", "r2_adj", "fvalue", "f_pvalue", "loglik", "aic", "bic", "status"),
)


def summarise(fit: Any, model: Model, estimates: Estimates) -> Table:
    ops = estimates.ops
    if ops.is_traced(fit.coef):
        raise TypeError("summary() needs values, which jax.jit hides. Return the fit and call it outside.")
    fields = {name: ops.to_host(getattr(fit, name)) for name in _FIELDS}
    fields["conf_int"] = ops.to_host(fit.conf_int())
    columns = np.broadcast_to(ops.to_host(estimates.solution.column_status), estimates.solution.coef.shape)
    fields["columns"] = columns.reshape(fields["coef"].shape)
    shape = fields["status"].shape
    if estimates.errors.lags is not None:
        fields["lags"] = np.broadcast_to(ops.to_host(estimates.errors.lags), estimates.status.shape).reshape(
            shape
        )
    # The first windows of a rolling fit are empty, so show the last.
    shown = range(math.prod(shape))
    shown = shown[-_MOST_FITS:] if model.windows else shown[:_MOST_FITS]
    sections = [
        _section({name: values[index] for name, values in fields.items()}, model, estimates.intercept, index)
        for index in (tuple(map(int, np.unravel_index(flat, shape))) for flat in shown)
    ]
    if math.prod(shape) > _MOST_FITS:
        sections.append(Section(f"Only {_MOST_FITS} of {math.prod(shape):,} fits are shown.", (), ()))
    return Table(sections)


def p_value(log10_p: float) -> str:
    if math.isfinite(log10_p) and log10_p < -300:
        return f"<1e{math.ceil(log10_p)}"
    return number(10.0**log10_p, 3)


def _section(fit: dict[str, Any], model: Model, intercept: bool, index: tuple[int, ...]) -> Section:
    df = float(fit["df_inference"])
    letter = "z" if math.isinf(df) else "t"
    grid = [["", "coef", "std err", letter, f"P>|{letter}|", "2.5%", "97.5%"]]
    for j, name in enumerate(model.names):
        if fit["aliased"][j]:
            grid.append([name, "aliased", *[""] * 5])
            continue
        estimate = [number(fit["coef"][j], 6), number(fit["stderr"][j]), number(fit["tvalues"][j], 4)]
        grid.append(
            [name, *estimate, p_value(float(fit["log10_pvalues"][j])), *map(number, fit["conf_int"][j])]
        )

    nobs, slopes = int(fit["nobs"]), int(fit["rank"]) - intercept
    unused = f" ({model.rows - nobs:,} dropped)" if nobs < model.rows and not model.frequency else ""
    tests = "the normal distribution" if math.isinf(df) else f"t with {df:,.0f} degrees of freedom"
    covariance = model.covariance + (f", lags: {fit['lags']}" if "lags" in fit else "")
    covariance += f", {df + 1:,.0f} clusters" if "clustered" in covariance else ""
    test = "F" if model.covariance.startswith("classical") else "Wald F"
    notes = [
        f"Observations: {nobs:,}{unused}",
        f"Covariance: {covariance}; tests use {tests}",
        f"Residual standard error: {number(fit['sigma'])} on {int(fit['df_resid']):,} degrees of freedom",
        f"R-squared{'' if intercept else ' (uncentred)'}: {number(fit['r2'])}, "
        f"adjusted: {number(fit['r2_adj'])}",
        f"{test}({slopes}, {df:.0f}): {number(fit['fvalue'])}, p-value: {number(fit['f_pvalue'], 3)}"
        * (slopes > 0),
        f"Log-likelihood: {number(fit['loglik'], 7)}, "
        f"AIC: {number(fit['aic'], 7)}, BIC: {number(fit['bic'], 7)}",
        *explain(Status(int(fit["status"])), fit["columns"], model.names, intercept).values(),
    ]
    title = "Weighted least squares" if model.weighted else "Ordinary least squares"
    title += f", fit {list(index)}" if index else ""
    if model.groups is not None:
        title += f", group {model.groups.values[index[-1 - model.outcome_axis]]}"
    return Section(title, grid, [note for note in notes if note])

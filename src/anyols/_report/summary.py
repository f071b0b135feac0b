"""The summary of a fit."""

import math
from typing import Any

import numpy as np

from anyols._inference.estimates import Estimates
from anyols._inputs import Model
from anyols._report.messages import explain
from anyols._report.table import Section, Table, number
from anyols._report.tidy import leading_axes
from anyols._status import Status

_MOST_FITS = 6  # a few screens of text
_FIELDS = (
    *("coef", "stderr", "tvalues", "log10_pvalues", "aliased", "nobs", "rank", "df_resid", "df_inference"),
    *("sigma", "r2", "r2_adj", "fvalue", "f_pvalue", "loglik", "aic", "bic", "status"),
)


def host_fields(fit: Any) -> dict[str, Any]:
    """What tables show, each with the fit's leading axes."""
    estimates = fit._estimates
    ops, solution = estimates.ops, estimates.solution
    if ops.is_traced(fit.coef):
        raise TypeError("A table needs values, which jax.jit hides. Return the fit and call it outside.")
    fields = {name: ops.to_host(getattr(fit, name)) for name in _FIELDS}
    fields["conf_int"] = ops.to_host(fit.conf_int())
    columns = np.broadcast_to(ops.to_host(solution.column_status), solution.coef.shape)
    fields["columns"] = columns.reshape(fields["coef"].shape)
    details = {"lags": estimates.vcov.lags, "clusters": estimates.vcov.clusters}
    hidden = {name: ops.to_host(value) for name, value in details.items() if value is not None}
    if (absorbed := solution.absorbed) is not None:
        fields["r2_within"] = ops.to_host(fit.r2_within)
        hidden["singletons"] = ops.to_host(absorbed.singletons)
        for j, values in enumerate(absorbed.effects):
            hidden[f"levels{j}"] = np.isfinite(ops.to_host(values)).sum(axis=-1)
    for name, values in hidden.items():
        fields[name] = np.broadcast_to(values, estimates.status.shape).reshape(fields["status"].shape)
    return fields


def covariance_details(fit: dict[str, Any]) -> list[str]:
    details = {"lags": "lags: {}", "clusters": "{:,.0f} clusters"}
    return [text.format(fit[name]) for name, text in details.items() if name in fit]


def summarise(fit: Any, model: Model, estimates: Estimates) -> Table:
    shape = tuple(fit.status.shape)
    # The first windows of a rolling fit are empty, so show the last.
    shown = range(math.prod(shape))
    shown = shown[-_MOST_FITS:] if model.windows else shown[:_MOST_FITS]
    axes, sections = leading_axes(model, shape), []
    for index in (tuple(map(int, np.unravel_index(flat, shape))) for flat in shown):
        place = [f"{name} {labels[i]}" for (name, labels), i in zip(axes.items(), index, strict=True)]
        sections.append(_section(host_fields(fit[index]), model, estimates, place))
    if math.prod(shape) > _MOST_FITS:
        sections.append(Section(f"Only {_MOST_FITS} of {math.prod(shape):,} fits are shown.", (), ()))
    return Table(sections)


def p_value(log10_p: float) -> str:
    if math.isfinite(log10_p) and log10_p < -300:  # near the smallest float64
        return f"<1e{math.ceil(log10_p)}"
    return number(10.0**log10_p, 3)


def _section(fit: dict[str, Any], model: Model, estimates: Estimates, place: list[str]) -> Section:
    df, constant = float(fit["df_inference"]), estimates.intercept or bool(model.effects)
    letter = "z" if math.isinf(df) else "t"
    grid = [["", "coef", "std err", letter, f"P>|{letter}|", "2.5%", "97.5%"]]
    for j, name in enumerate(model.names):
        if fit["aliased"][j]:
            grid.append([name, "aliased", *[""] * 5])
            continue
        estimate = [number(fit["coef"][j], 6), number(fit["stderr"][j]), number(fit["tvalues"][j], 4)]
        p = p_value(float(fit["log10_pvalues"][j]))
        grid.append([name, *estimate, p, *map(number, fit["conf_int"][j])])

    nobs, slopes = int(fit["nobs"]), int(np.count_nonzero(~fit["aliased"])) - estimates.intercept
    singletons = int(fit.get("singletons", 0))
    dropped = 0 if model.frequency else model.rows - nobs - singletons
    counts = {"dropped": dropped, "singletons dropped": singletons}
    unused = [f"{count:,} {what}" for what, count in counts.items() if count > 0]
    absorbed = [f"{name} ({int(fit[f'levels{j}']):,} levels)" for j, name in enumerate(model.effect_names)]
    tests = "the normal distribution" if math.isinf(df) else f"t with {df:,.0f} degrees of freedom"
    test = "F" if estimates.vcov.meat is None else "Wald F"
    notes = [
        f"Observations: {nobs:,}" + f" ({', '.join(unused)})" * bool(unused),
        f"Absorbed: {', '.join(absorbed)}" * bool(absorbed),
        f"Covariance: {', '.join([estimates.vcov.name, *covariance_details(fit)])}; tests use {tests}",
        f"Residual standard error: {number(fit['sigma'])} on {int(fit['df_resid']):,} degrees of freedom",
        f"R-squared{'' if constant else ' (uncentred)'}: {number(fit['r2'])}, "
        f"adjusted: {number(fit['r2_adj'])}"
        + (f", within: {number(fit['r2_within'])}" if model.effects else ""),
        f"{test}({slopes}, {df:.0f}): {number(fit['fvalue'])}, p-value: {number(fit['f_pvalue'], 3)}"
        * (slopes > 0),
        f"Log-likelihood: {number(fit['loglik'], 7)}, "
        f"AIC: {number(fit['aic'], 7)}, BIC: {number(fit['bic'], 7)}",
        *explain(Status(int(fit["status"])), fit["columns"], model.names, estimates).values(),
    ]
    title = "Weighted least squares" if model.weighted else "Ordinary least squares"
    if model.formula is not None:
        title += f": {model.formula.text}"
    elif model.outcomes and not model.outcome_axis:
        title += f" of {model.outcomes[0]}"
    return Section(", ".join([title, *place]), grid, [note for note in notes if note])

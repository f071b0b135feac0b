"""Plots of fits, with matplotlib."""

import functools
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from anyols._array import map_leaves
from anyols._extras import needs_extra
from anyols._fit import Fit
from anyols._fit.separate import single_fits
from anyols._inference.thinning import EXTREMES, PlotPoints

with needs_extra("plot", "anyols.plot"):
    import matplotlib.pyplot as plt

__all__ = ["coefficients", "diagnostics"]

_GUIDE = {"color": "0.55", "linewidth": 0.8, "linestyle": "--"}
_LABELLED = 3


def diagnostics(fit: Fit, X: Any, y: Any = None, weights: Any = None) -> Any:
    """R's four panels: residuals against fitted values, normal quantiles, scale, and leverage.

    Beyond 6,000 rows it draws a random 3,000, and the 100 most extreme rows in each direction, which are
    found on the device. The three most extreme are labelled with their positions.

    Parameters
    ----------
    fit : Fit
        A single fit.
    X, y, weights
        Its own rows. After `lm`, the data frame alone.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(fit, Fit) or fit.status.ndim:
        raise TypeError("fit must be a single Fit. Pick one out of groups, outcomes or a batch with fit[i].")
    sample, extremes = fit._thinned(X, y, weights)
    common = sample.row if extremes is None else np.setdiff1d(sample.row, extremes.row)
    scatter = functools.partial(_scatter, common)
    shown, count = sample, int(fit.nobs) if not fit._model.frequency else fit._model.rows
    if extremes is not None:
        others = ~np.isin(sample.row, extremes.row)
        shown = map_leaves(lambda a, b: np.concatenate([a[others], b]), sample, extremes)
    figure, panels = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
    residuals, quantiles, scale, leverage = panels.flat
    size = np.abs(shown.standardised)

    scatter(residuals, shown.fitted, shown.residual, shown.row, np.abs(shown.residual))
    _trend(residuals, sample.fitted, sample.residual)
    residuals.axhline(0, **_GUIDE)
    residuals.set(title="Residuals vs fitted", xlabel="Fitted values", ylabel="Residuals")

    _quantiles(quantiles, scatter, sample, extremes, count)
    quantiles.set(title="Normal Q-Q", xlabel="Theoretical quantiles", ylabel="Standardised residuals")

    scatter(scale, shown.fitted, np.sqrt(size), shown.row, size)
    _trend(scale, sample.fitted, np.sqrt(np.abs(sample.standardised)))
    scale.set(
        title="Scale-location", xlabel="Fitted values", ylabel="√|Standardised residuals|", ylim=(0, None)
    )

    scatter(leverage, shown.leverage, shown.standardised, shown.row, shown.cooks_distance)
    _trend(leverage, sample.leverage, sample.standardised)
    leverage.axhline(0, **_GUIDE)
    leverage.locator_params(axis="x", nbins=5)
    _cooks_contours(leverage, int(fit.rank))
    leverage.set(title="Residuals vs leverage", xlabel="Leverage", ylabel="Standardised residuals")
    if extremes is not None:
        figure.suptitle(
            f"{len(shown.row):,} of {count:,} rows: a random sample (blue) and the extremes (orange)",
            fontsize="medium",
        )
    return figure


def coefficients(
    *fits: Fit,
    names: Sequence[str] | None = None,
    level: float = 0.95,
    intercept: bool = False,
    ax: Any = None,
) -> Any:
    """Each coefficient with its confidence interval, for one fit or several.

    Parameters
    ----------
    *fits : Fit
        A fit with groups or several outcomes counts as one for each.
    names : sequence of str, optional
        The legend's entry for each.
    level : float
        The coverage of the intervals.
    intercept : bool
        Whether to show the intercept, whose scale is seldom that of the slopes.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.figure.Figure
    """
    singles = single_fits(fits, names, "coefficients")
    kept = [
        fit.names[fit._estimates.intercept and not intercept and len(fit.names) > 1 :] for _, fit in singles
    ]
    terms = list(dict.fromkeys(name for own in kept for name in own))
    if ax is None:
        height = min(40, 1.2 + len(terms) * (0.2 + 0.12 * len(singles)))
        ax = plt.subplots(figsize=(7, height), layout="constrained")[1]
    marks = []
    for i, ((_, fit), own) in enumerate(zip(singles, kept, strict=True)):
        to_host, last = fit._estimates.ops.to_host, slice(len(fit.names) - len(own), None)
        places = np.array([terms.index(name) for name in own]) + 0.7 * ((i + 0.5) / len(singles) - 0.5)
        marks += ax.plot(to_host(fit.coef)[last], places, "o", markersize=4)
        ax.hlines(places, *to_host(fit.conf_int(level))[last].T, color=marks[-1].get_color())
    ax.axvline(0, **_GUIDE)
    ax.set_yticks(range(len(terms)), [_literal(textwrap.fill(term, 40)) for term in terms])
    ax.set(ylim=(len(terms) - 0.5, -0.5), xlabel=f"Coefficient, with its {100 * level:g}% interval")
    if len(singles) > 1:
        entries = [_literal(name) for name, _ in singles]
        ax.legend(marks, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax.figure


def _literal(text: str) -> str:
    return text.replace("$", r"\$")


def _scatter(
    common: np.ndarray, ax: Any, x: np.ndarray, y: np.ndarray, rows: np.ndarray, notable: np.ndarray
) -> None:
    few = len(x) < 500
    colours = np.where(np.isin(rows, common), "C0", "C1")
    ax.scatter(x, y, s=14 if few else 5, c=colours, alpha=0.8 if few else 0.4, linewidths=0)
    for i in np.argsort(-notable)[:_LABELLED]:
        if np.isfinite(notable[i]):
            offset, side = (-4, "right") if 2 * x[i] > x.min() + x.max() else (4, "left")
            ax.annotate(
                rows[i], (x[i], y[i]), (offset, 0), textcoords="offset points", ha=side, va="center", size=7
            )


def _trend(ax: Any, x: np.ndarray, y: np.ndarray) -> None:
    """Local lines through the nearest two thirds of the points, as in lowess without its robust rounds."""
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if len(x) < 6 or np.ptp(x) <= 1e-9 * np.abs(x).max():
        return
    grid = np.quantile(x, np.linspace(0, 1, 41))
    offsets = (x - grid[:, None]) / np.ptp(x)
    reach = np.quantile(np.abs(offsets), 2 / 3, axis=1, keepdims=True) + 1e-9
    weights = np.clip(1 - np.abs(offsets / reach) ** 3, 0, None) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centre = np.vecdot(weights, offsets)
    centred = offsets - centre[:, None]
    slope = (weights * centred) @ y / (np.vecdot(weights, centred**2) + 1e-12)
    ax.plot(grid, weights @ y - slope * centre, color="C3", linewidth=1.2)


def _quantiles(ax: Any, scatter: Any, sample: PlotPoints, extremes: PlotPoints | None, count: int) -> None:
    def ordered(points: PlotPoints) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(points.standardised)[: np.isfinite(points.standardised).sum()]
        return points.standardised[order], points.row[order]

    values, rows = ordered(sample)
    if len(values) == 0:
        return
    shares = (np.arange(len(values)) + 0.5) / len(values)
    quartiles = np.quantile(values, [0.25, 0.75])
    if extremes is not None and len((tails := ordered(extremes))[0]) >= 2 * EXTREMES:
        # The ranks of the extremes among all rows are known exactly.
        ranks, low, high = (np.arange(EXTREMES) + 0.5) / count, slice(EXTREMES), slice(-EXTREMES, None)
        middle = (values > tails[0][EXTREMES - 1]) & (values < tails[0][-EXTREMES])
        shares = np.concatenate([ranks, shares[middle], 1 - ranks[::-1]])
        values = np.concatenate([tails[0][low], values[middle], tails[0][high]])
        rows = np.concatenate([tails[1][low], rows[middle], tails[1][high]])
    scatter(ax, special.ndtri(shares), values, rows, np.abs(values))
    ax.axline((0, quartiles.mean()), slope=np.ptp(quartiles) / (2 * special.ndtri(0.75)), **_GUIDE)


def _cooks_contours(ax: Any, rank: int) -> None:
    ax.set(xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())
    leverage = np.linspace(0, min(1, ax.get_xlim()[1]), 200)[1:]
    for distance in (0.5, 1):
        bound = np.sqrt(distance * rank * (1 - leverage) / leverage)
        for values in (bound, -bound):
            ax.plot(leverage, values, color="C3", linewidth=0.8, linestyle=":")
            label = f"Cook's distance {distance} "
            ax.annotate(
                label, (leverage[-2], values[-2]), ha="right", va="bottom", fontsize="x-small", color="C3"
            )

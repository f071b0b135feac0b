"""`rolling_ols`: one regression for each row."""

import functools
import math
from dataclasses import replace
from typing import Any

from anyols._array import map_leaves
from anyols._backends import backend_of
from anyols._fit import Fit
from anyols._inference.estimates import Estimates
from anyols._inputs import Codes, Data, Options, check_count, raise_on_bad_value
from anyols._models.driver import as_fit
from anyols._models.rolling import running, windows
from anyols._models.task import Task, prepare
from anyols._rows import DenseRows, by_outcome, refit
from anyols._status import InferenceWarning, Status, warn
from anyols._vcov import Classical, Covariance, choose_covariance


def rolling_ols(
    X: Any,
    y: Any,
    window: int | None,
    *,
    by: Any = None,
    min_nobs: int | None = None,
    intercept: bool = True,
    weights: Any = None,
    cov: str | Covariance = "classical",
    method: str = "auto",
    precision: str = "auto",
    missing: str = "raise",
    names: Any = None,
) -> Fit:
    """Regress `y` on `X` over a trailing window that ends at each row.

    Parameters
    ----------
    X, y, intercept, weights, method, precision, missing, names
        As for `ols`. A dropped row keeps its place in the window.
    window : int or None
        The rows in a window, including the current one. None expands from the first row.
    by : labels, shape (n,), optional
        Groups that no window crosses. They may be interleaved.
    min_nobs : int, optional
        Results are NaN for a window with fewer rows in use. By default `window`, or for an expanding
        window one more than the number of coefficients.
    cov : "classical", "HC0" to "HC3", or Classical
        HC2 and HC3 need each row's leverage in each window, so their cost grows with the window.

    Returns
    -------
    Fit
        With an axis of n windows, in the order of the rows.

    Examples
    --------
    >>> anyols.rolling_ols([1, 2, 3, 4, 5], [1, 3, 2, 5, 9], 3).coef[:, 1].round(2)
    array([nan, nan, 0.5, 1. , 3.5])
    """
    covariance = choose_covariance(cov)
    if covariance.takes_clusters or not covariance.mergeable:
        raise ValueError(
            f"rolling_ols does not support {type(covariance).__name__} errors. "
            'Use "classical" or "HC0" to "HC3".'
        )
    options = Options.checked(intercept, method, precision, missing, names)
    with backend_of(X).scope(X):
        task = prepare(Data(X, y, weights, by), covariance, options)
        rows, ops = task.rows.gathered("rolling_ols"), task.rows.ops
        window, least = _check_window(window, min_nobs, rows, len(task.model.names))
        raise_on_bad_value(rows, task.model.names[intercept:])
        groups = task.groups
        if groups is not None and task.ungrouped is not None:  # they must not take a place in any window
            ids = ops.xp.where(task.ungrouped, groups.count, groups.ids)
            task = task._replace(groups=Codes(ids, groups.count + 1))

        def estimate(task: Task) -> Estimates:
            return by_outcome(lambda own, _: _roll(task._replace(rows=own), window, least), task.rows, axes=1)

        fit = ops.with_kernels(estimate, task._replace(rows=rows), rows)
        if not ops.may_hold(~fit.has(Status.SHORT_WINDOW)):
            message = f"No window has {least} rows in use, so every result is NaN. Lower min_nobs."
            warn(message, InferenceWarning)
        return as_fit(fit, task.model._replace(rows=0, groups=None, windows=True), rows)


def _check_window(window: Any, min_nobs: Any, rows: DenseRows, q: int) -> tuple[int, int]:
    """The window, no longer than the data, and the fewest rows for a result."""
    n = rows.length
    if window is not None and check_count("window", window, least=1) < q:
        raise ValueError(f"window={window} is too short for {q} coefficients. Pass {q} or more.")
    least = (window or q + 1) if min_nobs is None else check_count("min_nobs", min_nobs, least=1)
    if not rows.frequency and least > min(window or n, n):
        name = "window" if min_nobs is None and window else "min_nobs"
        bound = f"window={window}" if window and window < n else f"the {n} rows of X"
        raise ValueError(f"{name}={least} is more than {bound}, so every result would be NaN. Lower it.")
    return int(min(window or n, n)), int(least)


def _roll(task: Task, window: int, least: int) -> Estimates:
    rows, settings, covariance = task.rows, task.settings, task.covariance
    ops, (series, codes) = rows.ops, _as_one_series(rows, task.groups)
    by_running_sums = not (settings.method.always_householder or series.tracked or ops.is_traced(codes.ids))
    summed = by_running_sums and covariance.from_score_gram and running.meat_pays(series, window)
    # Robust errors that running sums do not give come afterwards, from each window's rows.
    first = covariance if summed or not covariance.reads_rows else Classical()
    fit_at = functools.partial(
        windows.fit_at, series, codes, window=window, settings=settings, covariance=first
    )

    if by_running_sums:
        fit, needs_refit = running.fit_all(series, codes, window, least, settings, first)
        fit = refit(ops, fit, needs_refit & (fit.solution.nobs[:, 0] >= least), fit_at)
    else:
        fit = fit_at(ops.arange(series.length, codes.ids))
    if first is not covariance:
        vcov = windows.vcov_of(series, codes, fit.solution, window=window, covariance=covariance)
        fit = Estimates(fit.solution, vcov)
    if not by_running_sums:
        fit = _blank_short(fit, least, series.tracked)
    return map_leaves(lambda part: ops.xp.reshape(part, (*rows.batch, rows.length, *part.shape[1:])), fit)


def _as_one_series(rows: DenseRows, groups: Codes | None) -> tuple[DenseRows, Codes]:
    """The problems of a batch end to end, as further groups. The results outweigh the copy."""
    ops, xp, n = rows.ops, rows.ops.xp, rows.length
    block, problems = rows.block(0, n), math.prod(rows.batch)
    matrices = (xp.broadcast_to(a, (*rows.batch, *a.shape[-2:])) for a in (block.X, block.y))
    X, y = (xp.reshape(a, (problems * n, a.shape[-1])) for a in matrices)
    weights = None if block.weights is None else xp.reshape(block.weights, (-1,))
    groups = groups or Codes(ops.full((n,), 0, X, ops.widest("int", X)), 1)
    ids = xp.reshape(groups.ids + groups.count * ops.arange(problems, X)[:, None], (-1,))
    return DenseRows(X, y, weights, rows.dtype, frequency=rows.frequency), Codes(ids, problems * groups.count)


def _blank_short(fit: Estimates, least: int, tracked: bool) -> Estimates:
    vcov, short = fit.vcov, fit.solution.nobs < least
    if vcov.meat is not None and tracked:  # the blanks' NaN must not flow back into the rows
        vcov = replace(vcov, meat=fit.ops.xp.where(short[..., None, None], 0.0, vcov.meat))
    return Estimates(running.blank_short(fit.solution, least), vcov)

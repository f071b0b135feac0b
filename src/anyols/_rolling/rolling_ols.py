"""`rolling_ols`: one regression for each row."""

import functools
import math
from typing import Any

from anyols._backends import Array, backend_of, map_leaves
from anyols._covariance import Classical, Covariance, Errors, choose_covariance
from anyols._covariance.heteroskedastic import HC, uniform_errors
from anyols._fitting import finish, prepare
from anyols._inputs.bad_values import raise_on_bad_value
from anyols._inputs.labels import Codes
from anyols._inputs.options import Options, check_count
from anyols._results import Estimates, Fit, sandwich
from anyols._results.model import Data
from anyols._rolling import running, windows
from anyols._rows import ArrayRows, amend, as_outcomes
from anyols._solver import Settings, Solution
from anyols._status import InferenceWarning, Status, warn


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
    if not isinstance(covariance, Classical | HC):
        raise ValueError(
            f'rolling_ols does not support {type(covariance).__name__} errors. Use "classical" or '
            '"HC0" to "HC3".'
        )
    with backend_of(X).scope(X):
        task = prepare(
            Data(X, y, weights, by), covariance, Options.checked(intercept, method, precision, missing, names)
        )
        task = task._replace(rows=task.rows.gathered("rolling_ols"))
        rows, ops = task.rows, task.rows.ops
        window, least = _check_window(window, min_nobs, rows, len(task.model.names))
        raise_on_bad_value(rows, task.model.names[intercept:])
        groups = task.groups
        if groups is not None and task.ungrouped is not None:  # they must not take a place in any window
            groups = Codes(ops.xp.where(task.ungrouped, groups.count, groups.ids), groups.count + 1)
        separate = rows.outcomes_differ_in_rows()
        results = _roll(
            rows.by_outcome() if separate else rows, groups, window, least, task.settings, covariance
        )
        fit = Estimates(*as_outcomes(ops, results, len(rows.batch), 1) if separate else results)
        fit = sandwich.with_status(fit)
        if not ops.may_hold(~fit.has(Status.SHORT_WINDOW)):
            warn(
                f"No window has {least} rows in use, so every result is NaN. Lower min_nobs.",
                InferenceWarning,
            )
        return finish(fit, task.model._replace(rows=0, groups=None, windows=True), task.rows)


def _check_window(window: Any, min_nobs: Any, rows: ArrayRows, q: int) -> tuple[int, int]:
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


def _roll(
    rows: ArrayRows, groups: Codes | None, window: int, least: int, settings: Settings, covariance: Covariance
) -> tuple[Solution, Errors]:
    ops, xp = rows.ops, rows.ops.xp
    series, codes = _as_one_series(rows, groups)
    kind = covariance.kind if isinstance(covariance, HC) else None
    solve_at = functools.partial(windows.solve_at, series, codes, window=window, settings=settings)
    errors_at = functools.partial(windows.errors_at, series, codes, window=window, covariance=covariance)
    everywhere, errors = ops.arange(series.length, codes.ids), None

    if settings.method == "qr" or series.tracked or ops.is_traced(codes.ids):
        solution = solve_at(everywhere)
    else:
        summed = kind in (0, 1) and running.meat_pays(series, window)
        solution, meat, doubtful = running.solve_all(series, codes, window, settings, summed)
        errors = uniform_errors(ops, meat, solution, kind or 0) if summed else None

        def redo(positions: Array) -> tuple[Solution, Errors | None]:
            exact = solve_at(positions)
            return exact, errors_at(positions, exact) if summed else None

        solution, errors = amend(ops, (solution, errors), doubtful & (solution.nobs[:, 0] >= least), redo)
    if errors is None:
        errors = (
            covariance.estimate(series, solution, {}) if kind is None else errors_at(everywhere, solution)
        )
    solution = _blank_short(series, solution, least)
    if errors.meat is not None and series.tracked:  # the blanks' NaN must not flow back into the rows
        errors = errors._replace(meat=xp.where((solution.nobs < least)[..., None, None], 0.0, errors.meat))
    return map_leaves(
        lambda part: xp.reshape(part, (*rows.batch, rows.length, *part.shape[1:])), (solution, errors)
    )


def _as_one_series(rows: ArrayRows, groups: Codes | None) -> tuple[ArrayRows, Codes]:
    """The problems of a batch end to end, as further groups. The results outweigh the copy."""
    ops, xp, n = rows.ops, rows.ops.xp, rows.length
    block, problems = rows.block(0, n), math.prod(rows.batch)
    X, y = (
        xp.reshape(xp.broadcast_to(a, (*rows.batch, *a.shape[-2:])), (problems * n, a.shape[-1]))
        for a in block[:2]
    )
    weights = None if block.weights is None else xp.reshape(block.weights, (-1,))
    groups = groups or Codes(ops.full((n,), 0, X, ops.widest("int", X)), 1)
    ids = xp.reshape(groups.ids + groups.count * ops.arange(problems, X)[:, None], (-1,))
    return ArrayRows(X, y, weights, rows.dtype, frequency=rows.frequency), Codes(ids, problems * groups.count)


def _blank_short(series: ArrayRows, solution: Solution, least: int) -> Solution:
    xp, short = series.ops.xp, solution.nobs < least
    return solution._replace(
        basis=xp.where(short[..., None, None], math.nan, solution.basis),
        beta=xp.where(short[..., None], math.nan, solution.beta),
        coef=xp.where(short[..., None], math.nan, solution.coef),
        residual_norm=xp.where(short, math.nan, solution.residual_norm),
        rank=xp.where(short, 0, solution.rank),
        column_status=xp.where(short[..., None], 0, solution.column_status),
        status=xp.where(short, int(Status.SHORT_WINDOW), solution.status),
    )

"""Put a status into words: the errors and warnings of eager calls, and the notes of a summary."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyols._inference.estimates import Estimates
from anyols._status import FAILED, NO_COVARIANCE, ZERO_COLUMN, InferenceWarning, RankWarning, Status, warn

_MOST_NAMES = 10  # a longer list would bury the advice

_REASONS = {
    Status.NOT_FINITE: "The data holds NaN or infinity.",
    Status.NEGATIVE_WEIGHT: "A weight is negative, or a count is not whole.",
    Status.NO_ROWS: (
        "No rows are left to fit: "
        "every row of X and y is missing, has weights of zero, or is a singleton of absorb."
    ),
    Status.ILL_CONDITIONED: (
        'X is too ill-conditioned for method="normal", which would lose more than half the digits. '
        'Use method="auto" or method="qr".'
    ),
    Status.OUT_OF_RANGE: (
        "X, y and the weights span more than the working type can hold, so sums overflow. "
        "Rescale them, or use float64."
    ),
    Status.NO_DEGREES_OF_FREEDOM: (
        "There are no residual degrees of freedom, so standard errors and tests are NaN. "
        "Add rows, or give a known noise level with cov=anyols.Classical(sigma=...)."
    ),
    Status.PERFECT_FIT: (
        "The fit is perfect to within the rounding of the data, so standard errors are near zero "
        "and t, p, F and the likelihood are NaN."
    ),
    Status.UNDEFINED_ERROR: (
        "Some robust standard errors are NaN: the coefficient rests on a single row (leverage one) or "
        "cluster, or its estimated variance is zero or, with multi-way clusters, negative."
    ),
    Status.UNDEFINED_F: (
        "The F test is NaN: the robust covariance of the slopes is singular or undefined, "
        "as with too few clusters (it needs more clusters than slopes)."
    ),
    Status.ONE_CLUSTER: (
        "The rows in use are all in one cluster or period, and cov needs at least two. "
        'Check its labels, or use cov="HC1".'
    ),
    Status.BAD_LABELS: (
        "time has a repeated value within a unit (or a Frequency count repeats a row, or, under jax.jit, "
        "Codes are out of range). Give each row of a series its own time; "
        "for a panel, pass unit= or use DriscollKraay."
    ),
    Status.OTHER_DATA: (
        "X, y and weights are not the data of this fit. Pass the same rows, less any that were dropped "
        "for a missing label, or fit again."
    ),
    Status.NO_NEIGHBOURS: (
        "No two rows of a series are within the lags of each other, so the errors are those of HC0. "
        "Round time to a regular period, or leave it out to take rows in order."
    ),
    Status.NOT_CONVERGED: "The fixed effects did not converge.",
    Status.SHORT_WINDOW: "The window has fewer than min_nobs rows.",
    Status.CONSTANT_OUTCOME: "y is constant, or is so within absorbed effects, and its R-squared is NaN.",
}

_UNDEFINED = {
    "test": (
        "The test is NaN: it touches an aliased column, or the covariance is undefined or singular for it, "
        "as with more restrictions than clusters less one."
    ),
    "influence": (
        "Some studentized residuals are NaN: the row has leverage one, or the other rows fit perfectly."
    ),
    "diagnostics": (
        "Some diagnostics are NaN: the fit is perfect, it has no regressors, "
        "or its residuals are of one size."
    ),
}


def explain(status: Status, columns: np.ndarray, names: Sequence[str], fit: Estimates) -> dict[type, str]:
    """A message for each kind of warning that `status` calls for. `columns` is the status of each column."""
    messages = {
        RankWarning: " ".join(_about_columns(columns, names, fit)),
        InferenceWarning: " ".join(reason for bit, reason in _REASONS.items() if bit in status),
    }
    return {category: message for category, message in messages.items() if message}


def _about_columns(columns: np.ndarray, names: Sequence[str], fit: Estimates) -> list[str]:
    def having(bit: int) -> np.ndarray:
        return columns & int(bit) != 0

    aliased, constant = having(Status.ALIASED), having(Status.CONSTANT_COLUMN)
    offset, zero = having(Status.LARGE_OFFSET), having(ZERO_COLUMN)
    remedy = "Remove such a column: the intercept does its job." if fit.intercept else "Remove such a column."
    others = "earlier columns" if fit.absorbed is None else "the absorbed effects or earlier columns"
    sentences = (
        (aliased & ~constant & ~offset, f"Collinear with {others}, and dropped (coefficient NaN): {{}}."),
        (
            aliased & constant & zero,
            "Constant at zero, and dropped (coefficient NaN): {}. For a dummy, no row in use has that level, "
            "or that cell of an interaction. Remove such a column.",
        ),
        (aliased & constant & ~zero, "Constant, and dropped (coefficient NaN): {}. " + remedy),
        (
            offset,
            "Dropped (coefficient NaN), as its offset has used up the digits of its type or of the solver: "
            "{}. Centre such a column before it is rounded, or use a wider type.",
        ),
        (
            constant & ~aliased,
            "Constant: {}. The coefficients are right, but with intercept=False, R-squared and F are "
            "uncentred. Remove the column and use intercept=True.",
        ),
        (
            having(Status.NEARLY_COLLINEAR),
            "Nearly collinear with earlier columns, but kept: {}. Coefficients are sensitive to the last "
            "digits of the data.",
        ),
    )
    return [text.format(_listed(names, chosen)) for chosen, text in sentences if chosen.any()]


def _listed(names: Sequence[str], chosen: np.ndarray) -> str:
    positions = np.flatnonzero(chosen)
    listed = ", ".join(names[j] for j in positions[:_MOST_NAMES])
    return listed + (f" and {len(positions) - _MOST_NAMES} more" if len(positions) > _MOST_NAMES else "")


def raise_on_failure(status: int) -> None:
    if failure := Status(status) & (FAILED | NO_COVARIANCE):
        raise ValueError(_REASONS[next(iter(failure))])


def report(fit: Estimates, status: np.ndarray, names: Sequence[str], columns: bool = True) -> None:
    """Raise if a single problem failed. Otherwise warn: once for a batch, with a count."""
    status = np.where(status & int(Status.SHORT_WINDOW), 0, status)
    if fit.vcov.sigma is not None:
        status = status & ~int(Status.PERFECT_FIT | Status.NO_DEGREES_OF_FREEDOM)
    if not status.any():
        return
    union = Status(int(np.bitwise_or.reduce(status, axis=None)))
    if union & Status.NOT_CONVERGED:
        raise ValueError(
            "The fixed effects did not converge: the relative residual is still "
            f"{fit.ops.to_host(fit.absorbed.error).max():.1e}. "
            "Links between their levels are too weak for the precision. Even out the weights, keep to a well "
            "connected part of the data, or use a device with float64."
        )
    each = fit.ops.to_host(fit.solution.column_status)
    each = each.reshape(math.prod(each.shape[:-1]), len(names))
    messages = explain(union, np.bitwise_or.reduce(each) * columns, names, fit)
    if (status & int(NO_COVARIANCE)).all() or union & Status.BAD_LABELS:
        raise_on_failure(union & NO_COVARIANCE)
    if status.shape == (1,):
        raise_on_failure(union)
        for category, message in messages.items():
            warn(message, category)
    else:
        unusual = np.count_nonzero(status)
        count = f"{unusual:,} of {status.size:,} fits are not ordinary; fit.status says which."
        warn(" ".join([count, *messages.values()]), next(iter(messages)))


def warn_of_singletons(fit: Estimates) -> None:
    """Where they are most of the rows, an effect is often a regressor or an instrument in the wrong place."""
    ops, dropped = fit.ops, fit.absorbed.singletons
    if not ops.is_traced(dropped) and ops.may_hold(fit.real(dropped) > fit.real(fit.solution.nobs)):
        warn(
            f"Most rows were dropped as singletons of the absorbed effects: {ops.to_host(dropped).max():,}, "
            f"which leaves {ops.to_host(fit.solution.nobs).min():,.0f}. Check that each effect holds "
            "labels, not measurements. drop_singletons=False keeps the rows, and gives the same slopes.",
            InferenceWarning,
        )


def warn_if_undefined(fit: Estimates, undefined: Any, what: str) -> None:
    if fit.ops.known_to_hold(undefined):
        warn(_UNDEFINED[what], InferenceWarning)

"""Outcomes of a fit as values, so that they survive compilation."""

import enum
import inspect
import os
import warnings

_PACKAGE = os.path.dirname(__file__) + os.sep


class Status(enum.IntFlag):
    """The bits of ``Fit.status``. Zero is an ordinary fit."""

    OK = 0
    ALIASED = 1
    """A column is collinear with earlier ones and was dropped."""
    NEARLY_COLLINEAR = 2
    """Less than a millionth of a column is left after the earlier ones."""
    CONSTANT_COLUMN = 4
    """X has a constant column of its own."""
    LARGE_OFFSET = 8
    """A dropped column's offset has used up the digits of its type."""
    NO_DEGREES_OF_FREEDOM = 16
    """There are no more rows than coefficients."""
    PERFECT_FIT = 32
    """The residuals are rounding error."""
    CONSTANT_OUTCOME = 64
    """There is no variation in y to explain."""
    NOT_FINITE = 128
    """The data holds NaN or infinity. Results are NaN."""
    NEGATIVE_WEIGHT = 256
    """A weight is negative, or a count is not whole. Results are NaN."""
    NO_ROWS = 512
    """Every row is missing or has weight zero. Results are NaN."""
    ILL_CONDITIONED = 1024
    """``method="normal"`` would lose more than half the digits. Results are NaN."""
    OUT_OF_RANGE = 2048
    """The data spans more than the working precision can resolve. Results are NaN."""
    UNDEFINED_ERROR = 4096
    """The robust covariance leaves a coefficient's variance undefined, zero or negative."""
    UNDEFINED_F = 8192
    """The robust covariance of the slopes is singular, as with too few clusters."""
    ONE_CLUSTER = 16384
    """There is only one cluster or period. Errors are NaN."""
    BAD_LABELS = 32768
    """Codes are out of range, or a time is repeated within a unit. Errors are NaN."""
    OTHER_DATA = 65536
    """`with_cov` was given rows other than those of the fit. Errors are NaN."""
    NO_NEIGHBOURS = 131072
    """No two times of a series are within the lags, so Newey-West errors are those of HC0."""
    SHORT_WINDOW = 262144
    """A rolling window has fewer than `min_nobs` rows. Results are NaN, with no warning."""
    NOT_CONVERGED = 524288
    """The fixed effects could not be projected out. Results are NaN."""


ZERO_COLUMN = 1 << 30
"""A bit that only the status of a column has: it is zero in every row in use."""

BAD_VALUES = Status.NOT_FINITE | Status.NEGATIVE_WEIGHT
FAILED = BAD_VALUES | Status.NO_ROWS | Status.ILL_CONDITIONED | Status.OUT_OF_RANGE | Status.SHORT_WINDOW
FAILED |= Status.NOT_CONVERGED
NO_COVARIANCE = Status.ONE_CLUSTER | Status.BAD_LABELS | Status.OTHER_DATA


class RankWarning(UserWarning):
    """Columns of X are collinear, nearly collinear or constant."""


class InferenceWarning(UserWarning):
    """A standard error, test or statistic is undefined, and so NaN."""


def warn(message: str, category: type) -> None:
    """Warn at the user's line, however deep the call."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)

"""Ordinary least squares with full inference, on NumPy, CuPy, JAX and other array API libraries."""

from anyols._covariance import Classical
from anyols._lstsq import lstsq
from anyols._ols import ols
from anyols._results import Fit
from anyols._status import InferenceWarning, RankWarning, Status

__version__ = "0.1.0"

__all__ = [
    "Classical",
    "Fit",
    "InferenceWarning",
    "RankWarning",
    "Status",
    "lstsq",
    "ols",
]

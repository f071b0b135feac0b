"""Ordinary least squares with full inference, on NumPy, CuPy, JAX and other array API libraries."""

from anyols._anova import anova
from anyols._chunks import Accumulator, Chunk, ols_chunks
from anyols._covariance import Classical, Cluster, DriscollKraay, NeweyWest
from anyols._inputs.labels import Codes
from anyols._inputs.weights import Frequency
from anyols._lstsq import lstsq
from anyols._ols import ols
from anyols._results import Fit
from anyols._rolling import rolling_ols
from anyols._scan import ols_each
from anyols._status import InferenceWarning, RankWarning, Status

__version__ = "0.1.0"

__all__ = [
    "Accumulator",
    "Chunk",
    "Classical",
    "Cluster",
    "Codes",
    "DriscollKraay",
    "Fit",
    "Frequency",
    "InferenceWarning",
    "NeweyWest",
    "RankWarning",
    "Status",
    "anova",
    "lstsq",
    "ols",
    "ols_chunks",
    "ols_each",
    "rolling_ols",
]

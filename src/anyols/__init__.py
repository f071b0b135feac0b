"""Ordinary least squares with full inference, on NumPy, CuPy, JAX and other array API libraries."""

import importlib
from typing import Any

from anyols._anova import anova
from anyols._compare import compare
from anyols._fit import Fit
from anyols._inputs import Codes, Frequency
from anyols._lm import lm
from anyols._models.chunks import Accumulator, Chunk, ols_chunks
from anyols._models.lstsq import lstsq
from anyols._models.ols import ols
from anyols._models.rolling import rolling_ols
from anyols._models.scan import ols_each
from anyols._status import InferenceWarning, RankWarning, Status
from anyols._vcov import Classical, Cluster, DriscollKraay, NeweyWest

__version__ = "0.2.0"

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
    "compare",
    "lm",
    "lstsq",
    "ols",
    "ols_chunks",
    "ols_each",
    "rolling_ols",
]


def __getattr__(name: str) -> Any:
    """These two modules import their extras, so they are loaded on first use."""
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"anyols.{name}")
    raise AttributeError(f"module 'anyols' has no attribute {name!r}")

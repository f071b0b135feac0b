"""`Fit`, and everything that is read off a solution."""

from anyols._results.estimates import Estimates
from anyols._results.fit import Fit
from anyols._results.model import Model

__all__ = ["Estimates", "Fit", "Model"]

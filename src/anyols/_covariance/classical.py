"""Errors of equal variance, up to the weights, and no correlation."""

import dataclasses
import math
from typing import Any

from anyols._backends import backend_of
from anyols._covariance.estimator import Covariance, Errors, Labels
from anyols._inputs.arrays import as_array, beside
from anyols._rows import ArrayRows
from anyols._solver import Solution


@dataclasses.dataclass(frozen=True, eq=False)
class Classical(Covariance):
    """The covariance σ²(XᵀWX)⁻¹.

    Parameters
    ----------
    sigma : float, optional
        The known standard deviation of a row of weight one. Tests then use the normal
        distribution. By default σ is estimated from the residuals, and tests use Student's t.

    Examples
    --------
    >>> fit = anyols.ols([0, 1], [1, 3], cov=anyols.Classical(sigma=0.5))
    >>> fit.stderr.round(3)
    array([0.5  , 0.707])
    """

    sigma: Any = None

    def __post_init__(self) -> None:
        if self.sigma is None:
            return
        sigma = as_array(self.sigma, "sigma")
        if sigma.ndim or not (backend_of(sigma).is_traced(sigma) or 0 < sigma < math.inf):
            raise ValueError(
                f"sigma={self.sigma!r} is not one positive, finite number. For a noise level that differs "
                "between rows, pass weights=1/sigma**2 and sigma=1."
            )

    def estimate(self, rows: ArrayRows, solution: Solution, labels: Labels) -> Errors:
        if self.sigma is None:
            return Errors()
        ops, like = rows.ops, solution.residual_norm
        sigma = ops.cast(beside(like, as_array(self.sigma, "sigma"), "sigma"), like.dtype)
        return Errors(sigma=ops.xp.where(sigma > 0, sigma, math.nan) * ops.xp.ones_like(like))

    def describe(self) -> str:
        return "classical" if self.sigma is None else "classical, known sigma"

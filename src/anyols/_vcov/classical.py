"""Errors of equal variance, up to the weights, and no correlation."""

import dataclasses
import math
from typing import Any

from anyols._backends import backend_of
from anyols._inputs import as_array, beside
from anyols._rows import Rows
from anyols._vcov.estimator import Covariance, Labels, Vcov
from anyols._vcov.scores import Scores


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
    reads_rows = False
    mergeable = True

    def __post_init__(self) -> None:
        if self.sigma is None:
            return
        sigma = as_array(self.sigma, "sigma")
        if sigma.ndim or not (backend_of(sigma).is_traced(sigma) or 0 < sigma < math.inf):
            raise ValueError(
                f"sigma={self.sigma!r} is not one positive, finite number. For a noise level that differs "
                "between rows, pass weights=1/sigma**2 and sigma=1."
            )

    @property
    def name(self) -> str:
        return "classical" if self.sigma is None else "classical, known sigma"

    def accumulate(self, scores: Scores, rows: Rows, labels: Labels) -> None:
        """The solution has all that is needed."""

    def finish(self, scores: Scores, sums: None) -> Vcov:
        if self.sigma is None:
            return Vcov(self.name)
        ops, like = scores.ops, scores.solution.residual_norm
        sigma = ops.cast(beside(like, as_array(self.sigma, "sigma"), "sigma"), like.dtype)
        return Vcov(self.name, sigma=ops.xp.where(sigma > 0, sigma, math.nan) * ops.xp.ones_like(like))

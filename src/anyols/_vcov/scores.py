"""What a fitted model supplies to an estimator: the scores and leverages of rows, and its parameter count."""

import math

from anyols._array import Array, Backend, compiled, positive, pytree
from anyols._kernels import LinearMap
from anyols._linalg import Solution

_MOST_TOLERANCE = 0.01  # however ill-conditioned the design, a leverage under 0.99 is not one


@pytree
class Scores:
    solution: Solution
    nested: Array | int = 0
    """How many of the parameters are effects that lie within the clusters."""

    @property
    def ops(self) -> Backend:
        return self.solution.ops

    @property
    def nobs(self) -> Array:
        return self.ops.cast(self.solution.nobs, self.solution.beta.dtype)

    @property
    def df_resid(self) -> Array:
        return self.ops.cast(self.solution.nobs - self.solution.rank, self.solution.beta.dtype)

    @property
    def values_per_row(self) -> int:
        return math.prod(self.solution.beta.shape)

    @compiled
    def linear_map(self) -> LinearMap:
        """To the orthonormal design and the residuals over sigma. A row's score is their weighted product."""
        ops = self.ops
        sigma = positive(ops, self.solution.residual_norm) / ops.xp.sqrt(positive(ops, self.df_resid))
        return self.solution.linear_map(sigma)

    @compiled
    def leverage_tolerance(self) -> Array:
        """The distance from one within which a leverage is one."""
        error = self.solution.orthogonality_error
        return self.ops.xp.where(error > _MOST_TOLERANCE, _MOST_TOLERANCE, error)

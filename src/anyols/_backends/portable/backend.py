"""The whole set of primitives: the others, and those that are made of them."""

from typing import Any

import numpy as np

from anyols._backends import frames, splitting, tails
from anyols._backends.frames import Array, Frame, Gram
from anyols._backends.portable.small import SmallMatrices
from anyols._backends.sparse import Sparse
from anyols._backends.splitting import Grid, SplitGradient


class Backend(SmallMatrices):
    """The primitives of one array library."""

    size_ratio = 1.2
    """Ragged problems within this ratio of each other's length are padded into one batch."""

    @property
    def ops(self) -> "Backend":
        """Itself, so that it can be the first argument of a `compiled` function."""
        return self

    def sparse(self, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
        return Sparse.of(self, rows, columns, values, shape)

    def projected_gram(self, X: Array, y: Array, weights: Array | None, frame: Frame) -> Gram:
        """Weighted cross-products of the design in the frame's basis and of the residuals."""
        return frames.projected_gram(self, X, y, weights, frame)

    def residual_products(
        self, X: Array, y: Array, weights: Array | None, frame: Frame
    ) -> tuple[Array, Array]:
        """The last two parts of `projected_gram`, at less cost."""
        return frames.residual_products(self, X, y, weights, frame)

    def score_gram(self, X: Array, y: Array, weights: Array | None, frame: Frame, counts: bool) -> Array:
        """The sum of the scores' outer products, `(..., k, q, q)`. `counts` says that weights are repeats."""
        return frames.outer_scores(self, *frames.project(self, X, y, weights, frame), weights, counts)

    def score_sums(
        self, X: Array, y: Array, weights: Array | None, frame: Frame, ids: Array, count: int
    ) -> Array:
        """Sums by a vector of labels of `frames.counted_scores`, `(..., k, q + 1, count)`."""
        xp, values = self.xp, frames.counted_scores(self, X, y, weights, frame)
        ids = xp.reshape(ids, (-1,))
        table = self.sum_at(ids, xp.reshape(values, (-1, ids.shape[0])), count)
        return xp.reshape(table, (*values.shape[:-1], count))

    def split_gradient(self, X: Array, y: Array, weights: Array | None, grid: Grid) -> SplitGradient:
        """Products of the residuals with the columns, in more than the working precision."""
        return splitting.gradient(self, X, y, weights, grid)

    def column_products(self, G: Array, shift: Array, Z: Array, weights: Array | None) -> tuple[Array, Array]:
        """Weighted products of each column of `G - shift` with those of a finite Z, and with itself."""
        g = self.centre(G, shift, weights)
        if weights is None:
            return self.cross(g, Z.mT), self.squares(g)
        weighted = g * weights
        return self.cross(weighted, Z.mT), self.total(weighted * g)

    def fuses_columns(self, G: Array, q: int, dtype: Any = None) -> bool:
        """Whether `column_products` with q columns reads G in place, as `gram` then does as outcomes."""
        return False

    def fuses(self, X: Array, y: Array, dtype: Any = None, gram_only: bool = False) -> bool:
        """Whether passes that work in `dtype` read these arrays in place, with no need of small blocks."""
        return False

    def log_f_tail(self, log_f: Array, df1: Array, df2: Array) -> Array:
        """The log of P(F > exp(log_f)). `df2` may be infinite."""
        return tails.log_f_tail(self, log_f, df1, df2)

    def t_critical(self, level: float, df: Array) -> Array:
        """The t with P(|T| < t) = `level`. `df` may be infinite."""
        return tails.t_critical(self, level, df)

    def standard_normal(self, shape: tuple[int, ...], seed: Any, like: Array) -> Array:
        return self.asarray(np.random.default_rng(seed).standard_normal(shape), like)

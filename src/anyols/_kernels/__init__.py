"""Passes over the rows. Each has a portable twin here, which a backend may replace by a kernel."""

from anyols._kernels.base import Counted, Pass, SumByLabel
from anyols._kernels.block import Block, Counts, Design, as_count
from anyols._kernels.gram import ColumnProducts, Gram, Magnitudes
from anyols._kernels.projected import (
    LinearMap,
    ProjectedGram,
    ResidualProducts,
    ScoreGram,
    ScorePass,
    ScoreSums,
    outer_scores,
    row_scores,
)
from anyols._kernels.splitting import Grid, SplitGradient, SplitSums, split_residuals

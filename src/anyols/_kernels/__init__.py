"""Passes over the rows. Each has a portable twin here, which a backend may replace by a kernel."""

from anyols._kernels.bartlett import BartlettSum, bartlett
from anyols._kernels.base import Counted, Pass, SumByLabel
from anyols._kernels.block import Block, Counts, Design, EffectTable, View, as_count
from anyols._kernels.fitted import Fitted
from anyols._kernels.gram import (
    CentredGram,
    ColumnProducts,
    ColumnSums,
    Gram,
    Magnitudes,
    means,
    shifted_columns,
)
from anyols._kernels.leverage import AdjustedScoreGram, leverages
from anyols._kernels.projected import (
    ClusterProducts,
    LinearMap,
    ProjectedGram,
    ResidualProducts,
    ScoreGram,
    ScorePass,
    ScoreSums,
    row_scores,
)
from anyols._kernels.splitting import Grid, SplitGradient, SplitSums, split_residuals
from anyols._kernels.windows import WindowGram, WindowScoreGram

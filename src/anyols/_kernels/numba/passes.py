"""The Numba kernel of each kind of pass, on NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anyols._array import Backend, map_leaves
from anyols._kernels import (
    AdjustedScoreGram,
    BartlettSum,
    Block,
    CentredGram,
    ClusterProducts,
    ColumnProducts,
    ColumnSums,
    Fitted,
    Gram,
    Pass,
    ProjectedGram,
    ResidualProducts,
    ScoreGram,
    ScoreSums,
    SplitGradient,
    View,
    WindowGram,
    WindowScoreGram,
)
from anyols._kernels.numba import bartlett, cross_products, gradient, label_sums, residuals, scores, windows

PASSES: dict[type, Callable[[Backend, Any, View], Any]] = {
    Gram: cross_products.gram,
    CentredGram: cross_products.centred_gram,
    ColumnProducts: cross_products.column_products,
    ProjectedGram: cross_products.mapped_products,
    ResidualProducts: cross_products.mapped_products,
    ClusterProducts: cross_products.cluster_products,
    SplitGradient: gradient.split_gradient,
    ScoreGram: scores.score_gram,
    AdjustedScoreGram: scores.adjusted_score_gram,
    BartlettSum: bartlett.bartlett_sum,
    ScoreSums: label_sums.score_sums,
    ColumnSums: label_sums.column_sums,
    Fitted: residuals.fitted,
    WindowGram: windows.window_gram,
    WindowScoreGram: windows.window_score_gram,
}


def run(ops: Backend, job: Pass, block: Block) -> Any:
    """The result of a pass, which is summed in float64 whatever the working type."""
    result = PASSES[job.kind](ops, job, View.of(block))
    if block.dtype == np.float64:
        return result
    return map_leaves(lambda a: a.astype(block.dtype) if a.dtype == np.float64 else a, result)

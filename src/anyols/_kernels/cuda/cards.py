"""Which cards the kernels serve. Any other gets the same results from library calls."""

import logging
import os
from typing import Any

import numpy as np

UNSUPPORTED = 0
"""Stands for the compute capability where the kernels cannot be built at all."""

_OLDEST = 70  # Volta
_FAST_FLOAT64 = {70, 80, 90, 100}  # V100, A100, H100 and H200, B200. Others have 1/32 of the rate, or less.


def enabled() -> bool:
    return os.environ.get("ANYOLS_CUDA_KERNELS") != "0"


def suits(capability: int, dtype: Any = None) -> bool:
    """Whether the kernels, which sum in float64, should do work in `dtype` on a card of this capability."""
    return capability in _FAST_FLOAT64 or (capability >= _OLDEST and dtype != np.float32)


def report_failure(error: Exception) -> None:
    """Results stay right, and only come more slowly, so this is no warning about the fit."""
    logging.getLogger("anyols").warning(
        "anyols cannot build its CUDA kernels, and uses library calls. ANYOLS_CUDA_KERNELS=0 skips the "
        "attempt. The cause: %s",
        error,
    )

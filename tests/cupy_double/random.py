"""`cupy.random`, with NumPy's numbers."""

import numpy as np

from cupy_double.operations import compute

__all__ = ["Generator", "default_rng"]


class Generator:
    def __init__(self, bit_generator):
        self._host = np.random.default_rng(bit_generator)

    def random(self, size=None, dtype=np.float64):
        return compute(self._host.random, size, dtype)

    def standard_normal(self, size=None, dtype=np.float64):
        return compute(self._host.standard_normal, size, dtype)

    def integers(self, low, high=None, size=None, dtype=np.int64):
        return compute(self._host.integers, low, high, size, dtype)


def default_rng(seed=None):
    return seed if isinstance(seed, Generator) else Generator(seed)

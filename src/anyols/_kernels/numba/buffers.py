"""NumPy arrays as the memory of a kernel."""

import numpy as np


def address(array: np.ndarray) -> int:
    """The array has to outlive the call that is given this."""
    return array.ctypes.data


def aligned(count: int) -> np.ndarray:
    """Zeros that start on a line of the cache, and share none with another thread's."""
    memory = np.zeros(count + 32)
    return memory[8 + -address(memory) % 64 // 8 :][:count]


def batch_first(results: np.ndarray, *shape: int) -> np.ndarray:
    """A view of `(entries, *batch)` results as `(*batch, *shape)`."""
    axes, own = results.ndim - 1, len(shape)
    return results.reshape(*shape, *results.shape[1:]).transpose(*range(own, own + axes), *range(own))

"""Data on which a fit by chunks is most likely to differ from a fit in memory."""

import numpy as np

N = 6000


def plain(rng):
    X = rng.normal(size=(N, 3)) + np.arange(3)
    return X, X @ [1, -2, 0.5] + 1 + rng.normal(size=N)


def drifting(rng):
    """Sorted timestamps, and their square, which is all but collinear with them in any one chunk."""
    t = np.linspace(0, 1, N)
    X = np.column_stack([1.7e9 + 1e5 * t, t**2, rng.normal(size=N)])
    return X, 1e6 + 50 * t - 30 * t**2 + X[:, 2] + rng.normal(size=N)


def dummy_trap(rng):
    """Each dummy is constant in most chunks."""
    X = (np.arange(N)[:, None] * 3 // N == np.arange(3)).astype(float)
    return X, X @ [1, 2, 4] + rng.normal(size=N)


def ill_conditioned(rng):
    X, y = plain(rng)
    X[:, 2] = X[:, 0] + 1e-4 * X[:, 2]
    return X, y


def extreme_scales(rng):
    X, y = plain(rng)
    return X * [1e-160, 1, 1e160], y


ALL = [plain, drifting, dummy_trap, ill_conditioned, extreme_scales]


def split(cuts, *arrays):
    return list(zip(*(np.split(array, cuts) for array in arrays), strict=True))

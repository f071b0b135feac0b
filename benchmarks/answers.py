"""How far our answer is from a reference, and a peer's from ours."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass
class Reference:
    """The right answer to the call that is timed, found without anyols."""

    method: str
    answer: Callable | None
    """None where no reference is practical, and `method` says why."""
    tolerance: float = 1e-8
    sample: np.ndarray | None = None
    """The places along the first axis that `answer` covers, if not all."""
    defined_from: int = 0
    """Outside the sample, our answer must still be finite from this place on."""


def distance(found, expected):
    """The largest difference relative to the largest entry of its fit; infinite if shapes or NaNs differ."""
    defined = np.isfinite(expected)
    if found.shape != expected.shape or (np.isfinite(found) != defined).any():
        return math.inf
    found, expected = np.where(defined, found, 0), np.where(defined, expected, 0)
    size = abs(expected).max(axis=-1, keepdims=True)
    return float((abs(found - expected) / np.where(size > 0, size, 1)).max())


def error(backend, ours, reference):
    worst = 0.0
    for found, expected in zip(ours, reference.answer(), strict=True):
        if found is None:
            continue
        found = backend.to_host(found)
        if reference.sample is not None:
            if not np.isfinite(found[reference.defined_from :]).all():
                return math.inf
            found = found[reference.sample]
        worst = max(worst, distance(found, np.asarray(expected)))
    return worst


def disagreement(backend, ours, theirs, compared):
    """The distance over the trailing entries that both have and we define, or None if there are none."""
    distances = []
    for mine, other in zip(ours, theirs, strict=True):
        if other is not None:
            mine, other = backend.to_host(mine), backend.to_host(other)
            last = min(mine.shape[-1], other.shape[-1], compared or mine.shape[-1])
            mine, other = mine[..., -last:], other[..., -last:]
            distances.append(distance(np.where(np.isfinite(mine), other, np.nan), mine))
    return max(distances, default=None)

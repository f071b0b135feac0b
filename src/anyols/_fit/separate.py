"""The single fits among some fits, each with a heading, for tables and plots."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyols._fit.fit import Fit
from anyols._report import leading_axes

_MOST_FITS = 50  # more would not fit a page or a plot


def single_fits(fits: Sequence[Any], names: Sequence[str] | None, feature: str) -> list[tuple[str, Fit]]:
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError(f"{feature} needs one or more fits, as separate arguments: {feature}(first, second).")
    count = sum(math.prod(fit.status.shape) for fit in fits)
    if count > _MOST_FITS:
        raise ValueError(
            f"{feature} was given {count:,} fits, and the limit is {_MOST_FITS}. Pick some with fit[i]."
        )
    singles: list[tuple[str, Fit]] = []
    for fit in fits:
        axes = leading_axes(fit._model, tuple(fit.status.shape)).values()
        for index in np.ndindex(tuple(fit.status.shape)):
            heading = ", ".join(str(labels[i]) for labels, i in zip(axes, index, strict=True))
            singles.append((heading or f"({len(singles) + 1})", fit[index]))
    if names is None:
        return singles
    if isinstance(names, str) or len(names) != count:
        raise ValueError(f"names={names!r}, but there are {count} fits. Pass a list with a name for each.")
    return [(str(name), fit) for name, (_, fit) in zip(names, singles, strict=True)]

"""Host data for a device without float64. Time stamps would lose their differences in float32."""

import numpy as np

_SAMPLE_ROWS = 256  # enough for a median and a rough spread
# A column this many spreads from zero loses two of float32's seven digits, which leaves the five aimed for.
_MOST_SPREADS = 64


def keeping_offsets(host: np.ndarray) -> np.ndarray:
    """`(..., rows, columns)` values as they are, or as pairs of float32 if a column has a large offset.

    A pair is the rounded value and what that left out, held as the two parts of a complex64.
    `Backend.centre` takes the shift from the first before it adds the second.
    """
    if host.itemsize < 8 or host.size == 0 or not _has_large_offset(host):
        return host
    pairs = np.empty(host.shape, np.complex64)
    with np.errstate(all="ignore"):
        pairs.real = host
        pairs.imag = np.where(np.isfinite(pairs.real), host - pairs.real, 0)
    return pairs


def _has_large_offset(host: np.ndarray) -> bool:
    sample = host[..., :: host.shape[-2] // _SAMPLE_ROWS | 1, :].astype(float)

    def median(values: np.ndarray) -> np.ndarray:
        """Unlike a mean, it is not misled by what rows that will be dropped hold. NaN sorts last."""
        middle = np.count_nonzero(~np.isnan(values), axis=-2, keepdims=True) // 2
        return np.take_along_axis(np.sort(values, axis=-2), middle, axis=-2)

    with np.errstate(all="ignore"):
        centre = median(sample)
        spread = median(abs(sample - centre))
        dummy = (spread == 0) & (abs(centre) == 1)
        return bool(((abs(centre) > _MOST_SPREADS * spread) & ~dummy).any())

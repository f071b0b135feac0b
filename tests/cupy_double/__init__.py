"""A test double of CuPy, over NumPy and an emulator of CUDA's threads. It knows nothing of anyols.

    with installed("a.package.that.imports.cupy") as cupy:
        X = cupy.asarray(...)
        with counting(X) as counts:
            ...
        counts.passes, counts.launches, counts.waits

It refuses what CuPy refuses, and records and replays graphs. It has no time, so no races between streams or
threads; one device; no reuse of freed memory; no matrix instructions; and LAPACK's rounding, not cuSOLVER's.
"""

from cupy_double.compiler import obstacle
from cupy_double.counts import counting
from cupy_double.modules import installed

__all__ = ["counting", "installed", "obstacle"]

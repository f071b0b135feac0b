"""Streams, transfers from the host, and Dask."""

import functools
import resource
import sys
import time

import numpy as np

import anyols
from benchmarks import references
from benchmarks.answers import Reference
from benchmarks.backends import installed
from benchmarks.harness import Case
from benchmarks.solver import classical, fit, regression

CHUNK_BYTES = 64 * 2**20


def by_chunks(chunks, **options):
    result = anyols.ols_chunks(chunks, **options)
    return result.coef, result.stderr


def robust(backend, X, y, cov):
    return Reference(
        "the sandwich by its definition",
        lambda: references.robust(backend.to_host(X), backend.to_host(y), cov),
    )


def stream(backend, n, p, cov="classical", sorted_dummies=False):
    X, y = regression(backend, n, p)
    if sorted_dummies:
        xp = backend.xp
        X = xp.concatenate([xp.arange(n)[:, None] * 3 // n == xp.arange(2), X[:, 2:]], axis=1)
    size = CHUNK_BYTES // (8 * p)
    chunks = [(X[first : first + size], y[first : first + size]) for first in range(0, n, size)]
    reference = classical(backend, X, y) if cov == "classical" else robust(backend, X, y, cov)
    return Case(
        lambda: by_chunks(chunks, cov=cov),
        reference,
        {"in memory": lambda: fit(X, y, cov=cov)},
        nbytes=X.nbytes,
    )


def from_host(backend, n, p):
    X, y = map(backend.to_host, regression(backend, n, p))
    return Case(
        lambda: by_chunks([(X, y)], backend=backend.name),
        classical(backend, X, y),
        {
            "asarray alone": lambda: (
                backend.wait((backend.xp.asarray(X), backend.xp.asarray(y))) and None,
                None,
            )
        },
        nbytes=X.nbytes,
    )


def with_dask(backend, n, p):
    import dask.array as da

    X, y = regression(backend, n, p)
    reference = classical(backend, X, y)
    rows = min(-(-n // 4), (16 if backend.gpu else 2) * CHUNK_BYTES // (8 * p))
    X, y = (da.from_array(a, (rows, *a.shape[1:]), name=False, asarray=False).persist() for a in (X, y))
    return Case(
        lambda: fit(X, y),
        reference,
        slow_peers={"dask.array.linalg.lstsq": lambda: (da.linalg.lstsq(X, y)[0].compute(), None)},
        other_model={"dask.array.linalg.lstsq": lambda: fit(X, y, intercept=False)},
    )


def cases(backend, scale, quick):
    def case(name, build, p, *more):
        n = int(8e7 * scale * (8 if backend.gpu else 1) / p)
        return f"{name} {n:,} × {p}", functools.partial(build, backend, n, p, *more)

    for p in (8, 32, 100):
        yield case("64 MB chunks", stream, p)
    yield case("64 MB chunks, HC1", stream, 32, "HC1")
    yield case("64 MB chunks, sorted dummies", stream, 32, "classical", True)
    if backend.gpu:
        yield case("from the host", from_host, 32)
    if installed("dask") and backend.name != "jax":
        for p in (8, 32):
            yield case("Dask", with_dask, p)


def billion_rows(rows=10**9, size=10**6, p=8):
    """A stream that differs from chunk to chunk, with the time spent making it left out."""
    rng, making = np.random.default_rng(0), 0.0
    pool = rng.normal(size=(2 * size, p)) + 1
    signal = pool @ np.linspace(-1, 1, p)

    def chunks():
        nonlocal making
        for first in rng.integers(0, size, rows // size):
            start = time.perf_counter()
            chunk = pool[first : first + size], signal[first : first + size] + rng.standard_normal(size)
            making += time.perf_counter() - start
            yield chunk

    start = time.perf_counter()
    result = anyols.ols_chunks(chunks())
    seconds = time.perf_counter() - start - making
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    misses = np.abs((result.coef - np.r_[0, np.linspace(-1, 1, p)]) / result.stderr).max()
    print(f"{int(result.nobs):,} × {p} in {seconds:.1f} s; the process peaked at {peak / 1e6:.0f} MB.")
    print(f"The coefficients are within {misses:.1f} standard errors of the true ones.")


def large_plot(rows=10**8):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 4), "float32")
    y = X.sum(axis=1) + rng.standard_normal(rows, "float32")
    result, start = anyols.ols(X, y), time.perf_counter()
    anyols.plot.diagnostics(result, X, y).canvas.draw()
    print(f"plot.diagnostics of {rows:,} × 4 took {time.perf_counter() - start:.1f} s.")


if __name__ == "__main__":
    billion_rows()
    large_plot()

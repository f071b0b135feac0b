"""A search for cliffs: one fit over many shapes, types and layouts, and the other entry points by size."""

import functools

import numpy as np
import scipy.stats

import anyols
from benchmarks import references, textbook
from benchmarks.answers import Reference
from benchmarks.harness import Case
from benchmarks.solver import against_peers, classical, fit, regression

SIZES = {"tiny": 200, "medium": 100_000, "million": 1_000_000, "large": 10_000_000}


def single(backend, n, p, dtype="float64", layout="C"):
    X, y = regression(backend, n, p + 3 * (layout == "strided"), dtype)
    X = {"F": getattr(backend.xp, "asfortranarray", lambda X: X), "strided": lambda X: X[:, 1:-2]}.get(
        layout, lambda X: X
    )(X)
    case = against_peers(backend, X, y) if dtype == "float64" else against_peers(backend, X, y, 1e-2, 1e-6)
    case.slow_peers, case.floor = {}, None
    return case


def dropping(backend, n, p, share):
    xp = backend.xp
    X, y = regression(backend, n, p)
    y = xp.where(xp.arange(n) * 7919 % 10_000 < 10_000 * share, np.nan, y)

    return Case(
        lambda: fit(X, y, missing="drop"),
        classical(backend, X[~xp.isnan(y)], y[~xp.isnan(y)]),
        {"textbook": lambda: textbook.dropping(xp, X, y)},
        nbytes=X.nbytes,
        other_model={"textbook": lambda: fit(X, y, missing="drop", intercept=False)},
    )


def expected(name, X, y):
    """What each method should give."""
    _, bread, e = references.solve(X, y)
    df = len(X) - len(bread)

    def leverage():
        return references.leverage(references.with_ones(X), bread)

    return {
        "lstsq": lambda: np.linalg.lstsq(X, y)[0],
        "predict": lambda: y - e,
        "residuals": lambda: e,
        "interval": lambda: y - e + scipy.stats.t.ppf(0.975, df) * np.sqrt(e @ e / df * leverage()),
        "influence": leverage,
        "diagnostics": lambda: [scipy.stats.jarque_bera(e).statistic],
        "with_cov": lambda: references.robust(X, y, "HC1")[1],
    }[name]()


def method(backend, n, name):
    """A method of a fit, or `lstsq`, beside the plainest way to get the same numbers."""
    xp = backend.xp
    X, y = regression(backend, n, 8)
    result = anyols.ols(X, y)
    coef, bread = result.coef, result.cov_unscaled

    def leverage():
        A = xp.column_stack([xp.ones(n), X])
        return xp.einsum("ij,ij->i", A @ bread, A)

    ours, theirs = {
        "lstsq": (lambda: anyols.lstsq(X, y)[0], lambda: xp.linalg.lstsq(X, y, rcond=None)[0]),
        "predict": (lambda: result.predict(X), lambda: X @ coef[1:] + coef[0]),
        "residuals": (lambda: result.residuals(X, y), lambda: y - X @ coef[1:] - coef[0]),
        "interval": (
            lambda: result.interval(X)[:, 1],
            lambda: X @ coef[1:] + coef[0] + 1.96 * result.sigma * leverage() ** 0.5,
        ),
        "influence": (lambda: result.influence(X, y).leverage, leverage),
        "diagnostics": (lambda: result.diagnostics(X, y).jarque_bera[None], None),
        "with_cov": (lambda: result.with_cov("HC1", X, y).stderr, None),
        "summary": (lambda: np.array([len(anyols.ols(X, y).summary())]), None),
    }[name]
    peers = {"by hand": lambda: (theirs(), None)} if theirs else {}
    quick, slow = ({}, peers) if name == "lstsq" else (peers, {})
    reference = Reference("its definition", lambda: (expected(name, *map(backend.to_host, (X, y))), None))
    if name == "summary":
        reference = Reference("none: the answer is text", None)
    return Case(lambda: (ours(), None), reference, quick, slow, nbytes=X.nbytes, tolerance=1e-2)


def cases(backend, scale, quick):
    elements = int(2e7 * scale * (16 if backend.gpu else 1))

    def case(build, p, *more, size=elements):
        n = max(4 * p, size // p)
        return f"{build.__name__} {n:,} × {p} {' '.join(map(str, more))}".strip(), functools.partial(
            build, backend, n, p, *more
        )

    for p in (1, 2, 3, 5, 6, 7, 15, 16, 17, 31, 33, 63, 65, 127, 142, 143, 199, 201, 511, 513, 2000):
        yield case(single, p)
    for size in (10**4, 10**5, 3 * 10**5, 10**6, 3 * 10**6, 10 * elements):
        yield case(single, 10, size=size)
    for p in (3, 17, 101):
        for dtype, layout in (("float32", "C"), ("float32", "F"), ("float64", "F"), ("float64", "strided")):
            yield case(single, p, dtype, layout)
    for share in (0, 1e-4, 0.1):
        yield case(dropping, 17, share)
    for name in (
        "lstsq",
        "predict",
        "residuals",
        "interval",
        "influence",
        "diagnostics",
        "with_cov",
        "summary",
    ):
        for n in dict.fromkeys(max(200, int(size * scale)) for size in SIZES.values()):
            yield f"{name} {n:,} × 8", functools.partial(method, backend, n, name)

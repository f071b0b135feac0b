"""Single fits with classical errors."""

import functools

import numpy as np

import anyols
from benchmarks.harness import Case, installed, median_time


def regression(backend, n, p, dtype="float64", seed=0):
    """Well-conditioned columns whose means are not zero."""
    xp = backend.xp
    X = backend.normal((n, p), seed)
    X += xp.linspace(1, 3, p)
    y = X @ xp.linspace(-1, 1, p) + backend.normal((n,), seed + 1)
    return X.astype(dtype, copy=False), y.astype(dtype, copy=False)


def fit(X, y, **options):
    result = anyols.ols(X, y, **options)
    return result.coef, result.stderr


def textbook(xp, X, y):
    """The fastest thing to write by hand: no intercept, no checks, and wrong on hard input."""
    gram = X.T @ X
    b = xp.linalg.solve(gram, X.T @ y)
    e = y - X @ b
    return b, xp.sqrt(xp.diag(xp.linalg.inv(gram)) * (e @ e) / (len(X) - X.shape[1]))


def floor(backend, X):
    """The larger of one read of X, and n·p² operations at the rate of a large product."""
    flat, square = X.reshape(-1), backend.normal((8192 if backend.gpu else 2048,) * 2, 0)
    read = median_time(backend, lambda: flat.sum() if backend.gpu else flat @ flat)
    product = median_time(backend, lambda: square @ square)
    return max(read, product * X.size * X.shape[1] / (2 * len(square) ** 3))


def against_peers(backend, X, y, tolerance=1e-6, **options):
    xp = backend.xp
    by_hand = backend.compile(functools.partial(textbook, xp))
    least_squares = backend.compile(lambda X, y: (xp.linalg.lstsq(X, y, rcond=None)[0], None))
    slow = {"lstsq": lambda: least_squares(X, y)}
    if backend.name == "numpy" and installed("sklearn") and installed("statsmodels"):
        import statsmodels.api as sm
        from sklearn.linear_model import LinearRegression

        design = np.column_stack([np.ones(len(X), X.dtype), X])
        slow["scikit-learn"] = lambda: (LinearRegression().fit(X, y).coef_, None)
        slow["statsmodels"] = lambda: ((result := sm.OLS(y, design).fit()).params, result.bse)
    return Case(
        lambda: fit(X, y, **options),
        {"textbook": lambda: by_hand(X, y)},
        slow,
        floor=lambda: floor(backend, X),
        nbytes=X.nbytes,
        tolerance=tolerance,
        other_model=dict.fromkeys(("textbook", "lstsq"), lambda: fit(X, y, intercept=False)),
    )


def plain(backend, n, p, dtype="float64", order="C"):
    X, y = regression(backend, n, p, dtype)
    X = X if order == "C" else backend.xp.asfortranarray(X)
    return against_peers(backend, X, y, 1e-6 if dtype == "float64" else 1e-3)


def compiled(backend, n, p):
    X, y = regression(backend, n, p)
    case, program = against_peers(backend, X, y), backend.compile(fit)
    case.ours = lambda: program(X, y)
    return case


def ill_conditioned(backend, n, p):
    xp = backend.xp
    rotation = xp.linalg.qr(backend.normal((p, p), 2))[0]
    X = backend.normal((n, p), 0) @ (xp.logspace(0, -5, p)[:, None] * rotation) + 0.1
    return against_peers(backend, X, X @ xp.linspace(-1, 1, p) + backend.normal((n,), 1), 1e-3)


def dummy_trap(backend, n, p):
    xp = backend.xp
    X, y = regression(backend, n, p - 3)
    X = xp.concatenate([xp.arange(n)[:, None] * 3 // n == xp.arange(3), X], axis=1)
    case = against_peers(backend, X, y)
    case.compared = p - 3  # the others give the shortest solution for the dummies
    return case


def close_fit(backend, n, p):
    X, y = regression(backend, n, p)
    return against_peers(backend, X, X @ backend.xp.linspace(1, 2, p) + 1e-4 * y)


def weighted(backend, n, p):
    X, y = regression(backend, n, p)
    weights = backend.xp.exp(backend.normal((n,), 2))
    by_hand = backend.compile(lambda X, y, w: textbook(backend.xp, X * w[:, None] ** 0.5, y * w**0.5))
    return Case(
        lambda: fit(X, y, weights=weights),
        {"textbook": lambda: by_hand(X, y, weights)},
        nbytes=X.nbytes,
        other_model={"textbook": lambda: fit(X, y, weights=weights, intercept=False)},
    )


def cases(backend, scale):
    def case(name, build, elements, p, *more):
        n = max(2 * p, int(elements * scale * (8 if backend.gpu else 1) / p))
        return f"{name} {n:,} × {p}", functools.partial(build, backend, n, p, *more)

    for p in (2, 8, 20, 32, 64, 100, 128):
        yield case("tall", plain, 8e7, p)
    for p in (8, 32, 100):
        yield case("float32", plain, 8e7, p, "float32")
    if backend.name == "jax":
        yield case("under jit", compiled, 8e7, 32)
        yield "small, under jit 1,000 × 10", functools.partial(compiled, backend, 1000, 10)
    else:
        yield case("Fortran", plain, 8e7, 32, "float64", "F")
    yield case("weighted", weighted, 8e7, 32)
    yield case("close fit", close_fit, 8e7, 32)
    yield case("wide", plain, 5e7, 1000)
    yield "small 1,000 × 10", functools.partial(plain, backend, 1000, 10)
    for p in (8, 32, 100):
        yield case("condition 1e5", ill_conditioned, 8e7, p)
    for p in (8, 32):
        yield case("dummy trap", dummy_trap, 8e7, p)

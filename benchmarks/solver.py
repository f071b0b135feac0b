"""Single fits with classical errors."""

import functools

import numpy as np

import anyols
from benchmarks import references, textbook
from benchmarks.answers import Reference
from benchmarks.backends import installed
from benchmarks.harness import Case
from benchmarks.timing import median_time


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


def classical(backend, *arrays, tolerance=1e-8, aliased=None):
    """The reference for a fit of X, y and perhaps weights."""
    return Reference(
        references.CLASSICAL,
        lambda: references.classical(*map(backend.to_host, arrays), aliased=aliased),
        tolerance,
    )


@functools.cache
def product_rate(backend):
    square = backend.normal((8192 if backend.gpu else 2048,) * 2, 0)
    return 2 * len(square) ** 3 / median_time(backend, lambda: square @ square)


def floor(backend, X):
    """The larger of one read of X, and n·p² operations at the rate of a large product."""
    flat = X.ravel("K") if backend.name == "numpy" else X.reshape(-1)
    read = median_time(backend, lambda: flat.sum() if backend.gpu else flat @ flat, 0.05)
    return max(read, X.size * X.shape[1] / product_rate(backend))


def against_peers(backend, X, y, tolerance=1e-6, accuracy=1e-8, aliased=None):
    xp = backend.xp
    by_hand = backend.compile(functools.partial(textbook.single, xp))
    least_squares = backend.compile(lambda X, y: (xp.linalg.lstsq(X, y, rcond=None)[0], None))
    slow = {"lstsq": lambda: least_squares(X, y)}
    if backend.name == "numpy" and installed("sklearn") and installed("statsmodels"):
        import statsmodels.api as sm
        from sklearn.linear_model import LinearRegression

        design = functools.cache(lambda: np.column_stack([np.ones(len(X), X.dtype), X]))
        slow["scikit-learn"] = lambda: (LinearRegression().fit(X, y).coef_, None)
        slow["statsmodels"] = lambda: ((result := sm.OLS(y, design()).fit()).params, result.bse)
    return Case(
        lambda: fit(X, y),
        classical(backend, X, y, tolerance=accuracy, aliased=aliased),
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
    return against_peers(backend, X, y) if dtype == "float64" else against_peers(backend, X, y, 1e-3, 1e-6)


def compiled(backend, n, p):
    X, y = regression(backend, n, p)
    case, program = against_peers(backend, X, y), backend.compile(fit)
    case.ours = lambda: program(X, y)
    return case


def ill_conditioned(backend, n, p):
    xp = backend.xp
    rotation = xp.linalg.qr(backend.normal((p, p), 2))[0]
    X = backend.normal((n, p), 0) @ (xp.logspace(0, -5, p)[:, None] * rotation) + 0.1
    y = X @ xp.linspace(-1, 1, p) + backend.normal((n,), 1)
    return against_peers(backend, X, y, 1e-3, 1e-4)  # the reference inverts a matrix of condition 1e10


def dummy_trap(backend, n, p):
    xp = backend.xp
    X, y = regression(backend, n, p - 3)
    X = xp.concatenate([xp.arange(n)[:, None] * 3 // n == xp.arange(3), X], axis=1)
    case = against_peers(backend, X, y, aliased=2)
    case.compared = p - 3  # the others give the shortest solution for the dummies
    return case


def close_fit(backend, n, p):
    X, y = regression(backend, n, p)
    return against_peers(backend, X, X @ backend.xp.linspace(1, 2, p) + 1e-4 * y)


def weighted(backend, n, p):
    X, y = regression(backend, n, p)
    weights = backend.xp.exp(backend.normal((n,), 2))
    by_hand = backend.compile(functools.partial(textbook.weighted, backend.xp))
    return Case(
        lambda: fit(X, y, weights=weights),
        classical(backend, X, y, weights),
        {"textbook": lambda: by_hand(X, y, weights)},
        nbytes=X.nbytes,
        other_model={"textbook": lambda: fit(X, y, weights=weights, intercept=False)},
    )


def one_aliased(backend, n, p):
    X, y = regression(backend, n, p)
    middle = p // 2
    Z = backend.xp.concatenate([X[:, :middle], X[:, :1] + X[:, 1:2], X[:, middle + 1 :]], axis=1)
    return Case(
        lambda: fit(Z, y),
        classical(backend, Z, y, aliased=middle),
        {"the plain fit": lambda: fit(X, y)},
        nbytes=Z.nbytes,
        uncompared=("the plain fit",),
    )


def more_columns(backend, n, p, call):
    X, y = regression(backend, n, p)
    A, b = backend.to_host(X), backend.to_host(y)
    peers = {"numpy.linalg.lstsq": lambda: (np.linalg.lstsq(A, b)[0], None)}
    if call == "lstsq":
        reference = Reference("QR of the transpose", lambda: references.shortest(A, b))
        return Case(lambda: (anyols.lstsq(X, y)[0], None), reference, peers)
    reference = Reference("an exact fit of the first columns", lambda: references.first_columns(A, b), 1e-7)
    return Case(
        lambda: fit(X, y), reference, peers, uncompared=tuple(peers)
    )  # it gives the shortest solution


def cases(backend, scale, quick):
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
    yield "wide 4,000 × 1,500", functools.partial(plain, backend, 4000, 1500)
    yield "wide, one aliased column 4,000 × 1,500", functools.partial(one_aliased, backend, 4000, 1500)
    for call in ("ols", "lstsq"):
        for n in (5, 200):
            yield f"more columns, {call} {n} × 2,000", functools.partial(more_columns, backend, n, 2000, call)
    yield "small 1,000 × 10", functools.partial(plain, backend, 1000, 10)
    for p in (8, 32, 100):
        yield case("condition 1e5", ill_conditioned, 8e7, p)
    for p in (8, 32):
        yield case("dummy trap", dummy_trap, 8e7, p)

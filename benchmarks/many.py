"""Batches, outcomes, groups, windows and scans."""

import functools

import numpy as np

import anyols
from benchmarks import references, textbook
from benchmarks.answers import Reference
from benchmarks.backends import installed
from benchmarks.harness import Case
from benchmarks.solver import fit, regression
from benchmarks.timing import once


def sampled(what, one_fit, count, first=0):
    """A reference for some of `count` fits, of which those before `first` are undefined."""
    places = references.sample(count, first)
    return Reference(
        f"a sample of the {what}, each fitted apart",
        lambda: references.stacked(map(one_fit, places)),
        sample=places,
        defined_from=first,
    )


def against_textbook(backend, X, Y, reference):
    solve = backend.name != "jax" or backend.gpu  # two batched LAPACK calls at once deadlock JAX on two cores
    by_hand = backend.compile(functools.partial(textbook.many, backend.xp, solve=solve))
    return Case(
        lambda: fit(X, Y),
        reference,
        {"textbook": lambda: by_hand(X, Y)},
        nbytes=X.nbytes + Y.nbytes,
        other_model={"textbook": lambda: fit(X, Y, intercept=False)},
    )


def batch(backend, problems, n, p):
    X, y = regression(backend, problems * n, p)
    X, Y = X.reshape(problems, n, p), y.reshape(problems, n, 1)

    def one_fit(i):
        return references.stacked([references.classical(backend.to_host(X[i]), backend.to_host(Y[i, :, 0]))])

    return against_textbook(backend, X, Y, sampled("problems", one_fit, problems))


def outcomes(backend, n, p, k):
    X, y = regression(backend, n, p)
    Y = y[:, None] + backend.normal((n, k), 5)

    def one_fit(j):
        return references.classical(backend.to_host(X), backend.to_host(Y[:, j]))

    case = against_textbook(backend, X, Y, sampled("outcomes", one_fit, k))
    if backend.name == "numpy" and installed("statsmodels"):
        import statsmodels.api as sm

        def loop():
            """Timed on a hundred outcomes, and scaled to all."""
            design = sm.add_constant(X)
            seconds, results = once(
                backend, lambda: [((r := sm.OLS(y, design).fit()).params, r.bse) for y in Y.T[:100]]
            )
            return seconds * k / 100, np.moveaxis(results, 1, 0)

        case.self_timed["statsmodels loop"] = loop
        case.other_model["statsmodels loop"] = lambda: fit(X, Y[:, :100])
    return case


def scan(backend, n, m, dtype):
    xp = backend.xp
    covariates, y = regression(backend, n, 20)
    G = xp.asarray(np.random.default_rng(0).integers(0, 3, (n, m), "int8")).astype(dtype)

    @backend.compile
    def residualise(G, y, covariates):
        basis = xp.linalg.qr(xp.column_stack([xp.ones(n), covariates]))[0]
        G, y = G - basis @ (basis.T @ G), y - basis @ (basis.T @ y)
        squares = xp.einsum("ij,ij->j", G, G)
        b = y @ G / squares
        return b, xp.sqrt((y @ y - b * b * squares) / (n - 22) / squares)

    def ours():
        result = anyols.ols_each(G, y, covariates=covariates)
        return result.coef, result.stderr

    def one_fit(j):
        design = np.column_stack([backend.to_host(covariates), backend.to_host(G[:, j])])
        return [part[-1] for part in references.classical(design, backend.to_host(y))]

    peers = {"by hand": lambda: residualise(G, y, covariates)}
    return Case(ours, sampled("columns", one_fit, m), peers, nbytes=G.nbytes)


def polars_ds(backend, X, y, **columns):
    """The frame, the library and the names of the regressors, where polars-ds can be a peer."""
    if backend.name != "numpy" or not installed("polars_ds"):
        return None, None, None
    import polars
    import polars_ds

    names = [f"x{j}" for j in range(X.shape[1])]
    return polars.DataFrame(dict(zip(names, X.T.copy(), strict=True)) | {"y": y} | columns), polars_ds, names


def intercept_first(column):
    return np.roll(column.list.to_array(column.list.len().max()).to_numpy(), 1, axis=1), None


def groups(backend, n, p, count, skew):
    X, y = regression(backend, n, p)
    rng = np.random.default_rng(0)
    shares = np.arange(1, count + 1) ** -float(skew)
    ids = rng.permutation(
        np.r_[np.arange(30 * count) // 30, rng.choice(count, n - 30 * count, p=shares / shares.sum())]
    )
    by = backend.xp.asarray(ids)

    def one_fit(group):
        rows = np.flatnonzero(ids == group)
        return references.classical(backend.to_host(X[rows]), backend.to_host(y[rows]))

    case = Case(lambda: fit(X, y, by=by), sampled("groups", one_fit, count))
    frame, pds, names = polars_ds(backend, X, y, id=ids)
    if frame is not None:
        model = pds.lin_reg(*names, target="y", add_bias=True).alias("b")
        case.peers["polars-ds, coefficients only"] = lambda: intercept_first(
            frame.group_by("id").agg(model).sort("id")["b"]
        )
    return case


def rolling(backend, n, p, window, cov):
    X, y = regression(backend, n, p)

    def ours():
        result = anyols.rolling_ols(X, y, window, cov=cov)
        return result.coef, result.stderr

    def one_fit(last):
        rows = slice(last + 1 - window if window else 0, last + 1)
        A, b = backend.to_host(X[rows]), backend.to_host(y[rows])
        return references.classical(A, b) if cov == "classical" else references.robust(A, b, cov)

    case = Case(ours, sampled("windows", one_fit, n, window - 1 if window else p + 1))
    frame, pds, names = polars_ds(backend, X, y)
    if frame is not None and window:
        model = pds.rolling_lin_reg(*names, target="y", window_size=window, add_bias=True).alias("b")
        case.peers["polars-ds, coefficients only"] = lambda: intercept_first(
            frame.select(model)["b"].struct.field("coeffs")
        )
    return case


def cases(backend, scale, quick):
    def scaled(size):
        return max(50, int(size * scale * (4 if backend.gpu else 1)))

    def case(name, build, size, *more):
        size = scaled(size)
        return name.format(size), functools.partial(build, backend, size, *more)

    yield case("batch {:,} × 250 × 8", batch, 50_000, 250, 8)
    yield case("batch {:,} × 30 × 3", batch, 500_000, 30, 3)
    yield case("batch {:,} × 5,000 × 30", batch, 500, 5000, 30)
    yield case("outcomes {:,} × 20, 20,000 of them", outcomes, 2000, 20, 20_000)
    yield case("scan {:,} × 20,000, int8", scan, 5000, 20_000, "int8")
    yield case("scan {:,} × 20,000, float64", scan, 5000, 20_000, "float64")
    count = max(1, int(10_000 * scale))
    yield case(f"groups {{:,}} × 10, {count:,} even", groups, 1_000_000, 10, count, 0)
    yield case(f"groups {{:,}} × 10, {count:,} uneven", groups, 1_000_000, 10, count, 1)
    for window, cov in (
        (250, "classical"),
        (25_000, "classical"),
        (None, "classical"),
        (250, "HC1"),
        (25_000, "HC1"),
    ):
        if (window or 0) < scaled(200_000):
            yield case(f"rolling {{:,}} × 5, window {window}, {cov}", rolling, 200_000, 5, window, cov)

"""Batches, outcomes, groups, windows and scans."""

import functools

import numpy as np

import anyols
from benchmarks.harness import Case, installed, once
from benchmarks.solver import fit, regression


def textbook(xp, X, Y, solve):
    """For a batch, for many outcomes, or both."""
    gram = X.mT @ X
    bread = xp.linalg.inv(gram)
    b = xp.linalg.solve(gram, X.mT @ Y) if solve else bread @ (X.mT @ Y)
    e = Y - X @ b
    variances = xp.einsum("...ij,...ij->...j", e, e) / (X.shape[-2] - X.shape[-1])
    return b.mT, xp.sqrt(variances[..., None] * bread.diagonal(0, -2, -1)[..., None, :])


def against_textbook(backend, X, Y):
    solve = backend.name != "jax" or backend.gpu  # two batched LAPACK calls at once deadlock JAX on two cores
    by_hand = backend.compile(functools.partial(textbook, backend.xp, solve=solve))
    return Case(
        lambda: fit(X, Y),
        {"textbook": lambda: by_hand(X, Y)},
        nbytes=X.nbytes + Y.nbytes,
        other_model={"textbook": lambda: fit(X, Y, intercept=False)},
    )


def batch(backend, problems, n, p):
    X, y = regression(backend, problems * n, p)
    return against_textbook(backend, X.reshape(problems, n, p), y.reshape(problems, n, 1))


def outcomes(backend, n, p, k):
    X, y = regression(backend, n, p)
    Y = y[:, None] + backend.normal((n, k), 5)
    case = against_textbook(backend, X, Y)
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

    return Case(ours, {"by hand": lambda: residualise(G, y, covariates)}, nbytes=G.nbytes)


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
    case = Case(lambda: fit(X, y, by=by), {})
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

    case = Case(ours, {})
    frame, pds, names = polars_ds(backend, X, y)
    if frame is not None and window:
        model = pds.rolling_lin_reg(*names, target="y", window_size=window, add_bias=True).alias("b")
        case.peers["polars-ds, coefficients only"] = lambda: intercept_first(
            frame.select(model)["b"].struct.field("coeffs")
        )
    return case


def cases(backend, scale):
    def case(name, build, size, *more):
        size = int(size * scale * (4 if backend.gpu else 1))
        return name.format(size), functools.partial(build, backend, size, *more)

    yield case("batch {:,} × 250 × 8", batch, 50_000, 250, 8)
    yield case("batch {:,} × 30 × 3", batch, 500_000, 30, 3)
    yield case("batch {:,} × 5,000 × 30", batch, 500, 5000, 30)
    yield case("outcomes {:,} × 20, 20,000 of them", outcomes, 2000, 20, 20_000)
    yield case("scan {:,} × 20,000, int8", scan, 5000, 20_000, "int8")
    yield case("scan {:,} × 20,000, float64", scan, 5000, 20_000, "float64")
    count = int(10_000 * scale)
    yield case(f"groups {{:,}} × 10, {count:,} even", groups, 1_000_000, 10, count, 0)
    yield case(f"groups {{:,}} × 10, {count:,} uneven", groups, 1_000_000, 10, count, 1)
    for window, cov in (
        (250, "classical"),
        (25_000, "classical"),
        (None, "classical"),
        (250, "HC1"),
        (25_000, "HC1"),
    ):
        yield case(f"rolling {{:,}} × 5, window {window}, {cov}", rolling, 200_000, 5, window, cov)

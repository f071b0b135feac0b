"""Robust and clustered errors."""

import functools
import shutil

import numpy as np

import anyols
from benchmarks.fixest import fixest
from benchmarks.harness import Case, installed
from benchmarks.solver import fit, regression


def textbook(xp, X, y, ids, count):
    """The textbook fit with a sandwich, for clusters that are already numbered."""
    n, p = X.shape
    bread = xp.linalg.inv(X.T @ X)
    b = bread @ (X.T @ y)
    scores, factor = X * (y - X @ b)[:, None], n / (n - p)
    if ids is not None:
        sums = xp.zeros((count, p))
        if hasattr(sums, "at"):
            sums = sums.at[ids].add(scores)
        else:
            xp.add.at(sums, ids, scores)
        scores, factor = sums, count / (count - 1) * (n - 1) / (n - p)
    return b, xp.sqrt(xp.diag(bread @ (scores.T @ scores) @ bread) * factor)


def robust(backend, n, p, kind, count=50, shuffled=False):
    xp = backend.xp
    X, y = regression(backend, n, p)
    row = np.random.default_rng(0).permutation(n) if shuffled else np.arange(n)
    ids, within = map(xp.asarray, np.divmod(row, n // count))
    cov = {
        "CR1": anyols.Cluster(ids),
        "CR3": anyols.Cluster(ids, kind="CR3"),
        "two-way": anyols.Cluster(ids, xp.asarray(row * 7 % 101)),
        "Newey-West": anyols.NeweyWest(10),
        "panel Newey-West": anyols.NeweyWest(10, time=within, unit=ids),
        "Driscoll-Kraay": anyols.DriscollKraay(ids, 10),
    }.get(kind, kind)
    case = Case(lambda: fit(X, y, cov=cov), {}, nbytes=X.nbytes)
    if kind in ("HC1", "CR1"):
        by_hand = backend.compile(functools.partial(textbook, xp, count=count))
        case.peers["textbook"] = lambda: by_hand(X, y, ids if kind == "CR1" else None)
        case.other_model["textbook"] = lambda: fit(X, y, cov=cov, intercept=False)
        if backend.name == "numpy" and shutil.which("Rscript"):
            case.self_timed["R fixest"] = lambda: fixest(
                X, y, [ids], "", '"hetero"' if kind == "HC1" else "~id1"
            )
    peer = {
        "CR1": ("cluster", {"groups": ids}),
        "Newey-West": ("HAC", {"maxlags": 10}),
        "Driscoll-Kraay": ("hac-groupsum", {"time": ids, "maxlags": 10, "use_correction": False}),
    }.get(kind, (kind, None))
    if backend.name == "numpy" and installed("statsmodels") and (peer[1] or kind.startswith("HC")):
        import statsmodels.api as sm

        design = sm.add_constant(X)
        case.slow_peers["statsmodels"] = lambda: (
            (result := sm.OLS(y, design).fit("pinv", *peer)).params,
            result.bse,
        )
    return case


def cases(backend, scale):
    n, p = (20_000_000, 32) if backend.gpu else (4_000_000, 10)
    n = int(n * scale)
    for kind in ("HC0", "HC1", "HC2", "HC3", "Newey-West"):
        yield f"{kind} {n:,} × {p}", functools.partial(robust, backend, n, p, kind)
    for kind in ("CR1", "CR3", "two-way", "panel Newey-West", "Driscoll-Kraay"):
        for count in (50, int(1_000_000 * min(scale, 1))):
            for order in ("sorted", "shuffled"):
                build = functools.partial(robust, backend, n, p, kind, count, order == "shuffled")
                yield f"{kind}, {count:,} {order}", build

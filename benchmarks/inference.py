"""Robust and clustered errors."""

import functools
import shutil

import numpy as np

import anyols
from benchmarks import references, textbook
from benchmarks.answers import Reference
from benchmarks.backends import installed
from benchmarks.fixest import fixest
from benchmarks.harness import Case
from benchmarks.solver import fit, regression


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

    def by_definition():
        order = np.argsort(row)
        A, b = backend.to_host(X)[order], backend.to_host(y)[order]
        return references.robust(A, b, kind, count, second=np.arange(n) * 7 % 101)

    plain = backend.compile(functools.partial(textbook.single, xp))
    case = Case(
        lambda: fit(X, y, cov=cov),
        Reference("the sandwich by its definition", by_definition),
        {"classical textbook": lambda: plain(X, y)},
        nbytes=X.nbytes,
        uncompared=("classical textbook",),
    )
    if kind in ("HC1", "CR1"):
        by_hand = backend.compile(functools.partial(textbook.sandwich, xp, count=count))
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

        design = functools.cache(lambda: sm.add_constant(X))
        case.slow_peers["statsmodels"] = lambda: (
            (result := sm.OLS(y, design()).fit("pinv", *peer)).params,
            result.bse,
        )
    return case


def cases(backend, scale, quick):
    n, p, smallest = (20_000_000, 32, 20) if backend.gpu else (2_000_000, 10, 4)
    n = max(1, round(n * scale / 2000)) * 2000  # so that clusters are equal
    for kind in ("HC1", "HC3", "Newey-West") if quick else ("HC0", "HC1", "HC2", "HC3", "Newey-West"):
        yield f"{kind} {n:,} × {p}", functools.partial(robust, backend, n, p, kind)
    for kind in ("CR1", "CR3", "two-way", "panel Newey-West", "Driscoll-Kraay"):
        for count in (50, n // smallest):
            for order in ("shuffled",) if quick and kind != "CR1" else ("sorted", "shuffled"):
                build = functools.partial(robust, backend, n, p, kind, count, order == "shuffled")
                yield f"{kind}, {count:,} {order}", build

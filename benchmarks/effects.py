"""Worker, firm and year effects, with errors clustered by worker."""

import functools
import multiprocessing
import shutil
import time
import warnings

import numpy as np

import anyols
from benchmarks import references
from benchmarks.answers import Reference
from benchmarks.backends import installed
from benchmarks.fixest import PATIENCE, fixest
from benchmarks.harness import Case
from benchmarks.solver import fit, regression

YEARS = 10


def labels(n, design):
    """Ten years of each worker, and a firm for every 23 workers."""
    rng, (worker, year), firms = np.random.default_rng(0), np.divmod(np.arange(n), YEARS), n // 230
    if design == "well connected":
        return worker, rng.integers(0, firms, n), year
    home, moved = rng.integers(0, firms, n // YEARS + 1), rng.random(n // YEARS + 1) < 0.1
    steps = rng.integers(1, firms if design == "few movers" else 6, len(home))
    after = year >= rng.integers(1, YEARS, len(home))[worker]
    return worker, (home[worker] + (moved * steps)[worker] * after) % firms, year


def pyfixest(X, y, effects, right):
    import pandas as pd
    from pyfixest import feols

    warnings.simplefilter("ignore")  # of singletons
    columns = {f"x{j}": column for j, column in enumerate(X.T)}
    frame = pd.DataFrame(columns | {"y": y} | {f"id{j + 1}": ids for j, ids in enumerate(effects)})
    run = functools.partial(feols, f"y ~ {' + '.join(columns)} {right}", vcov={"CRV1": "id1"})
    run(frame[:2000])
    start = time.perf_counter()
    result = run(frame)
    return time.perf_counter() - start, (result.coef().to_numpy(), result.se().to_numpy())


def with_patience(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(PATIENCE)


def absorbed(backend, n, p, count, design):
    xp, on_host = backend.xp, labels(n, design)[:count]
    X, y = regression(backend, n, p)
    effects = [xp.asarray(ids) for ids in on_host]
    shared = sum(xp.cos(ids * 1.0) for ids in effects)
    X, y = X + shared[:, None], y + shared
    chain = design.endswith("nearby firms")
    reference = Reference(
        "a sparse LU of the dummies' equations" if chain else "conjugate gradients on the dummies' equations",
        lambda: references.absorbed(backend.to_host(X), backend.to_host(y), on_host, direct=chain),
        1e-6,
    )
    case = Case(
        lambda: fit(X, y, absorb=effects, cov=anyols.Cluster(effects[0])),
        reference,
        nbytes=X.nbytes + y.nbytes,
    )
    case.tolerance = 1e-3  # the peers count one component, and stop early
    right = "| " + " + ".join(f"id{j + 1}" for j in range(count))
    if backend.name == "numpy" and shutil.which("Rscript"):
        case.self_timed["R fixest"] = lambda: fixest(X, y, on_host, right, "~id1")
    if backend.name == "numpy" and installed("pyfixest"):
        case.self_timed["pyfixest"] = lambda: with_patience(pyfixest, X, y, on_host, right)
    return case


def chain(backend, firms):
    """Each firm is joined to the next by one worker, and the firms' labels are in no order."""
    worker, year = np.divmod(np.arange(6 * firms), 6)
    on_host = worker, np.random.default_rng(0).permutation(firms + 1)[worker + year // 3]
    (X, y), effects = regression(backend, len(worker), 2), [backend.xp.asarray(ids) for ids in on_host]
    reference = Reference(
        "a sparse LU of the dummies' equations",
        lambda: references.absorbed(backend.to_host(X), backend.to_host(y), on_host, direct=True),
        1e-6,
    )
    return Case(lambda: fit(X, y, absorb=effects, cov=anyols.Cluster(effects[0])), reference)


def cases(backend, scale, quick):
    rows = YEARS * max(200, round(1e5 * scale))  # whole workers, so that no row is a singleton
    for firms in (rows // 50, rows // 5):
        yield f"a chain of {firms:,} firms", functools.partial(chain, backend, firms)
    for n in (rows,) if quick else (rows, 10 * rows):
        for design in ("well connected", "few movers", "few movers, to nearby firms"):
            for count in (2, 3):
                yield (
                    f"{n:,} × 10, {count} effects, {design}",
                    functools.partial(absorbed, backend, n, 10, count, design),
                )

"""The table in docs/features.md, crossed with weights, missing rows and backends.

Each cell equals plain NumPy fits in every coefficient, or is refused with the name of what is not supported.
"""

import itertools
import pathlib

import numpy as np
import pandas as pd
import pytest
from oracles import assert_close

import anyols
from anyols import Cluster

N = 48
COVARIANCES = {
    "classical": lambda ids: "classical",
    "HC0, HC1": lambda ids: "HC1",
    "HC2, HC3": lambda ids: "HC3",
    "Cluster": lambda ids: Cluster(*ids[:1]),
    "multi-way": lambda ids: Cluster(*ids),
    "CR3": lambda ids: Cluster(*ids[:1], kind="CR3"),
    "NeweyWest": lambda ids: anyols.NeweyWest(2),
    "DriscollKraay": lambda ids: anyols.DriscollKraay(ids[0] if ids else [], 1),
}
IDS = [np.arange(N) % 12, np.arange(N) // 3]
HALVES = np.s_[:24, 24:]
# Interleaved, of unequal sizes, not first seen in sorted order, and nested in no cluster.
GROUPS = np.resize([30, -2, 7, 7, 30, -2, 30], N)
LEVELS = np.resize([11, 4, 90, -5, 4], N)
FIELDS = "coef", "stderr", "pvalues"


def documented():
    lines = (pathlib.Path(__file__).parents[1] / "docs" / "features.md").read_text("utf-8").splitlines()
    header, _, *rows = (
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| ")
    )
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def cut(weights, rows):
    counts = getattr(weights, "counts", weights)
    return None if weights is None else counts[rows] if counts is weights else anyols.Frequency(counts[rows])


def chunks(lib, X, y, cov, weights, missing):
    ways = len(getattr(cov(IDS), "ids", ()))
    parts = [
        anyols.Chunk(lib(X[h]), y[h], cut(weights, h), tuple(ids[h] for ids in IDS[:ways])) for h in HALVES
    ]
    return anyols.ols_chunks(parts, cov=cov([]), missing=missing)


def accumulator(lib, X, y, cov, weights, missing):
    total = anyols.Accumulator(missing=missing)
    for half in HALVES:
        total.update(lib(X[half]), y[half], cut(weights, half))
    return total.fit(cov(IDS))


def with_dask(lib, X, y, cov, **options):
    da = pytest.importorskip("dask.array")
    if lib.kind not in ("numpy", "cupy"):
        pytest.skip("Dask holds NumPy or CuPy chunks")
    return anyols.ols(da.from_array(lib(X), (24, 2), asarray=False, name=False), y, cov=cov(IDS), **options)


def sharded(lib, X, y, cov, **options):
    if lib.name != "jax":
        pytest.skip("only JAX shards arrays")
    import jax

    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "rows"), jax.P("rows"))
    return anyols.ols(jax.device_put(X, rows), y, cov=cov(IDS), **options)


def formula(lib, X, y, cov, **options):
    if lib.kind not in ("numpy", "cupy", "jax"):
        pytest.skip("backend= names NumPy, CuPy or JAX")
    data = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "i": IDS[0], "j": IDS[1]})
    return anyols.lm("y ~ a + b", data, cov=cov(["i", "j"]), backend=lib.kind, **options)


def plain(lib, X, y, cov, **options):
    return anyols.ols(lib(X), y, cov=cov(IDS), **options)


ENTRIES = {
    "ols": plain,
    "ols, a batch": lambda lib, X, *rest, **options: plain(lib, np.stack([X**2, X]), *rest, **options),
    "ols(by=)": lambda *given, **options: plain(*given, by=GROUPS, **options),
    "ols(absorb=)": lambda *given, **options: plain(*given, absorb=LEVELS, **options),
    "ols, sharded": sharded,
    "ols, Dask": with_dask,
    "lm": formula,
    "ols_chunks": chunks,
    "Accumulator": accumulator,
    "rolling_ols": lambda lib, X, y, cov, **options: anyols.rolling_ols(
        lib(X), y, None, cov=cov(IDS), min_nobs=20, **options
    )[-1],
    "ols_each": lambda lib, X, y, cov, **options: anyols.ols_each(
        lib(X[:, 1:] ** [1, 2]), y, covariates=X[:, :1], cov=cov(IDS), **options
    ),
    "Fit.with_cov": lambda lib, X, y, cov, **options: anyols.ols(lib(X), y, **options).with_cov(
        cov(IDS), lib(X), y, options["weights"]
    ),
}


def fields(X, y, cov, weights, missing, rows=slice(None)):
    """Those of the plain fit of some rows, stacked."""
    cov = cov([ids[rows] for ids in IDS])
    fit = anyols.ols(X[rows], y[rows], cov=cov, weights=cut(weights, rows), missing=missing)
    return np.stack([getattr(fit, field) for field in FIELDS])


def expected_fields(entry, X, *rest):
    if entry == "ols, a batch":
        return np.stack([fields(design, *rest) for design in (X**2, X)], axis=1)
    if entry == "ols(by=)":
        return np.stack([fields(X, *rest, rows=label == GROUPS) for label in np.unique(GROUPS)], axis=1)
    if entry == "ols(absorb=)":
        dummies = LEVELS[:, None] == np.unique(LEVELS)[1:]
        return fields(np.column_stack([dummies, X]), *rest)[:, -X.shape[1] :]
    if entry == "ols_each":
        return np.stack([fields(X ** [1, power], *rest)[:, -1] for power in (1, 2)], axis=1)
    return fields(X, *rest)


VARIANTS = list(itertools.product([None, np.asarray, anyols.Frequency], ["raise", "drop"]))


def test_the_table_is_whole():
    assert list(documented()) == list(ENTRIES)
    assert all(list(cells) == list(COVARIANCES) for cells in documented().values())


@pytest.mark.filterwarnings("ignore::anyols.InferenceWarning")
@pytest.mark.parametrize("entry", ENTRIES)
def test_cells(lib, rng, request, entry):
    X, y, counts = rng.normal(size=(N, 2)), rng.normal(size=N), rng.integers(0, 4, N)
    cells = list(itertools.product(documented()[entry].items(), VARIANTS))
    if lib.name != "numpy" and not request.config.getoption("thorough"):
        # One cell of each row, on a diagonal.
        cells = [cells[list(ENTRIES).index(entry) * 19 % len(cells)]]
    for (name, verdict), (kind, missing) in cells:
        weights, design = kind and kind(counts), X.copy()
        design[5, 0] = np.nan if missing == "drop" else 1
        arguments, options = (design, y, COVARIANCES[name]), {"weights": weights, "missing": missing}
        if verdict == "no" or (verdict == "yes¹" and kind is anyols.Frequency):
            with pytest.raises(ValueError, match="not support"):
                ENTRIES[entry](lib, *arguments, **options)
            continue
        found = ENTRIES[entry](lib, *arguments, **options)
        for field, expected in zip(FIELDS, expected_fields(entry, *arguments, weights, missing), strict=True):
            assert_close(getattr(found, field), expected)

import datetime
import tracemalloc

import awkward
import numpy as np
import pandas as pd
import pytest
from awkward import N, split
from libraries import available, open_library
from oracles import assert_close, assert_same_fit, digits, nist_problem

import anyols
from anyols import Chunk, Cluster
from anyols._models.chunks import transfer

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")
CUTS = [40, 40, 42, 2100, 4158]


@pytest.mark.parametrize("make", awkward.ALL)
@pytest.mark.parametrize("intercept", [True, False])
def test_any_chunking_in_any_order(rng, make, intercept):
    X, y = make(rng)
    expected = anyols.ols(X, y, intercept=intercept)
    for cuts in ([], CUTS, np.sort(rng.integers(0, N, 30))):
        chunks = split(cuts, X, y)
        for order in (chunks, chunks[::-1]):
            for source in (order, iter(order)):
                assert_same_fit(anyols.ols_chunks(source, intercept=intercept), expected, p_rtol=1e-7)


@pytest.mark.parametrize("make", [awkward.plain, awkward.dummy_trap])
def test_every_library(lib, rng, make):
    X, y = make(rng)
    ids = rng.integers(0, 16, N)
    chunks = [Chunk(lib(X), lib(y), clusters=lib(ids)) for X, y, ids in split(2, X, y, ids)]
    fit = anyols.ols_chunks(chunks, cov=Cluster())
    assert type(fit.coef) is type(chunks[0].X)
    assert_same_fit(fit, anyols.ols(X, y, cov=Cluster(ids)), p_rtol=1e-7)


def test_without_float64(lib32, rng):
    X, y = (a.astype("float32") for a in awkward.dummy_trap(rng))
    fit = anyols.ols_chunks((lib32(X), lib32(y)) for X, y in split(2, X, y))
    assert_close(fit.coef, anyols.ols(X, y).coef, 1e-5)


@pytest.mark.parametrize("library", available("jax", "cupy", "cupy-double"))
def test_a_memory_map_flows_to_the_device_in_pieces(library, tmp_path, monkeypatch, rng):
    monkeypatch.setattr(transfer, "_PIECE_BYTES", 40 * N // 2)
    X, y = awkward.plain(rng)
    ids, weights = rng.integers(0, 16, N).astype(str), rng.integers(0, 3, N)
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2].astype("float32")})
    with open_library(library) as lib:
        for design in (mapped, frame):
            fit = anyols.ols_chunks([Chunk(design, y, weights, ids)], cov=Cluster(), backend=lib.kind)
            assert type(fit.coef) is type(lib(y))
            assert_same_fit(fit, anyols.ols(design, y, weights=weights, cov=Cluster(ids)), p_rtol=1e-7)


@pytest.mark.parametrize("library", [None, *available("jax", "cupy", "cupy-double")])
def test_a_source_may_reuse_its_buffers(library, rng):
    X, y = awkward.plain(rng)

    def chunks():
        buffers = np.empty((N // 2, 3)), np.empty(N // 2)
        for buffers[0][...], buffers[1][...] in split(2, X, y):
            yield buffers
        buffers[0][...] = np.nan

    with open_library(library or "numpy") as lib:
        backend = library and lib.kind
        assert_same_fit(anyols.ols_chunks(chunks(), backend=backend), anyols.ols(X, y), p_rtol=1e-7)


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3", "CR1", "CR3", "two-way"])
@pytest.mark.parametrize("kind", [np.asarray, anyols.Frequency])
def test_robust_errors_with_weights_and_missing_rows(rng, cov, kind):
    X, y = awkward.drifting(rng)
    y = np.column_stack([y, rng.normal(size=N)])
    X[rng.random(N) < 0.1, 0] = X[:42, 1] = np.nan
    weights, firms = rng.integers(0, 4, N), rng.choice(np.array([*"abcdefgh", None]), N)
    ways = (firms, -(10**15) * rng.integers(0, 3000, N)) if cov == "two-way" else (firms,)
    options = {"kind": "CR3"} if cov == "CR3" else {}
    whole, by_chunk = (cov, cov) if cov.startswith("HC") else (Cluster(*ways, **options), Cluster(**options))
    chunks = [Chunk(X, y, kind(w), tuple(ids)) for X, y, w, *ids in split(CUTS, X, y, weights, *ways)]
    fit = anyols.ols_chunks(lambda: iter(chunks), cov=by_chunk, missing="drop")
    expected = anyols.ols(X, y, weights=kind(weights), cov=whole, missing="drop")
    assert_same_fit(fit, expected, p_rtol=1e-7)
    assert fit.summary().splitlines()[-6:] == expected.summary().splitlines()[-6:]


def test_labels_mean_the_same_whatever_their_type_in_a_chunk(rng):
    X, y = awkward.plain(rng)
    ids = rng.integers(0, 9, N)
    expected, days = anyols.ols(X, y, cov=Cluster(ids)), np.datetime64("2020-01-01") + ids.astype("m8[D]")
    for first, second in (
        (ids.astype("uint8"), ids.astype(float)),
        (days, days.astype(datetime.date).tolist()),
    ):
        chunks = [Chunk(X[:99], y[:99], clusters=first[:99]), Chunk(X[99:], y[99:], clusters=second[99:])]
        assert_close(anyols.ols_chunks(chunks, cov=Cluster()).stderr, expected.stderr)


# R's `lm` on the whole data, less half a digit; it has none on Filip.
QR_DIGITS = {"Norris": 11.8, "Pontius": 11.5, "NoInt1": 14.2, "NoInt2": 14.5, "Filip": 7, "Longley": 12.4}
QR_DIGITS |= {"Wampler1": 8.8, "Wampler2": 12.6, "Wampler3": 9, "Wampler4": 7.6, "Wampler5": 5.6}


@pytest.mark.filterwarnings("ignore::anyols.InferenceWarning")
@pytest.mark.parametrize("name", QR_DIGITS)
def test_nist_in_chunks_of_three_rows(name):
    X, y, certified = nist_problem(name)
    chunks = split(np.arange(3, len(y), 3), X, y)
    for source in (iter(chunks), chunks):
        fit = anyols.ols_chunks(source, intercept=certified["intercept"])
        assert digits(fit.coef, certified["coef"]) >= QR_DIGITS[name]


def test_a_large_sorted_dummy_trap_in_small_chunks_takes_little_memory():
    def chunks():
        for first in range(0, 4_000_000, 10_000):
            rows = np.arange(first, first + 10_000)
            yield rows[:, None] * 3 // 4_000_000 == np.arange(3), rows * 3 // 4_000_000 + rows % 2

    tracemalloc.start()
    fit = anyols.ols_chunks(chunks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(fit.coef, [2.5, -2, -1, np.nan], 1e-6)
    assert peak < 8e6


def test_degenerate_fits_are_flagged_as_in_memory(rng):
    X, _ = awkward.plain(rng)
    X[:, 1] = 0.1
    with pytest.warns(anyols.InferenceWarning, match="perfect"):
        fit = anyols.ols_chunks(iter(split(CUTS, X, 2 + 3 * X[:, 0])))
    assert fit.status == anyols.Status.PERFECT_FIT | anyols.Status.ALIASED | anyols.Status.CONSTANT_COLUMN
    with pytest.warns(anyols.InferenceWarning, match="no residual degrees"):
        assert_close(anyols.ols_chunks([([0], [1]), ([1], [3])]).coef, [1, 2])


@pytest.mark.parametrize("change", ["value", "pairing", "fewer", "none", "columns"])
def test_a_source_that_changes_between_passes(rng, change):
    X, y = awkward.plain(rng)
    second = {
        "value": [(X + 1e-3 * (np.arange(N) == 7)[:, None], y)],
        "pairing": [(X, y[::-1])],
        "fewer": [(X[1:], y[1:])],
        "none": [],
        "columns": [(X[:, :2], y)],
    }[change]
    passes = iter([[(X, y)], second])
    with pytest.raises(ValueError, match="changed between two passes"):
        anyols.ols_chunks(lambda: next(passes), cov="HC1")


def test_a_source_may_change_its_order_and_classical_errors_read_it_once(rng):
    X, y = awkward.drifting(rng)
    passes = iter([split(CUTS, X, y), split(7 * np.arange(9), X[::-1], y[::-1])])
    assert_close(
        anyols.ols_chunks(lambda: next(passes), cov="HC1").stderr, anyols.ols(X, y, cov="HC1").stderr
    )
    passes = iter([split(CUTS, X, y)])
    assert anyols.ols_chunks(lambda: next(passes)).nobs == N


def test_rows_that_are_not_in_use_change_nothing(rng):
    X, y = awkward.drifting(rng)
    absent = Chunk(np.ones((2, 3), "float32"), [1, 2], [0, 0])
    assert_same_fit(anyols.ols_chunks([([], []), absent, (X, y)]), anyols.ols(X, y), p_rtol=1e-7)


def test_a_source_that_only_seems_repeatable(rng):
    X, y = awkward.ill_conditioned(rng)
    once = iter(split(CUTS, X * 1e296, y))
    assert_close(anyols.ols_chunks(lambda: once).coef[1:] * 1e296, anyols.ols(X, y).coef[1:])


GOOD = np.ones((3, 2)), np.arange(3)


@pytest.mark.parametrize(
    ("chunks", "options", "message"),
    [
        (map(pytest.fail, ["read"]), {"cov": "HC1"}, "read only once"),
        ([GOOD], {"cov": anyols.NeweyWest()}, "NeweyWest is not supported"),
        ([GOOD], {"cov": Cluster([1, 2, 3])}, "ids of its own"),
        ([GOOD], {"cov": Cluster()}, "chunk 0: clusters is None"),
        ([GOOD], {"backend": "tpu"}, "backend='tpu'"),
        ([], {}, "no rows"),
        ([Chunk(*GOOD, np.zeros(3))], {}, "No rows are left"),
        (GOOD, {}, "chunk 0: It is a ndarray"),
        ([GOOD, GOOD, (np.ones((3, 1)), GOOD[1])], {}, "chunk 2: X has 1 columns"),
        ([GOOD, (GOOD[0], [1, np.nan, 2])], {}, "chunk 1: y has a missing value .* row 1"),
        ([GOOD, Chunk(*GOOD, [1, -1, 1])], {}, "chunk 1: weights has a negative"),
        ([Chunk(*GOOD, GOOD[1]), Chunk(*GOOD, anyols.Frequency(GOOD[1]))], {}, "frequency kind"),
        ([(pd.DataFrame(GOOD[0], columns=[*c]), GOOD[1]) for c in ("ab", "ba")], {}, "same order"),
        ([(np.ones((2, 3, 2)), GOOD[1])], {}, "batches are not supported"),
        ([(GOOD[0], [[1, 2], [1, np.nan], [3, 4]])], {"missing": "drop"}, "one at a time"),
    ],
)
def test_refusals(chunks, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        anyols.ols_chunks(chunks, **options)


def test_progress_is_shown_on_request_and_not_in_a_log(capsys, rng):
    chunks = split(CUTS, *awkward.plain(rng))
    anyols.ols_chunks(chunks)
    assert capsys.readouterr().err == ""
    anyols.ols_chunks(chunks, cov="HC0", progress=True)
    assert "pass 2" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
@pytest.mark.parametrize("gap", [1e-4, 1e-6, 1e-7, 1e-8])
def test_several_nearly_collinear_pairs(lib, rng, gap):
    X, y = rng.normal(size=(6000, 4)), rng.normal(size=6000)
    X[:, 1::2] = X[:, ::2] + gap * X[:, 1::2]
    chunks = [(lib(X[half]), y[half]) for half in np.s_[:3000, 3000:]]
    assert_close(anyols.ols_chunks(iter(chunks)).stderr, anyols.ols(X, y).stderr, 1e-15 / gap)
    assert_close(anyols.ols_chunks(chunks, cov="HC1").stderr, anyols.ols(X, y, cov="HC1").stderr, 1e-15 / gap)

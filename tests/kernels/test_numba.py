"""The CPU's kernels: each against its portable twin, on rows held in every way that they read in place."""

import ctypes
import itertools
import mmap
import sys
from dataclasses import replace

import numpy as np
import pytest
from libraries import numba_kernels
from numpy.testing import assert_allclose, assert_array_equal

from anyols._array import Backend, CrossProducts, Shift, Sparse, flatten
from anyols._backends.numpy.backend import NUMPY
from anyols._backends.numpy.compiled import kernels
from anyols._inputs.host import from_columns
from anyols._kernels import (
    AdjustedScoreGram,
    BartlettSum,
    CentredGram,
    ClusterProducts,
    ColumnProducts,
    ColumnSums,
    Counted,
    EffectTable,
    Fitted,
    Gram,
    Grid,
    LinearMap,
    ProjectedGram,
    ResidualProducts,
    ScoreGram,
    ScoreSums,
    SplitGradient,
    WindowGram,
    WindowScoreGram,
)
from anyols._rows import DemeanedRows, DenseRows, IndexedRows

pytestmark = pytest.mark.needs("numpy-numba")

PORTABLE, FLOAT = Backend(np), np.dtype(float)
LAYOUTS = {
    "packed": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "inset": lambda a: np.pad(a, [(0, 0)] * (a.ndim - 2) + [(1, 0), (1, 2)])[..., 1:, 1:-2],
    "spaced": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "unaligned": lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
}


@pytest.fixture(autouse=True)
def _at_any_size():
    with numba_kernels(at_any_size=True), np.errstate(all="ignore"):
        yield


def assert_same(found, expected, tolerance=1e-13):
    found, expected = (flatten(tree, np.ndarray | np.generic)[0] for tree in (found, expected))
    for a, b in zip(found, expected, strict=True):
        assert a.dtype == b.dtype
        assert_allclose(a, np.broadcast_to(b, a.shape), rtol=0, atol=tolerance * np.abs(b).max(initial=1))


def assert_as_twin(rows, job, labels=None, tolerance=1e-13):
    found = rows.in_one_kernel(job, labels)
    assert found is not None
    assert_same(found, job.on_block(PORTABLE, replace(rows.block(0, rows.length), labels=labels)), tolerance)


def dense_rows(rng, batch=(), n=None, p=None, k=None):
    """In any layout, perhaps weighted, and perhaps with rows to drop."""
    n = n or int(rng.choice([1, 5, 8, 31, 128, 129, 300, 700]))
    p, k = p or int(rng.choice([1, 2, 3, 4, 5, 6, 7, 9, 13, 33])), k or int(rng.choice([1, 1, 2, 5]))
    X, y = (
        rng.normal(2, 1, (*batch, n, p)),
        rng.normal(size=(*rng.choice([batch, (1,) * len(batch)]).astype(int), n, k)),
    )
    kind, drop, weights = rng.choice(["none", "precision", "frequency"]), bool(rng.random() < 0.4), None
    if kind != "none":
        shape = (*batch, n) if rng.random() < 0.5 else (n,)
        weights = rng.integers(0, 4, shape) * (1 if kind == "frequency" else rng.random(shape))
        X[np.broadcast_to(weights == 0, X.shape[:-1])] = np.inf
    if drop:
        X[rng.random(X.shape) < 0.1 / p], y[rng.random(y.shape) < 0.1 / k] = np.nan, np.nan
    X, y = (LAYOUTS[rng.choice(list(LAYOUTS))](a) for a in (X, y))
    return DenseRows(X, y, weights, FLOAT, drop, kind == "frequency")


def demeaned(rng, rows):
    p, k, n = rows.X.shape[-1], rows.y.shape[-1], rows.length
    effects = (EffectTable(rng.integers(0, m, n), rng.random((m, p)), rng.random((m, k))) for m in (3, 40))
    return DemeanedRows(rows, Shift(rng.random(p), rng.random(k)), tuple(effects))


def indexed(rng, rows, groups=()):
    """Some runs of adjacent rows, some rows from anywhere, and some absent ones."""
    length = int(rng.choice([3, 16, 150, 270]))
    index = np.minimum(
        rng.integers(0, 1 + rows.length // 4, (*groups, 1)) + np.arange(length), rows.length - 1
    )
    scattered = np.arange(length) >= rng.integers(0, 2 * length)
    return IndexedRows.of(rows, np.where(scattered, rng.integers(-1, rows.length, index.shape), index))


def as_frame(rng, rows):
    columns = [np.nan_to_num(c, posinf=9).astype(rng.choice(["f8", "f4", "i8"])) for c in rows.X.T]
    return rows.changed(X=from_columns(columns))


ROWS = {
    "dense": dense_rows,
    "frame": lambda rng: as_frame(rng, dense_rows(rng)),
    "batch": lambda rng: dense_rows(rng, (3, 2)),
    "demeaned": lambda rng: demeaned(rng, dense_rows(rng)),
    "indexed": lambda rng: indexed(rng, dense_rows(rng)),
    "indexed and demeaned": lambda rng: indexed(rng, demeaned(rng, dense_rows(rng))),
    "groups": lambda rng: indexed(rng, dense_rows(rng), (11,)),
    "groups of a batch": lambda rng: indexed(rng, dense_rows(rng, (2,)), (3,)),
}


def random_map(rng, rows):
    batch, p, k, intercept = rows.batch, rows.stored.X.shape[-1], rows.stored.y.shape[-1], rng.random() < 0.7
    shift, q = Shift(rng.normal(2, 1, (*batch, p)), rng.random((*batch, k))), p + intercept
    r_inverse = np.triu(rng.normal(size=(*batch, q, q))) / (20 * q)
    return LinearMap(
        shift, r_inverse, rng.normal(size=(*batch, k, q)), 1 + rng.random((*batch, k)), intercept
    )


def random_grid(rng, rows):
    batch, p, k = rows.batch, rows.stored.X.shape[-1], rows.stored.y.shape[-1]

    def scales(*shape):
        return 2.0 ** rng.integers(2, 6, (*batch, *shape))

    whole = (np.round(9 * rng.normal(size=(*batch, *shape))) for shape in ((1, p), (k, 1), (k, 1)))
    slopes, rest = 5 * rng.normal(size=(*batch, k, p)), rng.random((*batch, k, 1))
    return Grid(scales(1, p), next(whole), slopes, scales(k, 1), *whole, rest, scales(k, 1), scales(1, 1))


def bartlett_sum(rng, rows, mapping):
    halo = min(int(rng.choice([1, 4, 40])), (rows.length - 1) // 2)
    gaps = rng.choice([1, 1, 1, 2, halo], (*rows.batch, rows.length))
    return halo and BartlettSum(mapping, gaps, rng.integers(1, halo + 1, (*rows.batch, 1)), halo)


JOBS = {
    "gram": lambda rng, rows, mapping: Counted(Gram(mapping.shift)),
    "centred gram": lambda rng, rows, mapping: rows.length <= 512 and CentredGram(),
    "projected gram": lambda rng, rows, mapping: ProjectedGram(mapping),
    "cluster products": lambda rng, rows, mapping: ClusterProducts(mapping),
    "residual products": lambda rng, rows, mapping: Counted(ResidualProducts(mapping)),
    "HC0": lambda rng, rows, mapping: ScoreGram(mapping, rows.stored.frequency),
    "HC2": lambda rng, rows, mapping: AdjustedScoreGram(mapping, np.full((*rows.batch, 1), 0.99), 1),
    "HC3": lambda rng, rows, mapping: AdjustedScoreGram(mapping, np.full((*rows.batch, 1), 0.5), 2),
    "bartlett": bartlett_sum,
    "split gradient": lambda rng, rows, mapping: SplitGradient(random_grid(rng, rows)),
}


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("name", JOBS)
def test_sums_over_the_rows(rng, name, kind):
    for _ in range(12):
        rows = ROWS[kind](rng)
        if job := JOBS[name](rng, rows, random_map(rng, rows)):
            assert_as_twin(rows, job, tolerance=1e-9 if name == "split gradient" else 1e-13)


@pytest.mark.parametrize("kind", ROWS)
def test_sums_by_label(rng, kind):
    for count in (1, 2, 7, 50, 5000, 20_000):
        rows = ROWS[kind](rng)
        mapping, own = random_map(rng, rows), rows.batch * (count % 2)
        labels, jobs = rng.integers(0, count, (*own, rows.length)), [ScoreSums(mapping, count)]
        for job in jobs + [ColumnSums(mapping.shift, count)] * (not rows.batch):
            found = rows.in_one_kernel(job, labels)
            with numba_kernels(at_any_size=False):
                assert_same(found, rows.sum_by(job, labels))


@pytest.mark.parametrize("kind", ["dense", "frame", "batch"])
@pytest.mark.parametrize("residuals", [False, True])
def test_fitted_values(rng, kind, residuals):
    for _ in range(25):
        rows = ROWS[kind](rng)
        X = rows.X if kind == "frame" else LAYOUTS[rng.choice(list(LAYOUTS))](np.nan_to_num(rows.X, posinf=1))
        rows, mapping = rows.changed(X=X, y=np.nan_to_num(rows.y)), random_map(rng, rows)
        job = Fitted(
            mapping.shift.x[..., None, :], mapping.shift.y, mapping.beta, mapping.intercept, residuals
        )
        assert_as_twin(rows if residuals else rows.changed(y=rows.y[..., :0]), job)


@pytest.mark.parametrize("length", [1, 2, 7, 8, 9, 128, 129, 300])
def test_windows(rng, length):
    for earlier in (0, length - 1) * 3:
        series = dense_rows(rng, n=4 * length + 5, p=int(rng.integers(1, 5)), k=2)
        index = length * np.arange(4)[:, None] + np.arange(-earlier, length)
        rows = IndexedRows(series, np.where((index < 0) | (rng.random(index.shape) < 0.01), -1, index))
        found = rows.in_one_kernel(WindowGram(length))
        expected = WindowGram(length).on_block(PORTABLE, rows.block(0, rows.length))
        used = expected.counts.nobs > 0  # a stretch with no rows has any shift
        assert_same(found[1:], expected[1:])
        assert_array_equal(np.hstack(found.shift)[used], np.hstack(expected.shift)[used])
        shift, v = (
            Shift(*(a[::length] for a in found.shift)),
            rng.normal(size=(series.X.shape[1] + 2, 4 * length)),
        )
        assert_as_twin(rows, WindowScoreGram(shift, v, 1, length))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4"])
def test_every_type(rng, dtype):
    limits = (
        (0, 1) if dtype == "?" else (-99, 99) if dtype == "f4" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    values = rng.integers(*limits, (300, 8), "u8" if dtype == "u8" else "i8", endpoint=True).astype(dtype)
    for layout in LAYOUTS.values():
        X, weights = layout(values[:, :7]), (np.arange(300) % 3).astype(dtype)
        assert_as_twin(
            DenseRows(X, values[:, 7:], weights, FLOAT), Counted(Gram(Shift(rng.random(7), rng.random(1))))
        )


def test_any_byte_but_zero_is_true(rng):
    flags = (rng.integers(0, 3, (50, 7)) * 127).astype("u1").view(bool)
    rows = DenseRows(flags[:, :5], flags[:, 5:6], flags[:, 6], FLOAT)
    assert_as_twin(rows, Gram(Shift(np.zeros(5), np.zeros(1))))


@pytest.mark.parametrize("dtype", ["f2", "g", ">f8"])
def test_other_types_are_left_to_the_twin(rng, dtype):
    X, y, job = rng.random((50, 2)), rng.random((50, 1)), Counted(Gram(Shift(np.zeros(2), np.zeros(1))))
    for rows in (DenseRows(X.astype(dtype), y, None, FLOAT), DenseRows(X, y, X[:, 0].astype(dtype), FLOAT)):
        assert_same(rows.reduce(job), job.on_block(PORTABLE, rows.block(0, 50)))


@pytest.mark.parametrize("kind", ["dense", "frame", "demeaned"])
def test_hundreds_of_outcomes_and_of_scanned_columns(rng, kind):
    rows = dense_rows(rng, n=200, p=3, k=300).changed(drop_missing=False)
    rows = rows.changed(X=np.nan_to_num(rows.X, posinf=1), y=np.nan_to_num(rows.y))
    swapped = rows.changed(X=rows.y, y=rows.X)
    if kind == "frame":
        rows, swapped = rows.changed(y=from_columns(list(rows.y.T))), as_frame(rng, swapped)
    assert_as_twin(
        demeaned(rng, rows) if kind == "demeaned" else rows, Counted(Gram(random_map(rng, rows).shift))
    )
    assert_as_twin(swapped, ColumnProducts(rng.random(300)))


@pytest.mark.parametrize("name", [name for name in JOBS if name != "centred gram"])
@pytest.mark.parametrize(("batch", "n", "p"), [((), 150_001, 5), ((3,), 60_000, 2), ((), 3000, 250)])
def test_many_tasks(rng, name, batch, n, p):
    rows = dense_rows(rng, batch, n, p, 1)
    assert_as_twin(
        rows, JOBS[name](rng, rows, random_map(rng, rows)), tolerance=1e-9 if "split" in name else 1e-11
    )


def test_sums_of_equal_terms_keep_their_digits():
    X = np.tile([[0.1], [0.7]], (3_000_000, 1))
    gram = DenseRows(X, X, None, FLOAT).in_one_kernel(Gram(Shift(np.zeros(1), np.zeros(1))))
    assert_allclose(gram.xx, np.array([[2, 0.8], [0.8, 0.5]]) * 3e6, rtol=1e-14)


def test_the_log_weight_spans_the_whole_range(rng):
    weights = np.append(10.0 ** rng.uniform(-300, 300, 999), 5e-324)
    rows = DenseRows(np.zeros((1000, 1)), np.zeros((1000, 1)), weights, FLOAT)
    _, counts = rows.in_one_kernel(Counted(Gram(Shift(np.zeros(1), np.zeros(1)))))
    assert_allclose(counts.log_weight, np.log(weights).sum(), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("x", "weight", "frequency"),
    [
        (np.nan, 1, False),
        (np.inf, 1, False),
        (1, np.nan, False),
        (1, np.inf, False),
        (1, -1, False),
        (1, 0.5, True),
    ],
)
@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize("incomplete", [False, True])
def test_bad_values_spoil_what_they_spoil_in_the_twin(x, weight, frequency, drop, incomplete):
    X, y, weights = np.ones((20, 2)), np.ones((20, 1)), np.ones(20)
    X[17, 1], y[17], weights[17] = x, np.nan if incomplete else 1, weight
    rows, job = DenseRows(X, y, weights, FLOAT, drop, frequency), Gram(Shift(np.zeros(2), np.zeros(1)))
    for found, expected in zip(
        rows.in_one_kernel(job), job.on_block(PORTABLE, rows.block(0, 20)), strict=True
    ):
        assert_array_equal(np.isfinite(found), np.isfinite(expected))


@pytest.mark.skipif(sys.platform == "win32", reason="it protects pages in the POSIX way")
@pytest.mark.parametrize("order", ["C", "F"])
def test_nothing_beside_the_rows_is_read(rng, order):
    page, memory = mmap.PAGESIZE, np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE))
    for guard in (memory, memory[2 * page // 8 :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), page, 0) == 0
    inside = memory[page // 8 : 2 * page // 8]
    inside[:] = rng.random(len(inside))
    for n, p, at_end in itertools.product((1, 7, 8, 9, 40), (1, 2, 3, 5, 7, 9), (False, True)):
        X, y = (
            (inside[-n * c :] if at_end else inside[: n * c]).reshape((n, c), order=order) for c in (p, 1)
        )
        rows = DenseRows(X, y, y[:, 0], FLOAT)
        mapping = random_map(rng, rows)
        assert_as_twin(rows, ProjectedGram(mapping))
        assert_as_twin(
            rows, Fitted(mapping.shift.x[None], mapping.shift.y, mapping.beta, mapping.intercept, True)
        )


@pytest.mark.parametrize(("batch", "q", "k"), [((8,), 1, 1), ((3, 7), 2, 3), ((45,), 9, 1), ((33,), 40, 2)])
def test_small_matrices(rng, batch, q, k):
    Z, linalg = rng.normal(size=(*batch, 3 * q + 9, q + k)), kernels("linalg")
    gram = CrossProducts.split(np, Z.mT @ Z, q)
    for shift in (None, Shift(rng.normal(size=(*batch, q - 1)), rng.normal(size=(*batch, k)))):
        assert_same(linalg.solve(NUMPY, gram, shift), PORTABLE.linalg.solve(gram, shift))
    assert_same(linalg.factor(NUMPY, gram.xx), PORTABLE.linalg.factor(gram.xx))
    for a in (gram.yx, np.asfortranarray(gram.xx).mT, rng.random((2, q))):
        assert_same(linalg.product(NUMPY, a, gram.xx[..., :5]), a @ gram.xx[..., :5])


@pytest.mark.parametrize("flaw", [0, -1, np.nan, np.inf])
@pytest.mark.parametrize("column", range(3))
def test_a_failed_factor_has_no_finite_condition(flaw, column):
    gram = np.tile(np.eye(3), (9, 1, 1))
    gram[4, column, column] = flaw
    assert np.isfinite(kernels("linalg").factor(NUMPY, gram)[1]).tolist() == [i != 4 for i in range(9)]


@pytest.mark.parametrize(
    ("n", "shape"), [(1, (1, 1)), (60, (50, 40)), (3000, (200, 9)), (600_000, (9000, 700))]
)
def test_labels_and_their_links(rng, n, shape):
    rows, columns = (rng.integers(0, count, n) for count in shape)
    values, used = rng.random(n) * (rng.random(n) < 0.8), rng.random(n) < 0.9
    assert_same(kernels("labels").by_label(rows, shape[0]), PORTABLE.segments.by_label(rows, shape[0]))
    for outer in (columns, np.where(used, rows // 3, columns)):
        given = rows, shape[0], outer, used
        assert kernels("labels").is_nested(*given) == PORTABLE.segments.is_nested(*given)

    found, twin = (
        NUMPY.sparse(rows, columns, values, shape),
        Sparse.of(NUMPY.segments, rows, columns, values, shape),
    )
    assert type(found).__name__ == "CompiledRows"
    for width in (1, 4, 8, 11, 17):
        right, left = rng.random((shape[1], width)), rng.random((width, shape[0])).T
        assert_same(found.times(right), twin.times(right))
        assert_same(found.transposed_times(left), twin.transposed_times(left))
    totals = np.bincount(rows, values, shape[0])
    assert_same(found.unexplained(totals), twin.unexplained(totals))
    ours, theirs = (np.concatenate(matrix.components()) for matrix in (found, twin))
    assert len(set(ours)) == len(set(theirs)) == len(set(zip(ours, theirs, strict=True)))

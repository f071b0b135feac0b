import numpy as np
import pytest
from libraries import host
from oracles import assert_close, exact_fit

import anyols


def assert_like_numpy(lib, a, b, rcond=None):
    for found, expected in zip(
        anyols.lstsq(lib(a), lib(b), rcond), np.linalg.lstsq(a, b, rcond), strict=True
    ):
        assert host(found).shape == np.shape(expected)
        assert_close(found, expected, 1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("m", "n", "rank", "k"),
    [(30, 4, 4, ()), (30, 4, 2, (2,)), (4, 4, 4, (1,)), (4, 30, 4, ()), (4, 30, 2, (2,)), (30, 4, 0, ())],
)
def test_equals_numpy(lib, rng, m, n, rank, k):
    assert_like_numpy(lib, rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n)), rng.normal(size=(m, *k)))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (1, 1), (1, 3)])
def test_smallest_shapes(rng, shape):
    assert_like_numpy(np.asarray, rng.normal(size=shape), rng.normal(size=shape[0]))


@pytest.mark.parametrize("shape", [(30, 4), (4, 30)])
@pytest.mark.parametrize("rcond", [-1, 0.005, 0.5])
def test_rcond(lib, rng, shape, rcond):
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    assert_like_numpy(lib, left * [1, 0.1, 0.01, 0.001] @ right, rng.normal(size=shape[0]), rcond)


def test_right_where_a_cutoff_on_singular_values_is_not(lib, rng):
    a = np.column_stack([np.ones(100), 1.7e9 + 60 * np.arange(100), 1e-12 * rng.normal(size=100)])
    b = 0.001 * a[:, 1] + rng.normal(size=100)
    x, _, rank, _ = anyols.lstsq(lib(a), lib(b))
    assert int(rank) == 3
    assert_close(x, exact_fit(a, b, intercept=False).coef)


def test_shortest_solution_with_unlike_scales(rng):
    x = rng.normal(size=20)
    assert_close(anyols.lstsq(np.column_stack([2.0**-30 * x, x]), x)[0], [2.0**-30, 1], atol=1e-14)


def test_a_very_wide_system_needs_no_square_of_its_width(rng):
    a, b = rng.normal(size=(3, 300_000)), rng.normal(size=3)
    assert_close(anyols.lstsq(a, b)[0], a.T @ np.linalg.solve(a @ a.T, b), atol=1e-16)


@pytest.mark.parametrize("shape", [(9, 3), (3, 9)])
def test_batch_axes(lib, rng, shape):
    a, b = rng.normal(size=(2, 2, *shape)), rng.normal(size=(2, 2, shape[0]))
    a[1, 0, :, 1], a[1, 1, 1] = a[1, 0, :, 0], a[1, 1, 0]
    x, _, rank, s = map(host, anyols.lstsq(lib(a), lib(b)))
    assert_close(x, (np.linalg.pinv(a) @ b[..., None])[..., 0])
    assert_close(rank, np.linalg.matrix_rank(a))
    assert_close(s, np.linalg.svdvals(a), atol=1e-13)


def test_types():
    assert anyols.lstsq(np.eye(3, dtype="f"), np.ones(3, "f"))[0].dtype == "float32"
    assert anyols.lstsq([[1], [2]], [True, False])[0].dtype == "float64"


@pytest.mark.parametrize(
    ("a", "b", "rcond", "error", "message"),
    [
        ([1, 2], [1, 2], None, ValueError, "a has shape"),
        ([[1], [2]], [1, 2, 3], None, ValueError, "b has shape"),
        ([[1], [np.nan]], [1, 2], None, ValueError, "a has a missing value .* row 1, column 0"),
        ([[1, 2, np.inf]], [1], None, ValueError, "a has an infinite value .* row 0, column 2"),
        ([[1, 2, 3]], [np.nan], None, ValueError, "b has a missing value"),
        ([[1j]], [1], None, TypeError, "complex"),
        ([[1]], [1], "small", TypeError, "rcond"),
    ],
)
def test_bad_input(a, b, rcond, error, message):
    with pytest.raises(error, match=message):
        anyols.lstsq(a, b, rcond)

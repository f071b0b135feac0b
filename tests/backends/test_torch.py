"""PyTorch: autograd, and the settings that would lower the precision of products."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracles import assert_close, regression

import anyols

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning", "ignore::anyols.InferenceWarning")


def leaves(*arrays):
    return tuple(torch.tensor(array, requires_grad=True) for array in arrays)


def check_gradients(function, *arrays, second=False):
    """Forward and reverse, against finite differences."""
    point = leaves(*arrays)
    outputs = function(*point)
    assert all(output.requires_grad for output in (outputs if isinstance(outputs, tuple) else [outputs]))
    assert torch.autograd.gradcheck(function, point, check_forward_ad=True, fast_mode=True, rtol=1e-5)
    assert not second or torch.autograd.gradgradcheck(function, point, fast_mode=True, rtol=1e-5)


LABELS = np.arange(30) // 3


@pytest.mark.parametrize(
    "cov",
    [
        *("classical", "HC1", "HC3"),
        *(
            anyols.Cluster(LABELS),
            anyols.Cluster(LABELS, np.arange(30) % 7),
            anyols.Cluster(LABELS, kind="CR3"),
        ),
        *(anyols.NeweyWest(2), anyols.DriscollKraay(LABELS, 1)),
    ],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_every_field(rng, cov, intercept):
    X, y = regression(rng, 30, 2)
    gap = torch.tensor(np.where(np.arange(30) == 9, np.nan, 0))

    def fields(X, y, w, new):
        fit = anyols.ols(X, y + gap, weights=w, cov=cov, missing="drop", intercept=intercept)
        names = "coef stderr tvalues pvalues cov cov_unscaled gram r_factor rss sigma r2 fvalue loglik cond"
        return (
            *(getattr(fit, name) for name in names.split()),
            *(fit.predict(new), fit.residuals(new, y[:3]), fit.interval(new), fit.conf_int()),
            *(fit.contrast("x1 - x2").tvalue, fit.wald("x1 = 1, x2 = 0").statistic),
        )

    check_gradients(fields, X, y, rng.uniform(1, 2, 30), X[:3])


@pytest.mark.parametrize("method", ["auto", "normal", "qr"])
@pytest.mark.parametrize("varied", [0, 1])
def test_one_argument_to_second_order(rng, method, varied):
    data = [torch.tensor(part) for part in regression(rng, 12, 2)]

    def fields(value):
        fit = anyols.ols(*data[:varied], value, *data[varied + 1 :], method=method)
        return fit.coef, fit.stderr, fit.rss

    check_gradients(fields, data[varied].numpy(), second=True)


def test_the_gradient_of_the_definition(rng):
    X, y = leaves(*regression(rng, 400_000, 12))
    found = torch.autograd.grad(anyols.ols(X, y, intercept=False).coef.square().sum(), (X, y))
    expected = torch.autograd.grad(torch.linalg.solve(X.T @ X, X.T @ y).square().sum(), (X, y))
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b, 1e-7, atol=1e-14)


def test_rank_deficient_designs(rng):
    trap = torch.tensor([[1.0, 0, 1, 0], [0, 1, 1, 0], [0, 0, 0, 1]], dtype=torch.float64)

    def fields(X, y):
        fit = anyols.ols(X @ trap, y, cov="HC1")
        return fit.predict(X[:4] @ trap), fit.coef[[1, 4]], fit.stderr[[1, 4]]

    check_gradients(fields, *regression(rng, 20))


def test_batches_outcomes_and_groups(rng):
    X, Y = rng.normal(size=(2, 20, 2)), rng.normal(size=(2, 20, 2))
    gaps, by = torch.zeros(2, 20, 2), np.arange(20) % 7 // 4
    gaps[0, 3, 1] = np.nan

    def fields(X, Y):
        fit = anyols.ols(X, Y + gaps, by=by, missing="drop")
        return fit.stderr, fit[0].coef, fit.predict(X, by=by)

    check_gradients(fields, X, Y)


@pytest.mark.parametrize(("n", "window"), [(20, 6), (20, None), (300, 200)])
@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_windows(rng, n, window, cov):
    gap = torch.tensor(np.where(np.arange(n) % 9 == 0, np.nan, 0))

    def fields(X, y):
        fit = anyols.rolling_ols(X, y + gap, window, cov=cov, missing="drop", min_nobs=4)
        return fit.coef[5:], fit.stderr[5:], fit.predict(X)[5:]

    check_gradients(fields, *regression(rng, n, 1))


@pytest.mark.parametrize(("m", "rank", "n"), [(9, 3, 3), (3, 3, 3), (3, 3, 9), (9, 2, 5), (5, 2, 9)])
def test_lstsq(rng, m, rank, n):
    def solution(left, right, b):
        x, _, _, s = anyols.lstsq(left @ right, b)
        return x, s[:rank]

    factors = rng.normal(size=(m, rank)), rng.normal(size=(rank, n))
    check_gradients(solution, *factors, rng.normal(size=(m, 2)))
    check_gradients(lambda *point: solution(*point)[0], *factors, rng.normal(size=m), second=True)
    check_gradients(lambda b: anyols.lstsq(torch.tensor(factors[0] @ factors[1]), b)[0], rng.normal(size=m))


def test_residuals_of_lstsq(rng):
    check_gradients(lambda a, b: anyols.lstsq(a, b)[1], rng.normal(size=(2, 9, 3)), rng.normal(size=(2, 9)))


@pytest.mark.parametrize("shape", [(9, 5), (5, 9)])
def test_lstsq_with_repeated_singular_values_on_both_sides_of_the_cut(rng, shape):
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    a = left * [1, 1, 0.7, 0.2, 0.2] @ right
    check_gradients(lambda a, b: anyols.lstsq(a, b, 0.5)[0], a, rng.normal(size=shape[0]), second=True)


def test_a_known_sigma(rng):
    X, y = map(torch.tensor, regression(rng))
    check_gradients(lambda sigma: anyols.ols(X, y, cov=anyols.Classical(sigma)).stderr, np.array(2.0))


def test_function_transforms(rng):
    X, y = map(torch.tensor, regression(rng))
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        assert_close(transform(lambda y: anyols.lstsq(X, y)[0])(y), np.linalg.pinv(X), 1e-9)
        assert_close(transform(lambda y: anyols.ols(X, y, intercept=False).coef)(y), np.linalg.pinv(X), 1e-9)


def test_reading_a_fit_leaves_its_gradients_whole(rng):
    X, y = regression(rng)
    fit, plain = anyols.ols(*leaves(X, y), cov="HC1"), anyols.ols(torch.tensor(X), y, cov="HC1")
    with torch.no_grad():
        assert torch.equal(fit.coef, plain.coef)
    assert fit.summary() == plain.summary()
    assert fit.to_frame().equals(plain.to_frame())
    assert anyols.compare(fit) == anyols.compare(plain)
    assert fit.coef.requires_grad


def test_what_cannot_be_differentiated_raises(rng):
    X, y = leaves(*regression(rng, 30))
    for call in (
        lambda: anyols.ols(X, y, absorb=LABELS),
        lambda: anyols.ols(X.detach(), y.detach(), weights=y.abs(), absorb=LABELS),
        lambda: anyols.ols_each(X, y.detach()),
        lambda: anyols.ols_each(X.detach()[:, :2], y.detach(), covariates=X[:, 2]),
        lambda: anyols.ols_chunks([(X.detach(), y)]),
        lambda: anyols.Accumulator().update(X, y).fit(),
    ):
        with pytest.raises(TypeError, match="detach"):
            call()
        with torch.no_grad():
            assert not call().coef.requires_grad
    with pytest.raises(TypeError, match="y is a torch array, but X is in numpy"):
        anyols.ols(X.detach().numpy(), y)


def everything_in_float32(X, y):
    fit = anyols.ols(X, y, precision="float32", cov="HC1")
    stream = anyols.ols_chunks([(X, y), (X, y)], precision="float32")
    return fit.coef, fit.cov, fit.predict(X), fit.wald("x1 = 0").statistic, stream.stderr


def test_autocast_does_not_reach_the_solver(rng):
    X, y = (torch.tensor(part, dtype=torch.float32) for part in regression(rng, 5000, 10))
    expected = everything_in_float32(X, y)
    with torch.autocast("cpu", torch.bfloat16):
        assert all(map(torch.equal, everything_in_float32(X, y), expected))
        assert (X.T @ X).dtype == torch.bfloat16


def product_settings():
    own = [backend.matmul.fp32_precision for backend in (torch.backends.cuda, torch.backends.mkldnn)]
    with contextlib.suppress(RuntimeError):
        own.append(torch.get_float32_matmul_precision())
    return own


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs PyTorch 2.9")
@pytest.mark.parametrize(
    "lower",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    ],
)
def test_tf32_does_not_reach_the_solver_and_comes_back(rng, lower):
    X, y = (torch.tensor(part, dtype=torch.float32) for part in regression(rng))
    seen = set()

    class Products(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if "matmul" in function.__name__:
                seen.add(tuple(product_settings()))
            return function(*arguments, **options or {})

    def watched(_):
        with Products():
            return everything_in_float32(X, y)

    try:
        lower()
        before = product_settings()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(watched, range(3)))
        with pytest.raises(ValueError, match="missing value"):
            anyols.ols(X, y * np.nan)
        assert product_settings() == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for owner in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            owner.fp32_precision = "none"
    assert seen == {("ieee", "ieee", "highest")}


def test_results_reach_the_host_with_an_older_dlpack(monkeypatch, rng):
    """Up to PyTorch 2.8, its DLPack export takes no device."""
    export = torch.Tensor.__dlpack__
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda tensor, stream=None: export(tensor))
    with pytest.raises(TypeError):
        np.from_dlpack(torch.ones(1), device="cpu")
    X, y = regression(rng)
    assert anyols.ols(torch.tensor(X[:, [0, 0]]), y).summary() == anyols.ols(X[:, [0, 0]], y).summary()


def test_sparse_tensors_are_refused():
    with pytest.raises(TypeError, match="to_dense"):
        anyols.ols(torch.eye(3).to_sparse(), torch.ones(3))

"""Fit Longley's employment data, then a large problem on the best device present."""

import importlib.util
import time

import numpy as np
from statsmodels.datasets import longley

import anyols

# J. W. Longley (1967), Journal of the American Statistical Association 62, 819-841. Public domain.
data = longley.load_pandas()
print(anyols.ols(data.exog, data.endog).summary())


def large_problem(p=20):
    """Random columns and noise, on a GPU or TPU if there is one."""
    if importlib.util.find_spec("cupy"):
        import cupy

        try:
            return cupy.random.default_rng(0).standard_normal((10_000_000, p + 1)), "a GPU, with CuPy"
        except cupy.cuda.runtime.CUDARuntimeError:
            print("\nCuPy finds no GPU.")
    if importlib.util.find_spec("jax"):
        import jax

        if jax.default_backend() != "cpu":
            return jax.random.normal(jax.random.key(0), (10_000_000, p + 1)), f"{jax.devices()[0]}, with JAX"
    return np.random.default_rng(0).standard_normal((2_000_000, p + 1)), "the CPU, with NumPy"


columns, device = large_problem()
X = columns[:, 1:].copy()
y = 1 + 2 * X[:, 0] + columns[:, 0]
for _ in range(2):  # the first call compiles
    start = time.perf_counter()
    fit = anyols.ols(X, y)
    slope, error = float(fit.coef[1]), float(fit.stderr[1])
    elapsed = time.perf_counter() - start
print(f"\n{len(X):,} rows and {X.shape[1]} columns on {device}: {1000 * elapsed:.0f} ms")
print(f"The first slope, which is really 2, is {slope:.4f} with a standard error of {error:.4f}.")

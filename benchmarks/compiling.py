"""First calls, which JAX or Numba compiles. Each has a fresh process."""

import functools
import json
import os
import pathlib
import subprocess
import sys
import tempfile

import numpy as np

import anyols
from benchmarks import references
from benchmarks.answers import Reference
from benchmarks.backends import Backend, installed, present
from benchmarks.harness import Case
from benchmarks.solver import fit, regression
from benchmarks.timing import once


def data(n, p):
    """From NumPy, since drawing it in JAX would warm the compiler up."""
    return regression(Backend("numpy", np, ""), n, p)


def first_on_numpy(call, n, p):
    (X, y), ids = data(n, p), np.arange(n) // 20
    function = {
        "classical": lambda: fit(X, y),
        "CR1": lambda: fit(X, y, cov=anyols.Cluster(ids)),
        "widths": lambda: [fit(X[:, :width], y) for width in range(p - 19, p + 1)][-1],
    }[call]
    seconds, answer = once(Backend("numpy", np, ""), function)
    return seconds, [part.tolist() for part in answer]


def first_on_jax(call, n, p):
    backend = next(present(["jax"]))
    import jax

    def gradient(coef):
        return jax.jit(lambda X, y: jax.grad(lambda X, y: coef(X, y).sum(), (0, 1))(X, y))

    xp = backend.xp
    function = {
        "fit": fit,
        "grad": gradient(lambda X, y: anyols.ols(X, y).coef),
        "grad of lstsq": gradient(lambda X, y: xp.linalg.lstsq(xp.column_stack([xp.ones(n), X]), y)[0]),
    }[call]
    X, y = backend.wait(jax.device_put(data(n, p)))
    seconds, answer = once(backend, lambda: function(X, y))
    return seconds, [part.tolist() for part in answer]


def in_fresh_process(library, call, n, p, **changes):
    # The child finds the benchmarks and the anyols that this process found.
    folders = (pathlib.Path(file).resolve().parents[1] for file in (anyols.__file__, __file__))
    changes |= {"PYTHONPATH": os.pathsep.join(map(str, folders)), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-m", "benchmarks.compiling", library, call, str(n), str(p)]
    run = subprocess.run(command, env=os.environ | changes, stdout=subprocess.PIPE, check=True)
    seconds, answer = json.loads(run.stdout)
    return seconds, tuple(map(np.array, answer))


def with_numba(call, n, p, cached):
    def ours():
        with tempfile.TemporaryDirectory() as cache:
            runs = [in_fresh_process("numpy", call, n, p, NUMBA_CACHE_DIR=cache) for _ in range(1 + cached)]
        return runs[-1]

    if call == "CR1":
        reference = Reference(
            "the sandwich by its definition", lambda: references.robust(*data(n, p), call, n // 20)
        )
    else:
        reference = Reference(references.CLASSICAL, lambda: references.classical(*data(n, p)))
    return Case(ours, reference, fresh=True)


def eager(n, p):
    reference = Reference(references.CLASSICAL, lambda: references.classical(*data(n, p)))
    return Case(lambda: in_fresh_process("jax", "fit", n, p), reference, fresh=True)


def differentiated(n, p):
    def by_formula():
        """The gradient of the sum of the coefficients, in X and in y."""
        X, y = data(n, p)
        coef, bread, e = references.solve(X, y)
        v = bread.sum(axis=1)
        in_y = references.with_ones(X) @ v
        return np.outer(e, v[1:]) - np.outer(in_y, coef[1:]), in_y

    return Case(
        lambda: in_fresh_process("jax", "grad", n, p),
        Reference("the gradient's closed form", by_formula),
        self_timed={"jnp.linalg.lstsq": lambda: in_fresh_process("jax", "grad of lstsq", n, p)},
        fresh=True,
    )


def cases(backend, scale, quick):
    n = 20 * max(100, int(5e4 * scale))
    if backend.name == "numpy" and installed("numba"):
        for name, call in (("fit", "classical"), ("clustered fit", "CR1"), ("twenty widths, to", "widths")):
            for cached in (False, True):
                build = functools.partial(with_numba, call, n, 32, cached)
                yield f"first {name} {n:,} × 32, {'cached' if cached else 'cold'}", build
    if backend.name == "jax":
        yield "first eager fit, small 1,000 × 10", functools.partial(eager, 1000, 10)
        yield f"first eager fit, tall {n:,} × 32", functools.partial(eager, n, 32)
        yield "first jit(grad) 1,000 × 10", functools.partial(differentiated, 1000, 10)


if __name__ == "__main__":
    first_call = {"jax": first_on_jax, "numpy": first_on_numpy}[sys.argv[1]]
    print(json.dumps(first_call(sys.argv[2], *map(int, sys.argv[3:]))))

"""JAX's first calls, which compile. Each has a fresh process, so that nothing is cached."""

import functools
import json
import os
import pathlib
import subprocess
import sys

import numpy as np

import anyols
from benchmarks import references
from benchmarks.answers import Reference
from benchmarks.backends import Backend, present
from benchmarks.harness import Case
from benchmarks.solver import fit, regression
from benchmarks.timing import once


def data(n, p):
    """From NumPy, since drawing it in JAX would warm the compiler up."""
    return regression(Backend("numpy", np, ""), n, p)


def first_call(call, n, p):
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


def in_fresh_process(call, n, p):
    # The child finds the benchmarks and the anyols that this process found.
    folders = (pathlib.Path(file).resolve().parents[1] for file in (anyols.__file__, __file__))
    changes = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-m", "benchmarks.compiling", call, str(n), str(p)]
    run = subprocess.run(command, env=os.environ | changes, stdout=subprocess.PIPE, check=True)
    seconds, answer = json.loads(run.stdout)
    return seconds, tuple(map(np.array, answer))


def eager(n, p):
    reference = Reference(references.CLASSICAL, lambda: references.classical(*data(n, p)))
    return Case(lambda: in_fresh_process("fit", n, p), reference, fresh=True)


def differentiated(n, p):
    def by_formula():
        """The gradient of the sum of the coefficients, in X and in y."""
        X, y = data(n, p)
        coef, bread, e = references.solve(X, y)
        v = bread.sum(axis=1)
        in_y = references.with_ones(X) @ v
        return np.outer(e, v[1:]) - np.outer(in_y, coef[1:]), in_y

    return Case(
        lambda: in_fresh_process("grad", n, p),
        Reference("the gradient's closed form", by_formula),
        self_timed={"jnp.linalg.lstsq": lambda: in_fresh_process("grad of lstsq", n, p)},
        fresh=True,
    )


def cases(backend, scale, quick):
    if backend.name == "jax":
        n = max(2000, int(1e6 * scale))
        yield "first eager fit, small 1,000 × 10", functools.partial(eager, 1000, 10)
        yield f"first eager fit, tall {n:,} × 32", functools.partial(eager, n, 32)
        yield "first jit(grad) 1,000 × 10", functools.partial(differentiated, 1000, 10)


if __name__ == "__main__":
    print(json.dumps(first_call(sys.argv[1], *map(int, sys.argv[2:]))))

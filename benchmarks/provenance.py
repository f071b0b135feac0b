"""What a figure was measured on."""

import datetime
import importlib.metadata
import pathlib
import platform
import subprocess

import numpy as np

import anyols
from benchmarks import textbook

LIBRARIES = ("numpy", "scipy", "numba", "jax", "dask", "pandas", "polars", "scikit-learn", "statsmodels")
LIBRARIES += ("polars-ds", "pyfixest", "cupy", "cupy-cuda12x", "cupy-cuda13x")


def commit():
    """Of the anyols that was imported, which need not be the one beside the benchmarks."""

    def git(*arguments):
        folder = pathlib.Path(anyols.__file__).parent
        return subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True, check=True
        ).stdout

    try:
        git("ls-files", "--error-unmatch", "__init__.py")  # an installed copy may lie in someone's clone
        changed = bool(git("--no-optional-locks", "status", "--porcelain", "."))
        return git("rev-parse", "--short", "HEAD").strip() + "-modified" * changed
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def versions():
    found = {"python": platform.python_version()}
    for library in LIBRARIES:
        for distribution in importlib.metadata.distributions(name=library):
            found.setdefault(library, distribution.version)
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]
    return found | {blas["name"]: blas.get("version", "unknown")}


def describe(backend, options):
    return {
        "commit": options.commit or commit(),
        "date": datetime.date.today().isoformat(),
        "hardware": backend.hardware,
        "versions": versions(),
        "options": {"scale": options.scale, "quick": options.quick, "alone": options.alone},
        "textbook": textbook.KIND,
    }

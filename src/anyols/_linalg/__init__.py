"""The one solver: rows in, a `Solution` out. Start with `solver.py`."""

from anyols._linalg.factor import Factor
from anyols._linalg.settings import Settings
from anyols._linalg.solution import Solution
from anyols._linalg.solver import solve

__all__ = ["Factor", "Settings", "Solution", "solve"]

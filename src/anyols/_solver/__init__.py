"""The one solver: rows in, a `Solution` out."""

from anyols._solver.ladder import solve
from anyols._solver.settings import Settings
from anyols._solver.solution import Solution

__all__ = ["Settings", "Solution", "solve"]

"""The one solver: rows in, a `Solution` out. Start with `solver.py`."""

from anyols._linalg.factor import Factor, factor_rows, merge, row_factors, stack, triangular
from anyols._linalg.minimum_norm import minimum_norm
from anyols._linalg.normal_equations import solve_gram
from anyols._linalg.same_rows import check_of, differs
from anyols._linalg.scaling import rescale, split_norms
from anyols._linalg.settings import METHODS, OFFSET_FLOOR, ROUNDING_UNITS, Method, Settings, tolerances
from anyols._linalg.solution import Absorbed, Solution
from anyols._linalg.solver import solve

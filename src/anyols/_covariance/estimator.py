"""What every covariance estimator supplies."""

import abc
from typing import NamedTuple

from anyols._backends import Array
from anyols._rows import ArrayRows
from anyols._solver import Solution


class Errors(NamedTuple):
    """What an estimator adds to a solution. None stands for the classical value."""

    sigma: Array | None = None  # (...) a known noise level


class Covariance(abc.ABC):
    @abc.abstractmethod
    def estimate(self, rows: ArrayRows, solution: Solution) -> Errors: ...

    @abc.abstractmethod
    def describe(self) -> str: ...

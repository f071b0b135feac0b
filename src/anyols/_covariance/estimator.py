"""What every covariance estimator supplies.

The covariance is σ²·M·meat·Mᵀ, where M maps the orthonormal basis of the design to the coefficients. In that
basis the classical meat is the identity, and no estimator squares the condition number.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

from anyols._backends import Array
from anyols._inputs.labels import Codes, Encoded, encode, on_device, without_unlabelled
from anyols._rows import ArrayRows
from anyols._solver import Solution


class Errors(NamedTuple):
    """What an estimator adds to a solution, for each outcome. None stands for the classical value."""

    sigma: Array | None = None  # (...) a known noise level
    meat: Array | None = None  # (..., q, q)
    df: Array | None = None  # (...) which also bounds the number of restrictions in a joint test
    unidentified: Array | None = None
    """(..., q, q), spanning the directions that rest on a single row or cluster."""
    floor: Array | None = None  # (...) the variance that is only rounding
    lags: Array | None = None  # (...)
    status: Array | None = None  # (...)


Labels = dict[str, Any]
"""An estimator's labels on the device: `Codes` or `Times`."""


class Covariance(abc.ABC):
    def columns(self) -> dict[str, Any]:
        """The labels as the user gave them, by the name that messages use."""
        return {}

    def relabelled(self, find: Callable[[Any], Any]) -> "Covariance":
        """The same estimator, with `find` of each of its labels."""
        return self

    def bind(self, rows: ArrayRows) -> tuple[ArrayRows, Labels]:
        """Encode the labels, and drop or refuse the rows that lack one."""
        labels = {}
        for name, column in self.columns().items():
            encoded = encode(column, name, rows.length, compact=True)
            rows = without_unlabelled(rows, encoded.missing, name)
            labels[name] = self.place(rows, encoded, name)
        return rows, labels

    def place(self, rows: ArrayRows, encoded: Encoded, name: str) -> Any:
        return Codes(on_device(rows, encoded.ids, name), encoded.count)

    @abc.abstractmethod
    def estimate(self, rows: ArrayRows, solution: Solution, labels: Labels) -> Errors: ...

    @abc.abstractmethod
    def describe(self) -> str: ...

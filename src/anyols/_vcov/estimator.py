"""What every covariance estimator supplies.

The covariance is the sandwich σ²·R⁻¹·meat·R⁻ᵀ. The meat is summed from scores in the orthonormal basis of the
design, where the classical one is the identity, so no estimator squares the condition number.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any

from anyols._array import Array, add, pytree, static
from anyols._inputs import Codes, Encoded, encode, on_device, without_unlabelled
from anyols._rows import DenseRows, Rows
from anyols._vcov.scores import Scores


@pytree
class Vcov:
    """What an estimator adds to a solution, for each outcome. None stands for the classical value."""

    name: str = static(default="")
    sigma: Array | None = None  # (...) a known noise level
    meat: Array | None = None  # (..., q, q)
    df: Array | None = None  # (...) which also bounds the number of restrictions in a joint test
    unidentified: Array | None = None
    """(..., q, q), spanning the directions that rest on a single row or cluster."""
    floor: Array | None = None  # (...) the variance that is only rounding
    lags: Array | None = None  # (...)
    clusters: Array | None = None  # (...)
    status: Array | None = None  # (...)

    def df_of(self, contrasts: Callable[[], Array]) -> Array | None:
        """The degrees of freedom of each t test. Here all `contrasts` share them."""
        return None if self.df is None else self.df[..., None]


Labels = dict[str, Any]
"""An estimator's labels on the device, such as `Codes`, by the name that messages use."""


class Covariance(abc.ABC):
    """An estimator adds up scores in `accumulate`, and makes a `Vcov` of the sums in `finish`."""

    reads_rows = True
    needs_leverage = False
    mergeable = False
    """Whether the sums of separate chunks of rows `merge`."""
    takes_clusters = False
    """Whether its labels are clusters, which chunks bring with them and effects may be nested in."""
    from_score_gram = False
    """Whether its sums are just those of the pass `ScoreGram`."""

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    def estimate(self, rows: Rows, scores: Scores, labels: Labels) -> Vcov:
        if not self.reads_rows:
            return self.finish(scores, None)
        accumulate = functools.partial(self.accumulate, scores)
        return self.finish(scores, rows.accumulate(accumulate, self.merge, labels))

    @abc.abstractmethod
    def accumulate(self, scores: Scores, rows: Rows, labels: Labels) -> Any: ...

    def merge(self, first: Any, second: Any) -> Any:
        return add(first, second)

    def finish(self, scores: Scores, sums: Any) -> Vcov:
        """An estimator that is not `mergeable` sees all the rows at once, and may `accumulate` a `Vcov`."""
        return sums

    def clusters(self, labels: Labels) -> list[Codes]:
        return list(labels.values()) if self.takes_clusters else []

    def unit_columns(self) -> dict[str, Any]:
        """Those of its `columns` that show the rows to be a panel."""
        return self.columns()

    def columns(self) -> dict[str, Any]:
        """The labels as the user gave them, by the name that messages use."""
        return {}

    def relabelled(self, find: Callable[[Any], Any]) -> "Covariance":
        """The same estimator, with `find` of each of its labels."""
        return self

    def bind(self, rows: DenseRows) -> tuple[DenseRows, Labels]:
        """Encode the labels, and drop or refuse the rows that lack one."""
        labels = {}
        for name, column in self.columns().items():
            encoded = encode(column, name, rows.length, compact=True)
            rows = without_unlabelled(rows, encoded.missing, name)
            labels[name] = self.place(rows, encoded, name)
        return rows, labels

    def place(self, rows: DenseRows, encoded: Encoded, name: str) -> Any:
        return Codes(on_device(rows, encoded.ids, name), encoded.count)

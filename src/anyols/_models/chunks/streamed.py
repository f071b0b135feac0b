"""Rows that are read a chunk at a time, and the fit that every such source shares."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from anyols._array import Backend, add, compiled
from anyols._fit import Fit
from anyols._inputs import Codes, Levels, Options, coefficient_names, on_device
from anyols._kernels import Pass
from anyols._linalg import METHODS, Factor, Settings, check_of, differs, solve
from anyols._models.chunks.reading import Piece, in_chunk
from anyols._models.chunks.statistics import SufficientStatistics, statistics_of
from anyols._models.driver import as_fit, fit_rows
from anyols._report import raise_on_failure
from anyols._rows import Rows
from anyols._status import Status
from anyols._vcov import ChunkLabels, Covariance

T = TypeVar("T")


class _Spent(ValueError):
    """A source gave nothing when it was read again."""


class _Checked(NamedTuple):
    """The result of a later pass, and the sums that show whether its rows were those of the first."""

    result: Any
    check: Any


class ChunkSource(abc.ABC):
    """Chunks, and the engine that goes through them. A new kind of storage supplies `reduce`."""

    repeatable = True

    @abc.abstractmethod
    def reduce(self, work: Callable[[Piece], T], merge: Callable[[T, T], T]) -> T | None:
        """Merge `work` over the pieces; None if there are none. Both functions can be pickled."""


def check_mergeable(covariance: Covariance) -> None:
    if not covariance.mergeable:
        raise ValueError(
            f"{type(covariance).__name__} is not supported on chunks or with Dask. Use classical, HC or "
            "clustered errors, or fit in memory."
        )


def fit_source(source: ChunkSource, covariance: Covariance, options: Options) -> Fit:
    """One pass for the fit; another for robust errors; and one to refine, if that is needed and possible."""
    check_mergeable(covariance)
    if covariance.reads_rows and not source.repeatable:
        raise ValueError(
            f"chunks is an iterator, which can be read only once, but {covariance.name} errors need a "
            "second pass. Pass a list, or a function that returns a new iterator."
        )
    first_pass = functools.partial(_on_piece, functools.partial(statistics_of, options=options))
    statistics = source.reduce(first_pass, SufficientStatistics.merged)
    # The estimator goes to the workers, whose chunks bring their own labels.
    covariance = covariance.relabelled(lambda _: None)
    return fit_statistics(statistics, covariance, options, source if source.repeatable else None)


def fit_statistics(
    statistics: SufficientStatistics | None,
    covariance: Covariance,
    options: Options,
    source: ChunkSource | None = None,
) -> Fit:
    if statistics is None or statistics.rows == 0:
        raise ValueError("There are no rows to fit. Pass at least one chunk with rows.")
    if statistics.factor is None:
        raise_on_failure(Status.NO_ROWS)
    layout = statistics.layout
    factor: Any = statistics.factor
    unrefined = Settings(options.intercept, METHODS[options.method], layout.x_eps, layout.y_eps, refine=False)
    rows: Any = StreamedRows(source, factor, unrefined)
    with factor.ops.scope(factor.r):
        try:
            fit = fit_rows(rows, unrefined._replace(refine=source is not None), covariance, {}, factor)
        except _Spent:  # it only looked as if it could be read again
            if covariance.reads_rows:
                raise
            fit = fit_rows(rows, unrefined, covariance, {}, factor)
        names = coefficient_names(options.names, layout.labels, layout.p, options.intercept)
        return as_fit(fit, layout.model(names, options.missing, statistics.rows))


def _on_piece(work: Callable[[Piece], T], piece: Piece) -> T:
    with in_chunk(piece.position), piece.rows.ops.scope(piece.rows.X):
        return work(piece)


@dataclasses.dataclass(frozen=True, eq=False)
class StreamedRows:
    """A source after its first pass, which gave `factor`. Each later pass is checked against that."""

    source: Any
    factor: Factor
    settings: Settings
    external = True

    @property
    def ops(self) -> Backend:
        return self.factor.ops

    def reduce(self, job: Pass) -> Any:
        return self.accumulate(functools.partial(_reduce, job), job.merger(self.ops) or add, None)

    def accumulate(self, work: Callable[[Rows, Any], T], merge: Callable[[T, T], T], _: Any) -> T:
        check = check_of(solve(self, self.settings, self.factor))  # type: ignore[arg-type]
        checked = functools.partial(_on_piece, functools.partial(_with_check, work, check.job))
        both = self.source.reduce(checked, functools.partial(_merge_with_check, merge))
        if both is None or self.ops.may_hold(differs(check, both.check)):
            raise (ValueError if both else _Spent)(
                "The chunks changed between two passes over them. Make the source give the same rows each "
                "time, or pass an iterator, which is read once, with classical errors."
            )
        return both.result


def _reduce(job: Pass, rows: Rows, _: Any = None) -> Any:
    return _compiled_reduce(rows, job)


@compiled
def _compiled_reduce(rows: Rows, job: Pass) -> Any:
    return rows.reduce(job)


def _with_check(work: Callable[[Rows, Any], T], check: Any, piece: Piece) -> _Checked | None:
    if piece.length == 0:
        return None
    rows, shift = piece.rows, check.inner.map.shift
    if (piece.layout.p, piece.layout.k) != (shift.x.shape[0], shift.y.shape[0]):
        raise ValueError(
            "Its columns changed between two passes. Make the source give the same rows each time."
        )
    labels = {}
    for i, way in enumerate(piece.clusters):
        codes = Codes(on_device(rows, way.ids, "clusters"), way.count)
        labels[f"clusters{i}"] = ChunkLabels(codes, Levels.of(way).values)
    return _Checked(work(rows, labels), _reduce(check, rows))


def _merge_with_check(merge: Callable[[T, T], T], a: Any, b: Any) -> Any:
    return _Checked(merge(a.result, b.result), add(a.check, b.check)) if a and b else a or b

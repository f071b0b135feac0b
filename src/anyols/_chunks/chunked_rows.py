"""`Rows` that are read a chunk at a time, and the fit that every such source shares."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from anyols._backends import Array, Backend, backend_of, compiled
from anyols._backends.trees import add
from anyols._chunks.clusters import cluster_errors
from anyols._chunks.digest import Digest, digest
from anyols._chunks.reading import Part, in_chunk
from anyols._covariance import Classical, Cluster, Covariance
from anyols._covariance.heteroskedastic import HC
from anyols._fitting import finish
from anyols._inputs.options import Options
from anyols._masks import positive
from anyols._results import Estimates, Fit
from anyols._results.report import raise_on_failure
from anyols._results.sandwich import with_status
from anyols._rows import ArrayRows
from anyols._solver import passes
from anyols._solver.settings import tolerances
from anyols._solver.triangle import Triangle, points_of, solve_triangle
from anyols._status import Status

T = TypeVar("T")


class _Spent(ValueError):
    """A source gave nothing when it was read again."""


class Source(abc.ABC):
    """Chunks, and the engine that goes through them."""

    repeatable = True

    @abc.abstractmethod
    def reduce(self, work: Callable[[Part], T], merge: Callable[[T, T], T]) -> T | None:
        """Merge `work` over the parts; None if there are none. Both functions can be pickled."""


def check_covariance(covariance: Covariance) -> None:
    if not isinstance(covariance, Classical | HC | Cluster):
        raise ValueError(
            f"{type(covariance).__name__} is not supported on chunks or with Dask. Use classical, HC or "
            "clustered errors, or fit in memory."
        )


def fit_source(source: Source, covariance: Covariance, options: Options) -> Fit:
    """One pass for the fit; another for robust errors; and one to refine, if that is needed and possible."""
    check_covariance(covariance)
    if not source.repeatable and not isinstance(covariance, Classical):
        raise ValueError(
            f"chunks is an iterator, which can be read only once, but {covariance.describe()} errors need a "
            "second pass. Pass a list, or a function that returns a new iterator."
        )
    summary = source.reduce(
        functools.partial(_on_part, functools.partial(digest, options=options)), Digest.merged
    )
    return fit_digest(summary, covariance, options, source if source.repeatable else None)


def fit_digest(
    summary: Digest | None, covariance: Covariance, options: Options, source: Source | None = None
) -> Fit:
    if summary is None or summary.rows == 0:
        raise ValueError("There are no rows to fit. Pass at least one chunk with rows.")
    if summary.triangle is None:
        raise_on_failure(Status.NO_ROWS)
    triangle: Any = summary.triangle
    with backend_of(triangle.factor).scope(triangle.factor):
        rows: Any = source and ChunkedRows(source, triangle)
        try:
            solution = solve_triangle(triangle, summary.settings(options), rows)
        except _Spent:  # it only looked as if it could be read again
            solution = solve_triangle(triangle, summary.settings(options))
        model = summary.model(options, covariance.describe())
        if not isinstance(covariance, Classical):
            raise_on_failure(int(rows.ops.xp.max(solution.status)))  # before a second pass
        if isinstance(covariance, Cluster):
            errors, ways = cluster_errors(rows, solution, covariance.kind)
            model = model._replace(covariance=covariance.describe(ways))
        else:
            errors = covariance.estimate(rows, solution, {})
        return finish(with_status(Estimates(solution, errors)), model)


def _on_part(work: Callable[[Part], T], part: Part) -> T:
    with in_chunk(part.position), part.rows.ops.scope(part.rows.X):
        return work(part)


@dataclasses.dataclass(frozen=True, eq=False)
class ChunkedRows:
    """A source after its first pass, which gave `triangle`. Each later pass is checked against that."""

    source: Source
    triangle: Triangle
    external = True

    @property
    def ops(self) -> Backend:
        return backend_of(self.triangle.factor)

    @property
    def dtype(self) -> Any:
        return self.triangle.factor.dtype

    def sweep(self, step: Callable[..., T], *arguments: Any, **hints: Any) -> T:
        return self.reduce(functools.partial(_sweep_part, step, arguments, tuple(hints.items())), add)

    def reduce(self, work: Callable[[Part], T], merge: Callable[[T, T], T]) -> T:
        ops, xp, probe = self.ops, self.ops.xp, _probe(self.ops, self.triangle)
        checked = functools.partial(_on_part, functools.partial(_with_witness, work, probe))
        both = self.source.reduce(checked, functools.partial(_merge_with_witness, merge))
        if both is not None:
            result, (products, squares, nobs) = both
            expected = points_of(self.triangle).sweep(passes.residual_products, *probe)
            limit = min(1e-3, 1000 * tolerances(ops, self.dtype).target) * (1 + expected[1])
            same = xp.all(xp.abs(products - expected[0]) <= limit[:, None]) & xp.all(
                xp.abs(squares - expected[1]) <= limit
            )
            if same and abs(float(nobs - self.triangle.tally.nobs)) <= 8 * tolerances(
                ops, self.dtype
            ).eps * float(nobs):
                return result
        raise (ValueError if both else _Spent)(
            "The chunks changed between two passes over them. Make the source give the same rows each time, "
            "or pass an iterator, which is read once, with classical errors."
        )


class _Probe(NamedTuple):
    """Arbitrary coefficients: a change in any cross-product changes the products of their residuals."""

    shift: passes.Shift
    basis: Array
    beta: Array
    unit: Array


def _probe(ops: Backend, triangle: Triangle) -> _Probe:
    xp, (shift, factor, outcomes, left, _) = ops.xp, triangle
    ones = xp.abs(factor[:1, 0])
    # A column that barely varies is known only to the rounding of its offset.
    floor = tolerances(ops, factor.dtype).eps ** 0.25 * ones
    x_size = positive(ops, xp.concat([ones, ops.norm(factor[:, 1:].mT) + floor * xp.abs(shift.x)]))
    y_size = positive(ops, xp.hypot(ops.norm(outcomes.mT), left) + floor * xp.abs(shift.y))
    q = x_size.shape[0]
    draws = ops.asarray(np.random.default_rng(0).uniform(0.5, 1, q) / q**0.5, factor)
    return _Probe(shift, ops.eye(q, factor) / x_size, draws / x_size * y_size[:, None], y_size)


@compiled
def _witness(rows: ArrayRows, probe: _Probe) -> tuple[Array, Array, Array]:
    def step(ops: Backend, block: Any) -> tuple[Array, Array, Array]:
        return *passes.residual_products(ops, block, *probe), passes.tally(ops, block, probe.shift).nobs

    return rows.sweep(step, fusable=True)


def _with_witness(work: Callable[[Part], T], probe: _Probe, part: Part) -> tuple[T, Any] | None:
    if part.length == 0:
        return None
    if part.layout[:2] != (probe.shift.x.shape[0], probe.unit.shape[0]):
        raise ValueError(
            "Its columns changed between two passes. Make the source give the same rows each time."
        )
    return work(part), _witness(part.rows, probe)


def _merge_with_witness(merge: Callable[[T, T], T], a: Any, b: Any) -> Any:
    return (merge(a[0], b[0]), add(a[1], b[1])) if a and b else a or b


def _sweep_part(step: Callable[..., T], arguments: tuple[Any, ...], hints: Any, part: Part) -> T:
    return _sweep(part.rows, arguments, step=step, hints=hints)


@compiled
def _sweep(rows: ArrayRows, arguments: tuple[Any, ...], *, step: Callable[..., T], hints: Any) -> T:
    return rows.sweep(step, *arguments, **dict(hints))

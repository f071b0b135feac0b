"""All that a classical fit needs of some chunks, in a size that does not depend on their rows."""

from dataclasses import replace
from typing import NamedTuple

from anyols._array import Array, map_leaves
from anyols._backends import backend_of, is_device_array
from anyols._inputs.arrays import check_same_place, has_float64
from anyols._inputs.bad_values import raise_on_bad_value
from anyols._inputs.model import Model
from anyols._inputs.options import Options, coefficient_names
from anyols._inputs.weights import MOST_OBSERVATIONS, refuse_count
from anyols._linalg import Factor, Settings
from anyols._linalg.factor import factor_rows, merge
from anyols._linalg.settings import METHODS
from anyols._models.chunks.reading import Layout, Piece
from anyols._report.messages import raise_on_failure
from anyols._rows.outcomes import outcomes_differ
from anyols._status import BAD_VALUES, Status


class SufficientStatistics(NamedTuple):
    layout: Layout
    factor: Factor | None
    """None while no row is in use."""
    rows: int

    def merged(self, other: "SufficientStatistics") -> "SufficientStatistics":
        self.check_joins(other)
        if not (self.rows and other.rows):
            return self if self.rows else other
        layout, a, b = self.layout.joined(other.layout), self.factor, other.factor
        if a is None or b is None:  # rows that are not in use have no say in the precision
            kept = (self if a else other).layout
            layout = layout._replace(result_type=kept.result_type, x_eps=kept.x_eps, y_eps=kept.y_eps)
            return SufficientStatistics(layout, a or b, self.rows + other.rows)
        like = b.r if is_device_array(b.r) else a.r
        ops = backend_of(like)
        if not has_float64(ops, like):
            layout = layout._replace(result_type="float32")
        with ops.scope(like):
            return SufficientStatistics(
                layout, merge(_beside(like, a), _beside(like, b)), self.rows + other.rows
            )

    def check_joins(self, other: "SufficientStatistics") -> None:
        """Raise now what a merge with `other` would raise later."""
        if self.rows and other.rows:
            self.layout.joined(other.layout)
        factors = [summary.factor.r for summary in (self, other) if summary.factor]
        if len(factors) == 2 and all(map(is_device_array, factors)):
            check_same_place(factors[0], factors[1], "X", "the earlier data")
        if "frequency" in (self.layout.weights, other.layout.weights):
            total = sum(float(summary.factor.counts.nobs) for summary in (self, other) if summary.factor)
            if total > MOST_OBSERVATIONS:
                refuse_count(total)

    def settings(self, options: Options, refine: bool) -> Settings:
        return Settings(
            options.intercept, METHODS[options.method], self.layout.x_eps, self.layout.y_eps, refine=refine
        )

    def model(self, options: Options) -> Model:
        layout = self.layout
        return Model(
            names=coefficient_names(options.names, layout.labels, layout.p, options.intercept),
            labels=layout.labels,
            outcomes=layout.outcomes,
            outcome_axis=layout.outcome_axis,
            result_type=layout.result_type,
            weighted=layout.weights is not None,
            frequency=layout.weights == "frequency",
            drop_missing=options.missing == "drop",
            x_eps=layout.x_eps,
            rows=self.rows,
        )


def statistics_of(part: Piece, options: Options) -> SufficientStatistics:
    rows, layout = part.rows, part.layout
    if part.length == 0:
        return SufficientStatistics(layout, None, 0)
    names = coefficient_names(options.names, layout.labels, layout.p, options.intercept)
    if outcomes_differ(rows):
        raise ValueError(
            'y is missing for some outcomes and not for others, which missing="drop" does not support in '
            "chunks. Fit those outcomes one at a time."
        )
    factor, status = factor_rows(rows, METHODS[options.method].always_householder)
    if status & BAD_VALUES:
        raise_on_bad_value(rows, names[options.intercept :], first_row=part.first_row)
    raise_on_failure(status & ~int(Status.NO_ROWS))
    return SufficientStatistics(layout, None if status else factor, part.length)


def _beside(like: Array, factor: Factor) -> Factor:
    """`factor` in the place and the working type of `like`."""
    ops, own = backend_of(like), backend_of(factor.r)
    if own is ops and factor.r.dtype == like.dtype:
        return factor
    factor = map_leaves(own.to_host, factor)
    # The shift must be one that the new type holds exactly.
    shift = map_leaves(lambda part: ops.to_host(ops.asarray(part, like)), factor.shift)
    moved = map_leaves(lambda part: ops.asarray(part, like), factor.shifted_to(shift))
    nobs = ops.asarray(factor.counts.nobs, like, ops.widest("int", like))
    return replace(moved, counts=moved.counts._replace(nobs=nobs))

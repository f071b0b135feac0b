"""All that a classical fit needs of some chunks, in a size that does not depend on their rows."""

from typing import NamedTuple

from anyols._backends import Array, backend_of, is_device_array, map_leaves
from anyols._chunks.reading import Layout, Part
from anyols._inputs.arrays import check_same_place, has_float64
from anyols._inputs.bad_values import raise_on_bad_value
from anyols._inputs.options import Options, coefficient_names
from anyols._inputs.weights import MOST_OBSERVATIONS, refuse_count
from anyols._results import Model
from anyols._results.report import raise_on_failure
from anyols._solver import Settings
from anyols._solver.triangle import Triangle, merge, shifted_to, triangle_of
from anyols._status import BAD_VALUES, Status


class Digest(NamedTuple):
    layout: Layout
    triangle: Triangle | None
    """None while no row is in use."""
    rows: int

    def merged(self, other: "Digest") -> "Digest":
        self.check_joins(other)
        if not (self.rows and other.rows):
            return self if self.rows else other
        layout, a, b = self.layout.joined(other.layout), self.triangle, other.triangle
        if a is None or b is None:  # rows that are not in use have no say in the precision
            kept = (self if a else other).layout
            layout = layout._replace(result_type=kept.result_type, x_eps=kept.x_eps, y_eps=kept.y_eps)
            return Digest(layout, a or b, self.rows + other.rows)
        like = b.factor if is_device_array(b.factor) else a.factor
        ops = backend_of(like)
        if not has_float64(ops, like):
            layout = layout._replace(result_type="float32")
        with ops.scope(like):
            return Digest(layout, merge(ops, _beside(like, a), _beside(like, b)), self.rows + other.rows)

    def check_joins(self, other: "Digest") -> None:
        """Raise now what a merge with `other` would raise later."""
        if self.rows and other.rows:
            self.layout.joined(other.layout)
        factors = [summary.triangle.factor for summary in (self, other) if summary.triangle]
        if len(factors) == 2 and all(map(is_device_array, factors)):
            check_same_place(factors[0], factors[1], "X", "the earlier data")
        if "frequency" in (self.layout.weights, other.layout.weights):
            total = sum(float(summary.triangle.tally.nobs) for summary in (self, other) if summary.triangle)
            if total > MOST_OBSERVATIONS:
                refuse_count(total)

    def settings(self, options: Options) -> Settings:
        return Settings(options.intercept, options.method, self.layout.x_eps, self.layout.y_eps)

    def model(self, options: Options, covariance: str) -> Model:
        layout = self.layout
        return Model(
            names=coefficient_names(options.names, layout.labels, layout.p, options.intercept),
            labels=layout.labels,
            outcomes=layout.outcomes,
            outcome_axis=layout.outcome_axis,
            result_type=layout.result_type,
            covariance=covariance,
            weighted=layout.weights is not None,
            frequency=layout.weights == "frequency",
            drop_missing=options.missing == "drop",
            x_eps=layout.x_eps,
            rows=self.rows,
        )


def digest(part: Part, options: Options) -> Digest:
    rows, layout = part.rows, part.layout
    if part.length == 0:
        return Digest(layout, None, 0)
    names = coefficient_names(options.names, layout.labels, layout.p, options.intercept)
    if rows.outcomes_differ_in_rows():
        raise ValueError(
            'y is missing for some outcomes and not for others, which missing="drop" does not support in '
            "chunks. Fit those outcomes one at a time."
        )
    triangle, status = triangle_of(rows, options.method)
    if status & BAD_VALUES:
        raise_on_bad_value(rows, names[options.intercept :], first_row=part.first_row)
    raise_on_failure(status & ~int(Status.NO_ROWS))
    return Digest(layout, None if status else triangle, part.length)


def _beside(like: Array, triangle: Triangle) -> Triangle:
    """`triangle` in the place and the working type of `like`."""
    ops, own = backend_of(like), backend_of(triangle.factor)
    if own is ops and triangle.factor.dtype == like.dtype:
        return triangle
    triangle = map_leaves(own.to_host, triangle)
    # The shift must be one that the new type holds exactly.
    shift = map_leaves(lambda part: ops.to_host(ops.asarray(part, like)), triangle.shift)
    moved = map_leaves(lambda part: ops.asarray(part, like), shifted_to(backend_of(shift.x), triangle, shift))
    nobs = ops.asarray(triangle.tally.nobs, like, ops.widest("int", like))
    return moved._replace(tally=moved.tally._replace(nobs=nobs))

"""All that a classical fit needs of some chunks, in a size that does not depend on their rows."""

from dataclasses import replace
from typing import NamedTuple

from anyols._array import Array, map_leaves
from anyols._backends import backend_of, is_device_array
from anyols._inputs import (
    MOST_OBSERVATIONS,
    Layout,
    Options,
    check_same_place,
    coefficient_names,
    has_float64,
    raise_on_bad_value,
    refuse_count,
)
from anyols._linalg import METHODS, Factor, factor_rows, merge
from anyols._models.chunks.reading import Piece, joined
from anyols._report import raise_on_failure
from anyols._rows import outcomes_differ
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
        layout, rows = joined(self.layout, other.layout), self.rows + other.rows
        a, b = self.factor, other.factor
        if a is None or b is None:  # rows that are not in use have no say in the precision
            kept = (self if a else other).layout
            layout = layout._replace(result_type=kept.result_type, x_eps=kept.x_eps, y_eps=kept.y_eps)
            return SufficientStatistics(layout, a or b, rows)
        like = b.r if is_device_array(b.r) else a.r
        ops = backend_of(like)
        if not has_float64(ops, like):
            layout = layout._replace(result_type="float32")
        with ops.scope(like):
            return SufficientStatistics(layout, merge(_beside(like, a), _beside(like, b)), rows)

    def check_joins(self, other: "SufficientStatistics") -> None:
        """Raise now what a merge with `other` would raise later."""
        if self.rows and other.rows:
            joined(self.layout, other.layout)
        factors = [own.factor for own in (self, other) if own.factor]
        if len(factors) == 2 and all(is_device_array(factor.r) for factor in factors):
            check_same_place(factors[0].r, factors[1].r, "X", "the earlier data")
        if "frequency" in (self.layout.weights, other.layout.weights):
            total = sum(float(factor.counts.nobs) for factor in factors)
            if total > MOST_OBSERVATIONS:
                refuse_count(total)


def statistics_of(piece: Piece, options: Options) -> SufficientStatistics:
    rows, layout = piece.rows, piece.layout
    if piece.length == 0:
        return SufficientStatistics(layout, None, 0)
    names = coefficient_names(options.names, layout.labels, layout.p, options.intercept)
    if outcomes_differ(rows):
        raise ValueError(
            'y is missing for some outcomes and not for others, which missing="drop" does not support in '
            "chunks. Fit those outcomes one at a time."
        )
    factor, status = factor_rows(rows, METHODS[options.method].always_householder)
    if status & BAD_VALUES:
        raise_on_bad_value(rows, names[options.intercept :], first_row=piece.first_row)
    raise_on_failure(status & ~int(Status.NO_ROWS))
    return SufficientStatistics(layout, None if status else factor, piece.length)


def _beside(like: Array, factor: Factor) -> Factor:
    """`factor` in the place and the working type of `like`."""
    ops, own = backend_of(like), backend_of(factor.r)
    if own is ops and factor.r.dtype == like.dtype:
        return factor
    factor = map_leaves(own.to_host, factor)
    # The shift must be one that the new type holds exactly.
    shift = map_leaves(lambda a: ops.to_host(ops.asarray(a, like)), factor.shift)
    moved = map_leaves(lambda a: ops.asarray(a, like), factor.shifted_to(shift))
    nobs = ops.asarray(factor.counts.nobs, like, ops.widest("int", like))
    return replace(moved, counts=moved.counts._replace(nobs=nobs))

"""The result of `ols_each`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from anyols._array import Array, Backend, compiled, pytree, static
from anyols._backends import backend_of
from anyols._inference import coefficients
from anyols._inference.estimates import Estimates


class ColumnTests(NamedTuple):
    """What is kept of each column's regression, `(m, k)`."""

    coef: Array
    stderr: Array
    tvalues: Array
    df: Array
    nobs: Array
    status: Array

    @classmethod
    def last_of(cls, fit: Estimates) -> "ColumnTests":
        formulas = coefficients.coef, coefficients.stderr, coefficients.tvalues
        fields = (formula(fit)[..., -1] for formula in formulas)
        return cls(*fit.ops.xp.broadcast_arrays(*fields, fit.df_inference, fit.solution.nobs, fit.status))


def _field(formula: Callable[["Scan"], Array]) -> Any:
    """A property that is `formula`, in the shape and type of results."""

    def get(scan: "Scan") -> Array:
        ops, like = scan.ops, scan._columns.coef
        with ops.scope(like):
            values = formula(scan)
            if values.dtype == like.dtype:
                values = ops.cast(values, getattr(ops.xp, scan._result_type))
            return ops.freeze(values[:, :] if scan._outcome_axis else values[:, 0])

    return property(get)


@compiled
def _log_p(scan: "Scan") -> Array:
    return coefficients.log_p(scan.ops, scan._columns.tvalues, scan._columns.df)


@pytree
class Scan:
    """The test of each column of G. Fields have shape `(m,)`, or `(m, k)` for several outcomes."""

    _columns: ColumnTests
    _outcome_axis: bool = static()
    _result_type: str = static()
    names: tuple[str, ...] | None = static()
    """The labels of G, if it was a data frame."""

    coef = _field(lambda scan: scan._columns.coef)
    stderr = _field(lambda scan: scan._columns.stderr)
    tvalues = _field(lambda scan: scan._columns.tvalues)
    pvalues = _field(lambda scan: scan.ops.xp.exp(_log_p(scan)))
    log10_pvalues = _field(lambda scan: _log_p(scan) / math.log(10))
    nobs = _field(lambda scan: scan._columns.nobs)
    status = _field(lambda scan: scan._columns.status)

    @property
    def ops(self) -> Backend:
        return backend_of(self._columns.coef)

    def __repr__(self) -> str:
        return f"<anyols scan: coef {tuple(self.coef.shape)}>"

"""The result of `ols_each`."""

import math
from typing import NamedTuple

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
        fields = (
            formula(fit)[..., -1]
            for formula in (coefficients.coef, coefficients.stderr, coefficients.tvalues)
        )
        return cls(*fit.ops.xp.broadcast_arrays(*fields, fit.df_inference, fit.solution.nobs, fit.status))


@pytree
class Scan:
    """The test of each column of G. Fields have shape `(m,)`, or `(m, k)` for several outcomes."""

    _columns: ColumnTests
    _outcome_axis: bool = static()
    _result_type: str = static()
    names: tuple[str, ...] | None = static()
    """The labels of G, if it was a data frame."""

    @property
    def ops(self) -> Backend:
        return backend_of(self._columns.coef)

    @property
    def coef(self) -> Array:
        return self._present(self._columns.coef)

    @property
    def stderr(self) -> Array:
        return self._present(self._columns.stderr)

    @property
    def tvalues(self) -> Array:
        return self._present(self._columns.tvalues)

    @property
    def pvalues(self) -> Array:
        with self.ops.scope(self._columns.coef):
            return self._present(self.ops.xp.exp(_log_p(self)))

    @property
    def log10_pvalues(self) -> Array:
        with self.ops.scope(self._columns.coef):
            return self._present(_log_p(self) / math.log(10))

    @property
    def nobs(self) -> Array:
        return self._present(self._columns.nobs)

    @property
    def status(self) -> Array:
        return self._present(self._columns.status)

    def __repr__(self) -> str:
        return f"<anyols scan: coef {tuple(self.coef.shape)}>"

    def _present(self, values: Array) -> Array:
        ops = self.ops
        with ops.scope(values):
            if values.dtype == self._columns.coef.dtype:
                values = ops.cast(values, getattr(ops.xp, self._result_type))
            return ops.freeze(values[:, :] if self._outcome_axis else values[:, 0])


@compiled
def _log_p(scan: Scan) -> Array:
    return coefficients.log_p(scan.ops, scan._columns.tvalues, scan._columns.df)

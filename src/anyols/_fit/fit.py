"""The public face of a fit."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from anyols._array import Array, map_leaves, pytree, static
from anyols._backends import is_dask
from anyols._fit import indexing
from anyols._fit.fields import Field, present
from anyols._fit.new_rows import on_new_rows
from anyols._fit.own_rows import model_settings, other_vcov, revisit
from anyols._fit.reading import new_weights
from anyols._inference import coefficients, design, goodness, hypotheses, prediction, sandwich
from anyols._inference.diagnostics import Diagnostics, diagnostics
from anyols._inference.effects import normalised
from anyols._inference.estimates import Estimates
from anyols._inference.hypotheses import Contrast, Wald
from anyols._inference.influence import Influence, influence
from anyols._inference.thinning import thinned
from anyols._inputs import Data, Levels, Model, check_choice, check_count, check_level, row_chunks
from anyols._report import Table, report, summarise, to_frame, warn_if_undefined
from anyols._status import FAILED
from anyols._vcov import Covariance, choose_covariance


@pytree
class Fit:
    """The result of a regression: immutable, picklable, a JAX pytree, and free of the data.

    Numeric fields are arrays of X's library on X's device. Their axes run: batch, group or
    window, outcome, coefficient, with the intercept first.

    Examples
    --------
    >>> fit = anyols.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
    >>> fit.names, fit.coef.round(2), fit.predict([5]).round(2)
    (('Intercept', 'x1'), array([1.15, 1.94]), array([10.85]))
    """

    _estimates: Estimates
    _model: Model = static()

    coef = Field(coefficients.coef, 1, "Coefficients; NaN where aliased.")
    stderr = Field(coefficients.stderr, 1, "Standard errors of the coefficients.")
    tvalues = Field(coefficients.tvalues, 1, "Coefficients over their standard errors.")
    pvalues = Field(coefficients.pvalues, 1, "Two-sided p-values.")
    log10_pvalues = Field(coefficients.log10_pvalues, 1, "log10 of `pvalues`, finite where they underflow.")
    aliased = Field(lambda fit: fit.aliased, 1, "Which columns were dropped as collinear.")
    vif = Field(design.vif, 1, "Variance inflation factors; NaN for the intercept, uncentred without one.")

    cov = Field(coefficients.cov, 2, "Covariance of the coefficients.")
    cov_unscaled = Field(coefficients.cov_unscaled, 2, "(XᵀWX)⁻¹ of the kept columns.")
    gram = Field(design.gram, 2, "XᵀWX, with the intercept's column.")
    r_factor = Field(
        design.r_factor, 2, "Upper triangular R with RᵀR = XᵀWX; an aliased column's row is zero."
    )

    nobs = Field(lambda fit: fit.solution.nobs, 0, "Rows used.")
    rank = Field(lambda fit: fit.rank, 0, "Coefficients that are not aliased, absorbed ones included.")
    df_resid = Field(lambda fit: fit.df_resid, 0, "Residual degrees of freedom.")
    df_inference = Field(lambda fit: fit.df_inference, 0, "Degrees of freedom of t and F; infinite for z.")
    rss = Field(goodness.rss, 0, "Weighted residual sum of squares.")
    sigma = Field(lambda fit: fit.sigma, 0, "Residual standard error.")
    r2 = Field(goodness.r2, 0, "R², uncentred without an intercept.")
    r2_within = Field(goodness.r2_within, 0, "R² within the absorbed effects; `r2` if there are none.")
    r2_adj = Field(goodness.r2_adj, 0, "R² adjusted for degrees of freedom.")
    fvalue = Field(
        sandwich.fvalue, 0, "F statistic of every slope being zero; Wald's, under a robust covariance."
    )
    f_pvalue = Field(goodness.f_pvalue, 0, "The p-value of `fvalue`.")
    loglik = Field(goodness.loglik, 0, "Gaussian log-likelihood.")
    aic = Field(goodness.aic, 0, "Akaike's criterion, counting sigma as a parameter.")
    bic = Field(goodness.bic, 0, "Schwarz's criterion, counting sigma as a parameter.")
    cond = Field(design.cond, 0, "2-norm condition number of the kept columns of the weighted design.")
    status = Field(lambda fit: fit.status, 0, "Bits of `anyols.Status`; zero for an ordinary fit.")

    @property
    def names(self) -> tuple[str, ...]:
        """Names of the coefficients."""
        return self._model.names

    @property
    def groups(self) -> Array | None:
        """The sorted labels of a fit by groups, where the labels were: on the host or on the device."""
        return None if self._model.groups is None else self._labels(self._model.groups)

    @property
    def effects(self) -> tuple[Array, ...]:
        """The value of each level of each absorbed effect, in the order of `levels`; NaN if it had no rows.

        They are those of R's dummies: the first effect holds the intercept, and the others start from zero.
        """
        if not self._model.effects:
            return ()
        with self._scope():
            return tuple(self._present(values, 1) for values in normalised(self._estimates))

    @property
    def levels(self) -> tuple[Array, ...]:
        """The sorted labels of each absorbed effect, where the labels were."""
        return tuple(map(self._labels, self._model.effects))

    def __len__(self) -> int:
        shape = indexing.leading_shape(self._estimates, self._model)
        if not shape:
            raise TypeError("A single fit has no length. Only batches, groups, windows and outcomes do.")
        return shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["Fit"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> "Fit":
        """The fits at `index` along the batch, group or window, and outcome axes."""
        with self._scope():
            return Fit(*indexing.select(self._estimates, self._model, index))

    def conf_int(self, level: float = 0.95) -> Array:
        """Confidence intervals of the coefficients, `(..., q, 2)`, that cover with probability `level`."""
        with self._scope():
            return self._present(coefficients.conf_int(self._estimates, level=check_level(level)), 2)

    def predict(self, X: Any, *, by: Any = None, absorb: Any = None) -> Array:
        """Fitted values for the rows of `X`, in the shape of y; NaN for incomplete rows.

        A fit with groups or effects needs each row's labels. A rolling fit applies each window to its own
        row. After `lm`, this and the other methods take a data frame with all that they need.
        """
        if is_dask(X):
            return self._lazily(Fit.predict, Data(X, by=by, absorb=absorb))
        return self._on_rows(prediction.predict, Data(X, by=by, absorb=absorb))

    def residuals(self, X: Any, y: Any = None, *, by: Any = None, absorb: Any = None) -> Array:
        """`y` less the fitted values, not weighted; NaN for incomplete rows."""
        if is_dask(X):
            return self._lazily(Fit.residuals, Data(X, y, by=by, absorb=absorb))
        return self._on_rows(prediction.residuals, Data(X, y, by=by, absorb=absorb), outcomes=True)

    def interval(
        self, X: Any, kind: str = "confidence", level: float = 0.95, weights: Any = None, *, by: Any = None
    ) -> Array:
        """Lower and upper limits for the rows of `X`, in the shape of y and then 2.

        Parameters
        ----------
        X : array
            The rows.
        kind : {"confidence", "prediction"}
            Whether to cover the mean of the outcome, or a new observation of it.
        level : float
            The probability of covering it.
        weights : array, optional
            Precision weights of the new observations. After `lm`, by default the column that the fit used.
            Otherwise one, with a warning if the fit is weighted.
        by : labels, optional
            The group of each row, if the fit was by groups.
        """
        self._refuse_effects("interval")
        check_choice("kind", kind, ("confidence", "prediction"))
        if kind == "prediction" and weights is None:
            weights = new_weights(self._model, X)
        limits = functools.partial(prediction.interval, kind=kind, level=check_level(level))
        return self._estimates.ops.xp.stack(self._on_rows(limits, Data(X, None, weights, by)), axis=-1)

    def sample(self, size: int | tuple[int, ...], seed: Any = None) -> Array:
        """`size` draws from N(coef, cov), `(size, ..., q)`. `seed` is NumPy's kind, or a key under JAX."""
        sizes = size if isinstance(size, tuple) else (size,)
        shape = tuple(check_count("size", length) for length in sizes)
        with self._scope():
            return self._present(coefficients.sample(self._estimates, shape, seed), 1)

    def contrast(self, c: Any, value: Any = 0) -> Contrast:
        """Estimate c·β and test it against `value`.

        `c` has an entry for each coefficient, the intercept first. Rows of a matrix are tested one by one.
        It may also be text, such as `"x1 - x2"`.
        """
        fit = self._estimates
        with self._scope():
            matrix, offset, value, several = hypotheses.read_restrictions(fit, c, value, "c", self.names)
            tests = hypotheses.contrast(fit, matrix, offset, value)
            warn_if_undefined(fit, fit.ops.xp.isnan(tests.tvalue) & ~fit.has(FAILED)[..., None], "test")
            return map_leaves(lambda a: self._present(a if several else a[..., 0], several), tests)

    def wald(self, R: Any, value: Any = 0) -> Wald:
        """The F test of R·β = `value`, under the fit's covariance.

        `R` has a row for each restriction, or is text such as `"x1 = x2, x3 = 0"`.
        """
        fit = self._estimates
        with self._scope():
            matrix, offset, value, _ = hypotheses.read_restrictions(fit, R, value, "R", self.names)
            statistic, p, df = hypotheses.wald(fit, matrix, value - offset)
            warn_if_undefined(fit, fit.ops.xp.isnan(statistic) & ~fit.has(FAILED), "test")
            statistic, p, df = (self._present(a, 0) for a in (statistic, p, df))
        return Wald(statistic, p, (matrix.shape[0], df))

    def influence(self, X: Any, y: Any = None, weights: Any = None, *, by: Any = None) -> Influence:
        """Leverage, externally studentized residual and Cook's distance of each of the fit's own rows."""
        self._refuse_effects("influence")
        fit, data = self._estimates, Data(X, y, weights, by)
        with self._scope():
            rows = revisit(lambda own: influence(own.fit, own.rows), fit, self._model, data, per_row=True)
            undefined = fit.ops.xp.isnan(rows.studentized) & ~fit.ops.xp.isnan(rows.leverage)
            warn_if_undefined(fit, undefined, "influence")
            return map_leaves(lambda a: self._present(a.mT, 0), rows)

    def diagnostics(self, X: Any, y: Any = None, weights: Any = None, *, by: Any = None) -> Diagnostics:
        """Durbin-Watson, Jarque-Bera and Breusch-Pagan statistics, from the fit's own rows."""
        self._refuse_effects("diagnostics")
        fit, data, settings = self._estimates, Data(X, y, weights, by), model_settings(self._model)
        with self._scope():
            tests = revisit(lambda own: diagnostics(own.fit, own.rows, settings), fit, self._model, data)
            warn_if_undefined(fit, fit.ops.xp.isnan(tests.breusch_pagan_pvalue), "diagnostics")
            return map_leaves(lambda a: self._present(a, 0), tests)

    def with_cov(
        self,
        cov: str | Covariance,
        X: Any,
        y: Any = None,
        weights: Any = None,
        *,
        by: Any = None,
        absorb: Any = None,
    ) -> "Fit":
        """The same fit under another covariance, without solving again. Other data is refused."""
        covariance, model, data = choose_covariance(cov), self._model, Data(X, y, weights, by, absorb)
        if model.formula is not None and y is None:
            covariance = model.formula.covariance(X, covariance)
        with self._scope():
            work = functools.partial(other_vcov, covariance)
            vcov = revisit(work, self._estimates, model, data, covariance)
            fit = Estimates(self._estimates.solution, vcov)
            if not fit.ops.is_traced(vcov.status):
                report(fit, fit.ops.to_host(vcov.status), self.names, columns=False)
        return Fit(fit, model)

    def summary(self) -> Table:
        """The coefficients and the statistics of the model: text that also renders as HTML in notebooks."""
        return summarise(self, self._model, self._estimates)

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas data frame with a row for each coefficient of each fit, and intervals at `level`."""
        return to_frame(self, self._model, level)

    def __repr__(self) -> str:
        shape = getattr(self._estimates.solution.coef, "shape", None)
        if shape is not None and not self._model.outcome_axis:
            shape = (*shape[:-2], shape[-1])
        return f"<anyols.Fit: coef {shape}, {self._estimates.vcov.name} errors; see .summary()>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._estimates, self._model)

    def _scope(self) -> Any:
        return self._estimates.ops.scope(self._estimates.solution.coef)

    def _present(self, values: Array, axes: int) -> Array:
        values = present(self._estimates, values, axes, self._model.outcome_axis, self._model.result_type)
        return values if values.ndim else self._estimates.ops.freeze(values)

    def _labels(self, levels: Levels) -> Array:
        if not levels.on_device:
            return levels.values
        with self._scope():
            ops = self._estimates.ops
            return ops.xp.asarray(levels.values.copy(), **ops.placement(self._estimates.solution.coef))

    def _refuse_effects(self, feature: str) -> None:
        if self._model.effects:
            raise ValueError(f"{feature} is not supported with absorbed effects. Put their dummies in X.")

    def _on_rows(self, formula: Callable[..., Any], data: Data, outcomes: bool = False) -> Any:
        with self._scope():
            values = on_new_rows(formula, self._estimates, self._model, data, outcomes)
            return map_leaves(lambda part: self._present(part.mT, 0), values)

    def _lazily(self, method: Callable[..., Array], data: Data) -> Any:
        """A Dask array of `method` on each chunk."""
        coef, formula = self.coef, self._model.formula
        if formula is not None and formula.relative:
            raise ValueError(
                f"{formula.relative[0]} depends on other rows, which is not supported with Dask. Compute X."
            )
        if data.by is not None or data.absorb is not None or coef.ndim > 1 + self._model.outcome_axis:
            raise ValueError(
                "X is a Dask collection, which is not supported with by, absorb or a batch. Compute it."
            )
        with self._scope():
            like = self._estimates.ops.full((0, *coef.shape[:-1]), 0, coef)
        arrays = {"X": data.X} | ({} if data.y is None else {"y": data.y})
        return row_chunks(arrays, {}).map(lambda _, chunks: method(self, *chunks.values()), like)

    def _thinned(self, X: Any, y: Any, weights: Any) -> Any:
        self._refuse_effects("plot.diagnostics")
        with self._scope():
            data = Data(X, y, weights)
            return revisit(lambda own: thinned(own.fit, own.rows), self._estimates, self._model, data)


def _restore(estimates: Estimates, model: Model) -> Fit:
    _ = estimates.ops  # loads the backend, which makes Fit a pytree in a fresh process
    return Fit(estimates, model)

"""Fit a formula to a table in memory, to a pyarrow data set or to a Dask data frame."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from anyols._array import merge_pairwise
from anyols._backends import backend_named, backend_of, is_cudf, is_dask
from anyols._fit import Fit
from anyols._forks import delaying_forks
from anyols._formula.deficiency import warn_of_empty_cells, warn_of_unused_baselines
from anyols._formula.design import Design
from anyols._formula.evaluation import Evaluator
from anyols._formula.expression import product_text, unknown_column
from anyols._formula.levels import Seen
from anyols._formula.other_rows import take_fingerprints, units_among_dummies, units_of_grouped_lags
from anyols._formula.parsing import parse
from anyols._formula.recipe import Recipe, labels_of, labels_on_host, name_of, panel_labels, weights_of
from anyols._formula.row_wise import is_row_wise
from anyols._formula.survey import Survey
from anyols._formula.table import Columns, from_cudf
from anyols._formula.text import check_spelling_of_column
from anyols._formula.values import Values
from anyols._inputs import Data, Options, check_indexes, row_chunks, unwrap
from anyols._models.chunks import Chunk
from anyols._models.chunks.dask_rows import DaskSource
from anyols._models.chunks.ols_chunks import stream
from anyols._models.chunks.streamed import check_mergeable, fit_source
from anyols._models.driver import fit_arrays
from anyols._vcov import Covariance

_BATCH_ROWS = 2**19


class Request(NamedTuple):
    """The arguments of `lm`."""

    formula: str
    weights: Any
    covariance: Covariance
    by: Any
    options: Options
    backend: str | None
    progress: bool | None
    drop_singletons: bool
    caller: Mapping[str, Any]

    def recipe(self, table: Columns, length: int | None) -> Recipe:
        parsed = parse(self.formula, table.variables)
        evaluator = Evaluator(parsed, table.names, length, self.caller)
        return Recipe(parsed, evaluator, self.weights, self.by, tuple(self.covariance.columns().values()))

    def options_for(self, recipe: Recipe, design: Design) -> Options:
        return self.options._replace(intercept=recipe.parsed.intercept, names=design.names)


def fit_formula(data: Any, request: Request) -> Fit:
    if is_dask(data) or (hasattr(data, "scanner") and hasattr(data, "schema")):
        return _fit_in_chunks(data, request)
    return _fit_in_memory(data, request)


@delaying_forks()  # the libraries of tables import lazily, and hold locks of their own
def _fit_in_memory(data: Any, request: Request) -> Fit:
    target = backend_named(request.backend or ("cupy" if is_cudf(data) else None))
    table = Columns(data)
    if table.length == 0:
        raise ValueError("data has no rows to fit. Pass at least one.")
    request = request._replace(
        weights=from_cudf(request.weights),
        by=from_cudf(request.by),
        covariance=request.covariance.relabelled(from_cudf),
    )
    labels = request.covariance.columns()
    check_indexes(data=table.native, weights=unwrap(request.weights)[0], by=request.by, **labels)
    recipe = request.recipe(table, table.length)
    effects = recipe.effects(table)
    values = _values_to_fit(recipe, table, effects)
    if fingerprints := take_fingerprints(recipe.parsed.expressions, recipe.evaluator, table):
        recipe = dataclasses.replace(recipe, fingerprints=fingerprints)
        _check_lags(recipe, request, table, effects or [], values)
    for where, given in {"by": request.by, **labels}.items():
        check_spelling_of_column(labels_of(table, given, where), name_of(given, where))
    survey = Survey.of(recipe.parsed, values, effects or [])
    design = Design.of(recipe.parsed, survey, values)
    has_empty_cells = warn_of_empty_cells(design, survey)
    weights, by = weights_of(table, request.weights), labels_of(table, request.by, "by")
    fit = fit_arrays(
        Data(design.matrix(values), values.y(), weights, by, effects),
        request.covariance.relabelled(functools.partial(labels_of, table)),
        request.options_for(recipe, design),
        request.drop_singletons,
        target,
    )
    return _finished(fit, recipe.settled(design, table), tuple(values.outcomes), has_empty_cells)


def _values_to_fit(recipe: Recipe, table: Columns, effects: list[Any] | None = None) -> Values:
    values = recipe.values(table, effects=effects)
    values.refuse_vanished_powers(recipe.parsed)
    return values


def _check_lags(recipe: Recipe, request: Request, table: Columns, effects: list[Any], values: Values) -> None:
    """Whatever groups the rows shows that they are a panel."""
    groups = dict(zip(map(product_text, recipe.parsed.effects), effects, strict=True))
    groups |= panel_labels(table, request.covariance)
    groups |= units_of_grouped_lags(recipe.fingerprints, recipe.evaluator, table)
    if request.by is not None:
        groups[name_of(request.by, "by")] = labels_on_host(table, request.by, "by")
    recipe.refuse_across_units(table, groups or units_among_dummies(values, recipe.evaluator, table))


def _finished(fit: Fit, recipe: Recipe, outcomes: tuple[str, ...], has_empty_cells: bool) -> Fit:
    design = recipe.design
    assert design is not None
    if design.unused_baselines and not has_empty_cells:
        coef = backend_of(fit.coef).to_host(fit.coef)[..., -len(design.names) :]
        warn_of_unused_baselines(design, np.isnan(coef).reshape(-1, len(design.names)).all(axis=0))
    effects = tuple(map(product_text, recipe.parsed.effects))
    model = fit._model._replace(formula=recipe, outcomes=outcomes, effect_names=effects)
    return dataclasses.replace(fit, _model=model)


def _fit_in_chunks(data: Any, request: Request) -> Fit:
    lazy = is_dask(data)
    if lazy and not hasattr(data, "columns"):
        raise TypeError("data is a Dask array or series. Pass a Dask data frame.")
    empty = Columns(data._meta if lazy else data.schema.empty_table())
    recipe = request.recipe(empty, None)
    _check_chunkable(recipe, request, empty)
    names = [empty.names[name] for name in recipe.columns]
    chunks = row_chunks({"data": data[names]}, {}) if lazy else None

    def batches() -> Iterator[Any]:
        return data.scanner(
            columns=names, batch_size=_BATCH_ROWS, batch_readahead=2, fragment_readahead=2
        ).to_batches()

    blank = recipe.values(empty)
    survey = Survey.of(recipe.parsed, blank)
    if any(isinstance(value, Seen) for value in survey.factors.values()):
        if chunks:
            survey = chunks.reduce(lambda _, parts: _survey(recipe, parts["data"]), Survey.joined)
        else:
            survey = merge_pairwise(Survey.joined, (_survey(recipe, batch) for batch in batches())) or survey
    design = Design.of(recipe.parsed, survey)
    has_empty_cells = warn_of_empty_cells(design, survey)
    recipe, options = recipe.settled(design, empty), request.options_for(recipe, design)
    if chunks:
        as_chunk = functools.partial(_dask_chunk, recipe)
        source: Any = DaskSource(chunks, as_chunk, options, bool(recipe.labels), request.backend)
    else:
        read = functools.partial(_chunk, recipe)
        source = stream(
            lambda: map(read, batches()), request.covariance, options, request.backend, request.progress
        )
    fit = fit_source(source, request.covariance, options)
    return _finished(fit, recipe, tuple(blank.outcomes), has_empty_cells)


def _check_chunkable(recipe: Recipe, request: Request, table: Columns) -> None:
    check_mergeable(request.covariance)
    for feature, given in (("by", request.by is not None), ("Absorbing effects", recipe.parsed.effects)):
        if given:
            raise ValueError(
                f"{feature} is not supported on data that is read in chunks. Load it into memory."
            )
    for where, name in {"weights": unwrap(request.weights)[0], **request.covariance.columns()}.items():
        if name is not None and not isinstance(name, str):
            raise TypeError(f"{where} is an array, but data is read in chunks. Pass the name of a column.")
        if name is not None and name not in table.names:
            raise unknown_column(name, where, table.names)
    for expression in recipe.parsed.expressions:
        if not is_row_wise(expression, recipe.evaluator):
            raise ValueError(
                f"{expression.text} may depend on other rows, which is not supported on data that is read in "
                "chunks. Use arithmetic and NumPy's elementwise functions, with any mean or knots written "
                "out, or add it to the data as a column."
            )


def _survey(recipe: Recipe, data: Any) -> Survey:
    return Survey.of(recipe.parsed, recipe.values(Columns(data)))


def _chunk(recipe: Recipe, data: Any) -> Chunk:
    table, design = Columns(data), recipe.design
    assert design is not None
    values, clusters = _values_to_fit(recipe, table), tuple(table.column(name) for name in recipe.labels)
    return Chunk(design.matrix(values), values.y(), weights_of(table, recipe.weights), clusters)


def _dask_chunk(recipe: Recipe, parts: dict[str, Any]) -> Chunk:
    return _chunk(recipe, parts["data"])

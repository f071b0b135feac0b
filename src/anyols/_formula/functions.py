"""The functions that every formula may call: formulaic's, and those of R and Stata that have one meaning."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import CustomContrasts
from formulaic.utils.stateful_transforms import stateful_transform

from anyols._formula.arithmetic import as_float
from anyols._formula.table import as_column, as_numbers

# Far beyond any use, but low enough that a slip is refused before it takes all the time and memory.
_MOST = {"degree": 200, "df": 5000}


class Categories(NamedTuple):
    """A factor's values, and what `C()` was told."""

    values: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True
    declared: bool = True
    """Whether the user has said that these are labels, so that they may look like numbers."""
    logical: bool = False
    first: Any = None
    """The level that `relevel()` puts first."""

    @property
    def has_chosen_coding(self) -> bool:
        return not self.logical and any(c is not None for c in (self.contrasts, self.levels, self.first))

    @property
    def has_custom_contrasts(self) -> bool:
        """Such contrasts may be too few to span the levels."""
        return isinstance(self.contrasts, CustomContrasts | dict | list | tuple | np.ndarray)


def _categorical(
    data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True, **others: Any
) -> Categories:
    if others:
        raise ValueError(
            f"a factor takes contrasts and levels, but not {min(others)}. For a baseline, write "
            "C(g, Treatment(level))."
        )
    if isinstance(contrasts, list | tuple | range) and np.ndim(contrasts) == 1:  # as in R's factor(g, levels)
        contrasts, levels = None, contrasts
    if isinstance(data, Categories):
        levels = data.levels if levels is None else levels
        return data._replace(contrasts=contrasts, levels=levels, spans_intercept=spans_intercept)
    return Categories(data, contrasts, levels, spans_intercept)


def _relevel(data: Any, ref: Any) -> Categories:
    return (data if isinstance(data, Categories) else Categories(data))._replace(first=ref)


def _numbers(data: Any) -> np.ndarray:
    numbers = as_numbers(as_column(data, "data")) if isinstance(data, pd.Series) else data
    return np.asarray(data if numbers is None else numbers, float)


def _on_numbers(transform: Any, skip_nulls: bool) -> Any:
    """formulaic would take dates as their raw ticks, and its means are NaN if any value is."""

    @stateful_transform  # type: ignore[untyped-decorator]
    def learnt(data: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        data = _numbers(data)
        if not _state:
            _check_basis(transform, data, inspect.signature(transform).bind(data, *arguments, **options))
        if skip_nulls and not _state:
            complete = np.isfinite(data).all(axis=tuple(range(1, data.ndim)))
            transform(data[complete], *arguments, _state=_state, **options)
        return transform(data, *arguments, _state=_state, **options)

    return learnt


def _check_basis(transform: Any, data: np.ndarray, call: inspect.BoundArguments) -> None:
    for name, most in _MOST.items():
        size: Any = call.arguments.get(name)
        if np.ndim(size) > 0:
            raise ValueError(f"{name} must be a number. Give each variable a term, and cross them with *.")
        if size is not None and size > most:
            raise ValueError(f"{name}={size} is over the limit of {most:,}. Lower it.")
    if transform is TRANSFORMS["poly"] and not call.arguments.get("raw"):
        degree = call.arguments.get("degree", 1)
        for values in (data[: 10 * degree], data):  # the first few nearly always settle it
            if (distinct := len(np.unique(values[~np.isnan(values)]))) > degree:
                return
        raise ValueError(f"degree={degree} must be less than the {distinct} distinct values. Lower it.")


def _log(x: Any, base: Any = None) -> Any:
    return np.log(as_float(x)) if base is None else np.log(as_float(x)) / np.log(base)


def _lag(x: Any, k: int = 1, *, offset: int | None = None) -> Any:
    """R's name for the distance is k, and formulaic's is offset."""
    return TRANSFORMS["lag"](x, k if offset is None else offset)


def _ifelse(test: Any, yes: Any, no: Any) -> pd.Series:
    test = pd.Series(test)
    # As objects, since NumPy would make text of a NaN beside text.
    numeric = all(np.asarray(branch).dtype.kind in "biufMm" for branch in (yes, no))
    branches = (np.asarray(branch, None if numeric else object) for branch in (yes, no))
    chosen = pd.Series(np.where(test.fillna(False).astype(bool), *branches), test.index)
    return chosen.mask(test.isna()).infer_objects() if test.hasnans else chosen.infer_objects()


def _as_numeric(x: Any) -> pd.Series:
    if isinstance(x, Categories) or isinstance(x.dtype, pd.CategoricalDtype):
        raise ValueError(
            "R would give a factor's codes. Write x.cat.codes + 1, or x.astype(float) for values."
        )
    return pd.Series(_numbers(x), getattr(x, "index", None))


def _statistic(method: str) -> Callable[..., Any]:
    return lambda x, skipna=True: getattr(pd.Series(x), method)(skipna=skipna)


CONTRASTS = {"Treatment", "Sum", "Helmert", "Poly", "Diff", "contr"}
LEARNT = {name: _on_numbers(TRANSFORMS[name], True) for name in ("center", "scale", "standardize")}
LEARNT |= {name: _on_numbers(TRANSFORMS[name], False) for name in ("poly", "bs", "cc", "cr", "cs")}
"""Transforms that work row by row once they have seen the data of the fit."""

_AS_IN_NUMPY = ("log1p", "expm1", "sqrt", "floor", "ceil", "trunc", "sign")
_ANGLES = [name for base in ("sin", "cos", "tan") for name in (base, f"{base}h", f"a{base}", f"a{base}h")]

ROW_WISE: dict[str, Any] = {name: getattr(np, name) for name in (*_AS_IN_NUMPY, *_ANGLES, "arcsinh")}
ROW_WISE |= {"ceiling": np.ceil, "pmin": np.minimum, "pmax": np.maximum, "ln": np.log}
ROW_WISE |= {
    "I": TRANSFORMS["I"],
    "C": _categorical,
    "factor": _categorical,
    "relevel": _relevel,
    "c": lambda *values: list(values),
    "log": _log,
    "exp10": lambda x: 10.0 ** as_float(x),  # formulaic's is x**10
    "ifelse": _ifelse,
    "if_else": _ifelse,
    "cond": _ifelse,
    "isna": pd.isna,
    "as_numeric": _as_numeric,
    "as_integer": lambda x: np.trunc(_as_numeric(x)),
}

FUNCTIONS: dict[str, Any] = TRANSFORMS | LEARNT | ROW_WISE | {"lag": _lag, "pd": pd}
FUNCTIONS |= {name: _statistic(name) for name in ("mean", "median", "var")} | {"sd": _statistic("std")}

VALUES: dict[str, Any] = {name: FUNCTIONS[name] for name in (*TRANSFORMS, "sqrt")}
VALUES |= {builtin.__name__: builtin for builtin in (int, float, str, bool, abs)}
VALUES |= {"NA": np.nan, "Inf": np.inf, "pi": np.pi}
"""What a name that is not called may stand for, as in C(g, Sum) or x.apply(log)."""

"""Operators and calls on columns, with their meaning in R: nothing overflows or works on bits."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_WRAPPED = 2.0**62  # a result that has wrapped around is off by a multiple of 2⁶⁴


def _kind(value: Any) -> str:
    """NumPy's letter for the type of an array or of one of NumPy's scalars."""
    return value.dtype.kind if isinstance(value, pd.Series | pd.Index | np.ndarray | np.generic) else "-"


def as_float(value: Any, kinds: str = "biuf") -> Any:
    return value.astype(float) if _kind(value) in kinds and value.dtype != np.float64 else value


def _widened(value: Any) -> Any:
    """Floats and integers in 64 bits, with a sign wherever they fit."""
    if _kind(value) not in "iu":
        return as_float(value, "f")
    if _kind(value) == "u" and (value >= 2**63).any():
        return value
    if isinstance(value.dtype, np.dtype):
        return value.astype(np.int64)
    # pandas would take Arrow's integers through floats, if any is null.
    integers = pd.arrays.IntegerArray(value.to_numpy(np.int64, na_value=0), np.asarray(value.isna()))
    return pd.Series(integers, getattr(value, "index", None))


def _without_overflow(function: Callable[..., Any], *arguments: Any) -> Any:
    """Integers stay exact while they can, since large ones are often labels or time stamps."""
    arguments = tuple(map(_widened, arguments))
    if not any(_kind(argument) in "iu" for argument in arguments):
        return function(*arguments)
    floats = [as_float(argument, "iu") for argument in arguments]
    try:
        exact = function(*arguments)
    except OverflowError:
        return function(*floats)
    if _kind(exact) not in "iu":
        return exact
    try:
        rounded = function(*floats)
        wrapped = _kind(rounded) == "f" and (np.abs(rounded - as_float(exact)) > _WRAPPED).any()
    except (TypeError, ValueError, IndexError):  # it takes only integers
        return exact
    return rounded if wrapped else exact


def call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    if isinstance(function, np.ufunc):
        if len(arguments) > function.nin:  # NumPy would write its result into the last
            raise ValueError(
                f"np.{function.__name__} takes {function.nin} argument(s). For a logarithm to another base, "
                "write log(x, base)."
            )
        if not any(types.startswith("?") for types in function.types):  # it would give float16 or int8
            arguments = tuple(as_float(argument, "b") for argument in arguments)
    column = getattr(function, "__self__", None)
    if isinstance(column, pd.Series) and hasattr(column, function.__name__):
        return _without_overflow(
            lambda column, *rest: getattr(column, function.__name__)(*rest, **options), column, *arguments
        )
    return _without_overflow(lambda *given: function(*given, **options), *arguments)


def _arithmetic(function: Callable[..., Any], floated: str = "b") -> Callable[..., Any]:
    return lambda *operands: _without_overflow(function, *(as_float(value, floated) for value in operands))


def truth(value: Any) -> Any:
    """Booleans, from booleans or from 0 and 1. They are nullable if a value is missing."""
    if not isinstance(value, pd.Series | np.ndarray) or _kind(value) == "b":
        return value
    values = pd.Series(value)
    missing = values.isna()
    if not (missing | values.isin([0, 1])).all():
        raise ValueError(
            "&, | and ~ need truth values: booleans, or 0 and 1. Compare other values first, as in (x != 0)."
        )
    ones = values.isin([1])
    ones = ones.astype("boolean").mask(missing) if missing.any() else ones
    return ones if isinstance(value, pd.Series) or missing.any() else ones.to_numpy()


def logic(name: str, watch: Callable[[Any], Any], *operands: Any) -> Any:
    """&, | or ~, by the name of its node in Python's syntax. `watch` takes note of missing operands."""
    integers = all(_kind(value) in "iu" or type(value) is int for value in operands)
    if integers and name != "Invert":
        return LOGIC[name](*operands)  # a test of bits, such as flags.astype(int) & 4
    return LOGIC[name](*(watch(truth(value)) for value in operands))


def _exclusive_or(left: Any, right: Any) -> Any:
    if not all(_kind(value) == "b" or isinstance(value, bool) for value in (left, right)):
        raise ValueError("^ is Python's exclusive or of truth values. For a power, write ** in place of ^.")
    return left ^ right


LOGIC: dict[str, Callable[..., Any]] = {
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "Invert": operator.invert,
}
OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": _arithmetic(operator.add),
    "Sub": _arithmetic(operator.sub),
    "Mult": _arithmetic(operator.mul),
    "FloorDiv": _arithmetic(operator.floordiv),
    "Mod": _arithmetic(operator.mod),
    "USub": _arithmetic(operator.neg),
    "Div": _arithmetic(operator.truediv, floated="biu"),
    "Pow": _arithmetic(operator.pow, floated="biu"),
    "BitXor": _exclusive_or,
}

"""Checks of arguments that are not data."""

import datetime
import numbers
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from anyols._status import InferenceWarning, warn


class Options(NamedTuple):
    """The options that every way of fitting shares."""

    intercept: bool = True
    method: str = "auto"
    precision: str = "auto"
    missing: str = "raise"
    names: tuple[str, ...] | None = None

    @classmethod
    def checked(cls, intercept: Any, method: Any, precision: Any, missing: Any, names: Any) -> "Options":
        check_choice("method", method, ("auto", "normal", "qr"))
        check_choice("precision", precision, ("auto", "float32"))
        check_choice("missing", missing, ("raise", "drop"))
        if names is not None and (isinstance(names, str) or not isinstance(names, Iterable)):
            raise TypeError(f"names={names!r} is not a list. Pass a list with one name for each column of X.")
        names = None if names is None else tuple(map(str, names))
        return cls(check_flag("intercept", intercept), method, precision, missing, names)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} is not known. Choose from {', '.join(map(repr, choices))}.")


def check_flag(name: str, value: Any) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise TypeError(f"{name}={value!r} is not a boolean. Pass True or False.")
    return bool(value)


def check_level(level: Any) -> float:
    if not isinstance(level, numbers.Real) or _is_span(level) or not 0 < float(level) < 1:
        raise ValueError(f"level={level!r} is not between 0 and 1. Pass 0.95 for a 95% interval.")
    if (coverage := float(level)) < 0.5:
        warn(
            f"level={level} gives a {100 * coverage:g}% interval, since it is the coverage and not the "
            f"significance level. For a {100 * (1 - coverage):g}% interval, pass level={1 - coverage:g}.",
            InferenceWarning,
        )
    return coverage


def check_count(name: str, value: Any, least: int = 0) -> int:
    if _is_span(value):
        raise TypeError(
            f"{name}={value!r} is a span of time, but must be a count. Pass a whole number of {least} or "
            "more, such as the number of rows or periods in that span."
        )
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name}={value!r} is not an integer. Pass a whole number of {least} or more.")
    if int(value) < least:
        raise ValueError(f"{name}={value} is too small. Pass a whole number of {least} or more.")
    return int(value)


def _is_span(value: Any) -> bool:
    """Whether it is a duration, a pandas offset or text like "30D". NumPy's passes for an integer."""
    if isinstance(value, str):
        return re.fullmatch(r"\d+ ?[A-Za-z]+", value) is not None
    return isinstance(value, np.timedelta64 | datetime.timedelta) or hasattr(type(value), "rollforward")


def coefficient_names(names: Any, labels: tuple[Any, ...] | None, p: int, intercept: bool) -> tuple[str, ...]:
    """The names given, else a table's labels, else x1, x2 and so on; after the intercept's."""
    if p == 0 and not intercept:
        raise ValueError("X has no columns and intercept=False, so there is nothing to fit. Add either.")
    first = ("Intercept",) if intercept else ()
    if names is None and labels is None:
        return first + tuple([f"x{j}" for j in range(1, p + 1)])
    given = tuple(map(str, (labels or ()) if names is None else names))
    if len(given) != p:
        raise ValueError(
            f"names has {len(given)} entries, but X has {p} columns. Name each column, and not the intercept."
        )
    if len(set(given)) < p:
        repeated = next(name for name in given if given.count(name) > 1)
        raise ValueError(f"names has {repeated!r} twice. Give each column a name of its own.")
    while first and first[0] in given:
        first = (f"({first[0]})",)
    return first + given

"""Checks of arguments that are not data."""

import numbers
from collections.abc import Iterable
from typing import Any


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} is not known. Choose from {', '.join(map(repr, choices))}.")


def check_flag(name: str, value: Any) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise TypeError(f"{name}={value!r} is not a boolean. Pass True or False.")
    return bool(value)


def check_level(level: Any) -> float:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level={level!r} is not between 0 and 1. Pass 0.95 for a 95% interval.")
    return float(level)


def check_count(name: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name}={value!r} is not an integer. Pass a whole number of {least} or more.")
    if int(value) < least:
        raise ValueError(f"{name}={value} is too small. Pass a whole number of {least} or more.")
    return int(value)


def coefficient_names(names: Any, labels: tuple[Any, ...] | None, p: int, intercept: bool) -> tuple[str, ...]:
    """The names given, else a table's labels, else x1, x2 and so on; after the intercept's."""
    first = ("Intercept",) if intercept else ()
    if names is None and labels is None:
        return first + tuple([f"x{j}" for j in range(1, p + 1)])
    if names is not None and (isinstance(names, str) or not isinstance(names, Iterable)):
        raise TypeError(f"names={names!r} is not a list. Pass a list with one name for each column of X.")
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

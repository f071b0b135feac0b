"""Text that is not the set of labels that it seems: numbers that were read as text, and two spellings."""

import collections
import numbers
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from anyols._formula.expression import alias, shown
from anyols._formula.table import Column, is_text
from anyols._status import InferenceWarning, warn

_QUANTITY = re.compile(
    r"""
    (?:[-+−\u2013<>≤≥~($€£¥₹\s]|[A-Z]{1,2}\$|USD|EUR|GBP)*
    (?: \d{1,3} (?:,\d\d)* (?:[,.'\s]\d{3})+ (?:[.,]\d+)?     # 1,234,567.8 in any convention
      | \d+ (?:[.,]\d*)? | [.,]\d+ )
    (?:[eE][-+]?\d+)?
    [%‰$€£¥°*)]* (?P<space>\s*) (?P<unit>[%$€£]|°?[^\W\d_][\w/.]{0,11})?
    """,
    re.VERBOSE,
)
_UNITS = {"%", "$", "€", "£", "k", "K", "M", "bn", "g", "kg", "mg", "lb", "lbs", "oz", "ml", "mL", "l", "L"}
_UNITS |= {"m", "mm", "cm", "km", "mi", "ft", "in", "s", "ms", "min", "h", "hr", "hrs", "y", "yr", "yrs"}
_UNITS |= {"kB", "KB", "MB", "GB", "TB", "kW", "kWh", "hp", "mph", "km/h", "°C", "°F", "years", "days"}
_NO_VALUE = re.compile(
    r"\W*|\.[a-z]|\\N|#[\w/]+[!?]?|\W*(n\W?[ad]|nan|null|none|nil|missing|unknown|inf)\W*", re.IGNORECASE
)
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u2060\ufeff"))


def refuse_numbers_as_text(
    levels: Collection[Any], name: str, cells: Callable[[], Any] | None = None
) -> None:
    """Raise if half of the levels are numbers, those that mark a missing value aside.

    `cells` gives the whole column, in which to find the row at fault.
    """
    given = [level for level in levels if not (isinstance(level, str) and _NO_VALUE.fullmatch(level))]
    quantities = _quantities(given)
    if not quantities or 2 * len(quantities) < len(given) + (len(quantities) == 1):
        return
    texts = sorted(level for level in levels if isinstance(level, str))
    if not texts:
        return
    cell = next((text for text in texts if not _is_float(text)), texts[0])
    where = "" if cells is None else f" in row {pd.Series(cells()).isin([cell]).argmax()}"
    code = shown(alias(name)) if "(" not in name else name
    raise TypeError(
        f"{name} holds numbers as text, such as {cell!r}{where}, so each value would become a dummy column. "
        f"Convert it: pd.to_numeric({code}, errors='coerce') makes NaN of all but plain numbers. "
        f"If they are labels, write C({code})."
    )


def refuse_column_of_numbers_as_text(column: Column, name: str) -> None:
    if is_text(column):
        labels = {value for value in column if isinstance(value, str | numbers.Number) and value == value}
        refuse_numbers_as_text(labels, name, lambda: column)


def _quantities(levels: list[Any]) -> list[Any]:
    """Those that are numbers. A word after one is a unit if it is known, or stands apart and recurs."""
    matches = [m for level in levels if isinstance(level, str) and (m := _QUANTITY.fullmatch(level.strip()))]
    words = collections.Counter(match["unit"] for match in matches if match["space"])
    units = {None, *_UNITS, *(word for word, count in words.items() if count > 1)}
    plain = [level for level in levels if isinstance(level, numbers.Number) and not isinstance(level, bool)]
    return plain + [match.string for match in matches if match["unit"] in units]


def _is_float(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False


def check_spelling_of_column(labels: Any, name: str) -> None:
    if isinstance(labels, pd.Series) and (is_text(labels) or isinstance(labels.dtype, pd.CategoricalDtype)):
        warn_of_two_spellings(labels.unique().tolist(), name)


def warn_of_two_spellings(levels: Iterable[Any], name: str) -> None:
    """Levels that differ only in case, in spaces or in how Unicode writes a letter."""
    spellings: dict[str, str] = {}
    for level in levels:
        if not isinstance(level, str):
            continue
        plain = level if level.isascii() else unicodedata.normalize("NFKC", level).translate(_INVISIBLE)
        other = spellings.setdefault(" ".join(plain.casefold().split()), level)
        if other != level:
            pair = f"{other!r} and {level!r}"
            if unicodedata.normalize("NFC", other) == unicodedata.normalize("NFC", level):
                pair += f" ({other!a} and {level!a})"  # they look the same
            warn(
                f"{name} has the levels {pair}, which differ only in case, spacing or encoding. They are "
                "kept apart, as in R. If they are one level, give them one spelling, as with "
                ".str.normalize('NFKC').str.strip().str.lower().",
                InferenceWarning,
            )
            return

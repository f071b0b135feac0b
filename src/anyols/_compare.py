"""`compare`: several fits side by side, as in a paper."""

import math
from collections.abc import Sequence
from typing import Any

from anyols._fit import Fit
from anyols._fit.separate import single_fits
from anyols._inputs import check_count, check_flag
from anyols._report import Section, Table, covariance_details, host_fields, number

_STARS = (0.05, 0.01, 0.001)  # as in R
_R_SQUARED = {"r2": "R-squared", "r2_adj": "Adjusted R-squared", "r2_within": "Within R-squared"}


def compare(*fits: Fit, names: Sequence[str] | None = None, digits: int = 4, stars: bool = True) -> Table:
    """A regression table, with a column for each fit and standard errors in parentheses.

    Parameters
    ----------
    *fits : Fit
        A fit with groups or several outcomes gives a column for each.
    names : sequence of str, optional
        The heading of each column.
    digits : int
        Significant digits.
    stars : bool
        Whether to mark p-values below 0.05, 0.01 and 0.001.

    Returns
    -------
    Table
        A string that notebooks show as HTML, with `to_html()` and `to_latex()`.

    Examples
    --------
    >>> X, y = np.array([[1, 0], [2, 1], [3, 1], [4, 0], [5, 1]]), [1, 4, 5, 4, 8]
    >>> anyols.compare(anyols.ols(X[:, :1], y), anyols.ols(X, y)).splitlines()[4].split()
    ['x1', '1.400*', '1.182*']
    """
    digits, stars = check_count("digits", digits, least=1), check_flag("stars", stars)
    columns = single_fits(fits, names, "compare")
    fields = [host_fields(fit) for _, fit in columns]
    models = [fit._model for _, fit in columns]

    def figure(value: float) -> str:
        text = f"{value:#.{digits}g}".rstrip(".") if math.isfinite(value) else number(value)
        return f"{value:.0f}" if "e+" in text and abs(value) < 1e9 else text  # nine digits still read well

    def estimate(fit: dict[str, Any], j: int) -> tuple[str, str]:
        if fit["aliased"][j]:
            return "aliased", ""
        marks = "*" * stars * sum(10.0 ** fit["log10_pvalues"][j] < level for level in _STARS)
        return figure(fit["coef"][j]) + marks, f"({figure(fit['stderr'][j])})"

    grid = [["", *(heading for heading, _ in columns)]]
    for term in dict.fromkeys(name for model in models for name in model.names):
        cells = [
            estimate(fit, model.names.index(term)) if term in model.names else ("", "")
            for fit, model in zip(fields, models, strict=True)
        ]
        grid += [[term, *(cell[0] for cell in cells)], ["", *(cell[1] for cell in cells)]]
    rule = len(grid)
    if any(model.outcomes for model in models):
        grid.append(["Outcome", *(str(model.outcomes[0]) if model.outcomes else "" for model in models)])
    for effect in dict.fromkeys(name for model in models for name in model.effect_names):
        present = ("yes" if effect in model.effect_names else "" for model in models)
        grid.append([f"Effects of {effect}", *present])
    kinds = [
        [*own._estimates.vcov.name.split(", "), *covariance_details(fit)]
        for (_, own), fit in zip(columns, fields, strict=True)
    ]
    grid.append(["Errors", *(name for name, *_ in kinds)])
    if any(details for _, *details in kinds):
        grid.append(["", *(", ".join(details) for _, *details in kinds)])
    grid.append(["Observations", *(f"{int(fit['nobs']):,}" for fit in fields)])
    for name, label in _R_SQUARED.items():
        if any(name in fit for fit in fields):
            grid.append([label, *(f"{fit[name]:.{digits}f}" if name in fit else "" for fit in fields)])
    legend = " " + ", ".join(f"{'*' * i} p < {level}" for i, level in enumerate(_STARS, start=1)) + "."
    return Table([Section("", grid, ["Standard errors in parentheses." + legend * stars], rule)])

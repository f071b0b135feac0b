"""What a fit knows about its model, apart from the numbers."""

from typing import Any, NamedTuple


class Model(NamedTuple):
    names: tuple[str, ...]
    labels: tuple[Any, ...] | None
    """The column labels of X, if it was a table."""
    outcome_axis: bool
    result_type: str
    covariance: str
    weighted: bool
    frequency: bool
    drop_missing: bool
    x_eps: tuple[float, ...]
    rows: int
    """The number of rows given, used or not."""

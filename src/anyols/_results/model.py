"""What a fit knows about its model, apart from the numbers."""

from typing import Any, NamedTuple

from anyols._inputs.labels import Levels


class Model(NamedTuple):
    names: tuple[str, ...]
    labels: tuple[Any, ...] | None
    """The column labels of X, if it was a table."""
    outcomes: tuple[Any, ...] | None
    """The same of y."""
    outcome_axis: bool
    result_type: str
    covariance: str
    weighted: bool
    frequency: bool
    drop_missing: bool
    x_eps: tuple[float, ...]
    rows: int
    """The number of rows given, used or not; zero where a fit covers only some of them."""
    groups: Levels | None = None
    """The labels of the last batch axis, if it is one of groups."""
    windows: bool = False
    """Whether the last batch axis is one of rolling windows."""

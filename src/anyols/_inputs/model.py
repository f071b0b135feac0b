"""What the user asked for and what the data was like, as a fit remembers it."""

from typing import Any, NamedTuple, Protocol

from anyols._inputs.labels import Levels


class Data(NamedTuple):
    """The arguments that have an entry for each row, as the user gave them."""

    X: Any
    y: Any = None
    weights: Any = None
    by: Any = None
    absorb: Any = None


class Formula(Protocol):
    """How a fit from `lm` reads a data frame."""

    @property
    def text(self) -> str: ...

    @property
    def relative(self) -> tuple[str, ...]: ...

    def read(self, data: Any, given: Data, outcomes: bool, own: bool) -> Data: ...

    def weights_in(self, data: Any) -> Any: ...

    def covariance(self, data: Any, covariance: Any) -> Any: ...


class Model(NamedTuple):
    names: tuple[str, ...]
    labels: tuple[Any, ...] | None
    """The column labels of X, if it was a table."""
    outcomes: tuple[Any, ...] | None
    """The same of y, or its name."""
    outcome_axis: bool
    result_type: str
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
    effects: tuple[Levels, ...] = ()
    """The labels of each absorbed effect."""
    effect_names: tuple[str, ...] = ()
    drop_singletons: bool = True
    formula: Formula | None = None


class Layout(NamedTuple):
    """What X, y and the weights are like, whatever their rows. Checkpoints store these fields by name."""

    p: int
    k: int
    labels: tuple[Any, ...] | None
    outcomes: tuple[Any, ...] | None
    outcome_axis: bool
    """Whether y came with an axis of outcomes."""
    result_type: str
    x_eps: tuple[float, ...]
    y_eps: float
    weights: str | None
    """Their kind, "precision" or "frequency"."""

    def model(self, names: tuple[str, ...], missing: str, rows: int) -> Model:
        return Model(
            names=names,
            labels=self.labels,
            outcomes=self.outcomes,
            outcome_axis=self.outcome_axis,
            result_type=self.result_type,
            weighted=self.weights is not None,
            frequency=self.weights == "frequency",
            drop_missing=missing == "drop",
            x_eps=self.x_eps,
            rows=rows,
        )

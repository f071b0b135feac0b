"""Sources of rows. The solver and the estimators see data only through `Rows.sweep`."""

from anyols._rows.memory import ArrayRows
from anyols._rows.source import Block, Rows

__all__ = ["ArrayRows", "Block", "Rows"]

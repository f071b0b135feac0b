"""Sources of rows. The solver and the estimators see data only through `Rows.sweep`."""

from anyols._rows.groups import Partition, partition
from anyols._rows.memory import ArrayRows, take_last
from anyols._rows.source import Block, Rows

__all__ = ["ArrayRows", "Block", "Partition", "Rows", "partition", "take_last"]

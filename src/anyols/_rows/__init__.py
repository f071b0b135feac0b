"""Sources of rows. The solver and the estimators see data only through `Rows.sweep`."""

from anyols._rows.batches import amend, as_outcomes, at_positions, in_parts, spans_of
from anyols._rows.groups import Partition, partition, slot_of_each_row
from anyols._rows.memory import ArrayRows
from anyols._rows.ordering import renumber, sort_by, take_last
from anyols._rows.sharded import refuse_shards, spread
from anyols._rows.source import Block, Rows

__all__ = [
    "ArrayRows",
    "Block",
    "Partition",
    "Rows",
    "amend",
    "as_outcomes",
    "at_positions",
    "in_parts",
    "partition",
    "refuse_shards",
    "renumber",
    "slot_of_each_row",
    "sort_by",
    "spans_of",
    "spread",
    "take_last",
]

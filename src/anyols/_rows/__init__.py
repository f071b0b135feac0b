"""Rows that a pass can go over. Dense rows hold the arrays, and the other kinds wrap them or one another."""

from anyols._rows.base import Rows, Source
from anyols._rows.batches import at_positions, in_parts, refit
from anyols._rows.dense import DenseRows
from anyols._rows.groups import partition
from anyols._rows.ordering import renumber, sort_by, take_last

__all__ = [
    "DenseRows",
    "Rows",
    "Source",
    "at_positions",
    "in_parts",
    "partition",
    "refit",
    "renumber",
    "sort_by",
    "take_last",
]

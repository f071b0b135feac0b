"""Rows that a pass can go over. Dense rows hold the arrays, and the other kinds wrap them or one another."""

from anyols._rows.base import Rows, Source
from anyols._rows.batches import at_positions, in_parts, refit, spans_of
from anyols._rows.demeaned import DemeanedRows
from anyols._rows.dense import DenseRows
from anyols._rows.groups import by_group, partition, slot_of_each_row
from anyols._rows.indexed import IndexedRows
from anyols._rows.ordering import renumber, sort_by
from anyols._rows.outcomes import by_outcome, outcomes_as_batch, outcomes_differ
from anyols._rows.sharded import refuse_shards, spread

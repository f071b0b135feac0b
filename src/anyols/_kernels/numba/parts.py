"""Cut the rows of a batch into tasks for threads. Where rows are cut depends on shapes alone."""

import math
from typing import NamedTuple

from anyols._array import spans
from anyols._kernels import CentredGram
from anyols._kernels.numba.instructions import LANES
from anyols._kernels.numba.tiles import TILE_ROWS

_LEAST_BYTES = 2**22  # less is not worth waking a thread for
_MOST_BYTES = 2**26  # more would delay Ctrl-C
_TASKS = 16  # to keep many cores busy, since each costs Python a tenth of a millisecond


class Part(NamedTuple):
    """The first of some problems and their number, and the same of their rows."""

    problems: tuple[int, int]
    rows: tuple[int, int]


def rows_of_task(rows: int, row_bytes: int) -> int:
    """Whole tiles, for one task or an even number of equal ones."""
    total = rows * row_bytes
    pairs = math.ceil(total / 2 / min(_MOST_BYTES, max(2 * _LEAST_BYTES, total / _TASKS)))
    return TILE_ROWS * math.ceil(rows / (2 * pairs if total > _LEAST_BYTES else 1) / TILE_ROWS)


def cut(
    problems: int, length: int, row_bytes: int, threaded: bool, least_rows: int, most_rows: int
) -> list[list[Part]]:
    """For each of some groups of the problems, spans of their rows."""
    whole = problems * (length + 4 * LANES)  # a problem costs as much as a few vectors of rows
    share = rows_of_task(whole, row_bytes)
    rows = max(CentredGram.most_rows, least_rows, min(share, most_rows))  # its problems must stay whole
    # How the problems are grouped changes no sum, so a lone thread takes as many as it may.
    together = math.ceil(problems * (share if threaded else _MOST_BYTES / row_bytes) / whole)
    return [[Part(some, span) for span in spans(length, rows)] for some in spans(problems, together)]

"""Work on a batch of small matrices, with a problem in each lane. Each entry is a vector over the batch.

A last vector that would be short starts earlier instead, so there must be at least `LANES` problems.
"""

from typing import Any

from numba.core import types

from anyols._kernels.numba.compiler import helper, kernel, shared
from anyols._kernels.numba.instructions import INT64, LANES, Int, Tile, instruction, least
from anyols._kernels.numba.lanes import fma, sqrt, where
from anyols._kernels.numba.memory import address_of, corner, integers, prefetch, tile_at

_XX, _YX, _YY, _X_SHIFT, _Y_SHIFT = range(5)


@shared(types.void, Tile, Tile, Int)
def _factor(gram: Any, U: Any, q: int) -> None:
    """U[i·q + j] becomes R⁻¹, a column at a time, and U[q²] the `Linalg.condition`."""
    work = corner(U, q * q + 1, 0)
    for j in range(q):
        pivot = gram[j * q + j, 0]
        for i in range(j):
            entry = 0.0  # of R
            for m in range(i + 1):
                entry = fma(U[m * q + i, 0], gram[j * q + m, 0], entry)
            work[i, 0], pivot = entry, pivot - entry * entry
        U[j * q + j, 0] = scale = 1.0 / sqrt(pivot)
        for i in range(j):
            entry = 0.0
            for m in range(i, j):
                entry = fma(U[i * q + m, 0], work[m, 0], entry)
            U[i * q + j, 0], U[j * q + i, 0] = entry * (0.0 - scale), 0.0

    lengths, squares = work, corner(work, q, 0)
    for i in range(q):
        lengths[i, 0], squares[i, 0] = sqrt(gram[i * q + i, 0]), 0.0
        for j in range(i + 1):
            entry = 0.0  # of the inverse, were the columns of length one
            for m in range(i, q):
                entry = fma(U[i * q + m, 0], U[j * q + m, 0], entry)
            entry = entry * lengths[i, 0] * lengths[j, 0]
            squares[j, 0], squares[i, 0] = fma(entry, entry, squares[j, 0]), fma(entry, entry, squares[i, 0])
    largest = squares[0, 0]
    for i in range(q):
        largest = where((squares[i, 0] <= largest) | (largest != largest), largest, squares[i, 0])
    U[q * q, 0] = sqrt(largest)


@instruction(Tile, Int, Int, Int)
def _input(builder: Any, table: Any, number: Any, start: Any) -> Any:
    """From a table of each input's address and the step between its entries, from a problem on."""
    pairs = builder.inttoptr(table, Tile.llvm_type.as_pointer())
    return corner(builder, builder.load(builder.gep(pairs, [number])), INT64(0), start)


@helper
def _fetch_ahead(entries: Any, count: int) -> None:
    """The processor cannot follow so many streams by itself."""
    for i in range(count):
        prefetch(address_of(entries[i]) + 256)


@kernel(*[Int] * 8)
def solve(first: int, end: int, count: int, scratch: int, results: int, q: int, k: int, inputs: int) -> None:
    """`Linalg.solve`, or `Linalg.factor` if there are no outcomes. A shift at address zero is none.

    The results are R⁻¹, the condition, the unit errors, and each outcome's β, coef, rss and `cancelled`.
    """
    U = tile_at(scratch, LANES)
    qty, shifted = corner(U, q * q + 1, 0), integers(inputs)[2 * _X_SHIFT] != 0
    for start in range(first, end, LANES):
        at = least(start, end - LANES)
        xx, yx, yy = _input(inputs, _XX, at), _input(inputs, _YX, at), _input(inputs, _YY, at)
        x_shift, y_shift = _input(inputs, _X_SHIFT, at), _input(inputs, _Y_SHIFT, at)
        out = tile_at(results + 8 * at, count)
        _fetch_ahead(xx, q * q)
        _fetch_ahead(yx, k * q)
        _fetch_ahead(out, q * q + 1 + (q + k * (2 * q + 2)) * (k > 0))
        _factor(xx, U, q)
        for i in range(q * q + 1):
            out[i, 0] = U[i, 0]
        for i in range(q if k else 0):
            squares = 0.0
            for j in range(i, q):
                moved = 0.0
                for m in range(1, j + 1 if i == 0 and shifted else 0):
                    moved = fma(x_shift[m - 1, 0], U[m * q + j, 0], moved)
                squares = fma(U[i * q + j, 0] - moved, U[i * q + j, 0] - moved, squares)
            out[q * q + 1 + i, 0] = sqrt(squares)
        for outcome in range(k):
            own = corner(out, q * q + 1 + q + outcome * (2 * q + 2), 0)
            explained = terms = moved = 0.0
            for j in range(q):
                entry = 0.0
                for m in range(j + 1):
                    entry = fma(yx[outcome * q + m, 0], U[m * q + j, 0], entry)
                qty[j, 0], explained = entry, fma(entry, entry, explained)
            for i in range(q):
                beta = 0.0
                for j in range(i, q):
                    beta = fma(U[i * q + j, 0], qty[j, 0], beta)
                own[i, 0] = own[q + i, 0] = beta
                terms = fma(beta * xx[i * q + i, 0], beta, terms)
                if i and shifted:
                    moved = fma(beta, x_shift[i - 1, 0], moved)
            if shifted:
                own[q, 0] = (y_shift[outcome, 0] - moved) + own[0, 0]
            own[2 * q, 0], own[2 * q + 1, 0] = yy[outcome, 0] - explained, yy[outcome, 0] + terms


@kernel(*[Int] * 8)
def product(
    first: int, end: int, count: int, results: int, height: int, depth: int, width: int, inputs: int
) -> None:
    """`a @ b`, four vectors of problems at a time. Each input has an address, and steps down and across."""
    layout = integers(inputs)
    for start in range(first, end, 4 * LANES):
        last, out = end - LANES, tile_at(results, count)
        r, s = least(start, last), least(start + LANES, last)
        t, u = least(start + 2 * LANES, last), least(start + 3 * LANES, last)
        for i in range(height):
            row = tile_at(layout[0] + 8 * i * layout[1], layout[2])
            for j in range(width):
                column = tile_at(layout[3] + 8 * j * layout[5], layout[4])
                a = b = c = d = 0.0
                for m in range(depth):
                    a, b = fma(row[m, r], column[m, r], a), fma(row[m, s], column[m, s], b)
                    c, d = fma(row[m, t], column[m, t], c), fma(row[m, u], column[m, u], d)
                entry = i * width + j
                out[entry, r], out[entry, s], out[entry, t], out[entry, u] = a, b, c, d

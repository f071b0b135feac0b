"""The source of each kernel, specialised to a shape. CuPy compiles each once and keeps it on disk."""

import functools
import importlib.resources
import math
from typing import NamedTuple

import numpy as np

from anyols._array import Array

MOST_COLUMNS = 144
"""The widest [1, X, y] whose cross-products fit in one block's registers."""

NARROW_COLUMNS = 48
"""And in one warp's."""

MOST_PARTNERS = 64
"""The most columns that each of many others is multiplied by."""

_MOST_OUTCOMES = 4
_LOADS = 24
_TILE_DOUBLES = 5640  # with the shifts, weights and labels, within the 48 KB that every card gives a block
_C_TYPES = {
    "float64": "double",
    "float32": "float",
    "int64": "long long",
    "int32": "int",
    "int16": "short",
    "int8": "signed char",
    "uint8": "unsigned char",
    "bool": "bool",
}
TYPE_NAMES = {np.dtype(name): name for name in _C_TYPES}


class Sums(NamedTuple):
    """What a pass adds up; see sums.cu."""

    weighted: int = 0  # rows are multiplied by the roots of their weights (1), or by their weights (2)
    mapped: bool = False
    scored: bool = False
    labelled: bool = False


class Program(NamedTuple):
    source: str
    name: str
    threads: int
    rows: int = 0
    """How many a block takes at a time."""
    resident: int = 1
    """How many blocks fit on a processor."""
    pieces: int = 1
    """How many blocks share the result for the same rows."""


def takes(X: Array, y: Array, gram_only: bool) -> bool:
    """Whether there are kernels for every pass over these arrays, or at least for the first."""
    p, k = X.shape[-1], y.shape[-1]
    known = X.dtype in TYPE_NAMES and y.dtype in TYPE_NAMES
    return known and p >= 1 and 1 <= k <= _MOST_OUTCOMES and (gram_only or 1 + p + k <= MOST_COLUMNS)


def _source(*names: str, **definitions: object) -> str:
    files = (
        importlib.resources.files(__package__).joinpath(f"{name}.cu").read_text("utf-8") for name in names
    )
    return "".join([*(f"#define {key} {value}\n" for key, value in definitions.items()), *files])


@functools.cache
def sums(x_type: str, y_type: str, p: int, k: int, layout: str, what: Sums, short: bool = False) -> Program:
    """For X stored "packed", by "rows" or by "columns". A `short` problem is the work of one warp."""
    shared = {"XType": _C_TYPES[x_type], "YType": _C_TYPES[y_type], "P": p, "K": k}
    shared |= {"BY_ROW": int(layout != "columns"), "PACKED": int(layout == "packed")}
    shared |= {name.upper(): int(value) for name, value in what._asdict().items()}
    eights = math.ceil((1 + p + k) / 8)
    if 1 + p + k > MOST_COLUMNS:
        panels, source = math.ceil((1 + p + k) / 128), _source("sums", "wide", PANEL=128, ROWS=16, **shared)
        return Program(source, "wide", threads=256, rows=16, pieces=panels * (panels + 1) // 2)
    # Measured on an H200: a tile gathers very short rows better than single lanes do.
    gathered = p <= 3 and not (short or what.mapped)
    if 1 + p + k <= NARROW_COLUMNS and not gathered:
        group, warps = 8 if what.mapped else 4, 1 if short else 4
        groups = min(8 if short else 16, max(1, _LOADS * 16 // (group**2 * (eights + bool(what.weighted)))))
        resident = 16 if eights <= 3 - what.mapped else 12 if eights <= 5 else 8
        source = _source("sums", "narrow", WARPS=warps, GROUPS=groups, RESIDENT=resident, **shared)
        return Program(source, "narrow", 32 * warps, warps * groups * group, resident // warps)
    rows = next(
        r for r in (256, 128, 64, 32) if max(r * (8 * eights + 4), (r + 4) * 8 * eights) <= _TILE_DOUBLES
    )
    roles = next((roles for roles in (1, 2, 4) if sum(range(eights, 0, -2)) <= 6 * roles), 8)
    return Program(_source("sums", "tiled", ROWS=rows, ROLES=roles, **shared), "tiled", 256, rows, 2)


@functools.cache
def gradient(x_type: str, y_type: str, p: int, weighted: bool) -> Program:
    lanes, ahead = next((lanes for lanes in (1, 2, 4, 8, 16) if 4 * lanes >= p), 32), 3
    types = {"XType": _C_TYPES[x_type], "YType": _C_TYPES[y_type]}
    source = _source("gradient", P=p, LANES=lanes, AHEAD=ahead, WEIGHTED=int(weighted), **types)
    return Program(source, "gradient", threads=128, rows=ahead * 128 // lanes, resident=3)


@functools.cache
def columns(g_type: str, q: int, weighted: bool) -> Program:
    source = _source("columns", GType=_C_TYPES[g_type], Q=q, WEIGHTED=int(weighted))
    return Program(source, "columns", threads=128, rows=32, resident=4)


@functools.cache
def factor(q: int) -> Program:
    down, across = (4, 8) if q <= 16 else (8, 16) if q <= 32 else (16, 32)
    return Program(_source("factor", Q=q, DOWN=down, ACROSS=across), "factor", down * across)


@functools.cache
def invert(q: int) -> Program:
    return Program(_source("invert", Q=q), "invert", 128)

"""Kernels for the CPU, in Numba. Importing any module here imports Numba.

A kernel copies 128 rows at a time into a *tile* that stays in cache, column by column. All later work has
rows in the lanes of a vector, so one compiled kernel serves every width, layout and type of input. For a tile
Z, `Z[c, r]` is the vector of column c from row r on, and `Z[c][r]` is one float.

The input is described as *panels* of adjacent columns. Python cuts the problems and rows into *parts*, and a
thread runs the kernel on one, as a *task*. Each kernel equals its *twin*, the pass's own `on_block`.

Start with `scores.py`, a short kernel and its launcher. docs/architecture.md lists the layers beneath it.
"""

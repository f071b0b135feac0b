"""Kernels for the CPU, in Numba. Importing any module here imports Numba.

A kernel copies a few hundred rows at a time into a tile that stays in cache, column by column. All later work
has rows in the lanes of a vector, so one compiled kernel serves every width, layout and type of input.
"""

"""Formulas. formulaic parses them, evaluates their factors and settles their contrasts; rows are built here.

Importing any module of this package needs the `formula` extra.
"""

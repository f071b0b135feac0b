"""`Fit`: its fields, and how its methods read the rows that they are given."""

from anyols._fit.fit import Fit

__all__ = ["Fit"]

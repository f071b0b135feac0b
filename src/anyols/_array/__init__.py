"""What the array API standard lacks, written against that standard. A tuned backend overrides some of it."""

from anyols._array.arrays import Array
from anyols._array.backend import Backend, compiled
from anyols._array.trees import map_leaves, pytree, static

__all__ = ["Array", "Backend", "compiled", "map_leaves", "pytree", "static"]

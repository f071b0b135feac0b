"""Passes over the rows. Each has a portable twin here, which a backend may replace by a kernel."""

from anyols._kernels.base import Counted, Pass, SumByLabel
from anyols._kernels.block import Block, Counts

__all__ = ["Block", "Counted", "Counts", "Pass", "SumByLabel"]

"""Fits of rows that come in chunks: from a stream, or from Dask."""

from anyols._models.chunks.accumulator import Accumulator
from anyols._models.chunks.ols_chunks import ols_chunks
from anyols._models.chunks.reading import Chunk

__all__ = ["Accumulator", "Chunk", "ols_chunks"]

"""Fits of rows that come in chunks: from a stream, or from Dask."""

from anyols._chunks.accumulator import Accumulator
from anyols._chunks.ols_chunks import ols_chunks
from anyols._chunks.reading import Chunk

__all__ = ["Accumulator", "Chunk", "ols_chunks"]

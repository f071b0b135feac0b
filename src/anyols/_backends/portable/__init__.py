"""Every primitive, written against the array API standard. Tuned backends override some."""

from anyols._backends.portable.arrays import HostArray, storable
from anyols._backends.portable.backend import Backend
from anyols._backends.portable.blockwise import BlockStep, blocks

__all__ = ["Backend", "BlockStep", "HostArray", "blocks", "storable"]

"""CuPy: the array's own device, the caller's stream, fused passes and few launches."""

import contextlib
from collections.abc import Callable
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np

from anyols._array import Array, Backend, HostArray, Kernel, storable
from anyols._backends.cupy import graphs
from anyols._backends.cupy.parts import CuPyColumns, CuPyLinalg, CuPySegments, LargeBlocks, ReplayedFlow
from anyols._backends.cupy.staged import Namespace, Staged, plain, staged
from anyols._backends.cupy.support import current_device, falls_back, kernels_run
from anyols._backends.cupy.upload import start_upload
from anyols._kernels import Block, Pass
from anyols._kernels.cuda.passes import Plan, find_kernel, twin_by_blocks


class CuPyBackend(Backend):
    flow_type = ReplayedFlow
    blocks_type = LargeBlocks
    columns_type = CuPyColumns
    segments_type = CuPySegments
    linalg_type = CuPyLinalg

    def __init__(self, xp: Any, own: Callable[[Array], Array], staged: Backend | None = None) -> None:
        """`own` gives an array the type that `xp` returns. `staged` serves inside a `compiled` function."""
        super().__init__(xp)
        self.own, self.staged = own, staged or self

    def kernel(self, kind: type, X: Array, y: Array, dtype: Any) -> Kernel | None:
        return find_kernel(self, self._launch, kind, X, y) if kernels_run(dtype) else None

    @falls_back
    def _launch(self, plan: Plan, job: Pass, block: Block) -> Any:
        if not kernels_run():  # a kernel has failed since the blocks were sized
            return twin_by_blocks(self, job, block)
        planned = plan(self, job, block)
        sums = self.own(planned.function(current_device(), *planned.arguments))
        return planned.finish(self.cast(sums, block.dtype))

    def scope(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        # CuPy works on the current device. A Device object cannot be entered twice, so make a new one.
        return cupy.cuda.Device(like.device.id)

    def device(self, array: Array) -> Any:
        return f"cuda:{array.device.id}"

    def placement(self, like: Array) -> dict[str, Any]:
        return {}  # the scope has made it current

    def widest(self, kind: str, like: Array) -> Any:
        return np.dtype(f"{kind}64")

    def to_host(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)

    def upload(self, host: HostArray, dtype: np.dtype, labels: bool = False) -> Callable[[], Array]:
        return start_upload(host, storable(dtype))

    def may_hold(self, condition: Array) -> bool:
        if graphs.recording():
            return True
        return bool((condition if condition.size <= 2**12 else condition.any()).get().any())

    def standard_normal(self, shape: tuple[int, ...], seed: Any, like: Array) -> Array:
        if not isinstance(seed, cupy.random.Generator):
            seed = cupy.random.default_rng(int(np.random.default_rng(seed).integers(2**63)))
        return seed.standard_normal(shape, dtype=like.dtype)


def backend_for(array: Array) -> Backend:
    return _STAGED if isinstance(array, Staged) else CUPY


_STAGED = CuPyBackend(Namespace(array_api_compat.cupy), staged)
CUPY = CuPyBackend(array_api_compat.cupy, plain, _STAGED)

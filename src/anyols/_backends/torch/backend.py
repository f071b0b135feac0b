"""PyTorch: derivatives by autograd, and every product at full precision."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import array_api_compat.torch
import numpy as np
import torch
from torch.autograd import forward_ad

from anyols._array import Array, Backend, Flow, Kernel, Linalg, Segments, flatten, map_leaves, unflatten
from anyols._backends.numpy.lending import Lender, NotLendable
from anyols._backends.torch.precision import full_precision

T = TypeVar("T")

_WORKING_TYPES = {torch.float64: np.dtype("float64"), torch.float32: np.dtype("float32")}


class Autograd(Flow):
    def stop_gradient(self, tree: T) -> T:
        tensors, structure = flatten(tree, torch.Tensor)
        if not any(map(self.ops.tracks, tensors)):
            return tree
        return unflatten(structure, map(torch.Tensor.detach, tensors))

    def differentiable(self, result: T, inputs: Any, formula: Callable[[Any, T], T]) -> T:
        if not any(map(self.ops.tracks, flatten(inputs, torch.Tensor)[0])):
            return result

        def grafted(value: Array, varied: Array) -> Array:
            """`value` plus a zero that has the derivatives of `varied`."""
            if not self.ops.tracks(varied):
                return value
            return value + torch.where(torch.isfinite(varied), varied - varied.detach(), 0.0)

        return map_leaves(grafted, result, formula(inputs, result))


class TorchSegments(Segments):
    def add_at(self, table: Array, ids: Array, values: Array) -> Array:
        return table.index_add_(1, ids, values)

    def max_at(self, table: Array, ids: Array, values: Array) -> Array:
        return table.scatter_reduce(0, ids.long(), values.to(table.dtype), "amax")


class TorchLinalg(Linalg):
    def inverse_cholesky(self, gram: Array) -> Array:
        upper, failed = torch.linalg.cholesky_ex(gram, upper=True)
        return torch.where(failed[..., None, None] == 0, self.invert_triangle(upper), math.nan)

    def invert_triangle(self, upper: Array) -> Array:
        return torch.linalg.solve_triangular(upper, self.ops.eye(upper.shape[-1], upper), upper=True)


class TorchBackend(Backend):
    flow_type = Autograd
    segments_type = TorchSegments
    linalg_type = TorchLinalg

    def kernel(self, kind: type, X: Array, y: Array, dtype: Any) -> Kernel | None:
        return _lender().kernel(kind, X, y, dtype)

    def with_kernels(self, function: Callable[[Any], T], tree: Any, rows: Any) -> T:
        return _lender().fit(function, tree, rows)

    def scope(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        return full_precision(like.device.type)

    def widest(self, kind: str, like: Array) -> Any:
        return _widest(kind, like.device)

    def admit(self, array: Array) -> Array:
        if array.layout != torch.strided:
            raise TypeError("Sparse tensors are not supported. Convert them with .to_dense().")
        return array.detach() if array.requires_grad and not torch.is_grad_enabled() else array

    def to_host(self, array: Array) -> np.ndarray:
        return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)

    def tracks(self, array: Array) -> bool:
        if array is None:
            return False
        return array.requires_grad or forward_ad.unpack_dual(array).tangent is not None


def _lender() -> Lender:
    def take_back(array: np.ndarray) -> Array:
        return torch.from_numpy(array if array.flags.writeable else array.copy())

    return Lender(torch.Tensor, _lend, take_back, _WORKING_TYPES, torch.get_num_threads())


def _lend(tensor: Array) -> np.ndarray:
    if not tensor.is_cpu or TORCH.tracks(tensor):
        raise NotLendable
    try:
        return np.from_dlpack(tensor.resolve_neg())  # .numpy() would stop the user from resizing it
    except (
        BufferError,
        RuntimeError,
        TypeError,
    ) as error:  # it is inside a torch.func transform, or is bfloat16
        raise NotLendable from error


@functools.cache
def _widest(kind: str, device: Any) -> Any:
    return Backend.widest(TORCH, kind, torch.empty(0, device=device))


TORCH = TorchBackend(array_api_compat.torch)

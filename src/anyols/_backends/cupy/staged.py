"""The arrays inside a `compiled` function. CuPy's own `@` is slow on them, and cannot be recorded."""

import types
from typing import Any

import cupy

from anyols._backends.cupy import products
from anyols._backends.cupy.support import falls_back, kernels_run


class Staged(cupy.ndarray):  # type: ignore[misc]
    def __matmul__(self, other: Any) -> Any:
        return _matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _matmul(other, self)


@falls_back
def _matmul(a: Any, b: Any) -> Any:
    return staged(products.matmul(a, b) if kernels_run(a.dtype) else cupy.matmul(a, b))


def staged(value: Any) -> Any:
    return value.view(type=Staged) if type(value) is cupy.ndarray else value


def plain(array: Any) -> Any:
    return array.view(type=cupy.ndarray) if type(array) is Staged else array


class Namespace:
    """A namespace whose functions return `Staged` arrays. Operators and indexing do so by themselves."""

    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._module, name)

        def call(*arguments: Any, **options: Any) -> Any:
            return staged(member(*arguments, **options))

        if isinstance(member, types.ModuleType):
            found: Any = Namespace(member)
        else:
            found = call if callable(member) and not isinstance(member, type) else member
        setattr(self, name, found)
        return found

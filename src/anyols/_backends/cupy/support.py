"""Whether our own kernels run on the current card, and the way back to library calls when one fails."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import cupy

from anyols._backends.cupy import MAJOR_VERSION
from anyols._kernels.cuda import cards, launch

P = ParamSpec("P")
R = TypeVar("R")

# The driver's codes for a bad image, none for this card, bad or too new PTX, and too many registers.
_CANNOT_START = {200, 209, 218, 222, 701}

_failed_cards: set[int] = set()


@functools.cache
def capability(index: int) -> int:
    """The compute capability of a card, such as 90 for sm_90. The kernels need CUDA and CuPy 14."""
    if cupy.cuda.runtime.is_hip or MAJOR_VERSION < 14:
        return cards.UNSUPPORTED
    return int(cupy.cuda.Device(index).compute_capability)


def kernels_run(dtype: Any = None) -> bool:
    """Whether kernels are used. Those that sum in float64 ask with the working type."""
    index = cupy.cuda.runtime.getDevice()
    return cards.enabled() and index not in _failed_cards and cards.suits(capability(index), dtype)


def falls_back(function: Callable[P, R]) -> Callable[P, R]:
    """If a kernel does not compile or start, and so has written nothing, call again without kernels."""

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            return function(*arguments, **options)
        except (cupy.cuda.compiler.CompileException, cupy.cuda.driver.CUDADriverError) as error:
            if isinstance(error, cupy.cuda.driver.CUDADriverError) and error.status not in _CANNOT_START:
                raise
            if kernels_run():
                _failed_cards.add(cupy.cuda.runtime.getDevice())
                cards.report_failure(error)
        return function(*arguments, **options)

    return call


def current_device() -> launch.Device:
    return _device(cupy.cuda.runtime.getDevice())


@functools.cache
def _device(index: int) -> launch.Device:
    return launch.Device(cupy, _kernel, cupy.cuda.Device(index).attributes["MultiProcessorCount"])


@functools.cache
def _kernel(source: str, name: str) -> Any:
    return cupy.RawKernel(source, name, options=("-std=c++17",))

"""Kernels inside JAX programs: CuPy launches them on XLA's buffers and XLA's stream."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from anyols._array import Array, Backend, flatten, unflatten
from anyols._kernels import Block, Pass
from anyols._kernels.cuda import cards, launch, sources
from anyols._kernels.cuda.passes import Plan, twin_by_blocks

PLATFORM = "cuda"


class _Stream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def available(dtype: Any) -> bool:
    """Whether the kernels serve JAX's GPUs, for work in `dtype`."""
    return cards.enabled() and cards.suits(_capability(), dtype)


@functools.cache
def _capability() -> int:
    """That of the first card. A running program cannot turn back, so a kernel is compiled now, as a trial."""
    if importlib.util.find_spec("cupy") is None:
        return cards.UNSUPPORTED
    try:
        import cupy

        from anyols._backends.cupy import support

        with cupy.cuda.Device(jax.local_devices(backend="gpu")[0].local_hardware_id) as card:
            if cards.suits(support.capability(card.id)):
                trial = sources.sums("float64", "float64", 12, 1, "packed", sources.Sums(1, True, True))
                support.current_device().kernel(trial.source, trial.name).compile()
            return support.capability(card.id)
    except Exception as error:  # CuPy may be too old, lack its libraries, or be built for another CUDA
        cards.report_failure(error)
        return cards.UNSUPPORTED


def _refuse_export(context: Any, value: Any) -> list[Any]:
    if context.module_context.lowering_parameters.for_export:
        raise NotImplementedError(
            "jax.export cannot save the CUDA kernels of anyols, which call back into Python. Set the "
            "environment variable ANYOLS_CUDA_KERNELS=0 before the first fit, to export library calls."
        )
    return [value]


# The identity. Only when it is lowered does JAX tell whether a program is being exported.
_not_exported = Primitive("anyols_not_exported")
_not_exported.def_impl(lambda value: value)
_not_exported.def_abstract_eval(lambda value: value)
batching.defvectorized(_not_exported)
mlir.register_lowering(_not_exported, _refuse_export)


@contextlib.contextmanager
def _enter_cupy(context: Any, buffer: Any) -> Iterator[launch.Device]:
    import cupy

    from anyols._backends.cupy.support import current_device

    with (
        cupy.cuda.Device(buffer.__dlpack_device__()[1]),
        cupy.cuda.Stream.from_external(_Stream(context.stream)),
    ):
        yield current_device()


def call(ops: Backend, plan: Plan, job: Pass, block: Block, enter: Callable[..., Any] = _enter_cupy) -> Any:
    """The kernel on CUDA, and the twin on any other platform. The twin also gives the derivatives."""
    arrays, structure = flatten((job, block), jax.Array)

    def portable(*arrays: Array) -> Any:
        job, block = unflatten(structure, iter(arrays))
        return job.on_block(ops, block)

    def off_cuda(*arrays: Array) -> Any:
        return twin_by_blocks(ops, *unflatten(structure, iter(arrays)))

    def fused(*arrays: Array) -> Any:
        planned = plan(ops, *unflatten(structure, iter(arrays)))
        (X, *others), layout = flatten(planned.arguments, jax.Array)

        def fill(context: Any, out: Any, *buffers: Any) -> None:
            with enter(context, out) as device:
                given = unflatten(layout, map(device.xp.asarray, buffers))
                device.xp.asarray(out)[...] = planned.function(device, *given)

        result = jax.ShapeDtypeStruct(planned.shape, jax.dtypes.canonicalize_dtype(float))
        sums = buffer_callback(fill, result, vmap_method="expand_dims")(_not_exported.bind(X), *others)
        return planned.finish(ops.cast(sums, block.dtype))

    @jax.custom_jvp  # type: ignore[untyped-decorator]
    def either(*arrays: Array) -> Any:
        return jax.lax.platform_dependent(*arrays, default=off_cuda, **{PLATFORM: fused})

    @either.defjvp  # type: ignore[untyped-decorator]
    def _(primals: Any, tangents: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return jax.jvp(portable, primals, tangents)

    return either(*arrays)

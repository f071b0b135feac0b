"""The functions of arrays in `cupy`, each with only the keywords that CuPy takes.

Names that CuPy 13 lacks, such as `concat`, `astype` and `vecdot`, are left to array-api-compat.
"""

import functools

import numpy as np

from cupy_double import indexing, streams
from cupy_double.arrays import ndarray
from cupy_double.operations import apply, compute, compute_and_wait, require_arrays, update, upload

FROM_NUMPY = """
    bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128
    generic number integer signedinteger unsignedinteger inexact floating complexfloating dtype
    e inf nan newaxis pi finfo iinfo issubdtype promote_types broadcast_shapes
"""
UFUNCS = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor
    cbrt ceil conj conjugate copysign cos cosh divide equal exp exp2 expm1 floor floor_divide fmax fmin frexp
    greater greater_equal hypot invert isfinite isinf isnan ldexp left_shift less less_equal log log10 log1p
    log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum mod multiply negative
    nextafter not_equal positive power reciprocal remainder right_shift rint sign signbit sin sinh sqrt square
    subtract tan tanh true_divide trunc
"""

# From names to their keywords.
VIEWS = {
    "broadcast_to": "shape",
    "diagonal": "offset axis1 axis2",
    "expand_dims flip squeeze": "axis",
    "moveaxis": "source destination",
    "swapaxes": "axis1 axis2",
    "transpose": "axes",
}
COMPUTED = {
    "all any argmax argmin max min nanmax nanmin": "axis keepdims",
    "mean nansum prod sum": "axis dtype keepdims",
    "std var": "axis dtype ddof keepdims",
    "cumprod cumsum": "axis dtype",
    "count_nonzero take_along_axis": "axis",
    "allclose isclose": "rtol atol equal_nan",
    "array_equal clip outer tile": "",
    "diag tril triu": "k",
    "diff": "n axis prepend append",
    "isin": "assume_unique invert",
    "nan_to_num": "nan posinf neginf",
    "roll": "shift axis",
    "round": "decimals",
    "searchsorted": "side sorter",
    "trace": "offset axis1 axis2 dtype",
}
JOINS = {"concatenate stack": "axis dtype", "column_stack hstack vstack": ""}
WAITING = {
    "argwhere flatnonzero nonzero": "",
    "argsort sort": "axis kind",
    "bincount": "weights minlength",
    "unique": "return_index return_inverse return_counts axis equal_nan",
}
BLAS = {"dot matmul": "", "tensordot": "axes"}


class ufunc:
    def __init__(self, function):
        self._function, self.__name__ = function, function.__name__

    def __call__(self, *arguments, out=None, dtype=None, casting="same_kind"):
        inputs, outputs = arguments[: self._function.nin], arguments[self._function.nin :]
        return apply(
            self._function, *inputs, out=outputs[0] if outputs else out, dtype=dtype, casting=casting
        )

    def at(self, a, indices, b=None):
        indexing.scatter(self._function, a, indices, b)


def _viewing(function, a, *arguments, **options):
    require_arrays(a)
    values = function(a._values, *arguments, **options)
    return (
        a._view(values) if isinstance(values, np.ndarray) else a[...]
    )  # NumPy flips a 0-d array to a scalar


def _computing(function, a, *arguments, **options):
    require_arrays(a)
    return compute(function, a, *arguments, **options)


def _joining(function, tup, *arguments, **options):
    tup = tuple(tup)
    require_arrays(*tup)
    return compute(function, tup, *arguments, **options)


def _waiting(function, a, *arguments, **options):
    require_arrays(a)
    return compute_and_wait(function, a, *arguments, **options)


def _multiplying(function, a, b, *arguments, **options):
    require_arrays(a, b)
    streams.refuse_library("cuBLAS")
    return compute(function, a, b, *arguments, **options)


def _define(name, keywords, run):
    def function(*arguments, out=None, **options):
        for keyword in options.keys() - keywords.split():
            raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}")
        result = run(getattr(np, name), *arguments, **options)
        return result if out is None else update(np.copyto, out, result)

    function.__name__ = name
    return function


def where(condition, x=None, y=None):
    if x is None and y is None:
        return condition.nonzero()
    require_arrays(condition)
    require_arrays(x, y, scalars=True)
    return compute(np.where, condition, x, y)


def take(a, indices, axis=None):
    """There is no `mode`: positions always wrap around."""
    require_arrays(a)
    indices = upload(indices) if isinstance(indices, np.ndarray | list) else indices
    return compute(functools.partial(np.take, mode="wrap"), a, indices, axis, _gathers=True)


def repeat(a, repeats, axis=None):
    if isinstance(repeats, ndarray):
        raise ValueError("cupy.ndarray cannot be specified as `repeats` argument.")
    return _computing(np.repeat, a, repeats, axis)


def einsum(subscripts, *operands, optimize=False):
    streams.refuse_library("cuBLAS")
    return compute(np.einsum, subscripts, *operands)


def broadcast_arrays(*arrays):
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return [_viewing(np.broadcast_to, a, shape) for a in arrays]


def meshgrid(*xi, indexing="xy"):
    return list(compute(np.meshgrid, *xi, indexing=indexing))


def _types(values):
    return [value.dtype if isinstance(value, ndarray) else value for value in values]


def namespace():
    found = {name: getattr(np, name) for name in FROM_NUMPY.split()}
    found |= {name: ufunc(getattr(np, name)) for name in UFUNCS.split()}
    kinds = (
        (VIEWS, _viewing),
        (COMPUTED, _computing),
        (JOINS, _joining),
        (WAITING, _waiting),
        (BLAS, _multiplying),
    )
    for table, run in kinds:
        for names, keywords in table.items():
            found |= {name: _define(name, keywords, run) for name in names.split()}
    found |= {
        each.__name__: each for each in (where, take, repeat, einsum, broadcast_arrays, meshgrid, ufunc)
    }
    return found | {
        "can_cast": lambda from_, to, casting="safe": np.can_cast(*_types([from_]), to, casting),
        "result_type": lambda *values: np.result_type(*_types(values)),
        "reshape": lambda a, newshape, order="C": a.reshape(newshape, order=order),
        "ravel": lambda a, order="C": a.ravel(order),
        "real": lambda val: val.real,
        "imag": lambda val: val.imag,
        "shape": lambda a: a.shape,
        "ndim": lambda a: a.ndim,
    }

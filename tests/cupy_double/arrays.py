"""`cupy.ndarray`. It holds a NumPy array but is not one, so nothing crosses to the host unasked."""

import math
import sys
import types

import numpy as np

from cupy_double import indexing, memory, operations, streams

_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}


def adopt(values):
    """A device array that owns a new NumPy array."""
    if values.dtype.char not in "?bhilqBHILQefdFD":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    array = object.__new__(ndarray)
    array._values, array._memory = values, memory.Memory(values)
    return array


def _operators(ufunc):
    """The plain, reflected and in-place forms."""
    return (
        lambda self, other: operations.apply(ufunc, self, other),
        lambda self, other: operations.apply(ufunc, other, self),
        lambda self, other: operations.apply(ufunc, self, other, out=self),
    )


def _unary(ufunc):
    return lambda self: operations.apply(ufunc, self)


def _attribute(name):
    return property(lambda self: getattr(self._values, name))


def _method(name):
    """A method that is the function of the same name."""
    return lambda self, *arguments, **options: getattr(sys.modules["cupy"], name)(self, *arguments, **options)


class ndarray:
    __array_priority__ = 100
    __hash__ = None
    device = memory.Device()

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape, dtype = tuple(shape) if np.iterable(shape) else (shape,), np.dtype(dtype)
        memptr = memptr or memory.alloc(math.prod(shape) * dtype.itemsize)
        self._memory = memptr.mem
        offset = memptr.ptr - memptr.mem.ptr
        self._values = np.ndarray(shape, dtype, memptr.mem.bytes(), offset, strides, order)

    def _view(self, values, kind=None):
        array = object.__new__(kind or type(self))
        array._values, array._memory = values, self._memory
        return array

    shape, strides, dtype = map(_attribute, ["shape", "strides", "dtype"])
    ndim, size, itemsize, nbytes = map(_attribute, ["ndim", "size", "itemsize", "nbytes"])

    @property
    def data(self):
        return memory.MemoryPointer(self._memory, self._values.ctypes.data - self._memory.ptr)

    @property
    def flags(self):
        flags = self._values.flags  # there is no `writeable`
        return types.SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    # Views

    T = property(lambda self: self._view(self._values.T))
    mT = property(lambda self: self._view(self._values.mT))
    real = property(lambda self: self._view(self._values.real))

    @property
    def imag(self):
        return self._view(self._values.imag) if self.dtype.kind == "c" else _method("zeros_like")(self)

    def view(self, dtype=None, type=None):
        return self._view(self._values.view(self.dtype if dtype is None else dtype), type)

    def transpose(self, *axes):
        return self._view(self._values.transpose(*axes))

    def reshape(self, *shape, order="C"):
        shape = shape[0] if len(shape) == 1 else shape
        values = self._values.reshape(shape, order=order)
        if self.size == 0 or np.may_share_memory(values, self._values):
            return self._view(values)
        return self.copy(order).reshape(shape, order=order)

    def ravel(self, order="C"):
        return self.astype(self.dtype, order, copy=False).reshape(-1, order=order)

    def __getitem__(self, key):
        return indexing.get(self, key)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    # Work on the device

    def __setitem__(self, key, value):
        indexing.assign(self, key, value)

    def fill(self, value):
        self[...] = value

    def astype(self, dtype, order="K", copy=True):
        in_order = order in "KA" or self._values.flags[order]
        if not copy and self.dtype == dtype and in_order:
            return self
        return operations.compute(np.ndarray.astype, self, dtype, _order=order)

    def copy(self, order="C"):
        return self.astype(self.dtype, order)

    def flatten(self):
        return self.copy().reshape(-1)

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __matmul__(self, other):
        return _method("matmul")(self, other)

    def __rmatmul__(self, other):
        return _method("matmul")(other, self)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __lt__, __gt__, _ = _operators(np.less)
    __le__, __ge__, _ = _operators(np.less_equal)
    __eq__, __ne__ = _operators(np.equal)[0], _operators(np.not_equal)[0]
    __neg__, __pos__, __abs__, __invert__ = map(_unary, [np.negative, np.positive, np.absolute, np.invert])

    all, any, max, min, sum, prod = map(_method, ["all", "any", "max", "min", "sum", "prod"])
    mean, std, var, cumsum, cumprod = map(_method, ["mean", "std", "var", "cumsum", "cumprod"])
    argmax, argmin, argsort, nonzero = map(_method, ["argmax", "argmin", "argsort", "nonzero"])
    clip, conj, dot, repeat, round, take = map(_method, ["clip", "conj", "dot", "repeat", "round", "take"])
    diagonal, squeeze, swapaxes, trace = map(_method, ["diagonal", "squeeze", "swapaxes", "trace"])

    # NumPy's functions hand device arrays to CuPy's.

    def __array_ufunc__(self, ufunc, method, *inputs, out=(None,), **options):
        function = getattr(sys.modules["cupy"], ufunc.__name__, None)
        if method != "__call__" or function is None:
            return NotImplemented
        if ufunc in _COMPARISONS:  # a NumPy scalar on the left arrives as an array
            inputs = [x[()] if isinstance(x, np.ndarray) else x for x in inputs]
        return function(*inputs, out=out[0], **options)

    def __array_function__(self, function, types, arguments, options):
        module = sys.modules.get(function.__module__.replace("numpy", "cupy"))
        own = getattr(module, function.__name__, function)
        return NotImplemented if own is function else own(*arguments, **options)

    # To and from the host

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def get(self, stream=None, order="C"):
        with stream or streams.get_current_stream():
            return operations.download(self, order)

    def set(self, arr, stream=None):
        if (arr.shape, arr.dtype) != (self.shape, self.dtype):
            raise ValueError("The host array must have the same shape and type")
        streams.refuse_transfer("H2D", stream)
        streams.enqueue(lambda: np.copyto(self._values, arr), stream)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __complex__(self):
        return complex(self.get())

    def __repr__(self):
        return repr(self.get())

    def __str__(self):
        return str(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __reduce__(self):
        return operations.upload, (self.get(order="A"),)

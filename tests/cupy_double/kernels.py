"""`RawKernel` and `ElementwiseKernel`, which run their real source."""

import functools
import math
from typing import NamedTuple

import numpy as np

from cupy_double import compiler, streams
from cupy_double.arrays import ndarray
from cupy_double.operations import require_arrays


class RawKernel:
    def __init__(self, code, name, options=()):
        self.code, self.name = code, name

    def compile(self):
        compiler.load(self.code, False)

    def __call__(self, grid, block, args):
        require_arrays(*args, scalars=True)
        (blocks,), (threads,) = grid, block  # the emulator has one dimension
        if not (0 < blocks < 2**31 and 0 < threads <= 1024):
            raise streams.CUDADriverError(streams.INVALID_VALUE)
        args = tuple(args)  # held, so that their memory lasts as long as a graph does
        streams.enqueue(lambda: compiler.run_grid(self.code, self.name, blocks, threads, map(_word, args)))


def _word(argument):
    if isinstance(argument, ndarray):
        return argument.data.ptr
    return int.from_bytes(np.asarray(argument).tobytes().ljust(8, b"\0"), "little", signed=True)


_C_TYPES = {"bool": "bool", "float16": "_Float16", "float32": "float", "float64": "double"}
for _bits, _name in {8: "char", 16: "short", 32: "int", 64: "long long"}.items():
    _C_TYPES |= {f"int{_bits}": f"signed {_name}", f"uint{_bits}": f"unsigned {_name}"}

_OPERAND = """
// An array's address and number of axes, then its shape and strides. Positions count in C order.
template <typename T>
struct Operand {
    const long long* words;
    Operand(const long long*& next) : words(next) { next += 2 + 2 * words[1]; }
    T& operator[](long long i) const {
        const long long axes = words[1], *shape = words + 2, *strides = shape + axes;
        char* address = (char*)words[0];
        for (long long a = axes - 1; a > 0; i /= shape[a--]) address += i % shape[a] * strides[a];
        return *(T*)(axes ? address + i * strides[0] : address);
    }
};
"""


class _Parameter(NamedTuple):
    raw: bool
    type: str
    """A dtype, or a letter that stands for one."""
    name: str


def _parameters(text):
    return [_Parameter(words[0] == "raw", *words[-2:]) for words in map(str.split, text.split(",")) if words]


class ElementwiseKernel:
    def __init__(self, in_params, out_params, operation, name="kernel", *, preamble=""):
        self._inputs, self._outputs = _parameters(in_params), _parameters(out_params)
        self._parameters = self._inputs + self._outputs
        self.operation, self.name, self.preamble = operation, name, preamble
        self._source = functools.cache(self._source)

    def __call__(self, *args, size=None):
        count = len(self._inputs)
        if len(args) not in (count, len(self._parameters)):
            raise TypeError(f"Wrong number of arguments for {self.name!r}.")
        require_arrays(*args[:count], scalars=True)
        require_arrays(*args[count:])
        dtypes, shape = self._dtypes(args), self._shape(args, size)
        if len(args) == count and size is None and any(p.raw for p in self._outputs):
            raise ValueError("Output array size is Undecided")
        outputs = args[count:] or tuple(ndarray(shape, dtype) for dtype in dtypes[count:])
        if any(not p.raw and out.shape != shape for p, out in zip(self._outputs, outputs, strict=True)):
            raise ValueError("Out shape is mismatched")
        operands = [
            (a._values if p.raw else np.broadcast_to(a._values, shape))
            if isinstance(a, ndarray)
            else np.array(a, dtype)
            for p, a, dtype in zip(self._parameters, (*args[:count], *outputs), dtypes, strict=True)
        ]

        def work():
            # Of an input without axes the body sees a copy, from which it cannot walk on.
            given = [a.copy() if a.ndim == 0 else a for a in operands[:count]] + operands[count:]
            words = [word for a in given for word in (a.ctypes.data, a.ndim, *a.shape, *a.strides)]
            compiler.run(self._source(dtypes), [math.prod(shape), *words])

        if math.prod(shape):
            streams.enqueue(work)
        return outputs[0] if len(outputs) == 1 else outputs

    def _dtypes(self, args):
        """Arrays are never converted, and scalars always are."""
        known = {p.type: np.dtype(p.type) for p in self._parameters if len(p.type) > 1}
        for p, a in zip(self._parameters, args, strict=False):
            if isinstance(a, ndarray) and known.setdefault(p.type, a.dtype) != a.dtype:
                raise TypeError(f"Type is mismatched. {p.name} {a.dtype} {known[p.type]}")
        return tuple(known[p.type] for p in self._parameters)

    def _shape(self, args, size):
        pairs = zip(self._parameters, args, strict=False)
        shapes = [a.shape for p, a in pairs if isinstance(a, ndarray) and not p.raw]
        if bool(shapes) == (size is not None):
            raise ValueError("The loop's size comes from the arrays that are not raw, or else from `size`.")
        return np.broadcast_shapes(*shapes) if shapes else (size,)

    def _source(self, dtypes):
        types, operands, entries = {}, [], []
        for p, dtype in zip(self._parameters, dtypes, strict=True):
            kind = "const " * (p in self._inputs) + _C_TYPES[dtype.name]
            if len(p.type) == 1:
                types[p.type] = f"typedef {_C_TYPES[dtype.name]} {p.type};"
            operands.append(f"const Operand<{kind}> {'_' * (not p.raw)}{p.name}(_words);")
            if not p.raw:
                entries.append(f"{kind}& {p.name} = _{p.name}[i];")
        return "\n".join(
            [
                *(_OPERAND, *types.values(), self.preamble),
                'extern "C" void run(const long long* _words) {',
                *("const long long _size = *_words++;", *operands),
                *("for (long long i = 0; i < _size; i++) {", *entries, self.operation, ";}}"),
            ]
        )

"""Run a NumPy function as one operation of the device."""

import numpy as np

from cupy_double import arrays, counts, memory, streams


def unwrap(value, operands):
    """`value` with NumPy views for its device arrays, which are added to `operands`."""
    if isinstance(value, arrays.ndarray):
        operands.append(value._values)
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, list | tuple):
        return tuple(unwrap(part, operands) for part in value)
    return value


def require_arrays(*values, scalars=False):
    """NumPy would make an array of a list."""
    allowed = arrays.ndarray | np.number | np.bool_ | int | float | complex if scalars else arrays.ndarray
    for value in values:
        if not isinstance(value, allowed):
            raise TypeError(f"Unsupported type {type(value)}")


def _bind(function, arguments, options):
    operands = []
    arguments = unwrap(arguments, operands)
    options = {name: unwrap(value, operands) for name, value in options.items()}
    return lambda: function(*arguments, **options), operands


def compute(function, /, *arguments, _order="C", _gathers=False, **options):
    """New arrays. One that `_gathers` reads no more than it writes."""
    evaluate, operands = _bind(function, arguments, options)
    with np.errstate(all="ignore"):
        found = evaluate()
    several = isinstance(found, tuple)
    results = [arrays.adopt(np.array(part, order=_order)) for part in (found if several else [found])]
    targets = [result._values for result in results]

    def note_reads():
        counts.read(operands, targets[0].nbytes if _gathers else np.inf)

    def replay():
        note_reads()
        for target, part in zip(targets, evaluate() if several else [evaluate()], strict=True):
            target[...] = part

    if streams.capturing():  # the evaluation only gave shapes and types
        for result in results:
            result._memory.bytes()[:] = memory.POISON
    streams.enqueue(replay if streams.capturing() else note_reads)
    return tuple(results) if several else results[0]


def compute_and_wait(function, /, *arguments, **options):
    """For results whose shape depends on the values, and for sorting."""
    streams.get_current_stream().synchronize()
    return compute(function, *arguments, **options)


def update(function, target, /, *arguments, **options):
    """Write to `target`, which is the first argument of `function`."""
    require_arrays(target)
    values = target._values
    evaluate, operands = _bind(
        lambda *rest, **options: function(values, *rest, **options), arguments, options
    )

    def work():
        counts.read(operands)
        evaluate()

    streams.enqueue(work)
    return target


def apply(ufunc, *inputs, out=None, dtype=None, casting="same_kind"):
    """An elementwise function. Only these and views keep a subclass."""
    require_arrays(*inputs, scalars=True)
    options = {"dtype": dtype, "casting": casting}
    if out is not None:
        return update(lambda target, *inputs: ufunc(*inputs, out=target, **options), out, *inputs)
    result = compute(ufunc, *inputs, **options)
    for value in inputs:
        if isinstance(value, arrays.ndarray) and type(value) is not arrays.ndarray:
            return result.view(type=type(value))
    return result


def upload(host, order="K"):
    host = np.array(host, order=order)
    host = host.astype(host.dtype.newbyteorder("="), copy=False)
    if host.ndim:  # a single value travels as the argument of a kernel
        streams.refuse_transfer("H2D")
    return compute(lambda: host, _order="K")


def download(array, order="C"):
    streams.refuse_transfer("D2H")
    counts.read([array._values])
    counts.add(launches=1, waits=1)
    return np.array(array._values, order=order)

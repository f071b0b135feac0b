"""The CuPy backend."""

import cupy

MAJOR_VERSION = int(cupy.__version__.partition(".")[0])

if MAJOR_VERSION < 13:
    raise ImportError(
        f"anyols needs CuPy 13 or later, but {cupy.__version__} is installed. Upgrade it with: "
        'pip install "anyols[cuda12]", or "anyols[cuda13]" for CUDA 13.'
    )

if not hasattr(cupy.ndarray, "mT"):  # the array API's transpose, which came with CuPy 14
    cupy.ndarray.mT = property(lambda array: array.swapaxes(-1, -2))

"""The JAX backend."""

import jax

if tuple(map(int, jax.__version__.split(".")[:2])) < (0, 10):
    raise ImportError(
        f"anyols needs JAX 0.10 or later, but {jax.__version__} is installed. Upgrade it with: "
        'pip install --upgrade jax, or "jax[cuda12]" for a GPU. Or pass NumPy arrays.'
    )

"""The tuned backends, and how an array finds its own. Only this package knows which library is in use."""

from anyols._backends.dispatch import backend_named, backend_of, is_cudf, is_dask, is_device_array

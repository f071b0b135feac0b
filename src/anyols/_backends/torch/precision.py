"""Full precision for float32 products, which PyTorch may be told to run in TF32, float16 or bfloat16."""

import contextlib
import os
import threading
from collections.abc import Iterator

import torch

from anyols._forks import no_fork

# From PyTorch 2.9 these have settings of their own, beside the one for all devices.
_PRODUCTS = [
    backend.matmul
    for backend in (torch.backends.cuda, torch.backends.mkldnn)
    if hasattr(getattr(backend, "matmul", None), "fp32_precision")
]


class _HighestPrecision:
    """The setting is process-wide: the first caller in raises it, and the last one out restores it."""

    def __init__(self) -> None:
        self._callers: list[int] = []
        self._users: tuple[str, list[str]] | None = None

    def __enter__(self) -> None:
        with no_fork:
            if not self._callers:
                self._raise()
            self._callers.append(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        with no_fork:
            self._callers.remove(threading.get_ident())
            self._restore()

    def forget_other_threads(self) -> None:
        """In a forked child, the other callers are gone."""
        self._callers = [caller for caller in self._callers if caller == threading.get_ident()]
        self._restore()

    def _raise(self) -> None:
        own = [products.fp32_precision for products in _PRODUCTS]
        try:
            overall = torch.get_float32_matmul_precision()
        except RuntimeError:  # it refuses to answer once the newer settings differ from it
            overall = "highest"
        if overall != "highest" or not set(own) <= {"none", "ieee"}:
            self._users = overall, own
            torch.set_float32_matmul_precision("highest")

    def _restore(self) -> None:
        if self._callers or self._users is None:
            return
        (overall, own), self._users = self._users, None
        torch.set_float32_matmul_precision(overall)
        for products, precision in zip(_PRODUCTS, own, strict=True):
            products.fp32_precision = "none"  # which inherits, as the user's may have
            if products.fp32_precision != precision:
                products.fp32_precision = precision


_highest = _HighestPrecision()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_highest.forget_other_threads)


@contextlib.contextmanager
def full_precision(device_type: str) -> Iterator[None]:
    with _highest, torch.autocast(device_type, enabled=False):
        yield

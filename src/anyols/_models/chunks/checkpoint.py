"""The file of an `Accumulator`: an .npz of a JSON header and float64 arrays. docs/scale.md defines it."""

import json
import os
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyols._array import Shift
from anyols._backends import backend_of
from anyols._inputs import Layout, Options
from anyols._kernels import Counts
from anyols._linalg import Factor
from anyols._models.chunks.drafts import replace_whole
from anyols._models.chunks.statistics import SufficientStatistics

FORMAT = "anyols.Accumulator"
VERSION = 1

_ARRAYS = ("x_shift", "y_shift", "factor", "outcomes", "residual_norm", "nobs", "log_weight")


def write(
    target: pathlib.Path, options: Options, statistics: Sequence[tuple[int, SufficientStatistics]]
) -> None:
    parts, arrays = [], {}
    for i, (chunks, (layout, factor, rows)) in enumerate(statistics):
        parts.append({"chunks": chunks, "rows": rows, "empty": factor is None, **layout._asdict()})
        if factor is not None:
            to_host = backend_of(factor.r).to_host
            shift, (nobs, log_weight) = factor.shift, factor.counts
            values = shift.x, shift.y, factor.r, factor.qty, factor.residual_norm, nobs, log_weight
            for name, array in zip(_ARRAYS, values, strict=True):
                arrays[f"{name}_{i}"] = np.asarray(to_host(array), np.int64 if name == "nobs" else np.float64)
    header = json.dumps({"options": options._asdict(), "parts": parts}, default=_plain_label)
    arrays |= {"format": np.array(FORMAT), "version": np.array(VERSION), "header": np.array(header)}
    arrays["chunks"] = np.array(sum(chunks for chunks, _ in statistics))
    replace_whole(target, lambda file: np.savez(file, **arrays))  # type: ignore[arg-type]


def _plain_label(label: Any) -> Any:
    if isinstance(label, np.generic) and isinstance(label.item(), int | float | str):
        return label.item()
    raise TypeError(f"The column label {label!r} cannot be saved. Use text or numbers as column labels.")


def read(path: str | os.PathLike[str]) -> tuple[Options, tuple[tuple[int, SufficientStatistics], ...]]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                if str(stored["format"]) != FORMAT:
                    raise ValueError("it names another format")
                version = int(stored["version"])
                if version == VERSION:
                    return _contents(stored)
        except Exception as error:  # zipfile, NumPy and json each have several kinds
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a checkpoint of an Accumulator ({error}). "
                "Use another copy, or start again."
            ) from error
    raise ValueError(
        f"{os.fspath(path)} has format version {version}, but this anyols reads version {VERSION}. "
        "Upgrade anyols."
    )


def _contents(stored: Any) -> tuple[Options, tuple[tuple[int, SufficientStatistics], ...]]:
    header, statistics = json.loads(str(stored["header"])), []
    options = Options.checked(**header["options"])
    dtype = np.float32 if options.precision == "float32" else np.float64
    for i, part in enumerate(header["parts"]):
        layout, factor = Layout(*(_tuples(part[name]) for name in Layout._fields)), None
        if not part["empty"]:
            arrays = [stored[f"{name}_{i}"].astype(np.int64 if name == "nobs" else dtype) for name in _ARRAYS]
            p, k = layout.p, layout.k
            shapes = [(p,), (k,), (p + 1, p + 1), (p + 1, k), (k,), (), ()]
            if [a.shape for a in arrays] != shapes or not all(np.isfinite(a).all() for a in arrays):
                raise ValueError("its arrays do not match its header")
            x_shift, y_shift, r, qty, residual_norm, nobs, log_weight = arrays
            factor = Factor(Shift(x_shift, y_shift), r, qty, residual_norm, Counts(nobs, log_weight))
        statistics.append((int(part["chunks"]), SufficientStatistics(layout, factor, int(part["rows"]))))
    if sum(chunks for chunks, _ in statistics) != stored["chunks"]:
        raise ValueError("its count of chunks does not match its header")
    return options, tuple(statistics)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value

"""Backends, timing and tables."""

import dataclasses
import importlib.util
import os
import platform
import re
import statistics
import time
import tracemalloc
import warnings
from collections.abc import Callable

import numpy as np

from benchmarks.fixest import PATIENCE

BACKENDS = ("numpy", "cupy", "jax")


@dataclasses.dataclass
class Backend:
    name: str
    xp: object
    hardware: str
    gpu: bool = False
    compile: Callable = lambda function: function
    wait: Callable = lambda result: result
    to_host: Callable = np.asarray

    def normal(self, shape, seed):
        if self.name == "jax":
            import jax

            return jax.random.normal(jax.random.key(seed), shape)
        return self.xp.random.default_rng(seed).standard_normal(shape)


@dataclasses.dataclass
class Case:
    """`ours` gives (coef, stderr). So do the peers, with None for what is not comparable."""

    ours: Callable
    peers: dict[str, Callable]
    slow_peers: dict[str, Callable] = dataclasses.field(default_factory=dict)
    self_timed: dict[str, Callable] = dataclasses.field(default_factory=dict)
    """Peers in another process, which give their seconds and their answer."""
    floor: Callable | None = None
    """The fastest that the hardware could be, in seconds."""
    nbytes: int = 0
    tolerance: float = 1e-6
    other_model: dict[str, Callable] = dataclasses.field(default_factory=dict)
    """Our answer to the model that a peer fits, where that is not the one timed."""
    compared: int | None = None
    """How many of the last coefficients should agree."""


def installed(module):
    return importlib.util.find_spec(module) is not None


def present(names):
    cpu = f"{os.cpu_count()} {platform.machine()} CPU cores"
    if "numpy" in names:
        yield Backend("numpy", np, cpu)
    if "cupy" in names and installed("cupy"):
        import cupy

        try:
            card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        except cupy.cuda.runtime.CUDARuntimeError:
            print("CuPy finds no GPU.")
        else:
            wait = cupy.cuda.Device().synchronize
            yield Backend(
                "cupy", cupy, card, True, wait=lambda result: (wait(), result)[1], to_host=cupy.asnumpy
            )
            cupy.get_default_memory_pool().free_all_blocks()
    if "jax" in names and installed("jax"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        jax.config.update("jax_enable_x64", True)
        gpu = jax.default_backend() != "cpu"
        hardware = jax.devices()[0].device_kind if gpu else cpu
        yield Backend("jax", jax.numpy, hardware, gpu, jax.jit, jax.block_until_ready)


def once(backend, function):
    start = time.perf_counter()
    result = backend.wait(function())
    return time.perf_counter() - start, result


def median_time(backend, function, budget=0.2, warm=False):
    """The median of the runs that fit in `budget` seconds, after a warm-up."""
    budget /= 8 if backend.gpu else 1
    time.sleep(
        0 if backend.gpu else 0.15
    )  # BLAS threads spin for a while after a call, and would slow the next contender
    if not warm:
        once(backend, function)
    times = []
    while sum(times) < budget:
        times.append(once(backend, function)[0])
    return statistics.median(times)


def side_by_side(backend, functions, rounds=3):
    """Median times of contenders that take turns, so that a noisy neighbour slows them all alike."""
    turns = [[median_time(backend, function) for function in functions] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def extra_memory(backend, function):
    """Peak bytes allocated by a call, where the library can say."""
    if backend.name == "numpy":
        tracemalloc.start()
        function()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak
    if backend.name == "cupy":
        pool = backend.xp.cuda.MemoryPool()
        with backend.xp.cuda.using_allocator(pool.malloc):
            backend.wait(function())
        return pool.total_bytes()
    return None


def disagreement(backend, ours, theirs, compared):
    """The largest difference in the trailing entries that both have, relative to the largest entry."""
    worst = 0.0
    for mine, other in zip(ours, theirs, strict=True):
        if other is not None:
            mine, other = backend.to_host(mine), backend.to_host(other)
            last = min(mine.shape[-1], other.shape[-1], compared or mine.shape[-1])
            mine, other = mine[..., -last:], other[..., -last:]
            worst = max(worst, np.nanmax(abs(mine - other)) / np.nanmax(abs(mine)))
    return worst


def run(suite, cases, backend, only, quick):
    print(f"\n{suite} on {backend.name}, {backend.hardware}. Ratios are the peer's time over ours.\n")
    print("| Case | ms | First call, ms | Floor, ms | Extra memory | Peers |\n" + "| --- " * 6 + "|")
    warnings.simplefilter("ignore")  # of the dummy trap, from us and from the peers
    for name, build in cases:
        if not re.search(only, name):
            continue
        case = build()
        first, ours = once(backend, case.ours)
        seconds, *close_race = side_by_side(backend, [case.ours, *case.peers.values()])
        times, ratios = dict(zip(case.peers, close_race, strict=True)), []
        for peer, function in (
            case.peers if quick else case.peers | case.slow_peers | case.self_timed
        ).items():
            try:
                result = once(backend, function)[1]
            except Exception as error:  # cuSOLVER fails on tall input, and that is a result
                late = "Timeout" in type(error).__name__
                ratios.append(
                    f"{peer} stopped after {PATIENCE} s" if late else f"{peer} fails ({type(error).__name__})"
                )
                continue
            if peer in case.self_timed:
                times[peer], result = result
            theirs = times.get(peer) or median_time(backend, function, warm=True)
            answer = case.other_model[peer]() if peer in case.other_model else ours
            gap = disagreement(backend, answer, result, case.compared)
            ratios.append(
                f"{peer} {theirs / seconds:.2f}×" + f" (DIFFERS by {gap:.0e})" * (not gap <= case.tolerance)
            )
        floor = f"{1e3 * case.floor():.3g}" if case.floor else ""
        peak = extra_memory(backend, case.ours) if case.nbytes else None
        memory = "" if peak is None else f"{peak / case.nbytes:.1%}"
        cells = name, f"{1e3 * seconds:.4g}", f"{1e3 * first:.0f}", floor, memory, ", ".join(ratios)
        print("|", " | ".join(cells), "|", flush=True)
        del case, ours

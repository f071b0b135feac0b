"""Time and memory of a call."""

import statistics
import time
import tracemalloc


def once(backend, function):
    start = time.perf_counter()
    result = backend.wait(function())
    return time.perf_counter() - start, result


def median_time(backend, function, budget=0.2, warm=False):
    """The median of the runs that fit in `budget` seconds, after a warm-up."""
    if backend.gpu:
        budget /= 8
    else:
        time.sleep(0.15)  # BLAS threads spin for a while after a call, and would slow the next contender
    if not warm:
        once(backend, function)
    times = []
    while sum(times) < budget:
        times.append(once(backend, function)[0])
    return statistics.median(times)


def side_by_side(backend, functions, quick):
    """Median times of warm contenders that take turns, so that a noisy neighbour slows them all alike."""
    turns, start = [], time.perf_counter()
    for _ in range(3):
        turns.append([median_time(backend, f, 0.05 if quick else 0.2, warm=quick) for f in functions])
        if quick and time.perf_counter() - start > 1.8:
            break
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

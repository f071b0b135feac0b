"""A case, and its measurement."""

import dataclasses
import math
from collections.abc import Callable

from benchmarks.answers import Reference, disagreement, error
from benchmarks.fixest import PATIENCE
from benchmarks.timing import extra_memory, median_time, once, side_by_side

LONG_CALL = 4
"""Seconds from which NumPy's first call is the only one: a warm-up would hardly change it."""


@dataclasses.dataclass
class Case:
    """`ours` gives (coef, stderr). So do the peers, with None for what is not comparable."""

    ours: Callable
    reference: Reference
    peers: dict[str, Callable] = dataclasses.field(default_factory=dict)
    slow_peers: dict[str, Callable] = dataclasses.field(default_factory=dict)
    self_timed: dict[str, Callable] = dataclasses.field(default_factory=dict)
    """Peers in another process, which give their seconds and their answer."""
    floor: Callable | None = None
    """The fastest that the hardware could be, in seconds."""
    nbytes: int = 0
    tolerance: float = 1e-6
    """How far a peer may be from us before it is said to differ."""
    other_model: dict[str, Callable] = dataclasses.field(default_factory=dict)
    """Our answer to the model that a peer fits, where that is not the one timed."""
    compared: int | None = None
    """How many of the last coefficients should agree."""
    uncompared: tuple[str, ...] = ()
    """Peers that answer another question, and are only timed."""
    fresh: bool = False
    """Whether `ours` too runs in another process, once, and gives its seconds and its answer."""


def rounded(number, factor=1):
    """JSON has no infinity, so it becomes null like an absent figure."""
    return float(f"{factor * number:.5g}") if number is not None and math.isfinite(number) else None


def verdict(backend, ours, reference):
    if reference.answer is None:
        return {"method": reference.method, "right": None}
    gap, tolerance = error(backend, ours, reference), reference.tolerance
    return {
        "method": reference.method,
        "error": rounded(gap),
        "tolerance": tolerance,
        "right": gap <= tolerance,
    }


def try_peer(backend, case, name, function, ours):
    """A first call, which warms the peer up and gives its answer."""
    try:
        answer = once(backend, function)[1]
    except Exception as failure:  # cuSOLVER fails on tall input, and that is a result
        kind = type(failure).__name__
        return {"failure": f"stopped after {PATIENCE} s" if "Timeout" in kind else f"fails ({kind})"}
    seconds, answer = answer if name in case.self_timed else (None, answer)
    gap = None
    if name not in case.uncompared:
        ours = case.other_model[name]() if name in case.other_model else ours
        gap = disagreement(backend, ours, answer, case.compared)
    differs = None if gap is None else gap > case.tolerance
    return {"ms": rounded(seconds, 1e3), "disagreement": rounded(gap), "differs": differs}


def measure(backend, case, quick=False, alone=False):
    first, ours = case.ours() if case.fresh else once(backend, case.ours)
    single = case.fresh or (backend.name == "numpy" and first > LONG_CALL)
    slow = {} if quick and not case.fresh else case.slow_peers | case.self_timed
    functions = {} if alone else case.peers | slow
    peers = {name: try_peer(backend, case, name, function, ours) for name, function in functions.items()}

    working = [name for name, peer in peers.items() if "failure" not in peer]
    race = ({} if single else {None: case.ours}) | {n: functions[n] for n in working if n in case.peers}
    times = dict(zip(race, side_by_side(backend, list(race.values()), quick), strict=True))
    seconds = times.pop(None, first)
    times |= {n: median_time(backend, functions[n], warm=True) for n in working if n in case.slow_peers}
    for name, theirs in times.items():
        peers[name]["ms"] = rounded(theirs, 1e3)

    peak = extra_memory(backend, case.ours) if case.nbytes and not single else None
    reference = Reference("none: timed alone", None) if alone else case.reference
    return {
        "ms": rounded(seconds, 1e3),
        "statistic": "one call" if single else "median",
        "first_ms": rounded(first, 1e3),
        "floor_ms": rounded(case.floor(), 1e3) if case.floor and not alone else None,
        "extra_memory": None if peak is None else rounded(peak / case.nbytes),
        "peers": peers,
        "reference": verdict(backend, ours, reference),
    }

"""JAX arrays whose rows are sharded."""

import os
import re
import socket
import subprocess
import sys

import awkward
import numpy as np
import pytest
from awkward import N
from oracles import assert_close, assert_same_fit

import anyols
from anyols import Cluster, Codes

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")


@pytest.fixture(params=["Auto", "Explicit"])
def shard(request):
    kind = getattr(jax.sharding.AxisType, request.param)
    mesh = jax.make_mesh((2, 2), ("hosts", "cards"), (kind, kind), devices=jax.devices("cpu"))
    with jax.enable_x64(True):
        yield lambda array, spec=(("hosts", "cards"),): jax.device_put(
            array, jax.NamedSharding(mesh, jax.P(*spec))
        )


def test_equals_the_fit_on_one_device(shard, rng):
    firms, years = rng.integers(-(10**12), 10**12, 50)[rng.integers(0, 50, N)], rng.integers(0, 200, N)
    weights = rng.random(N) * (np.arange(N) < N - 3)
    for make in awkward.ALL:
        X, y = make(rng)
        X[-3:] = np.nan  # padding
        fit = anyols.ols(shard(X), shard(y), weights=shard(weights))
        expected = anyols.ols(X[:-3], y[:-3], weights=weights[:-3])
        assert_same_fit(fit, expected, p_rtol=1e-7)
    predictions = fit.predict(shard(X))
    assert not predictions.is_fully_replicated
    assert_close(predictions, expected.predict(X))
    for ours, theirs in (
        ("HC3", "HC3"),
        (Cluster(shard(firms), years.astype(str)), Cluster(firms, years)),
        (Cluster(shard(firms), kind="CR3"), Cluster(firms, kind="CR3")),
    ):
        fit = anyols.ols(shard(X), y, weights=weights, cov=ours)
        assert_close(fit.stderr, anyols.ols(X, y, weights=weights, cov=theirs).stderr)


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_rows_are_never_gathered_on_any_rung(shard, rng, method):
    def fit(X, y, ids):
        return anyols.ols(X, y, method=method, missing="drop", cov=Cluster(Codes(ids, 11)))

    X, y = awkward.ill_conditioned(rng)
    arguments = shard(X), shard(y), shard(np.arange(N) % 11)
    program = jax.jit(fit).lower(*arguments).compile()
    exchanged = re.findall(r"= (.*?) (?:all-|collective-|reduce-scatter)[\w-]*\(", program.as_text())
    sizes = [
        np.prod([int(n) for n in shape.split(",")])
        for line in exchanged
        for shape in re.findall(r"\[([\d,]+)\]", line)
    ]
    assert 0 < max(sizes) <= 4 * 4 * 4
    assert_same_fit(program(*arguments), fit(X, y, np.arange(N) % 11), p_rtol=1e-7)


def test_labels_from_the_host_under_jit(shard, rng):
    (X, y), cov = awkward.plain(rng), Cluster(np.arange(N) % 70, np.arange(N) // 2)
    stderr = jax.jit(lambda X: anyols.ols(X, y, cov=cov, method="normal").stderr)(shard(X))
    assert_close(stderr, anyols.ols(X, y, cov=cov).stderr)


def test_gradients_stay_sharded(shard, rng):
    (X, y), ids = awkward.plain(rng), np.arange(N) % 11
    with jax.set_mesh(shard(y).sharding.mesh):
        gradient = jax.grad(lambda y: anyols.ols(shard(X), y, cov=Cluster(ids)).coef[1])(shard(y))
    assert not gradient.is_fully_replicated
    assert_close(gradient, np.linalg.pinv(np.column_stack([np.ones(N), X]))[1], atol=1e-15)


def test_refusals(shard, rng):
    X, y = awkward.plain(rng)
    for name, call in {
        "by is": lambda X: anyols.ols(X, y, by=np.arange(N) % 2),
        "NeweyWest is": lambda X: anyols.ols(X, y, cov=anyols.NeweyWest()),
        "lstsq is": lambda X: anyols.lstsq(X, y),
        "rolling_ols is": lambda X: anyols.rolling_ols(X, y, 9),
        "ols_each is": lambda X: anyols.ols_each(X, y),
        "chunks is": lambda X: anyols.ols_chunks([(X, y)]),
        "only its rows may": lambda _: anyols.ols(shard(X[:, :2], (None, "cards")), y),
        "y is sharded": lambda _: anyols.ols(jax.numpy.asarray(X), shard(y)),
    }.items():
        with pytest.raises(ValueError, match=name):
            call(shard(X))
    X[N - 9, 1] = np.nan
    with pytest.raises(ValueError, match=f"row {N - 9}, column 1"):
        anyols.ols(shard(X), shard(y), weights=shard(np.ones(N)))


PROCESS = """
import sys, jax, numpy as np, anyols
address, rank = sys.argv[1], int(sys.argv[2])
jax.config.update("jax_enable_x64", True)
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address, initialization_timeout=60)
rng = np.random.default_rng(0)
X, ids = rng.normal(size=(400, 3)), 10**12 * (np.arange(400) // 30)
X[:, 2] = X[:, 0] + 1e-4 * X[:, 2]
y = X.sum(axis=1) + rng.normal(size=400)
rows = jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows"))
mine = [jax.make_array_from_process_local_data(rows, np.split(a, 2)[rank]) for a in (X, y, ids)]
fit, expected = (anyols.ols(X, y, cov=anyols.Cluster(ids)) for X, y, ids in (mine, (X, y, ids)))
assert fit.df_inference == 13
sys.exit(not np.max(np.abs(np.array([fit.coef, fit.stderr]) / [expected.coef, expected.stderr] - 1)) < 1e-10)
"""


def test_two_processes():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    commands = ([sys.executable, "-c", PROCESS, address, rank] for rank in "01")
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        codes = [process.wait(timeout=150) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert codes == [0, 0]

import os
import signal

import awkward
import numpy as np
import pandas as pd
import pytest
from awkward import N
from oracles import assert_close, assert_same_fit

import anyols
from anyols import Cluster

da = pytest.importorskip("dask.array")
pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, worker_dashboard_address="127.0.0.1:0", **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("make", awkward.ALL)
def test_chunked_in_any_way(rng, make):
    X, y = make(rng)
    weights, ids = rng.random(N), rng.choice([*"abcdefghij"], N)
    fit = anyols.ols(
        da.from_array(X, ((40, 0, 2, 2958, 3000), (1, 2))),
        da.from_array(y, 700),
        weights=weights,
        cov=Cluster(ids.tolist()),
    )
    assert type(fit.coef) is np.ndarray
    assert_same_fit(fit, anyols.ols(X, y, weights=weights, cov=Cluster(ids)), p_rtol=1e-7)


@pytest.mark.parametrize("y_chunks", [1000, 999, (500, 1500, 1000, 1000, 1000, 1000)])
def test_unknown_sizes(rng, y_chunks):
    X, y = awkward.plain(rng)
    lazy_X, lazy_y = da.from_array(X, (1000, 2)), da.from_array(y, (y_chunks,))
    keep = X[:, 0] > 0
    lazy_X, lazy_y = lazy_X[da.from_array(keep, 1000)], lazy_y[da.from_array(keep, (y_chunks,))]
    fit, expected = anyols.ols(lazy_X, lazy_y, cov="HC2"), anyols.ols(X[keep], y[keep], cov="HC2")
    assert_same_fit(fit, expected, p_rtol=1e-7)
    assert_close(fit.residuals(lazy_X, lazy_y).compute(), expected.residuals(X[keep], y[keep]), atol=1e-12)
    assert_close(fit.predict(lazy_X).compute(), expected.predict(X[keep]), atol=1e-12)
    assert np.isnan(lazy_X.shape[0])


def test_frames_bring_their_names(rng):
    dd = pytest.importorskip("dask.dataframe")
    X, y = awkward.plain(rng)
    frame = dd.from_pandas(pd.DataFrame(X, columns=[*"abc"]).assign(y=y), npartitions=3)
    for outcome in (frame["y"], y):
        fit = anyols.ols(frame[[*"abc"]], outcome)
        assert fit.names == ("Intercept", *"abc")
        assert_close(fit.coef, anyols.ols(X, y).coef)


def test_columns_of_a_shuffled_frame_stay_paired(rng):
    dd = pytest.importorskip("dask.dataframe")
    X, y = awkward.plain(rng)
    data = pd.DataFrame({"x": X[:, 0], "y": y, "g": np.arange(N) % 7})
    lazy = dd.from_pandas(data, npartitions=8)
    shuffled = lazy.set_index("g")
    assert_same_fit(anyols.ols(shuffled[["x"]], shuffled.y, cov="HC1"), anyols.ols(data.x, y, cov="HC1"))
    assert_close(anyols.ols(lazy.x, lazy.y.repartition(npartitions=3)).coef, anyols.ols(data.x, y).coef)
    for reordered in (data.y[::-1], dd.from_pandas(data.y[::-1], npartitions=3, sort=False)):
        with pytest.raises(ValueError, match="indexes of X and y differ"):
            anyols.ols(lazy[["x"]], reordered)


def test_each_chunk_is_computed_once_a_pass(rng):
    calls = []
    data = da.from_array(np.column_stack(awkward.drifting(rng)), (1000, 4))
    data = data.map_blocks(lambda block: calls.append(1) or block, meta=np.empty((0, 0)))
    anyols.ols(data[:, :3], data[:, 3], cov="HC1")
    assert len(calls) == 2 * 6


def test_refusals(rng):
    X, y = awkward.plain(rng)
    X[2500, 2] = np.inf
    lazy = da.from_array(X, (1000, 3))
    for message, call in {
        "chunk 2: X has an infinite value .* row 500, column 2": lambda: anyols.ols(lazy, y),
        "y has 5 rows": lambda: anyols.ols(lazy, y[:5]),
        "by is not": lambda: anyols.ols(lazy, y, by=y),
        "DriscollKraay is not": lambda: anyols.ols(lazy, y, cov=anyols.DriscollKraay(y)),
        "batches are not": lambda: anyols.ols(lazy[None], y),
        "Dask collections are not": lambda: anyols.lstsq(lazy, y),
        "only as X": lambda: anyols.ols(X, lazy[:, 0]),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_a_worker_killed_during_the_fit(client, rng, tmp_path):
    def die_once(block, block_id=None):
        if block_id[0] == 7 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    X, y = awkward.dummy_trap(rng)
    ids = rng.integers(0, 30, N)
    lazy = da.from_array(X, (500, 3)).map_blocks(die_once, meta=X[:0])
    with client.as_current():
        fit = anyols.ols(lazy, da.from_array(y, 500), cov=Cluster(da.from_array(ids, 777)))
    assert (tmp_path / "killed").exists()
    assert_same_fit(fit, anyols.ols(X, y, cov=Cluster(ids)), p_rtol=1e-7)


@pytest.mark.needs("cupy")
def test_cupy_chunks_on_a_cluster(request, rng):
    import cupy

    X, y = awkward.drifting(rng)
    ids = rng.integers(0, 30, N)
    lazy_X, lazy_ids = (da.from_array(a, 1000).map_blocks(cupy.asarray) for a in (X, ids))
    with request.getfixturevalue("client").as_current():
        fit = anyols.ols(lazy_X, y, cov=Cluster(lazy_ids))
    assert type(fit.coef) is cupy.ndarray
    assert_same_fit(fit, anyols.ols(X, y, cov=Cluster(ids)), p_rtol=1e-7)

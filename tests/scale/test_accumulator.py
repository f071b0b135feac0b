import pathlib
import pickle
import subprocess
import sys

import awkward
import numpy as np
import pandas as pd
import pytest
from awkward import N, split
from oracles import assert_close, assert_same_fit

import anyols
from anyols import Accumulator

VERSION_1 = pathlib.Path(__file__).with_name("accumulator_v1.npz")


def filled(chunks, **options):
    total = Accumulator(**options)
    for chunk in chunks:
        total.update(*chunk)
    return total


def test_update_merge_and_fit(rng):
    X, y = awkward.drifting(rng)
    weights = rng.random(N)
    chunks = split(60, X, y, weights)
    total, other = filled(chunks[::2]), pickle.loads(pickle.dumps(filled(chunks[1::2])))
    assert total.fit().nobs == N // 2
    assert total.merge(other).merge(Accumulator()) is total
    assert (total.chunks, total.rows, other.chunks) == (60, N, 30)
    assert_same_fit(total.fit(), anyols.ols(X, y, weights=weights), p_rtol=1e-7)
    assert_close(
        total.fit().with_cov("HC1", X, y, weights).cov, anyols.ols(X, y, weights=weights, cov="HC1").cov
    )
    assert len(pickle.dumps(total)) < 10_000


def test_a_bad_chunk_changes_nothing(rng):
    X, y = awkward.plain(rng)
    total = filled(split(3, X, y))
    before = pickle.dumps(total)
    for chunk in ((X * np.inf, y), (X[:, :2], y), (X, y[1:]), (X, y, -y), (X, y[:, None])):
        with pytest.raises(ValueError, match="In chunk 3"):
            total.update(*chunk)
    with pytest.raises(ValueError, match="intercept=False"):
        total.merge(Accumulator(intercept=False))
    with pytest.raises(ValueError, match="2 columns"):
        total.merge(filled([(X[:, :2], y)]))
    with pytest.raises(ValueError, match="ols_chunks"):
        total.fit("HC1")
    assert pickle.dumps(total) == before


def test_a_checkpoint_moves_between_libraries(lib, rng, tmp_path):
    X, y = awkward.plain(rng)
    first, second = ([lib(X), lib(y)] for X, y in split(2, X, y))
    filled([first], names=[*"abc"]).save(tmp_path / "job")
    assert [path.name for path in tmp_path.iterdir()] == ["job"]
    assert all(array.dtype != object for array in np.load(tmp_path / "job").values())
    fit = Accumulator.load(tmp_path / "job").update(*second).fit()
    assert type(fit.coef) is type(first[0])
    assert fit.names == ("Intercept", *"abc")
    assert_same_fit(fit, anyols.ols(X, y), p_rtol=1e-7)


JOB = """
import os, signal, sys, numpy as np, anyols
total = anyols.Accumulator.load(sys.argv[1]) if os.path.exists(sys.argv[1]) else anyols.Accumulator()
for position in range(total.chunks, 11):
    data = np.random.default_rng(position).normal(size=(50, 3))
    total.update(data[:, :2], data[:, 2])
    if position == int(sys.argv[2]):
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    total.save(sys.argv[1])
"""


def test_a_job_killed_while_saving_resumes_to_the_same_bits(tmp_path):
    path = tmp_path / "job.npz"
    assert subprocess.run([sys.executable, "-c", JOB, path, "7"]).returncode == -9
    assert Accumulator.load(path).chunks == 7
    subprocess.run([sys.executable, "-c", JOB, path, "-1"], check=True)
    data = [np.random.default_rng(position).normal(size=(50, 3)) for position in range(11)]
    expected = filled((part[:, :2], part[:, 2]) for part in data).fit()
    assert_same_fit(Accumulator.load(path).fit(), expected, rtol=0)


def version_1_chunks():
    rows = np.arange(30.0)
    X = pd.DataFrame({"âge": rows + 1e6, 7: (rows**2 % 11).astype("float32")})
    y = pd.DataFrame({"a": rows**3 % 13, "b": rows % 4})
    X.iloc[20:, 0] = np.nan
    return [(X[part], y[part], anyols.Frequency(rows[part] % 3)) for part in np.s_[:10, 10:20, 20:]]


def test_version_1_opens_whole():
    loaded, expected = Accumulator.load(VERSION_1), filled(version_1_chunks(), missing="drop")
    assert (loaded.chunks, loaded.rows) == (3, 30)
    assert loaded.fit().names == ("Intercept", "âge", "7")
    assert_same_fit(loaded.fit(), expected.fit())
    more = version_1_chunks()[0]
    assert_same_fit(loaded.update(*more).fit(), expected.update(*more).fit())


def test_damaged_and_newer_files_are_refused(tmp_path):
    good, path = VERSION_1.read_bytes(), tmp_path / "job.npz"
    stored = dict(np.load(VERSION_1))
    flipped = bytearray(good)
    flipped[good.index(stored["factor_0"].tobytes()[:8])] ^= 1
    for damaged in (b"", b"text", good[:-100], bytes(flipped)):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            Accumulator.load(path)
    for change, message in (({"version": 2}, "version 2.*Upgrade"), ({"factor_0": np.eye(9)}, "damaged")):
        np.savez(path, **stored | change)
        with pytest.raises(ValueError, match=message):
            Accumulator.load(path)

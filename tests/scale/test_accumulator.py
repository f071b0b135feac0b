import copy
import errno
import os
import pathlib
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import awkward
import numpy as np
import pandas as pd
import pytest
from awkward import N, split
from oracles import assert_close, assert_same_fit

import anyols
from anyols import Accumulator
from anyols._models.chunks import accumulator, drafts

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
    assert len(list(tmp_path.iterdir())) == 2
    subprocess.run([sys.executable, "-c", JOB, path, "-1"], check=True)
    assert list(tmp_path.iterdir()) == [path]
    data = [np.random.default_rng(position).normal(size=(50, 3)) for position in range(11)]
    expected = filled((part[:, :2], part[:, 2]) for part in data).fit()
    assert_same_fit(Accumulator.load(path).fit(), expected, rtol=0)


PAUSED_SAVES = """
import os, sys, threading, anyols
def pause(_):
    os.write(1, b"paused\\n")
    threading.Event().wait()
os.fsync = pause
for path in sys.argv[1:]:
    threading.Thread(target=anyols.Accumulator().save, args=[path], daemon=True).start()
sys.stdin.read()
"""


def test_a_save_removes_only_the_abandoned_drafts_of_its_own_path(tmp_path):
    folder = tmp_path / "[runs]*"
    folder.mkdir()
    paths = [folder / name for name in ("*", "job[1]", "job1", "é" * 127, "é" * 126 + "e")]
    command, pipe = [sys.executable, "-c", PAUSED_SAVES, *paths], subprocess.PIPE

    def drafts_after_saving(path):
        Accumulator().save(path)
        return len(set(folder.iterdir()) - set(paths))

    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as writer:
        assert [writer.stdout.readline() for _ in paths] == [b"paused\n"] * 5
        assert [drafts_after_saving(path) for path in paths] == [5] * 5
        writer.kill()
    assert [drafts_after_saving(path) for path in paths] == [4, 3, 2, 1, 0]


def test_a_save_outlives_the_loss_of_its_draft_where_files_cannot_be_locked(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks here")

    def write(file):
        if not path.exists():
            drafts.replace_whole(path, lambda other: other.write(b"between"))
        file.write(b"last")

    path = tmp_path / "job"
    monkeypatch.setattr(drafts.fcntl, "lockf", refuse)
    drafts.replace_whole(path, write)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"last", ["job"])
    with pytest.raises(FileNotFoundError):
        Accumulator().save(tmp_path / "absent" / "job")


@pytest.fixture
def pool():
    """Eight threads that interrupt each other as often as they can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(8) as executor:
        yield executor
    sys.setswitchinterval(interval)


def test_threads_that_share_an_accumulator_lose_nothing(pool, rng, tmp_path):
    X, y = awkward.plain(rng)
    total, chunks, path = Accumulator(), split(60, X, y), tmp_path / "job"

    def add(position):
        if position % 2:
            total.update(*chunks[position])
        else:
            total.merge(filled([chunks[position]]))
        taken = total.chunks
        total.save(path)
        for seen in (Accumulator.load(path), copy.deepcopy(total), pickle.loads(pickle.dumps(total))):
            assert seen.chunks >= taken
            assert seen.rows == seen.chunks * N // 60
        assert total.fit().nobs >= taken * N // 60

    list(pool.map(add, range(60)))
    for found in (total, Accumulator.load(path)):
        assert_same_fit(found.fit(), anyols.ols(X, y), p_rtol=1e-7)


def test_merges_both_ways_and_with_itself(pool, rng):
    chunk = awkward.plain(rng)
    a, b, alone = (filled([chunk]) for _ in range(3))
    list(pool.map(Accumulator.merge, [a, b, alone] * 10, [b, a, alone] * 10))
    assert min(a.chunks, b.chunks) > 10
    assert alone.chunks == 2**10
    assert all(total.fit().nobs == total.rows == total.chunks * N for total in (a, b, alone))


def test_chunks_are_reduced_in_parallel(pool, rng, monkeypatch):
    all_reducing, digest = threading.Barrier(3, timeout=60), accumulator.statistics_of

    def meet(*arguments):
        all_reducing.wait()
        return digest(*arguments)

    monkeypatch.setattr(accumulator, "statistics_of", meet)
    total = Accumulator()
    list(pool.map(lambda chunk: total.update(*chunk), split(3, *awkward.plain(rng))))
    assert total.rows == N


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

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def frame(request):
    """A function that puts a pandas frame in each library."""
    return {"pandas": lambda df: df, "polars": pl.from_pandas, "pyarrow": pa.Table.from_pandas}[request.param]


@pytest.fixture(params=["parquet", "dask"])
def in_chunks(request, tmp_path_factory):
    def convert(df):
        if request.param == "dask":
            return pytest.importorskip("dask.dataframe").from_pandas(df, npartitions=6)
        folder = tmp_path_factory.mktemp("parquet")
        ds.write_dataset(pa.Table.from_pandas(df), folder, format="parquet", max_rows_per_group=20)
        return ds.dataset(folder)

    return convert


@pytest.fixture
def panel(rng):
    """Twelve units in eight periods. Half are treated after the fifth, which adds five to y."""
    unit, t = np.repeat(np.arange(12), 8), np.tile(np.arange(1, 9), 12)
    n, treated, post = len(t), unit < 6, t > 5
    columns = {"id": unit, "t": t, "T": treated, "post": post, "treat": treated.astype(int)}
    columns |= {"x": rng.normal(size=n), "z": rng.normal(size=n), "w": rng.uniform(1, 2, n)}
    columns |= {"g": rng.choice([*"abc"], n), "h": rng.choice([*"uv"], n)}
    return pd.DataFrame(columns | {"y": 5 * (treated & post) + rng.normal(size=n)})

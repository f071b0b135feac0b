"""Other tests leave out a library that cannot be used here. This one says so, once."""

import pytest
from libraries import DOUBLE, SINGLE, host, open_library


@pytest.mark.parametrize("name", [name for name in DOUBLE + SINGLE if name != "cupy-plain"])  # as "cupy"
def test_the_library_can_be_used(name):
    with open_library(name) as lib:
        assert host(lib([1.0, 2.0])).tolist() == [1, 2]

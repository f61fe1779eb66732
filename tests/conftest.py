"""What every test shares: one thread, seeded property tests, and no downloads."""

import os

os.environ["GNNLIB_OFFLINE"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest
from hypothesis import settings

from gnnlib.errors import MissingDataError

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "real_data: needs a real dataset under GNNLIB_DATA")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except MissingDataError as error:
        if item.get_closest_marker("real_data") and not os.environ.get("GNNLIB_REQUIRE_DATA"):
            pytest.skip(str(error))
        raise

import gc
import os
from pathlib import Path

import pytest

import once

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["KERAS_BACKEND"] = "torch"
# Tests run in parallel processes, where thread pools only get in each other's way.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")


def pytest_configure():
    once.store()  # before any worker starts


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all of PyTorch and Keras


@pytest.fixture(scope="session")
def shared():
    """The folder that holds the public `models/` and `data/`."""
    folder = os.environ.get("EDGE_GRU_SHARED")
    if not folder:
        pytest.skip("EDGE_GRU_SHARED does not name the folder of public models and data")
    return Path(folder).resolve()

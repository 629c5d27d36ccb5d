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


# These go first, so that no worker is left with a long one when the others have finished.
LONGEST = (
    "test_known_answers.py",
    "test_installs.py",
    "test_backends.py",
    "test_footprint.py",
    "test_docs.py",
    "test_accuracy_floors.py",
    "test_training_examples.py",
    "test_build_files.py",
    "test_speed.py",
)


def pytest_configure():
    once.store()  # before any worker starts


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (*LONGEST, item.path.name).index(item.path.name))
    gc.freeze()  # or every full collection walks all of PyTorch and Keras


@pytest.fixture(scope="session")
def shared():
    """The folder that holds the public `models/` and `data/`."""
    folder = os.environ.get("EDGE_GRU_SHARED")
    if not folder:
        pytest.skip("EDGE_GRU_SHARED does not name the folder of public models and data")
    return Path(folder).resolve()

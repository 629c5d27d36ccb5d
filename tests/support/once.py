"""Costly things that several test files need, made once in a run however its tests are spread."""

import atexit
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

_STORE = "EDGE_GRU_TEST_STORE"


def store():
    """Processes that start after the first call share it."""
    if _STORE not in os.environ:
        os.environ[_STORE] = tempfile.mkdtemp(prefix="edge-gru-tests-")
        atexit.register(shutil.rmtree, os.environ[_STORE])
    return Path(os.environ[_STORE])


def folder_for(key, fill):
    """A folder that `fill` has written. Of two that workers fill at the same moment, one is kept."""
    folder = store() / hashlib.sha256(repr(key).encode()).hexdigest()
    if not folder.exists():
        draft = Path(tempfile.mkdtemp(dir=store()))
        fill(draft)
        try:
            draft.rename(folder)
        except OSError:
            shutil.rmtree(draft)
    return folder


def exported_without_data(name, case):
    """The model file of one of the accuracy benchmark's cases, which `name` stands for."""
    folder = folder_for(
        name, lambda draft: (draft / "model.egru").write_bytes(case.export(with_data=False).data)
    )
    return folder / "model.egru"

"""Costly things that several test files need, made once in a run however its tests are spread."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import edge_gru


def folder_for(key, fill):
    """A folder that `fill` has written. Workers that ask at the same moment both fill one, and one is kept."""
    store = Path(os.environ["EDGE_GRU_TEST_STORE"])
    folder = store / hashlib.sha256(repr(key).encode()).hexdigest()
    if not folder.exists():
        draft = Path(tempfile.mkdtemp(dir=store))
        fill(draft)
        try:
            draft.rename(folder)
        except OSError:
            shutil.rmtree(draft)
    return folder


def exported_without_data(name, case):
    """`name` stands for one of the accuracy benchmark's cases."""
    folder = folder_for(
        name, lambda draft: (draft / "model.egru").write_bytes(case.export(with_data=False).data)
    )
    return edge_gru.load(folder / "model.egru")

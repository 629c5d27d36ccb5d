import pytest
import torch


@pytest.fixture
def save(tmp_path):
    """Saves anything with torch.save, and gives the path."""

    def saved(value, name="model.pth", old_format=False, **options):
        torch.save(value, tmp_path / name, _use_new_zipfile_serialization=not old_format, **options)
        return tmp_path / name

    return saved

import pytest


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """Works in a folder with no script in it, or in the one above."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

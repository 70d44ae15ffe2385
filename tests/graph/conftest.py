import pytest

from snimpi.graph import limits


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Makes a small graph cross as many block boundaries as a huge one."""
    monkeypatch.setattr(limits, "BLOCK_ENTRIES", 64)

import pytest

from support.file_systems import imitate_sharing_rules


@pytest.fixture
def open_files(monkeypatch):
    return imitate_sharing_rules(monkeypatch)

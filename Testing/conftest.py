import pytest
from hypothesis import settings

from support.data import DATA

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Give the tests and their worker processes a temporary atlas cache in place of the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BONEATLAS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not DATA.is_dir():
        pytest.skip("no real images: set BONEATLAS_DATA to their directory")
    return DATA

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache, and verify the IR after every pass."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TILEWRIGHT_VERIFY_EACH", "1")
        patch.setenv("TILEWRIGHT_TRACEBACK", "1")  # so that no crash can pass for a refusal
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from tilewright.gpu.device import DeviceError
        from tilewright.gpu.driver import open_device

        try:
            open_device()
        except DeviceError as error:
            pytest.skip(f"no GPU: {error}")

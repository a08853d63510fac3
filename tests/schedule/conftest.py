import pytest

from tilewright.schedule import load_accelerator


@pytest.fixture(scope="session")
def accelerator_from(tmp_path_factory):
    """Reads an accelerator from the text of its file."""
    path = tmp_path_factory.mktemp("accelerators") / "mine.toml"

    def read(text):
        path.write_text(text)
        return load_accelerator(path)

    return read

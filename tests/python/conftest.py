from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session")
def download():
    """Fetches a file from the Hugging Face Hub, or skips the test if the hub cannot be reached."""
    from huggingface_hub import hf_hub_download

    def fetch(repository, name):
        try:
            return Path(hf_hub_download(repository, name))
        except OSError as error:
            pytest.skip(f"cannot download {repository} from the hub: {error}")

    return fetch


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(params=["cpu", "reference"])
def device(request):
    """Runs the test's operations and jitted functions on each device in turn."""
    import spool

    with spool.on_device(request.param):
        yield request.param

import hashlib
import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")
# A shell starts a job in the background with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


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


SEEDS = os.environ.get("SPOOL_DUMP_SEEDS")


def keep_as_seed(contents, suffix):
    if len(contents) <= 1 << 15:
        Path(SEEDS, hashlib.sha1(contents).hexdigest() + suffix).write_bytes(contents)
    return contents


@pytest.fixture(autouse=SEEDS is not None)
def _seeds(request, monkeypatch):
    """Keeps each test's small files, and the models that it serialises, for the fuzzers."""
    from onnx import ModelProto

    serialise = ModelProto.SerializeToString
    monkeypatch.setattr(
        ModelProto,
        "SerializeToString",
        lambda model, **options: keep_as_seed(serialise(model, **options), ".onnx"),
    )
    made = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    yield
    for path in made.glob("*.*") if made else []:
        if path.is_file() and path.stat().st_size <= 1 << 15 and os.access(path, os.R_OK):
            keep_as_seed(path.read_bytes(), path.suffix)

"""The models of `make models` that are small and need no PyTorch."""

import pytest

from bench.zoo import speech, text
from bench.zoo.compare import largest_gap, sessions
from bench.zoo.files import UnavailableError, download


@pytest.mark.parametrize("model", [*text.MINILMS, speech.PIPER], ids=lambda model: model.name)
def test_agrees_with_onnx_runtime(model):
    try:
        download(text.MINILM, "onnx/model.onnx")  # What the converted forms are made from.
        path = model.file()
    except UnavailableError as error:
        pytest.skip(str(error))

    ours, peer = sessions(model, path)
    for size, inputs in model.sizes.items():
        feeds = inputs()
        assert largest_gap(model.job(ours, feeds), model.job(peer, feeds)) <= model.tolerance, size

"""A path that is given by mistake loses no data, model or run."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import spool
from support import cli, examples, mlp

X, LABELS = examples(8, 20)


@pytest.fixture(autouse=True)
def _files(folder):
    onnx.save(mlp(), "m.onnx")
    split = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(mlp(), "split.onnx", **split)
    np.savez("d.npz", x=X, target=LABELS)
    with pytest.raises(ZeroDivisionError):
        spool.Trainer("m.onnx").fit(
            "d.npz", epochs=9, checkpoint="run.tape", progress=False, on_step=lambda _: 1 / 0
        )
    run = Path("run.tape").read_bytes()
    Path("newer.tape").write_bytes(run[:8] + b"\2" + run[9:])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    yield
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("option", "path", "message"),
    [
        ("checkpoint", "d.npz", "is not a tape, and would be replaced"),
        ("checkpoint", "run.tape", "is a run that has not ended"),
        ("checkpoint", "newer.tape", "is a tape of a newer format"),
        ("log", "m.onnx", "is not a log"),
        ("log", "run.tape", "is not a log"),
    ],
)
def test_fit_refuses(option, path, message):
    with pytest.raises(spool.Error, match=message):
        spool.Trainer("m.onnx").fit("d.npz", progress=False, **{option: path})


@pytest.mark.parametrize("path", ["run.tape", "newer.tape"])
@pytest.mark.parametrize("command", ["compile m.onnx", "train m.onnx --data d.npz"])
def test_a_command_refuses(command, path):
    assert "remove it" in cli(*command.split(), "-o", path, status=1).stderr


@pytest.mark.parametrize(
    ("path", "message"), [("run.tape", "has not ended"), ("weights.bin", "the model's data")]
)
@pytest.mark.parametrize(
    "command",
    ["compile split.onnx -o", "run split.onnx --inputs d.npz -o", "profile split.onnx --trace"],
)
def test_no_command_writes_over_a_run_or_the_models_data(command, path, message):
    assert message in cli(*command.split(), path, status=1).stderr


def test_a_command_does_not_resume_pythons_run_of_another_model():
    done = cli("train", "split.onnx", "--data", "d.npz", "-o", "run.tape", "--resume", status=1)
    assert "is a run of another model" in done.stderr


def test_an_empty_path_is_named():
    with pytest.raises(spool.Error, match="the path is empty"):
        spool.compile("m.onnx").save("")

"""The stored tapes, which were made on x86-64, on the runtime for aarch64 under qemu-user."""

import numpy as np
import pytest

import spool
from support import ROOT, assert_close, cnn, examples, execute, raw_arguments
from tests.compatibility import stored

pytestmark = pytest.mark.arm
CALLS = [call for call in stored.calls() if call["function"] == "predict"]


def on_arm(program, *arguments):
    libraries = ROOT / ".cache/arm/usr/lib/aarch64-linux-gnu"
    emulator = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={libraries}"
    return execute(*emulator, ROOT / "build/arm/bin" / program, *arguments)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call["inputs"])
def test_a_stored_tape_gives_its_results(call, tmp_path):
    inputs = raw_arguments(tmp_path, stored.arrays(call["inputs"]).values())
    expected = stored.arrays(call["results"])
    files = [tmp_path / f"out{index}.bin" for index in range(len(expected))]
    on_arm("run_tape", stored.FOLDER / call["tape"], *inputs, *files)
    pairs = zip(files, expected.values(), strict=True)
    results = [np.fromfile(file, like.dtype).reshape(like.shape) for file, like in pairs]
    stored.assert_agree(results, expected, call["tolerance"])


def test_a_checkpoint_goes_to_arm_and_back(folder):
    x, labels = examples(4, 3, 28, 28)
    trainer = spool.Trainer(cnn(), optimizer=spool.SGD(lr=0.1, momentum=0.9))
    trainer.step(x, labels)
    trainer.save("here.tape")
    on_arm("train_tape", "here.tape", "there.tape", 3, *raw_arguments(folder, [x, labels]))
    for _ in range(3):
        trainer.step(x, labels)
    assert_close(
        spool.Trainer.load("there.tape").parameters().values(), trainer.parameters().values()
    )

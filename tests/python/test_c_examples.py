"""The C programs that link only the runtime."""

import pytest

import spool
from support import (
    PROGRAMS,
    assert_close,
    check_front_ends,
    cnn,
    examples,
    execute,
    mlp,
    onnx_runtime,
    raw_arguments,
)


@pytest.mark.parametrize("program", ["run_tape", "train_tape"])
def test_links_only_the_runtime(program):
    libraries = execute("ldd", PROGRAMS / program).stdout
    assert "libspool_runtime.so" in libraries
    assert "libspool.so" not in libraries


def test_runs_a_tape(folder):
    spool.compile(mlp()).save("m.tape")
    inputs = {"x": examples(5, 20)[0]}
    check_front_ends("m.tape", inputs, onnx_runtime(mlp()).run(None, inputs), folder)


def test_reports_a_refusal(folder):
    spool.compile(mlp()).save("m.tape")
    narrow = raw_arguments(folder, [examples(5, 19)[0]])
    assert "'x'" in execute(PROGRAMS / "run_tape", "m.tape", *narrow, "a", "b", status=1).stderr


def test_goes_on_from_its_checkpoint(folder):
    spool.Trainer(mlp(), schedule=spool.Schedule("linear", steps=8)).save("new.tape")
    batch = raw_arguments(folder, examples(16, 20))
    runs = [("new.tape", "whole.tape", 6), ("new.tape", "run.tape", 2), ("run.tape", "run.tape", 4)]
    whole, first, second = (execute(PROGRAMS / "train_tape", *run, *batch).stdout for run in runs)
    assert first + second == whole
    assert (folder / "run.tape").read_bytes() == (folder / "whole.tape").read_bytes()


def test_trains_as_python_does(folder):
    batch = examples(16, 3, 28, 28)
    trainer = spool.Trainer(cnn())
    trainer.save("new.tape")
    command = [PROGRAMS / "train_tape", "new.tape", "trained.tape", 30]
    lines = execute(*command, *raw_arguments(folder, batch)).stdout.splitlines()

    losses = [float(line.split()[-1]) for line in lines]
    assert losses[-1] < losses[0] / 10
    assert losses == pytest.approx([trainer.step(*batch) for _ in range(30)], rel=1e-7)
    assert_close(spool.Trainer.load("trained.tape").predict(batch[0]), trainer.predict(batch[0]), 0)

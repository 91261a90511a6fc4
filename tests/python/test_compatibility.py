"""Tapes and checkpoints that earlier releases made still work. See docs/compatibility.md."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from xxhash import xxh3_64_intdigest as checksum

import spool
from support import cli, onnx_runtime
from tests.compatibility import stored
from tests.compatibility.stored import FOLDER, arrays, assert_agree

each_tape = pytest.mark.parametrize("tape", stored.tapes())
DATA = FOLDER / "checkpoint.data.npz"


def session_of(path, **options):
    imports = stored.IMPORTS if path.name == "imports.tape" else None
    return spool.Session(path, imports=imports, **options)


@each_tape
@pytest.mark.parametrize("device", spool.devices())
def test_it_gives_the_stored_results(tape, device):
    if (tape, device) == ("doubles.tape", "webgpu"):
        pytest.skip("WebGPU has no f64")
    stored.replay(tape, session_of(FOLDER / tape, device=device))


@each_tape
def test_it_verifies_and_survives_the_text_form(tape, folder):
    cli("verify", FOLDER / tape)
    text = cli("dis", "--full", FOLDER / tape).stdout
    Path("tape.txt").write_text(text)
    cli("asm", "tape.txt", "-o", tape)
    assert spool.Tape.load(tape).disassemble(full=True) == text
    stored.replay(tape, session_of(folder / tape))


@pytest.mark.parametrize("name", ["instructions", "decoder"], ids=["written", "printed"])
def test_a_stored_text_assembles(name):
    tape = spool.Tape.assemble((FOLDER / f"{name}.txt").read_text())
    stored.replay(f"{name}.tape", spool.Session(tape))


@pytest.mark.parametrize("device", spool.devices())
def test_the_decoder_keeps_its_state(device):
    session = session_of(FOLDER / "decoder.tape", device=device, state={"present_*": "past_*"})
    for number in range(3):
        results = arrays(f"decoder.{number}.out.npz")
        tokens = arrays(f"decoder.{number}.in.npz")["tokens"]
        assert_agree(session.run(None, {"tokens": tokens}), {"y": results["y"]}, 1e-4)


def check_last_weights(trainer):
    assert trainer.steps == 9
    expected, weights = arrays("checkpoint.last_weights.npz"), trainer.parameters()
    assert_agree([weights[name] for name in expected], expected, 1e-4)


def test_the_checkpoint_resumes_in_python():
    trainer, losses = spool.Trainer.load(FOLDER / "checkpoint.tape"), []
    assert trainer.steps == 5
    epochs = trainer.fit(DATA, validation=0.25, resume=True, on_step=losses.append, progress=False)
    curves = losses, [each.loss for each in epochs], [each.validation.loss for each in epochs]
    assert_agree(map(np.float64, curves), arrays("checkpoint.later_losses.npz"), 1e-4)
    check_last_weights(trainer)


@pytest.mark.parametrize("model", ["run.tape", FOLDER / "checkpoint.onnx"], ids=["tape", "onnx"])
def test_the_checkpoint_resumes_by_the_command_that_began_it(model, folder):
    shutil.copy(FOLDER / "checkpoint.tape", "run.tape")
    flags = "--validation 0.25 --optimizer adamw --schedule cosine --warmup 2 --clip-norm 1 --json"
    done = cli("train", model, "--data", DATA, "-o", "run.tape", "--resume", *flags.split())
    losses = [epoch["loss"] for epoch in json.loads(done.stdout)["epochs"]]
    np.testing.assert_allclose(losses, arrays("checkpoint.later_losses.npz")["epoch_losses"], 1e-4)
    check_last_weights(spool.Trainer.load("run.tape"))


def test_the_checkpoint_exports(folder):
    inputs, results = arrays("checkpoint.0.in.npz"), arrays("checkpoint.0.out.npz")
    for name in "model.onnx", "model.tape":
        cli("export", FOLDER / "checkpoint.tape", "-o", name)
    onnx.checker.check_model("model.onnx", full_check=True)
    for session in onnx_runtime(Path("model.onnx")), spool.Session("model.tape"):
        assert_agree(session.run(None, inputs), results, 1e-4)


def altered(tape, change=bytes, version=1):
    """Writes a stored tape with another program or version, and checksums that fit."""
    file = (FOLDER / tape).read_bytes()
    [length] = struct.unpack_from("<Q", file, 24)
    program, weights = change(file[64 : 64 + length]), file[64 + length :]
    sizes, sums = (len(program), len(weights)), (checksum(program), checksum(weights))
    header = struct.pack("<8sI12x4Q", b"SPOOLTAP", version, *sizes, *sums)
    Path(tape).write_bytes(header + struct.pack("<Q", checksum(header)) + program + weights)
    return Path(tape)


def test_a_newer_format_is_refused_with_both_numbers(folder):
    path = altered("checkpoint.tape", version=37)
    both = "format version 37, and this version of Spool reads format 1"
    for load in spool.Tape.load, spool.Session, spool.Trainer.load:
        with pytest.raises(spool.Error, match=both):
            load(path)
    for command in "verify", "info", "run", "dis":
        assert both in cli(command, path, status=1).stderr


@pytest.mark.parametrize("name", ["softmax", "epsilon", "f32", "relu"])
def test_a_name_from_a_later_release_is_refused_by_that_name(name, folder):
    def rename(program):
        length = struct.pack("<I", len(name))
        return program.replace(length + name.encode(), length + name.upper().encode())

    with pytest.raises(spool.Error, match=f"knows no .*'{name.upper()}'"):
        spool.Tape.load(altered("products.tape" if name == "relu" else "rows.tape", rename))


def test_a_field_from_a_later_release_is_ignored(folder):
    def add_field(program):
        """Gives the root table a vtable with an eighth field, at the end of the program."""
        [root] = struct.unpack_from("<I", program)
        vtable = root - struct.unpack_from("<i", program, root)[0]
        length, size, *offsets = struct.unpack_from("<9H", program, vtable)
        assert length == 18
        longer = struct.pack("<10H44x", 20, size, *offsets, offsets[0])
        return (
            program[:root] + struct.pack("<i", root - len(program)) + program[root + 4 :] + longer
        )

    stored.replay("image_model.tape", session_of(altered("image_model.tape", add_field)))

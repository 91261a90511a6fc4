"""`spool train` and `spool export`, from files to labels."""

import csv
import json
import os
import pty
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import spool
from support import (
    PROGRAMS,
    assert_close,
    cli,
    examples,
    mlp,
    model,
    noisy_net,
    onnx_runtime,
    random_weights,
)

X, LABELS = examples(300, 20)
TRAIN = "train", "m.onnx", "--data", "d.npz", "-o", "run.tape"


@pytest.fixture(autouse=True)
def _files(folder):
    onnx.save(mlp(), "m.onnx")
    np.savez("d.npz", x=X, target=LABELS)


def start(*arguments, **options):
    return subprocess.Popen([PROGRAMS / "spool", *map(str, arguments)], text=True, **options)


def wait_for_a_new_checkpoint(process, path):
    def identity():
        return path.exists() and (path.stat().st_ino, path.stat().st_mtime_ns)

    old = identity()
    while identity() == old and process.poll() is None:
        time.sleep(0.001)


def test_the_command_trains_as_python_does():
    flags = "--optimizer sgd --momentum 0.9 --lr 0.05 --schedule cosine --warmup 3 --clip-norm 1"
    flags += " --label-smoothing 0.1 --class-weights 1,2,3 --accumulate 2 --seed 5 --epochs 3"
    done = cli(*TRAIN, *flags.split(), "--batch-size", "16", "--validation", "0.2", "--json")
    trainer = spool.Trainer(
        mlp(),
        loss=spool.CrossEntropy(weight=[1, 2, 3], label_smoothing=0.1),
        optimizer=spool.SGD(0.05, momentum=0.9),
        schedule=spool.Schedule("cosine", warmup=3),
        clip_norm=1,
        accumulate=2,
        seed=5,
    )
    epochs = trainer.fit((X, LABELS), epochs=3, batch_size=16, validation=0.2)
    assert_close(spool.Trainer.load("run.tape").call("weights"), trainer.call("weights"), 0)
    report = json.loads(done.stdout)
    assert [e["validation"]["loss"] for e in report["epochs"]] == [
        e.validation.loss for e in epochs
    ]
    assert report["before"]["loss"] > 1.1 * epochs[-1].validation.loss


def test_from_a_folder_of_images_to_a_label():
    colours = {"green": (20, 200, 20), "red, <b>": (200, 20, 20), "blue": (20, 20, 200)}
    for name, colour in colours.items():
        Path("photos", name).mkdir(parents=True)
        for shade in range(6):
            Image.new("RGB", (20 + shade, 17), tuple(c + 9 * shade for c in colour)).save(
                f"photos/{name}/{shade}.{'png' if shade % 2 else 'jpg'}"
            )
    # As exporters leave a model: with a batch of 1, and here with a softmax.
    classifier = model(
        """m (float[1, 3, h, w] image) => (float[1, 7] chances) {
            c = Conv(image, k)
            p = GlobalAveragePool(c)
            f = Flatten(p)
            z = Gemm<transB = 1>(f, w, b)
            chances = Softmax(z)
        }""",
        **random_weights(k=(8, 3, 3, 3), w=(7, 8), b=(7,)),
    )
    onnx.save(classifier, "net.onnx")
    flags = "--new-head --image-size 12 --mean 0.5 0.4 0.3 --std 0.2,0.3,0.2 --lr 0.1 --epochs 20"
    cli(
        "train",
        "net.onnx",
        "--data",
        "photos",
        "-o",
        "run.tape",
        "--batch-size",
        "8",
        *flags.split(),
    )
    Image.new("RGB", (40, 30), (230, 40, 30)).save("new.jpg")
    for exported in ("tuned.tape", "tuned.onnx"):
        cli("export", "run.tape", "-o", exported)
        lines = cli("run", exported, "--input", "photo=new.jpg").stdout.splitlines()
        assert len(lines) == 3
        assert lines[0].startswith("red, <b> ")
        assert float(lines[0].split()[-1].rstrip("%")) > 90


def test_from_a_table_to_labels():
    names = np.array(["ash", "elm", "oak"])[LABELS]
    header = ["Tree"] + [f"f{column}" for column in range(20)]
    rows = [header] + [[name, *map(str, row)] for name, row in zip(names, X, strict=True)]
    Path("trees.csv").write_text("\n".join(map(",".join, rows)))
    Path("new.csv").write_text("\n".join(",".join(row[:0:-1]) for row in rows))
    cli(*TRAIN[:3], "trees.csv", *TRAIN[4:], "--target", "tree", "--epochs", "30", "--lr", "0.01")
    cli("export", "run.tape", "-o", "m.tape")
    lines = cli("run", "m.tape", "--input", "x=new.csv").stdout.splitlines()
    assert np.mean(np.array([line.split()[0] for line in lines]) == names) > 0.95
    labels = json.loads(cli("run", "m.tape", "--input", "x=new.csv", "--json").stdout)["labels"]
    assert sum(guess["probability"] for guess in labels[0]) == pytest.approx(1)

    expected = spool.Session("m.tape").run(None, {"x": X})
    cli("run", "m.tape", "--input", "x=new.csv", "-o", "out.csv")
    with Path("out.csv").open() as file:
        [header, *cells] = csv.reader(file)
    assert header == ["label", "logits_0", "logits_1", "logits_2"]
    assert [row[0] for row in cells] == [line.split()[0] for line in lines]
    assert_close([np.float32([row[1:] for row in cells])], expected[:1])

    cli("export", "run.tape", "-o", "tuned.onnx")
    assert_close(onnx_runtime(Path("tuned.onnx")).run(None, {"x": X}), expected)


def test_several_targets_give_every_label_that_is_predicted():
    header = "=a,b,c," + ",".join(f"f{column}" for column in range(20))
    np.savetxt("t.csv", np.c_[X[:, :3] > 0, X], "%g", ",", header=header, comments="")
    flags = "--target =a --target b --target c --loss bce --epochs 60 --lr 0.02"
    cli(*TRAIN[:3], "t.csv", *TRAIN[4:], *flags.split())
    cli("run", "run.tape", "--input", "x=t.csv", "-o", "out.csv")
    with Path("out.csv").open() as file:
        labels = [
            set(row["label"].removeprefix("'").split("|")) - {""} for row in csv.DictReader(file)
        ]
    assert labels == [set(np.array(["=a", "b", "c"])[row[:3] > 0]) for row in X]
    assert '\n"=' not in Path("out.csv").read_text()


def test_a_run_that_is_killed_at_random_ends_with_the_same_bits():
    onnx.save(noisy_net(hidden=2048), "m.onnx")
    flags = "--epochs 6 --batch-size 64 --validation 0.1 --patience 5 --schedule cosine --quiet"
    command = [*TRAIN[:-1], "alone.tape", *flags.split(), "--lr", "0.01", "--threads", "2"]
    cli(*command)
    command[5] = "run.tape"
    chance, kills = random.Random(0), 0
    while True:
        command[-1] = str(chance.choice([1, 3]))
        process = start(*command, "--resume", "--checkpoint-steps", chance.choice([1, 2]))
        wait_for_a_new_checkpoint(process, Path("run.tape"))
        time.sleep(chance.uniform(0, 0.01))
        process.kill()
        if process.wait() == 0 or spool.Trainer.load("run.tape").steps == 30:
            break
        assert process.returncode == -signal.SIGKILL
        kills += 1
    cli(*command, "--resume")
    assert kills > 0
    assert Path("run.tape").read_bytes() == Path("alone.tape").read_bytes()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_the_run(sent):
    process = start(*TRAIN, "--epochs", 10**9, "--batch-size", 1, "--quiet", stderr=subprocess.PIPE)
    wait_for_a_new_checkpoint(process, Path("run.tape"))
    process.send_signal(sent)
    message = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert f"interrupted after step {spool.Trainer.load('run.tape').steps}," in message
    assert "it can be resumed" in cli("info", "run.tape").stdout
    assert "resume it, or remove it" in cli(*TRAIN, status=1).stderr


def test_a_full_disk_leaves_the_earlier_checkpoint_whole():
    cli(*TRAIN)
    earlier, files = Path("run.tape").read_bytes(), set(Path().iterdir())

    def leave_room_for_half():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) // 2,) * 2)

    done = cli(*TRAIN, "--resume", "--epochs", "2", status=1, preexec_fn=leave_room_for_half)
    assert "cannot write 'run.tape'" in done.stderr
    assert (Path("run.tape").read_bytes(), set(Path().iterdir())) == (earlier, files)


def test_a_terminal_gets_a_bar_and_a_pipe_does_not():
    assert "\x1b" not in cli(*TRAIN).stderr
    ours, theirs = pty.openpty()
    assert start(*TRAIN, stderr=theirs).wait() == 0
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "\repoch 1/1  [====" in shown
    assert "\r\x1b[Kepoch 1/1  loss" in shown


@pytest.mark.parametrize(("given", "outputs"), [([], 3), (["5"], 5)])
def test_a_new_head_fits_the_data_unless_it_is_told(given, outputs):
    cli(*TRAIN, "--new-head", *given)
    assert spool.Trainer.load("run.tape").predict(X)[0].shape == (len(X), outputs)


def test_a_compiled_tape_trains_as_its_model_does():
    cli("compile", "m.onnx", "-o", "m.tape", "--train", "--optimizer", "adam")
    cli("train", "m.tape", *TRAIN[2:-1], "tape.tape", "--lr", "0.01", "--seed", "3")
    cli(*TRAIN, "--optimizer", "adam", "--lr", "0.01", "--seed", "3")
    ours, theirs = (spool.Trainer.load(path).call("weights") for path in ("tape.tape", "run.tape"))
    assert_close(ours, theirs, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*TRAIN, "--resume", "--optimizer", "sgd"), "with --optimizer 'adamw'"),
        ((*TRAIN, "--resume", "--lora", "4"), "without --lora"),
        ((*TRAIN, "--resume", "--validation", "0.5"), "cannot be resumed"),
        (("train", "other.onnx", *TRAIN[2:], "--resume"), "another model"),
        ((*TRAIN, "--resume", "--new-head", "7"), "were settled"),
        ((*TRAIN, "--log", "m.onnx"), "the model itself"),
        (("train", "m.tape", *TRAIN[2:]), "not compiled for training"),
        ((*TRAIN[:-1], "m.onnx"), "spool export"),
        ((*TRAIN, "--log", "d.npz"), "the data itself"),
        ((*TRAIN, "--loss", "mse", "--label-smoothing", "0.1"), "are for cross_entropy"),
        ((*TRAIN, "--momentum", "0.9"), "--optimizer sgd"),
        ((*TRAIN, "--validation", "missing.npz"), "'missing.npz'"),
        ((*TRAIN, "--optimizer", "sgd", "--lr", "1e30", "--epochs", "3"), "at step 2"),
        (("export", "run.tape", "-o", "run.tape"), "is a checkpoint"),
        (("export", "run.tape", "-o", "run.pt"), ".safetensors"),
    ],
)
def test_a_refusal_changes_no_file(arguments, message):
    cli(*TRAIN)
    other = mlp()
    other.graph.initializer[0].raw_data = other.graph.initializer[0].raw_data[::-1]
    onnx.save(other, "other.onnx")
    spool.compile(mlp()).save("m.tape")
    files = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli(*arguments, status=1).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == files

import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import spool
from support import (
    PROGRAMS,
    ROOT,
    assert_close,
    cli,
    examples,
    execute,
    identity,
    mlp,
    model,
    onnx_runtime,
)

X, LABELS = examples(4, 20)
IN_PYTHON = [sys.executable, "-m", "spool"]
WITH_PACKAGE = os.environ | {"PYTHONPATH": str(Path(spool.__file__).parents[1])}


@pytest.fixture(autouse=True)
def _files(folder):
    onnx.save(mlp(), "m.onnx")
    spool.compile(mlp()).save("m.tape")
    np.savez("in.npz", x=X)


def report(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def refusal(*arguments, status=1, **options):
    """The message of a command that must fail, print no result and leave no file."""
    before = set(Path().iterdir())
    done = cli(*arguments, status=status, **options)
    assert done.stdout == ""
    assert done.stderr.count("spool: ") == 1
    assert set(Path().iterdir()) == before
    return done.stderr


def test_version_and_help():
    assert cli("--version").stdout == f"spool {spool.__version__} (tape format 1)\n"
    assert "--trainable GLOB" in cli("compile", "--help").stdout


def test_every_command_takes_limits():
    commands = re.findall(r"^  ([a-z]+)  ", cli("--help").stdout, re.M)
    assert len(commands) >= 15
    for command in commands:
        assert "--limit NAME=VALUE" in cli(command, "--help").stdout


def test_python_has_the_same_command():
    command, environment = IN_PYTHON, WITH_PACKAGE
    assert execute(*command, "dis", "m.tape", env=environment).stdout == cli("dis", "m.tape").stdout
    execute(*command, "dis", "absent", env=environment, status=1)
    execute(*command, "dis", env=environment, status=2)


def test_compile_writes_the_tape_that_python_does(folder):
    done = cli("compile", "m.onnx", "-o", "out.tape")
    assert done.stdout + done.stderr == ""
    assert (folder / "out.tape").read_bytes() == (folder / "m.tape").read_bytes()


def test_compile_fixes_a_size():
    cli("compile", "--dim", "batch=8", "m.onnx", "-o", "out.tape")
    assert spool.Session("out.tape").get_inputs()[0].shape == [8, 20]


def test_compile_for_training():
    options = ["--loss", "mse", "--optimizer", "sgd", "--lr", "0.25", "--dim", "batch=4"]
    patterns = ["--trainable", "w*", "--trainable", "b2"]
    cli("compile", "m.onnx", "-o", "out.tape", "--train", *options, *patterns)
    ours = spool.Trainer.load("out.tape")
    same = spool.Trainer(mlp(), loss="mse", optimizer=spool.SGD(0.25), trainable=["w*", "b2"])
    assert ours.parameters().keys() == {"w1", "w2", "b2"}
    for _ in range(3):
        assert ours.step(X, X[:, :3]) == pytest.approx(same.step(X, X[:, :3]))


@pytest.mark.parametrize("source", ["m.onnx", "m.tape"])
@pytest.mark.parametrize("device", spool.devices())
def test_run(source, device):
    options = ["--device", device, "--threads", 2, "-o", "out.npz"]
    assert cli("run", source, "--inputs", "in.npz", *options).stdout == ""
    with np.load("out.npz") as outputs:
        assert_close([outputs["logits"], outputs["h"]], onnx_runtime(mlp()).run(None, {"x": X}))


def test_run_summarises():
    onnx.save(identity(np.float32, 1), "same.onnx")
    np.save("x.npy", np.array([1, np.nan, 2, 6, -np.inf], np.float32))
    command = ["run", "same.onnx", "--inputs", "in.npz", "--input", "x=x.npy"]
    assert "min 1, mean 3, max 6; 1 NaN, 1 infinite" in cli(*command).stdout
    assert report(*command)["outputs"] == [
        {"name": "y", "dtype": "f32", "shape": [5], "min": 1, "mean": 3, "max": 6, "not_finite": 2}
    ]


def test_run_calls_any_function():
    trainer = spool.Trainer(mlp())
    trainer.save("train.tape")
    np.savez("batch.npz", x=X, target=LABELS)
    [loss] = report("run", "train.tape", "--function", "step", "--inputs", "batch.npz")["outputs"]
    assert loss["mean"] == trainer.step(X, LABELS)


def test_info(folder):
    assert "x       f32[batch, 20]" in cli("info", "m.onnx").stdout
    small, large = (report("info", "m.tape", "--dim", f"batch={size}") for size in (1, 10_000))
    assert small["file_bytes"] == (folder / "m.tape").stat().st_size
    [predict] = small["functions"]
    assert predict["inputs"][0]["shape"] == ["batch", 20]
    assert predict["launches"]["matmul"] == 2
    assert large["functions"][0]["workspace_bytes"] >= predict["workspace_bytes"] >= 0


def test_dis():
    assert cli("dis", "m.tape").stdout == cli("dis", "m.onnx").stdout
    assert "matmul" in cli("dis", "m.tape").stdout


def test_bench():
    measured = report("bench", "m.tape", "--dim", "batch=3", "--calls", 50)
    assert measured["inputs"] == [{"name": "x", "dtype": "f32", "shape": [3, 20]}]
    assert measured["calls"] == 50
    assert list(measured["latency_ms"].values()) == sorted(measured["latency_ms"].values())
    assert measured["peak_memory_bytes"] > 0
    assert "x f32[4, 20]" in cli("bench", "m.onnx", "--inputs", "in.npz", "--calls", 1).stdout


def test_verify_notices_a_changed_weight(folder):
    assert report("verify", "m.tape")["ok"]
    tape = bytearray((folder / "m.tape").read_bytes())
    tape[tape.rindex(mlp().graph.initializer[0].raw_data[:4])] ^= 1
    (folder / "bad.tape").write_bytes(tape)
    assert "'bad.tape'" in refusal("verify", "bad.tape")
    assert (
        "weights are damaged"
        in json.loads(cli("verify", "bad.tape", "--json", status=1).stdout)["error"]
    )


def decoder(total):
    """As exporters leave one: the mask must be as long as the cache with the new tokens."""
    proto = model(
        """m (int64[batch, sequence] ids, float[batch, past_sequence] "past.0",
              int64[batch, n] mask)
             => (float[rows, all] y, float[batch, all] "present.0") {
            new = Cast<to = 1>(ids)
            "present.0" = Concat<axis = 1>("past.0", new)
            seen = Cast<to = 1>(mask)
            both = Concat<axis = 0>("present.0", seen)
            y = Neg(both)
        }"""
    )
    proto.graph.input[2].type.tensor_type.shape.dim[1].dim_param = total
    onnx.save(proto, "decoder.onnx")
    spool.compile(proto).save("decoder.tape")


@pytest.mark.parametrize("source", ["decoder.onnx", "decoder.tape"])
@pytest.mark.parametrize("total", ["total_sequence", "past_sequence + 1"])
def test_the_seeded_sizes_of_a_decoder_agree(source, total):
    decoder(total)
    dims = ["--dim", "past_sequence=5", "--dim", "sequence=3"]
    inputs = report("bench", source, *dims, "--calls", 1)["inputs"]
    assert [each["shape"] for each in inputs] == [[1, 3], [1, 5], [1, 8]]
    assert "'mask' i64[2, 4]" in cli("check", source).stdout
    assert "'mask' i64[2, 8]" in cli("check", source, *dims).stdout
    assert report("info", source)["functions"][0]["workspace_bytes"] is not None


@pytest.mark.parametrize("source", ["decoder.onnx", "decoder.tape"])
def test_state_starts_empty(source):
    decoder("total_sequence")
    np.savez("in.npz", ids=np.int64([[3, 4]]), mask=np.int64([[1, 1]]))
    state = [source, "--state", "present.*=past.*"]
    given = [*state, "--inputs", "in.npz"]
    cli("run", *given, "-o", "y.npy")
    assert np.load("y.npy").tolist() == [[-3, -4], [-1, -1]]
    assert "past.0  f32[1, 0]" in cli("debug", *given, input="run\n").stdout
    assert report("profile", *given, "--calls", 1)["inputs"][-1]["shape"] == [1, 0]
    for arguments in (state, given):
        assert report("check", *arguments)["agrees"]
        assert report("bench", *arguments, "--calls", 3)["calls"] == 3
    assert "but the state" in refusal("bench", *state, "--dim", "past_sequence=5")


def test_each_call_of_bench_goes_on_from_the_last():
    decoder("unknown_to_it")
    arguments = ["decoder.tape", "--state", "present.*=past.*"]
    assert "call 2: concat 'both'" in refusal("bench", *arguments)


@pytest.mark.parametrize("command", ["run", "info", "bench", "check", "debug", "graph -o g.dot"])
def test_a_recording_is_named_for_what_it_is(command):
    message = refusal(*command.split(), ROOT / "tests/flutter_ml/traces/lstm.json")
    assert "a recording of a flutter_ml program; `spool dis` reads it" in message


@pytest.mark.parametrize("program", [[PROGRAMS / "spool"], IN_PYTHON], ids=["native", "python"])
@pytest.mark.parametrize("command", ["run -o out.npz", "profile --html out.html"])
def test_ctrl_c_ends_an_endless_tape_and_leaves_no_file(program, command):
    spool.Tape.assemble("tape 1\nfunction predict()\n@again: jump @again").save("m.tape")
    os.mkfifo("pipe")
    before = set(Path().iterdir())
    with subprocess.Popen(
        [*program, *command.split(), "pipe"],
        env=WITH_PACKAGE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            Path("pipe").write_bytes(Path("m.tape").read_bytes())  # Waits for it to begin.
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[1] == b""
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT
    assert set(Path().iterdir()) == before


def test_names_stay_text():
    name = 'a\x1b[2J"{}\n'
    onnx.save(identity(np.float32, 1, name), "odd.onnx")
    assert report("info", "odd.onnx")["functions"][0]["inputs"][0]["name"] == name
    for command, status in [(["info"], 0), (["dis"], 0), (["bench", "--calls=1"], 0), (["run"], 1)]:
        done = cli(*command, "odd.onnx", status=status)
        assert "\\x1b[2J" in done.stdout + done.stderr
        assert "\x1b" not in done.stdout + done.stderr


BAD_MODELS = {
    "missing": lambda path: None,
    "folder": lambda path: path.mkdir(),
    "empty": lambda path: path.touch(),
    "text": lambda path: path.write_text("<!DOCTYPE html><title>Not found</title>"),
    "archive": lambda path: path.write_bytes(Path("in.npz").read_bytes()),
    "half-onnx": lambda path: path.write_bytes(Path("m.onnx").read_bytes()[:1000]),
    "half-tape": lambda path: path.write_bytes(Path("m.tape").read_bytes()[:-100]),
}


@pytest.mark.parametrize("name", BAD_MODELS)
@pytest.mark.parametrize(
    "command", ["compile -o out", "run --inputs in.npz -o out", "info", "verify", "bench", "dis"]
)
def test_refuses_a_bad_model(command, name):
    BAD_MODELS[name](Path(name))
    [message] = refusal(*command.split(), name).splitlines()
    assert f"'{name}'" in message


@pytest.mark.parametrize("command", ["compile -o out", "info"])
def test_lists_every_unsupported_operator(command):
    proto = model("m (float[2] x) => (float[2] z) { y = Frobnicate(x) z = Twiddle(y) }")
    proto.graph.node[0].name, proto.graph.node[1].name = "first", "second"
    onnx.save(proto, "odd.onnx")
    message = refusal(*command.split(), "odd.onnx")
    for word in ["'odd.onnx'", "Frobnicate", "'first'", "Twiddle", "'second'"]:
        assert word in message


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, ["'x'"]),
        ({"image": X}, ["'image'", "'x'"]),
        ({"x": X.astype(np.float64)}, ["'x'", "f64", "f32"]),
        ({"x": X[:, :19]}, ["'x'", "axis 1", "19", "20"]),
        ({"x": X[None]}, ["'x'", "[1, 4, 20]"]),
    ],
)
def test_refuses_a_bad_input(inputs, words):
    np.savez("bad.npz", **inputs)
    message = refusal("run", "m.tape", "--inputs", "bad.npz", "-o", "out.npz")
    for word in words:
        assert word in message


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("", 2, "command"),
        ("frobnicate", 2, "frobnicate"),
        ("run", 2, "MODEL"),
        ("run m.tape --fast", 2, "--fast"),
        ("run m.tape --threads 0", 2, "'0'"),
        ("run m.tape --threads two", 2, "'two'"),
        ("run m.tape --input x.npy", 2, "NAME=FILE"),
        ("compile m.onnx", 2, "--output"),
        ("compile m.onnx -o out --dim batch=-1", 2, "'-1'"),
        ("compile m.onnx -o out --dim batch=1 --dim batch=2", 2, "twice"),
        ("compile m.onnx -o out --lr 0.1", 2, "--train"),
        ("compile m.onnx -o out --train --lr nan", 2, "'nan'"),
        ("compile m.onnx -o out --train --optimizer lion", 2, "lion"),
        ("compile m.onnx -o out --train --loss hinge", 2, "hinge"),
        ("compile m.onnx -o out --train --trainable nope", 1, "'nope'"),
        ("compile m.onnx -o out --dim length=1", 1, "'length'"),
        ("compile m.onnx -o absent/out", 1, "'absent/out'"),
        ("run m.tape --inputs absent.npz", 1, "'absent.npz'"),
        ("run m.tape --inputs in.npz --device abacus", 1, "'abacus'"),
        ("run m.tape --inputs in.npz --function decode", 1, "'decode'"),
        ("run m.tape --inputs in.npz -o out.npy", 1, ".npz"),
        ("bench m.tape --dim length=1", 1, "'batch'"),
        ("bench m.tape --dim batch=1000000000000", 1, "max_memory"),
        ("run m.tape --inputs in.npz -o ./m.tape", 1, "the model itself"),
        ("run m.tape --inputs in.npz --state nothing=x", 1, "matches no output"),
        ("info m.tape --limit max_speed=1", 2, "the limits are max_rank, "),
        ("info m.tape --limit max_nodes", 2, "NAME=VALUE"),
        ("info m.tape --limit max_nodes=0", 2, "'0'"),
        ("info m.tape --limit max_nodes=-1", 2, "'-1'"),
        ("info m.tape --limit max_memory=1GB", 2, "'1GB'"),
        ("info m.tape --limit max_memory=1X", 2, "'1X'"),
        ("info m.tape --limit max_memory=16777216T", 2, "'16777216T'"),
        ("info m.tape --limit max_rank=1K", 2, "at most 12, not 1024"),
        ("info m.tape --limit max_nodes=9 --limit max_nodes=9", 2, "twice"),
        ("verify m.tape --limit max_rank=1", 1, "max_rank is 1"),
        ("compile --limit max_nodes=2 m.onnx -o out --limit max_steps=1T", 1, "max_nodes is 2"),
        ("run m.tape --inputs in.npz -o out --limit max_steps=1", 1, "max_steps"),
        ("bench m.tape --dim batch=65536 --limit max_memory=2M", 1, "max_memory is 2.0 MiB"),
    ],
)
def test_refuses_a_bad_request(command, status, cause):
    assert cause in refusal(*command.split(), status=status)


@pytest.mark.parametrize("command", ["compile m.onnx", "run m.tape --inputs in.npz"])
def test_a_failed_write_leaves_the_old_file_whole(folder, command):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    (folder / "out").write_text("old")
    assert "'out'" in refusal(*command.split(), "-o", "out", preexec_fn=limit_file_size)
    assert (folder / "out").read_text() == "old"


def test_a_report_that_cannot_be_written_fails():
    with Path("/dev/full").open("w") as full:
        assert subprocess.run([PROGRAMS / "spool", "info", "m.tape"], stdout=full).returncode == 1


def test_compile_does_not_replace_its_own_model(folder):
    before = (folder / "m.onnx").read_bytes()
    assert "the model itself" in refusal("compile", "m.onnx", "-o", "./m.onnx")
    assert (folder / "m.onnx").read_bytes() == before

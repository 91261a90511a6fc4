"""`spool dis` and `spool compile` on flutter_ml's tapes and recordings."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spool
from bench.flutter_ml_client import Engine, Op, encode
from flutter_ml_calls import (
    TRACES,
    assert_near,
    calls_of,
    each_device,
    each_trace,
    load,
    replay,
    tapes_of,
)
from flutter_ml_formulas import Formulas, decode
from support import PROGRAMS, cli, normal

pytestmark = pytest.mark.usefixtures("folder")
ADD = encode(Op.ADD, "t_gpu_0", "t_gpu_1", "t_gpu_3")
ADD_TEXT = "ADD  a: t_gpu_0  b: t_gpu_1  ->  c: t_gpu_3"
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def dis(tape, **options):
    Path("raw").write_bytes(tape)
    return cli("dis", "raw", **options)


def instructions(listing):
    """Each one's offset, name, and the rest of its line."""
    found = re.findall(r"^ *(\d+)  ([A-Z][A-Z0-9_]+)\b(.*)", listing, re.M)
    return [(int(offset), name, rest) for offset, name, rest in found]


def on_a_terminal(*arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    ours, theirs = pty.openpty()
    command = [PROGRAMS / "spool", *arguments]
    subprocess.run(command, stdout=theirs, env=environment | variables, check=True, timeout=60)
    os.close(theirs)
    text = b""
    with os.fdopen(ours, "rb", 0) as terminal, suppress(OSError):  # Its end is an error.
        while chunk := terminal.read(4096):
            text += chunk
    return text.decode().replace("\r\n", "\n")


def test_dis_gives_a_line_to_each_instruction():
    assert dis(ADD + ADD).stdout.splitlines()[-2:] == [f"     0  {ADD_TEXT}", f"    31  {ADD_TEXT}"]


def test_dis_labels_the_scalars():
    tape = encode(Op.ADAM_UPDATE, *"wgmv", 0.001, 0.9, 0.999, 1e-7, 12, 0.0)
    tape += encode(Op.RMS_NORM_FORWARD, "x", "", "y", "r", 0.5, True)
    listing = dis(tape).stdout
    for text in ["lr: 0.001  ", "b2: 0.999  ", "step: 12", "plus_one: true"]:
        assert text in listing


@each_trace
def test_dis_lists_each_tape_of_a_recording(trace):
    tapes = [list(decode(tape)) for tape in tapes_of(calls_of(trace))]
    distinct = {}  # Tapes that differ only in their scalars are one.
    for tape in tapes:
        rows = [
            (offset, op.name, [x for x in operands.values() if isinstance(x, str)])
            for offset, op, operands in tape
        ]
        distinct.setdefault(str(rows), rows)
    listing = cli("dis", TRACES / f"{trace}.json").stdout
    expected = [row for rows in distinct.values() for row in rows]
    for ours, (offset, name, names) in zip(instructions(listing), expected, strict=True):
        assert ours[:2] == (offset, name)
        assert set(names) - {""} <= set(ours[2].split())


def test_dis_colours_by_family_and_only_on_a_terminal():
    tape = ADD + encode(Op.MULTIPLY, *"abc") + encode(Op.SGD_UPDATE, "w", "g", 0.5)
    plain = dis(tape).stdout
    assert "\x1b" not in plain
    assert on_a_terminal("dis", "raw", NO_COLOR="1") == plain
    coloured = on_a_terminal("dis", "raw")
    assert COLOUR.sub("", coloured) == plain
    add, multiply, sgd = re.findall(rf"({COLOUR.pattern})(?:ADD|MULTIPLY|SGD_UPDATE)", coloured)
    assert add == multiply != sgd


def test_dis_escapes_names():
    listing = dis(encode(Op.COPY, "a\x1b[2J\n\x07", "größe") + ADD).stdout
    assert "\\x1b[2J" in listing
    assert "größe" in listing
    assert listing.replace("\n", "").isprintable()
    assert COLOUR.sub("", on_a_terminal("dis", "raw")) == listing
    assert len(listing.splitlines()) == len(dis(ADD + ADD).stdout.splitlines())


@pytest.mark.parametrize("damage", [ADD[:2], ADD[:-1], encode(101) + ADD], ids=len)
def test_dis_lists_a_damaged_tape_up_to_the_damage(damage):
    done = dis(ADD + ADD + damage, status=1)
    assert [row[:2] for row in instructions(done.stdout)] == [(0, "ADD"), (31, "ADD")]
    [message] = done.stderr.splitlines()
    assert "byte 62" in message


def compiled(recording, *options, device="cpu"):
    assert cli("compile", recording, "-o", "m.tape", *options).stdout == ""
    return spool.Session("m.tape", device=device)


def names(ports):
    return [port.name for port in ports]


@pytest.mark.parametrize(
    ("trace", "written"),  # How many of the tensors that it last reads come from its last tape.
    [
        *product(["readme-example", "mlp-adam", "cnn-batchnorm", "transformer-encoder"], [1]),
        ("lstm", 1),
        ("decoder-inference", 8),
    ],
)
def test_predict_repeats_the_last_tape(trace, written):
    calls = calls_of(trace)
    last = max(index for index, call in enumerate(calls) if call["call"] == "run")
    before = Formulas()
    replay(calls[:last], before)
    expected = {call["name"]: call["expect"] for call in calls[last:] if call["call"] == "retrieve"}
    session = compiled(TRACES / f"{trace}.json")
    feed = {name: before.retrieve(name) for name in names(session.get_inputs())}
    outputs = names(session.get_outputs())
    assert outputs == list(expected)[:written]
    for _ in range(2):
        for name, values in zip(outputs, session.run(None, feed), strict=True):
            assert_near(values.ravel(), expected[name], name)


ROWS, WIDTH = 5, 8
NETWORK = {
    "data": normal(ROWS, 3, WIDTH),
    "w": normal(WIDTH, WIDTH) / 3,
    **{name: np.zeros((WIDTH, WIDTH)) for name in ("w_grad", "m", "v")},
    **{name: np.zeros((3, WIDTH)) for name in ("x", "h", "mask", "y", "y_grad", "h_grad")},
    **{name: np.zeros(()) for name in ("loss", "loss_grad")},
}
GRADIENTS = [name for name in NETWORK if name.endswith("_grad")]
INFER = encode(Op.MATMUL, "x", "w", "h", False, False, 1.0, 0.0, True)


def step(n):
    """The tapes of a denoising autoencoder's step, each with the scalars that are patched."""
    row, seed, lr = n % ROWS, 7 - n, 0.1 / n
    forward = [
        encode(Op.LOAD_SAMPLE, "data", "x", row) + INFER,
        encode(Op.DROPOUT_FORWARD, "h", "y", "mask", 0.25, seed),
        encode(Op.MSE_LOSS_FORWARD, "y", "x", "loss"),
    ]
    backward = [
        encode(Op.FILL, "loss_grad", 1.0),
        encode(Op.MSE_LOSS_BACKWARD, "loss_grad", "y", "x", "y_grad"),
        encode(Op.DROPOUT_BACKWARD, "y_grad", "mask", "h_grad"),
        encode(Op.MATMUL, "x", "h_grad", "w_grad", True, False, 1.0, 1.0, True),
    ]
    adam = encode(Op.ADAM_UPDATE, "w", "w_grad", "m", "v", lr, 0.9, 0.999, 1e-3, n, 0.0)
    return [
        (b"".join(encode(Op.ZERO_GRAD, name) for name in GRADIENTS), {}),
        (b"".join(forward), {"row": np.int64(row), "seed": np.int64(seed)}),
        (b"".join(backward), {}),
        (adam, {"lr": np.float32(lr), "step": np.int64(n)}),
    ]


def train(engine, steps):
    for n in steps:
        for tape, _ in step(n):
            engine.run(tape)


def infer(engine, x):
    engine.load("x", x)
    engine.run(INFER)
    return engine.retrieve("h")


@pytest.fixture
def recording(folder):
    with Engine(record=folder / "calls.json") as engine:
        load(engine, NETWORK)
        train(engine, [1, 2, 3])
        infer(engine, normal(3, WIDTH))
    return folder / "calls.json"


@each_device
def test_training_goes_on_in_the_compiled_tape(recording, device):
    session, x = compiled(recording, device=device), normal(3, WIDTH, seed=1)
    functions = {function.name for function in session.tape.functions()}
    assert functions == {"predict", "tensors", *(f"tape_{index}" for index in range(5))}
    assert set(names(session.tape.globals())) == set(NETWORK)
    with Engine() as engine:
        load(engine, NETWORK)
        train(engine, [1, 2, 3])
        for n in (4, 5, 6):
            assert_near(session.run(None, {"x": x})[0], infer(engine, x))
            train(engine, [n])
            for index, (_, scalars) in enumerate(step(n)):
                session.call(f"tape_{index}", **scalars)
        outputs = names(session.tape.function("tensors").outputs)
        for name, values in zip(outputs, session.call("tensors"), strict=True):
            assert_near(values, engine.retrieve(name), name)
        session.save("trained.tape")
        assert_near(spool.Session("trained.tape").run(None, {"x": x})[0], infer(engine, x))


def test_a_compiled_tape_checks_its_scalars(recording):
    with pytest.raises(spool.Error, match=r"byte 0, LOAD_SAMPLE.*out of range"):
        compiled(recording).call("tape_1", row=np.int64(ROWS), seed=np.int64(0))


def test_feed_and_fetch_choose_the_ports(recording):
    session = compiled(recording, "--feed", "w", "--fetch", "x", "--fetch", "h")
    assert names(session.get_inputs()) == ["w"]
    x, h = session.run(None, {"w": 2 * np.eye(WIDTH, dtype=np.float32)})
    assert_array_equal(x, NETWORK["data"][3])  # The forward tape is the last to write both.
    assert_near(h, 2 * x)


def refusal(*options):
    done = cli("compile", "calls.json", "-o", "m.tape", *options, status=1)
    assert not Path("m.tape").exists()
    [message] = done.stderr.splitlines()
    return message


@pytest.mark.parametrize("option", ["--feed", "--fetch"])
def test_an_unknown_port_is_refused(recording, option):
    assert "'absent'" in refusal(option, "absent")


LOAD = {"call": "load", "name": "x", "shape": [2], "data": [1, 2]}
READ = {"call": "retrieve", "name": "x", "count": 2}


def run(tape):
    return {"call": "run", "tape": tape.hex()}


RELU = run(encode(Op.RELU, "x", "x"))


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ([LOAD, READ], "tape"),
        ([LOAD, run(ADD), READ], "'t_gpu_0'"),
        ([LOAD, run(ADD[:-1]), READ], "byte 0"),
        ([LOAD, RELU | {"tape": "0g"}, READ], "hex"),
        ([LOAD, RELU | {"tape": "abc"}, READ], "hex"),
        ([LOAD, {"call": "run"}, READ], "tape"),
        ([LOAD | {"shape": [3]}, RELU, READ], "[3]"),
        ([LOAD | {"shape": [-1, -2]}, RELU, READ], "size"),
        ([LOAD | {"shape": [2**31 - 1] * 3}, RELU, READ], "2147483647"),
        ([LOAD | {"data": [1, [2]]}, RELU, READ], "call"),
        ([LOAD, {"call": "frobnicate"}, RELU, READ], "frobnicate"),
        ([LOAD, 7, RELU, READ], "call"),
    ],
)
def test_a_bad_recording_is_refused(calls, cause):
    Path("calls.json").write_text(json.dumps([{"call": "create", "debug": False}, *calls]))
    message = refusal()
    assert "'calls.json'" in message
    assert cause in message.replace("calls.json", "")


def test_a_recording_that_is_cut_within_a_call_is_refused(recording):
    text = recording.read_text()
    recording.write_text(text[: text.rindex('"tape"')])
    assert "'calls.json'" in refusal()


def test_a_recording_keeps_any_name_and_number(folder):
    name, values = 'é "\\\n\x1b', np.float32([np.nan, np.inf, -np.inf, -0.0, 1e-45, 1 / 3, 3.4e38])
    with Engine(record=folder / "calls.json") as engine:
        load(engine, {name: values, "x": 0, "y": np.zeros(8)})
        engine.run(encode(Op.CONCATENATE, name, "x", "y", 0))
        engine.retrieve("y")
    [y] = compiled("calls.json", "--feed", "x").run(None, {"x": np.float32(1)})
    assert y[:-1].tobytes() == values.tobytes()


def test_a_refused_tape_is_listed_and_not_compiled():
    with Engine(record="calls.json") as engine:
        load(engine, {"a": normal(3), "b": normal(3)})
        for tape in (encode(Op.COPY, "a", "b"), ADD + b"\xff"):
            engine.run(tape)
    listing = cli("dis", "calls.json").stdout
    assert re.search(rf"refused: byte 31: .*\n +0  {ADD_TEXT}", listing)
    assert names(compiled("calls.json").get_outputs()) == ["b"]


def test_predict_follows_statistics_that_training_goes_on_to_change():
    vectors = "gamma", "beta", "run_mean", "run_var", "y", "mean", "rstd"
    with Engine(record="calls.json") as engine:
        load(engine, {name: np.ones(2) for name in ("x", *vectors)})
        for training in (True, False):
            engine.run(encode(Op.BATCH_NORM_1D_FORWARD, "x", *vectors, 0.5, 0.0, training))
    session = compiled("calls.json", "--feed", "x", "--fetch", "y")
    session.set_global("x", np.float32([3, 5]))
    session.call("tape_0")
    assert_array_equal(session.get_global("run_mean"), [2, 3])
    assert_near(session.run(None, {"x": np.float32([3, 5])})[0], [3, 5])

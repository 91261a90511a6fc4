"""`spool check` and skipped passes. tests/inspect/check_test.cpp has wrong passes and kernels."""

import json
import os

import numpy as np
import onnx
import pytest

import spool
from support import GPUS, cli, cnn, mlp, model, noisy_net, normal, onnx_runtime
from test_minilm import sentences
from test_random_graphs import generate

pytestmark = pytest.mark.usefixtures("folder")


def check(proto, *arguments, inputs=None, golden=None, status=0):
    """The report on a model, which is saved as m.onnx."""
    onnx.save(proto, "m.onnx")
    for flag, arrays in {"--inputs": inputs, "--golden": golden}.items():
        if arrays is not None:
            np.savez(f"{flag[2:]}.npz", **arrays)
            arguments += (flag, f"{flag[2:]}.npz")
    return json.loads(cli("check", "m.onnx", "--json", *arguments, status=status).stdout)


def outputs_of(source, inputs):
    session = onnx_runtime(source)
    return dict(
        zip([y.name for y in session.get_outputs()], session.run(None, inputs), strict=True)
    )


def stages(report, function="predict"):
    return {each["stage"]: each for each in report["stages"] if each["function"] == function}


def test_minilm_raises_no_false_alarm(download):
    source = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    inputs = sentences(2, 7)
    np.savez("in.npz", **inputs)
    np.savez("out.npz", **outputs_of(source, inputs))
    done = cli("check", source, "--inputs", "in.npz", "--golden", "out.npz", "--json")
    found = stages(json.loads(done.stdout))
    for name in ("recognize_layer_norm", "recognize_gelu", "recognize_attention", "kernels"):
        assert 0 < found[name]["error"] < 1e-5
    assert all(0 < stage["golden_error"] < 1e-5 for stage in found.values())


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("seed", range(*map(int, os.getenv("SPOOL_SEEDS", "0:60").split(":"))))
def test_a_random_graph_raises_no_false_alarm(seed):
    proto, inputs, _ = generate(seed)
    assert check(proto, inputs=inputs)["agrees"]


@pytest.mark.parametrize("device", ["cpu", "reference", *GPUS])
def test_the_table_has_every_stage(device):
    onnx.save(mlp(), "m.onnx")
    lines = cli("check", "m.onnx", "--device", device).stdout.splitlines()
    rows = {line.split()[0]: line for line in lines if line.startswith("  ")}
    assert [*rows][:2] == ["import", "drop_axis_names"]
    assert [*rows][-4:] == ["fuse_epilogues", "generate", "kernels", "run"]
    assert rows["pack_weights"].endswith("ok")
    assert rows["recognize_gelu"].endswith("no change")
    assert lines[-1] == f"Every stage agrees, on '{device}'."


def test_rounding_that_is_amplified_is_no_alarm():
    """Products that are rounded to whole numbers, and sums that cancel."""
    proto = model(
        """m (float[1024, 512] x, float[64, 512] z) => (float[1024, 64] steps, float[64, 8] zero) {
            product = MatMul(x, w)
            steps = Round(product)
            twice = Concat<axis = 1>(z, z)
            zero = MatMul(twice, opposite)
        }""",
        w=normal(512, 64) * 60,
        opposite=np.concatenate([normal(512, 8), -normal(512, 8)]),
    )
    assert stages(check(proto))["kernels"]["error"] > 1
    finding = check(proto, "--rtol", "0", "--atol", "0.1", status=1)["finding"]
    assert (finding["stage"], finding["value"], finding["largest_error"]) == ("kernels", "steps", 1)


def test_no_tolerance_finds_the_first_pass_that_changes_a_bit():
    proto = model(
        """m (float[64, 8] x) => (float[64, 8] y) {
            three = Constant<value = float {3}>()
            a = Exp(x)
            cube = Pow(a, three)
            y = Neg(cube)
        }"""
    )
    exact = ["--rtol", "0", "--device", "reference"]
    report = check(proto, *exact, "--save", "saved", status=1)
    assert (report["finding"]["stage"], report["finding"]["value"]) == ("simplify", "cube")
    assert check(proto, *exact, "--skip-pass", "simplify")["agrees"]

    part = onnx.load("saved/model.onnx")
    assert [node.op_type for node in part.graph.node] == ["Constant", "Pow"]
    onnx.checker.check_model(part, full_check=True)
    inputs, tensors = dict(np.load("saved/inputs.npz")), np.load("saved/tensors.npz")
    a = inputs["a"]
    np.testing.assert_allclose(outputs_of(part, inputs)["cube"], a**3, rtol=1e-6)
    np.testing.assert_array_equal(
        tensors["actual"], tensors["operand_0"] ** 2 * tensors["operand_0"]
    )
    first = tuple(np.argwhere(tensors["actual"] != tensors["expected"])[0])
    assert tuple(report["finding"]["first"]["position"]) == first
    assert check(part, *exact, inputs=inputs, status=1)["finding"]["value"] == "cube"


def test_a_saved_model_has_only_the_nodes_that_it_takes():
    proto = model(
        """m (float[8, 64] x) => (float[8, 64] y) {
            a = Neg(x)
            b = Abs(a)
            mean = ReduceMean<axes = [-1]>(b)
            centred = Sub(b, mean)
            squares = Mul(centred, centred)
            variance = ReduceMean<axes = [-1]>(squares)
            epsilon = Constant<value = float {0.00001}>()
            padded = Add(variance, epsilon)
            deviation = Sqrt(padded)
            normal = Div(centred, deviation)
            y = Relu(normal)
        }"""
    )
    finding = check(proto, "--rtol", "0", "--save", "saved", status=1)["finding"]
    assert (finding["stage"], finding["value"]) == ("recognize_layer_norm", "normal")
    assert list(onnx.load("saved/model.onnx").graph.node) == proto.graph.node[2:-1]
    assert list(np.load("saved/inputs.npz")) == ["b"]


@pytest.mark.parametrize("wrong", [7.0, np.nan, np.inf])
def test_a_golden_output_that_differs(wrong):
    inputs = {"x": normal(4, 20)}
    golden = outputs_of(mlp(), inputs)
    assert check(mlp(), inputs=inputs, golden=golden)["agrees"]
    right, golden["h"][2, 5] = golden["h"][2, 5], wrong
    report = check(mlp(), "--save", "saved", inputs=inputs, golden=golden, status=1)
    finding = report["finding"]
    assert (finding["stage"], finding["value"], finding["differing"]) == ("import", "h", 1)
    assert finding["first"]["position"] == [2, 5]
    assert finding["first"]["actual"] == pytest.approx(right, abs=1e-6)
    assert str(finding["first"]["expected"]) == str(wrong)

    assert report["saved"]["nodes"] == 2
    again = ["saved/model.onnx", "--inputs", "saved/inputs.npz", "--golden", "saved/golden.npz"]
    assert (
        "'h' differs from the golden one before any pass" in cli("check", *again, status=1).stderr
    )
    assert "would be replaced" in cli("check", *again, "--save", "saved", status=1).stderr


def test_a_golden_output_of_another_shape():
    finding = check(mlp(), golden={"h": normal(2, 31)}, status=1)["finding"]
    assert (finding["actual_type"], finding["expected_type"]) == ("f32[2, 32]", "f32[2, 31]")


@pytest.mark.parametrize("make", [noisy_net, cnn])
def test_a_training_tape(make):
    report = check(make(), "--train", "--seed", "5", "--clip-norm", "1")
    assert "sink_transposes" in stages(report, "")
    for function in ("step", "gradients", "predict"):
        assert {"fuse_maps", "generate", "kernels", "run"} <= set(stages(report, function))
    assert [each["why"] for each in report["omitted"]] == ["it calls the host"]

    cli("compile", "m.onnx", "--train", "-o", "t.tape")
    report = json.loads(cli("check", "t.tape", "--function", "step", "--json").stdout)
    assert [stage["stage"] for stage in report["stages"]] == ["kernels", "run"]


def test_golden_gradients():
    proto = model("m (float[n, 4] x) => (float[n, 3] y) { y = MatMul(x, w) }", w=normal(4, 3))
    x, target = normal(5, 4), normal(5, 3)
    slope = x.T @ (x @ normal(4, 3) - target) * np.float32(2 / 15)
    given = {"inputs": {"x": x, "target": target}}
    report = check(proto, "--train", "--loss", "mse", **given, golden={"w": slope})
    assert stages(report, "gradients")["run"]["golden_error"] < 1e-5
    check(proto, "--train", "--loss", "l1", **given, golden={"w": slope}, status=1)


def test_inputs_that_decide_the_model_are_bound():
    proto = model("m (float[n] x, int64[1] axes) => (float[1, n] y) { y = Unsqueeze(x, axes) }")
    inputs = {"x": normal(3), "axes": np.array([0])}
    assert check(proto, inputs=inputs, golden={"y": normal(3)[None]})["agrees"]
    assert "give --inputs" in cli("check", "m.onnx", status=1).stderr


def test_names_stay_plain_text():
    name = "a\x1b[31m\n\"'</script>"
    proto = model("m (float[64] x) => (float[64] y) { y = Tanh(x) }")
    proto.graph.node[0].name = proto.graph.node[0].output[0] = proto.graph.output[0].name = name
    assert check(proto, "--rtol", "0", status=1)["finding"]["nodes"] == [name]
    done = cli("check", "m.onnx", "--rtol", "0", "--save", "saved", status=1)
    assert "\x1b" not in done.stdout + done.stderr
    assert "a\\x1b[31m\\x0a" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.onnx --skip-pass fuse_map", "no pass 'fuse_map'; the nearest are 'fuse_maps'"),
        ("m.onnx --skip-pass expand", "'expand' cannot be skipped"),
        ("m.onnx --golden other.npz", "the golden 'logit' is no output; the nearest are 'logits'"),
        ("m.onnx --inputs other.npz", "no input 'logit'"),
        ("m.tape --inputs other.npz", "no input 'logit'"),
        ("m.onnx --function train", "no function 'train'"),
        ("m.onnx --device tpu", "no device 'tpu'"),
        ("m.onnx --fix-dim batch=3 --inputs in.npz", "axis 0 is 2, not 3"),
        ("m.onnx --train --inputs in.npz", "is missing"),
        ("m.tape --skip-pass simplify", "are for ONNX files"),
    ],
)
def test_refusals(arguments, message):
    onnx.save(mlp(), "m.onnx")
    spool.compile("m.onnx").save("m.tape")
    np.savez("in.npz", x=normal(2, 20))
    np.savez("other.npz", logit=normal(2, 3))
    assert message in cli("check", *arguments.split(), status=1).stderr


def test_a_skipped_pass_is_left_out():
    onnx.save(mlp(), "m.onnx")
    cli("compile", "m.onnx", "-o", "m.tape", "--skip-pass", "pack_weights")
    spool.compile(mlp(), skip_passes="pack_weights").save("python.tape")
    assert "packed=" in spool.compile(mlp()).disassemble()
    assert "packed=" not in cli("dis", "m.tape").stdout
    assert cli("dis", "m.tape").stdout == cli("dis", "python.tape").stdout

    def launches(**options):
        tape = spool.compile(lambda x: spool.exp(-x), inputs={"x": "f32[4]"}, **options)
        return tape.disassemble().count("launch")

    assert (launches(), launches(skip_passes=["fuse_maps"])) == (1, 2)
    with pytest.raises(spool.Error, match="the nearest are 'simplify'"):
        launches(skip_passes=["simplfy"])


@pytest.mark.parametrize("skipped", ["fold_small_constants", "simplify", "fold_constants"])
def test_a_training_tape_is_right_without_a_pass(skipped):
    assert skipped not in stages(check(noisy_net(), "--train", "--skip-pass", skipped), "step")


def test_compile_keeps_inner_values():
    onnx.save(mlp(), "m.onnx")
    cli("compile", "m.onnx", "-o", "m.tape", "--keep", "z")
    z, h = spool.Session("m.tape").run(["z", "h"], {"x": normal(2, 20)})
    assert "z" in [port.name for port in spool.Session("m.tape").get_outputs()]
    np.testing.assert_array_equal(np.maximum(z, 0), h)

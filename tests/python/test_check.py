"""`spool check` and skipped passes. tests/inspect/check_test.cpp has wrong passes and kernels."""

import json
import os
from pathlib import Path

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
    assert [*rows][-4:] == ["merge_step_maps", "generate", "kernels", "run"]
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
    report = check(mlp(), inputs={"x": normal(2, 20)}, golden={"h": normal(2, 31)}, status=1)
    finding = report["finding"]
    assert (finding["actual_type"], finding["expected_type"]) == ("f32[2, 32]", "f32[2, 31]")
    assert report["stages"][-1]["golden_error"] is None


@pytest.mark.parametrize("source", ["m.onnx", "m.tape"])
def test_each_golden_output_has_the_tolerance_of_what_leads_to_it(source):
    proto = model(
        """m (float[4, 8] x) => (float[4, 3] y, float[4, 3] coarse, uint8[4, 8] codes) {
            y = MatMul(x, w)
            codes = Cast<to = 2>(x)
            steps = Cast<to = 1>(codes)
            coarse = MatMul(steps, w)
        }""",
        w=normal(8, 3),
    )
    inputs = {"x": np.abs(normal(4, 8)) * 9}
    golden = outputs_of(proto, inputs)
    check(proto, inputs=inputs)
    cli("compile", "m.onnx", "-o", "m.tape", "--no-optimize")

    def against(*arguments, status=0, **changed):
        np.savez("golden.npz", **golden | changed)
        files = ["--inputs", "inputs.npz", "--golden", "golden.npz"]
        return cli("check", source, *files, *arguments, status=status).stdout

    held = json.loads(against("--json"))["golden_tolerances"]
    assert {each["output"]: each["rtol"] for each in held} == {"y": 1e-3, "coarse": 0.1, "codes": 0}
    assert "'coarse' is held to rtol 0.1, atol" in against(coarse=golden["coarse"] * 1.05)
    assert "The output 'y' differs" in against(y=golden["y"] * 1.05, status=1)


def test_one_large_golden_element_does_not_excuse_the_rest():
    proto = model("m (float[n] x) => (float[n] y) { y = Relu(x) }")
    inputs = {"x": np.float32([900, 0.5, 1e-7])}
    golden = {"y": np.float32([900, -0.3, 0.8])}
    assert check(proto, inputs=inputs, golden=golden, status=1)["finding"]["differing"] == 2
    assert check(proto, "--atol", "1", inputs=inputs, golden=golden)["agrees"]
    assert check(proto, inputs=inputs, golden={"y": np.float32([900.1, 0.5001, 0])})["agrees"]


def test_a_model_without_inputs_needs_none_for_its_golden_outputs():
    proto = model("m () => (float[3] y) { y = Neg(w) }", w=normal(3))
    assert not check(proto, golden={"y": -normal(3)})["seeded"]


def test_seeded_inputs_and_nans_are_remarked_on():
    proto = model("m (float[n] x) => (float[n] y) { y = Log(x) }")
    report = check(proto, inputs={"x": np.float32([1, 2])})
    assert (report["seeded"], report["warnings"]) == (False, [])
    [warning] = check(proto, inputs={"x": np.float32([1, -2, -3])})["warnings"]
    assert "NaN in 'y' (2 of 3)" in warning
    text = cli("check", "m.onnx", "--dim", "n=50").stdout
    assert "these are seeded: 'x' f32[50]" in text
    assert "Warning: 'predict' gives NaN in 'y'" in text


def test_a_loop_that_never_ran_is_remarked_on():
    proto = model(
        """m (float[3] x, int64 turns) => (float[3] y) {
            y = Loop(turns, , x) <body = b (int64 i, bool go, float[3] v) => (bool on, float[3] w) {
                on = Identity(go)
                w = Tanh(v)
            }>
        }"""
    )
    assert check(proto, inputs={"x": normal(3), "turns": np.array(1)})["warnings"] == []
    [warning] = check(proto, inputs={"x": normal(3), "turns": np.array(0)})["warnings"]
    assert "never ran" in warning
    assert "'w'" in warning


def test_dim_fixes_a_size_and_sizes_the_seeded_inputs():
    proto = model(
        "m (float[1, 1, n] x) => (float[1, 1, k] y) { y = Conv(x, w) }", w=normal(1, 1, 3)
    )
    assert check(proto, "--dim", "n=5", inputs={"x": normal(1, 1, 5)})["agrees"]
    cli("compile", "m.onnx", "-o", "m.tape")
    for source in ("m.onnx", "m.tape"):
        refusal = cli("check", source, status=1).stderr
        assert "on seeded inputs, with 2 for each free size that no --dim gives" in refusal
        assert "'x' f32[1, 1, 5]" in cli("check", source, "--dim", "n=5").stdout
    assert check(mlp(), "--train", "--dim", "batch=3")["agrees"]


def test_a_kept_value_may_have_a_golden_one():
    inputs = {"x": normal(4, 20)}
    w, b = (onnx.numpy_helper.to_array(each) for each in mlp().graph.initializer[:2])
    z = inputs["x"] @ w.T + b
    assert check(mlp(), "--keep", "z", inputs=inputs, golden={"z": z})["agrees"]
    report = check(mlp(), "--keep", "z", inputs=inputs, golden={"z": -z}, status=1)
    assert report["finding"]["value"] == "z"


def test_no_file_of_inputs_is_replaced():
    onnx.save(mlp(), "m.onnx")
    np.save("x.npy", normal(2, 20))
    Path("tensors.npz").symlink_to("x.npy")
    done = cli("check", "m.onnx", "--input", "x=x.npy", "--save", ".", status=1)
    assert "would be replaced" in done.stderr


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
        (
            "m.onnx --inputs in.npz --golden other.npz",
            "'logit' is no output; the nearest are 'logits'",
        ),
        ("m.onnx --golden other.npz", "--golden needs the inputs"),
        ("m.onnx --dim bach=3", "no input has a free size 'bach'"),
        ("m.tape --dim bach=3", "no input has a free size 'bach'"),
        ("m.tape --dim batch=2 --inputs in.npz", "cannot go with given ones"),
        ("m.onnx --inputs other.npz", "no input 'logit'"),
        ("m.tape --inputs other.npz", "no input 'logit'; the nearest is 'x'"),
        ("m.onnx --function train", "no function 'train'"),
        ("m.onnx --device tpu", "no device 'tpu'"),
        ("m.onnx --dim batch=3 --inputs in.npz", "axis 0 is 2, not 3"),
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

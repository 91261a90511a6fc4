"""What programs written for ONNX Runtime or onnx.backend expect of a session on an ONNX model."""

import json
import os
import sys
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import spool
from support import ROOT, assert_close, cli, execute, mlp, model, normal, onnx_runtime

X = normal(2, 3, 4)


def summing():
    return model(
        "m (float[a, b, c] x, int64[n] axes) => (float[] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    )


def squeezing():
    return model("m (float[a, b] x) => (float[] y) { y = Squeeze(x) }")


def rankless():
    return model("m (float[] x) => (float[] y) { y = Transpose(x) }")


def scaling():
    return model(
        "m (float[n] x, float[1] scale) => (float[n] y) { y = Mul(x, scale) }",
        scale=np.array([2], np.float32),
    )


def with_optional():
    return model(
        """m (float[?, 3] x, optional(float[3]) bias) => (float[?, 3] y) {
            given = OptionalHasElement(bias)
            y = If(given) <
                then_branch = a () => (float[?, 3] y1) {
                    b = OptionalGetElement(bias)
                    y1 = Add(x, b)
                },
                else_branch = b () => (float[?, 3] y2) { y2 = Identity(x) }>
        }"""
    )


def described():
    proto = mlp()
    proto.producer_name, proto.domain, proto.model_version = "maker", "org.example", 7
    proto.doc_string, proto.graph.doc_string = "A model.", "A graph."
    helper.set_model_props(proto, {"labels": '{"0": "chat noir é"}', "empty": ""})
    return proto


def test_binds_an_axis_at_each_call_from_many_threads():
    session = spool.Session(summing())
    choices = [[0], [1], [2], [-1], [-2], [-3], [0, 1], [0, 2], [1, 2], [2, 0], [0, 1, 2]] * 4
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda axes: session.call("predict", X, axes)[0], choices)
    assert_close(list(results), [np.asarray(X.sum(tuple(axes))) for axes in choices])


def test_compiles_once_for_a_value_and_reads_it_afresh(capfd, monkeypatch):
    session, axes = spool.Session(summing()), np.array([0])
    monkeypatch.setenv("SPOOL_PRINT_PASSES", "1")
    compiled = []
    for axes[0] in (0, 1, 0, 1):
        assert_close(session.run(None, {"x": X, "axes": axes}), [X.sum(axes[0])])
        compiled.append(capfd.readouterr().err != "")
    assert compiled == [True, True, False, False]


@pytest.mark.parametrize(
    ("source", "function", "shapes"),
    [
        (squeezing, np.squeeze, [(1, 3), (2, 3), (2, 1)]),
        (rankless, np.transpose, [(2, 3), (), (2, 3, 4), (4, 5)]),
    ],
)
def test_binds_sizes_and_ranks(source, function, shapes):
    session = spool.Session(source())
    for shape in shapes:
        x = np.asarray(normal(*shape), np.float32)
        assert_array_equal(session.run(None, {"x": x})[0], function(x), strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X}, "'axes'.* is missing"),
        ({"x": X, "axes": [3]}, "ReduceSum.*3"),
        ({"x": X, "axes": [0.5]}, "'axes' must be i64"),
        ({"x": X, "axes": [0], "other": 1}, "no input 'other'"),
    ],
)
def test_a_call_that_cannot_be_bound_is_refused(inputs, message):
    session = spool.Session(summing())
    with pytest.raises(spool.Error, match=message):
        session.run(None, inputs)
    assert_close(session.run(None, {"x": X, "axes": [1]}), [X.sum(1)])


def test_a_model_that_needs_binding_has_a_tape_only_after_a_call():
    session = spool.Session(summing())
    with pytest.raises(spool.Error, match="axes"):
        _ = session.tape
    session.run(None, {"x": X, "axes": [1]})
    assert [port.name for port in session.tape.function().inputs] == ["x"]
    with pytest.raises(spool.Error, match="'abacus'"):
        spool.Session(summing(), device="abacus")


@pytest.mark.parametrize(
    ("source", "feeds"),
    [
        (scaling, [{"x": X[0, 0]}, {"x": X[0, 0], "scale": np.float32([5])}, {"x": X[0, 1]}]),
        (with_optional, [{"x": normal(2, 3)}, {"x": normal(2, 3), "bias": normal(3)}]),
        (
            lambda: model(
                "m (float[n] a, float[n] b) => (float[k] y) { y = Concat<axis=0>(a, b) }"
            ),
            [{"a": normal(a), "b": normal(b)} for a, b in [(2, 2), (2, 3), (4, 1), (1, 1)]],
        ),
    ],
)
def test_ports_and_results_are_those_of_onnx_runtime(source, feeds):
    def ports(session):
        lists = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
        return [[(port.name, port.type) for port in ports] for ports in lists]

    ours, theirs = spool.InferenceSession(source()), onnx_runtime(source())
    assert ports(ours) == ports(theirs)
    assert ours.get_inputs()[0].shape == theirs.get_inputs()[0].shape
    for feed in feeds:
        assert_close(ours.run(None, feed, None), theirs.run(None, feed), 0)


def test_compiles_again_after_its_file_is_gone(folder):
    onnx.save(scaling(), "m.onnx")
    session = spool.Session("m.onnx")
    (folder / "m.onnx").unlink()
    assert_array_equal(session.call("predict", x=[1, 2], scale=[3]), [[3, 6]])


def test_none_leaves_an_optional_input_out():
    x = normal(2, 3)
    assert_array_equal(spool.Session(with_optional()).run(None, {"x": x, "bias": None}), [x])


def test_a_tape_insists_that_sizes_of_one_name_agree():
    tape = spool.compile(model("m (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"))
    with pytest.raises(spool.Error, match=r"'b'.*has set n to 2"):
        spool.Session(tape).call("predict", [1, 2], [3])


def test_an_output_named_twice_is_two_arrays():
    first, second = spool.Session(mlp()).run(["h", "h"], {"x": normal(1, 20)})
    assert_array_equal(first, second)
    assert not np.shares_memory(first, second)


def test_metadata_is_that_of_onnx_runtime_and_goes_into_the_tape(folder):
    onnx.save(described(), "m.onnx")
    cli("compile", "m.onnx", "-o", "m.tape")
    theirs = onnx_runtime(described()).get_modelmeta()
    for source in ("m.onnx", "m.tape"):
        ours = vars(spool.Session(source).get_modelmeta())
        assert ours == {field: getattr(theirs, field) for field in ours}
    assert json.loads(cli("info", "m.tape", "--json").stdout)["metadata"]["empty"] == ""
    for command in ("info", "dis"):
        assert "chat noir é" in cli(command, "m.tape").stdout


@pytest.mark.parametrize("library", [spool, onnxruntime])
@pytest.mark.parametrize(
    ("providers", "used"),
    [
        (None, "CPU"),
        ([("TensorrtExecutionProvider", {}), "CPUExecutionProvider"], "CPU"),
        (["ReferenceExecutionProvider", "CPUExecutionProvider"], "Reference"),
    ],
)
def test_takes_the_options_of_onnx_runtime(library, providers, used):
    options = library.SessionOptions()
    options.log_severity_level = 3
    session = spool.InferenceSession(mlp(), sess_options=options, providers=providers)
    assert session.get_providers() == [f"{used}ExecutionProvider"]
    options.intra_op_num_threads = -1
    with pytest.raises(spool.Error, match="threads"):
        spool.InferenceSession(mlp(), options)


def test_compile_takes_constants_and_declarations():
    tape = spool.compile(summing(), constants={"axes": [1]})
    assert_close(spool.Session(tape).call("predict", X), [X.sum(1)])
    tape = spool.compile(scaling(), inputs={"scale": "f32[1]"})
    assert_array_equal(spool.Session(tape).call("predict", [1, 2], [5]), [[5, 10]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "axes"),
        ({"constants": {"axis": [1]}}, "'axis'"),
        ({"constants": {"axes": [1.5]}}, "'axes'"),
        ({"inputs": {"x": "f32[2"}}, "'x'"),
        ({"inputs": {"x": 3}}, "'x'.*text"),
        ({"dims": {"a": 1.5}}, "'a'.*whole number"),
    ],
)
def test_compile_refuses(options, message):
    with pytest.raises(spool.Error, match=message):
        spool.compile(summing(), **options)


def test_a_proto_without_its_external_data_is_refused(folder):
    onnx.save(mlp(), "m.onnx", save_as_external_data=True)
    with pytest.raises(spool.Error, match=r"(?s)'w1'.*path"):
        spool.Session(onnx.load("m.onnx", load_external_data=False))
    assert spool.Session("m.onnx").call("predict", normal(1, 20))[0].shape == (1, 3)


@pytest.mark.parametrize(
    ("source", "hint", "flags", "x", "expected"),
    [
        (summing, "--constant axes=FILE.npy", ["--constant", "axes=axes.npy"], X, X.sum(1)),
        (squeezing, "--dim a=SIZE", ["--dim", "a=1", "--dim", "b=4"], X[0, :1], X[0, 0]),
        (rankless, "--declare x=TYPE", ["--declare", "x=f32[p,q]"], X[0], X[0].T),
    ],
)
@pytest.mark.usefixtures("folder")
def test_the_commands_run_or_say_what_a_tape_needs(source, hint, flags, x, expected):
    onnx.save(source(), "m.onnx")
    np.save("axes.npy", [1])
    np.save("x.npy", x)
    assert hint in cli("info", "m.onnx").stdout
    assert any(json.loads(cli("info", "m.onnx", "--json").stdout)["needs_binding"].values())
    assert hint in cli("compile", "m.onnx", "-o", "m.tape", status=1).stderr
    cli("compile", "m.onnx", "-o", "m.tape", *flags)

    axes = ["--input", "axes=axes.npy"] if source is summing else []
    for arguments in (["m.onnx", *axes], ["m.tape"]):
        cli("run", *arguments, "--input", "x=x.npy", "-o", "y.npy")
        assert_close([np.load("y.npy")], [expected])
        cli("bench", *arguments, "--input", "x=x.npy", "--calls", 2)


def test_info_lists_everything_unsupported(folder):
    text = """m (float[2] x, string[1] words) => (float[2] z) {
        [first] y = Frobnicate(x)
        [second] z = ai.onnx.ml.Scaler(y)
    }"""
    onnx.save(model(text), "m.onnx")
    done = cli("info", "m.onnx", "--json", status=1)
    listed = json.loads(done.stdout)["unsupported"]
    for words in (["Frobnicate", "'first'"], ["ai.onnx.ml.Scaler", "'second'"], ["'words'"]):
        [entry] = [entry for entry in listed if all(word in entry for word in words)]
        assert entry in done.stderr

    onnx.save(model("m (float[2] x) => (float[2] y) { y = Frobnicate(x) }"), "m.onnx")
    [entry] = json.loads(cli("info", "m.onnx", "--json", status=1).stdout)["unsupported"]
    assert entry.startswith("Frobnicate 'y'")


def test_the_table_of_operators_is_current():
    page = (ROOT / "docs" / "operators.md").read_text()
    assert page == cli("operators").stdout, "run `spool operators > docs/operators.md`"


def test_only_the_backend_imports_onnx():
    script = "import sys, spool; assert 'onnx' not in sys.modules; spool.backend.prepare"
    environment = os.environ | {"PYTHONPATH": str(Path(spool.__file__).parents[1])}
    execute(sys.executable, "-c", script, env=environment)


def test_backend_runs_models_and_nodes():
    assert [spool.backend.supports_device(name) for name in ("CPU", "TPU:0")] == [True, False]
    x = normal(1, 20)
    for inputs in (x, [x], {"x": x}):
        outputs = spool.backend.run_model(mlp(), inputs)
        assert_close([outputs[0], outputs["h"]], onnx_runtime(mlp()).run(None, {"x": x}))
    clip = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_array_equal(spool.backend.run_node(clip, [x, np.float32(0)]).y, np.minimum(x, 0))
    with pytest.raises(spool.Error, match="takes 1 inputs, not 2"):
        spool.backend.prepare(mlp()).run([x, x])


def test_backend_suits_the_runner_of_onnx():
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(spool.backend, __name__)
    cases = runner.test_cases["OnnxBackendNodeModelTest"]
    names = ["add", "reduce_sum_keepdims_example", "cast_FLOAT_to_FLOAT8E5M2", "cast_INT4_to_INT8"]
    result = unittest.TestSuite(cases(f"test_{name}_cpu") for name in names).run(
        unittest.TestResult()
    )
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (4, [], [], [])


def test_the_usual_lines_of_a_program_for_onnx_runtime():
    spool.set_default_logger_severity(3)
    options = spool.SessionOptions()
    options.graph_optimization_level = spool.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = spool.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("n", 2)
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1

    session = spool.InferenceSession(model("m (float[n] x) => (y) { y = Neg(x) }"), options)
    session.set_providers(["TensorrtExecutionProvider", "CPUExecutionProvider"])
    assert session.get_inputs()[0].shape == [2]
    [y] = session.run(None, {"x": np.float32([1, 2])}, spool.RunOptions())
    assert y.tolist() == [-1, -2]


def test_external_data_may_be_replaced_under_a_session(folder):
    net = model(
        """g (float[2] x) => (float[2] y) {
            h = Mul(x, w)
            y = Neg(h)
        }""",
        w=np.float32([2, 3]),
    )
    onnx.save(net, "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    session = spool.Session("m.onnx")
    (folder / "weights.bin").unlink()
    (folder / "weights.bin").write_bytes(bytes(8))
    [h] = session.run(["h"], {"x": np.float32([1, 1])})
    assert h.tolist() == [2, 3]


def test_a_session_that_compiles_late_keeps_the_limits_of_its_start():
    net = model(
        """g (int64 n, float[1] x, int64[k] axes) => (float[] y) {
            s = Loop(n, , x) <body = b (int64 i, bool c, float[1] s0) => (bool d, float[1] t) {
                d = Identity(c)
                t = Neg(s0)
            }>
            y = Unsqueeze(s, axes)
        }"""
    )
    spool.set_limit("max_steps", 50)
    try:
        session = spool.Session(net)
    finally:
        spool.set_limit("max_steps", 0)
    with pytest.raises(spool.LimitExceeded, match="max_steps"):
        session.run(None, {"n": np.array(1000), "x": np.ones(1, "f"), "axes": np.array([0])})

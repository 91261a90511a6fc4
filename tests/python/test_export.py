"""`Trainer.export`, judged by ONNX's checker and ONNX Runtime."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper, parser
from safetensors import safe_open

import spool
from spool import nn
from support import (
    assert_close,
    check_export,
    cnn,
    examples,
    mlp,
    model,
    normal,
    onnx_runtime,
    random_weights,
    trained,
)

X, LABELS = examples(6, 4)
SIGNATURE = "(float[batch, 4] x) => (float[batch, 3] y)"


def linear(body="y = Gemm(x, w, b)", **more):
    return model(f"g {SIGNATURE} {{ {body} }}", **random_weights(w=(4, 3), b=(3,)), **more)


def with_typed_data():
    proto = linear()
    for tensor in proto.graph.initializer:
        array = numpy_helper.to_array(tensor)
        tensor.CopyFrom(helper.make_tensor(tensor.name, TensorProto.FLOAT, array.shape, array.flat))
    return proto


def in_float16():
    body = "h = Cast<to = 10>(x)  z = Gemm(h, w, b)  y = Cast<to = 1>(z)"
    weights = {name: w.astype(np.float16) for name, w in random_weights(w=(4, 3), b=(3,)).items()}
    return model(f"g {SIGNATURE} {{ {body} }}", **weights)


def with_a_sparse_weight():
    proto = model(f"g {SIGNATURE} {{ y = MatMul(x, w) }}")
    values, places = np.float32([1, 2]), np.int64([1, 7])
    proto.graph.sparse_initializer.append(
        helper.make_sparse_tensor(
            numpy_helper.from_array(values, "w"), numpy_helper.from_array(places), [4, 3]
        )
    )
    return proto


def with_merged_weights():
    proto = linear("c = Identity(b)  h = Gemm(x, w, b)  t = Tanh(h)  y = Add(t, c)")
    proto.producer_name = "pytorch"
    return proto


def with_weights_as_inputs():
    proto = with_merged_weights()
    proto.ir_version, proto.opset_import[0].version = 3, 8
    for tensor in proto.graph.initializer:
        proto.graph.input.append(helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    return proto


def with_branches(names, condition):
    proto = linear(
        f"""h = Gemm(x, w, b)  total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value_float = 0.0>()  c = {condition}
        y = If(c) <then_branch = yes () => (float[batch, 3] p) {{ p = Mul(h, {names[0]}) }},
                   else_branch = no () => (float[batch, 3] q) {{ q = Add(h, {names[1]}) }}>"""
    )
    for seed, (branch, name) in enumerate(zip(proto.graph.node[-1].attribute, names, strict=True)):
        branch.g.initializer.append(numpy_helper.from_array(normal(3, seed=seed + 5), name))
    return proto


def with_dropout():
    body = "h = Gemm(x, w, b)  on = Constant<value = bool {1}>()  y, mask = Dropout(h, ratio, on)"
    return linear(body, ratio=np.float32(0.5))


def with_batch_norm(opset, outputs, attributes=""):
    proto = linear(
        f"h = Gemm(x, w, b)  {outputs} = BatchNormalization{attributes}(h, gain, shift, mean, var)",
        **{name: np.ones(3, np.float32) for name in ("gain", "shift", "mean", "var")},
    )
    proto.opset_import[0].version = opset
    return proto


def with_statistics_as_outputs():
    proto = with_batch_norm(17, "y, m, v", "<training_mode = 1>")
    proto.graph.output.append(helper.make_tensor_value_info("v", TensorProto.FLOAT, [3]))
    return proto


def with_dropout_in_a_function():
    proto = linear("h = Gemm(x, w, b)  y = own.Drop(h)")
    proto.opset_import.append(helper.make_opsetid("own", 1))
    text = """<domain: "own", opset_import: ["" : 17]> Drop (a) => (b) {
        on = Constant<value = bool {1}>()  p = Constant<value_float = 0.5>()  b = Dropout(a, p, on)
    }"""
    proto.functions.append(parser.parse_function(text))
    return proto


MODELS = {
    "plain": linear,
    "typed data": with_typed_data,
    "float16": in_float16,
    "sparse": with_a_sparse_weight,
    "merged": with_merged_weights,
    "weights as inputs": with_weights_as_inputs,
    "tied": lambda: linear("h = Gemm(x, w, b)  t = Gemm<transB = 1>(h, w)  y = MatMul(t, w)"),
    "branches": lambda: with_branches("uv", "Less(total, zero)"),
    "one name in two branches": lambda: with_branches("uu", "Constant<value = bool {0}>()"),
    "dropout": with_dropout,
    "dropout in a function": with_dropout_in_a_function,
    "batch norm": with_statistics_as_outputs,
    "old batch norm": lambda: with_batch_norm(12, "y, m, v, saved_m, saved_v"),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_export_predicts_as_the_trainer_does(name, folder):
    trainer = trained(MODELS[name](), X, LABELS)
    check_export(trainer, {"x": X}, 2e-3 if name == "float16" else 1e-5)


@pytest.mark.parametrize("options", [{}, {"lora": 2}, {"trainable": "w"}, {"new_head": 5}], ids=str)
def test_a_checkpoint_exports_the_same_bytes_without_the_model(options, folder):
    x, labels = examples(4, 3, 28, 28)
    onnx.save(cnn(), "source.onnx")
    trainer = trained("source.onnx", x, labels, **options)
    exported = check_export(trainer, {"x": x})
    assert not any("lora" in tensor.name for tensor in exported.graph.initializer)
    trainer.save("run.tape")
    Path("source.onnx").unlink()
    loaded = spool.Trainer.load("run.tape")
    for extension in ("onnx", "tape", "safetensors"):
        trainer.export(f"a.{extension}")
        loaded.export(f"b.{extension.upper()}")
        assert Path(f"a.{extension}").read_bytes() == Path(f"b.{extension.upper()}").read_bytes()


def test_all_but_the_weights_is_as_it_was(folder):
    proto = onnx.shape_inference.infer_shapes(mlp())
    proto.doc_string, proto.model_version = "About the model", 7
    proto.graph.node[1].doc_string = "About a node"
    proto.graph.initializer[0].doc_string = "About a weight"
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    proto.graph.quantization_annotation.add(tensor_name="h")
    proto.MergeFromString(b"\xf8\x07\x2a")  # A field that no version of ONNX has.
    helper.set_model_props(proto, {"licence": "MIT"})
    spool.Trainer(proto).export("same.onnx")
    exported = onnx.load("same.onnx")
    assert all(entry.key.startswith("spool.") for entry in exported.metadata_props[1:])
    del exported.metadata_props[1:]
    assert exported == proto


def test_external_data_is_taken_in(folder):
    Path("source").mkdir()
    proto = linear("h = Gemm(x, w, b)  k = Constant<value = float {0}>()  y = Mul(h, k)")
    proto.graph.node[1].attribute[0].t.CopyFrom(numpy_helper.from_array(normal(3), "k"))
    options = {"size_threshold": 0, "convert_attribute": True}
    onnx.save(proto, "source/m.onnx", save_as_external_data=True, **options)
    trained("source/m.onnx", X, LABELS).save("run.tape")
    shutil.rmtree("source")
    check_export(spool.Trainer.load("run.tape"), {"x": X})


def test_fixed_sizes_are_declared(folder):
    exported = check_export(trained(linear(), X, LABELS, dims={"batch": 6}), {"x": X})
    for port in (*exported.graph.input, *exported.graph.output):
        assert port.type.tensor_type.shape.dim[0].dim_value == 6


@pytest.mark.parametrize("options", [{}, {"new_head": 5}], ids=str)
def test_fixed_and_declared_inputs_are_as_they_were_given(options, folder):
    proto = model(
        """g (float[batch, 4] x, float[4] gain, float[4] shift) => (float[batch, 3] y) {
            a = Mul(x, gain)  h = Add(a, shift)  t = Sub(h, mean)  y = MatMul(t, w)
        }""",
        **random_weights(w=(4, 3), shift=(4,), mean=(4,)),
    )
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    constants = {"gain": normal(4, seed=7), "mean": normal(4, seed=8)}
    declared = {"x": "f32[batch, 4]", "shift": "f32[4]"}
    inputs = {"x": X, "shift": normal(4, seed=9)}
    trainer = trained(proto, inputs, LABELS, constants=constants, inputs=declared, **options)
    exported = check_export(trainer, inputs)
    assert [port.name for port in onnx_runtime(exported).get_inputs()] == ["x", "shift"]


def test_an_export_trains_on_and_forgets_its_earlier_loss(folder):
    trained(linear(), X, LABELS).export("first.onnx")
    for loss, activations in (("bce", ["sigmoid"]), ("mse", [])):
        trainer = trained("first.onnx", X, np.eye(3, dtype=np.float32)[LABELS], loss=loss)
        entries = check_export(trainer, {"x": X}).metadata_props
        assert [entry.value for entry in entries if entry.key == "spool.activation"] == activations


def test_a_tape_is_what_compiling_the_onnx_gives(folder):
    x, labels = examples(4, 3, 28, 28)
    check_export(trained(cnn(), x, labels), {"x": x})
    spool.compile("out.onnx").save("compiled.tape")
    ours, theirs = spool.Tape.load("out.tape"), spool.Tape.load("compiled.tape")
    assert [function.name for function in ours.functions()] == ["predict"]
    assert not ours.globals()
    assert ours.metadata == theirs.metadata
    assert Path("out.tape").stat().st_size == Path("compiled.tape").stat().st_size


def test_safetensors_has_every_weight_and_the_metadata(folder):
    proto = mlp(inputs=4)
    helper.set_model_props(proto, {"licence": "MIT"})
    trainer = trained(proto, X, LABELS, trainable="w2")
    trainer.export("out.safetensors")
    expected = {w.name: numpy_helper.to_array(w) for w in proto.graph.initializer}
    with safe_open("out.safetensors", "numpy") as file:
        assert file.metadata()["licence"] == "MIT"
        assert not any("training" in key for key in file.metadata())
        assert set(file.keys()) == set(expected)
        for name, array in (expected | trainer.parameters()).items():
            assert_array_equal(file.get_tensor(name), array, strict=True)


class Classifier(nn.Module):
    def __init__(self):
        self.hidden, self.drop, self.out = nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 3)

    def forward(self, x):
        return self.out(self.drop(spool.relu(self.hidden(x))))


def test_a_module_keeps_the_names_of_its_axes(folder):
    trainer = trained(Classifier(), X, LABELS, inputs={"x": "f32[batch, pixel=4]"})
    check_export(trainer, {"x": X})
    [port] = spool.Tape.load("out.tape").function().inputs
    assert "f32[batch, pixel=4]" in str(port)


def test_a_tape_keeps_further_functions_and_nothing_of_the_optimiser(folder):
    functions = {"label": lambda module, x: module(x).argmax(-1)}
    trainer = trained(Classifier(), X, LABELS, inputs={"x": "f32[batch, 4]"}, functions=functions)
    check_export(trainer, {"x": X})
    tape = spool.Tape.load("out.tape")
    assert [function.name for function in tape.functions()] == ["predict", "label"]
    assert {port.name for port in tape.globals()} == set(trainer.parameters())
    assert not tape.imports()
    assert_array_equal(spool.Session(tape).call("label", X)[0], trainer.call("label", X)[0])


def test_a_model_that_calls_its_host_exports_as_a_tape_and_not_as_onnx(folder):
    class Asking(Classifier):
        def forward(self, x):
            return super().forward(spool.host_call("double", x, x))

    imports = {"double": lambda x: 2 * x}
    trainer = trained(Asking(), X, LABELS, imports=imports)
    with pytest.raises(spool.Error, match=r"'out\.onnx': the model has no form in ONNX .*host"):
        trainer.export("out.onnx")
    trainer.export("out.tape")
    assert_close(spool.Session("out.tape", imports=imports).run(None, {"x": X}), trainer.predict(X))


def test_a_trained_weight_that_shares_its_name_is_not_lost(folder):
    proto = with_branches("uu", "Less(total, zero)")
    proto.graph.node[-1].attribute[0].g.node[0].name = "scaling"
    x = -abs(X)
    trainer = trained(proto, x, LABELS, trainable="scaling")
    for name in ("out.onnx", "out.safetensors"):
        with pytest.raises(spool.Error, match="two weights are called 'u'"):
            trainer.export(name)
    trainer.export("out.tape")
    assert_close(spool.Session("out.tape").run(None, {"x": x}), trainer.predict(x))


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("out.pt", "must end in '.onnx', '.safetensors' or '.tape'"),
        ("onnx", "must end in"),
        ("nowhere/out.onnx", "No such file"),
    ],
)
def test_a_bad_path_is_refused(path, why, folder):
    with pytest.raises(spool.Error, match=why):
        spool.Trainer(linear()).export(path)
    assert not list(folder.iterdir())


def test_a_damaged_checkpoint_is_not_exported(folder):
    spool.Trainer(linear()).save("run.tape")
    weight = numpy_helper.to_array(linear().graph.initializer[1]).tobytes()
    Path("run.tape").write_bytes(Path("run.tape").read_bytes().replace(weight, weight[::-1]))
    with pytest.raises(spool.Error, match="damaged"):
        spool.Trainer.load("run.tape").export("out.onnx")


@pytest.mark.large
def test_weights_of_over_2_gb_go_to_a_file_of_their_own(folder):
    rows = 2**19 + 1
    text = "g (int64[batch] x) => (float[batch, 3] y) { h = Gather(table, x)  y = MatMul(h, w) }"
    proto = model(text, w=normal(1024, 3))
    table = np.memmap("table", np.float32, "w+", shape=(rows, 1024))
    table[-2:] = normal(2, 1024)
    table.flush()
    tensor = proto.graph.initializer.add(name="table", data_type=1, dims=table.shape)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="table")
    onnx.save(proto, "source.onnx")
    x = np.int64([rows - 1, rows - 2])
    trainer = trained("source.onnx", x, np.int64([0, 2]), trainable="w")
    trainer.export("out.onnx")
    assert Path("out.onnx").stat().st_size < 4096
    onnx.checker.check_model("out.onnx")
    assert_close(onnx_runtime(Path("out.onnx")).run(None, {"x": x}), trainer.predict(x))
    for name in ("table", "out.onnx.data"):
        Path(name).unlink()

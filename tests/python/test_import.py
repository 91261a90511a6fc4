"""Reading a model: functions, element types, external data, and what is refused."""

import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import spool
from support import assert_close, model, normal, onnx_runtime

NOT_NUMERIC = {"ImageDecoder", "RegexFullMatch", "TfIdfVectorizer"}
NOT_NUMERIC |= {"StringConcat", "StringNormalizer", "StringSplit"}


def refusal(source):
    with pytest.raises(spool.Error) as caught:
        spool.compile(source)
    return str(caught.value)


def test_every_numeric_operator_has_a_converter():
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    proto = model("all (float x) => (float x) {}")
    proto.graph.node.extend(helper.make_node(name, [], [name]) for name in names)
    lines = refusal(proto).splitlines()
    assert {line.split()[0] for line in lines if line.endswith(" not supported")} == NOT_NUMERIC


def test_one_refusal_lists_everything():
    text = refusal(
        model("""m (float[2] x, string[1] words, map(int64, float) table) => (float[2] y) {
            [first] a = Mystery(x)
            [second] b = Mystery(a)
            [trees] t = ai.onnx.ml.TreeEnsemble(x)
            [odd] p = Pad<mode = "sideways">(x, x)
            [extra] r = Relu<colour = 1>(x)
            [text] s = Cast<to = 8>(x)
            [fine] f = Add(a, r)
            y = If(f) <then_branch = g () => (z) { [deep] z = Riddle(x) },
                       else_branch = h () => (x) {}>
        }""")
    )
    assert text.splitlines()[1:] == [
        "  Mystery 'first', 'second': the operator is not supported",
        "  ai.onnx.ml.TreeEnsemble 'trees': the domain ai.onnx.ml is not supported",
        "  Riddle 'deep': the operator is not supported",
        "  input 'words': strings are not supported",
        "  input 'table': maps are not supported",
        "  Pad 'odd': there is no mode 'sideways'; there are 'constant', 'reflect', 'edge', 'wrap'",
        "  Relu 'extra': attribute 'colour' is not supported",
        "  Cast 'text': strings are not supported",
    ]


def test_nodes_may_be_out_of_order():
    proto = model("""m (float[2] x, bool c) => (y) {
        y = If(c) <then_branch = a () => (p) { p = Add(q, n) q = Abs(x) },
                   else_branch = b () => (n) {}>
        n = Neg(r) r = Relu(x) }""")
    [y] = spool.Session(proto).run(None, {"x": np.float32([-1, 2]), "c": np.array(True)})
    assert y.tolist() == [1, 0]
    assert "nothing before it defines" in refusal(
        model("m (float[2] x) => (y) { y = Add(x, z) z = Neg(y) }")
    )


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 8\n" % (b"5" * 64)
PAGE = b"\n<!DOCTYPE html>\n<html><head><title>Not found</title></head></html>\n"
STATE = {"weight": [1.0, 2.0]}


def zipped_checkpoint():
    """As torch.save lays one out."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(STATE, 2))
        archive.writestr("model/data/0", bytes(8))
        archive.writestr("model/version", "3\n")
    return file.getvalue()


def legacy_checkpoint():
    """As it did before version 1.6: a magic number, a version, the system, and the object."""
    parts = 0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, STATE, []
    return b"".join(pickle.dumps(part, 2) for part in parts) + bytes(16)


def safetensors(header_size, data=bytes(8)):
    header = b'{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}'
    return header_size.to_bytes(8, "little") + header.ljust(header_size) + data


FOREIGN = {
    "lfs": (LFS_POINTER, "a Git LFS pointer"),
    "html": (PAGE, "an HTML page"),
    "torch": (zipped_checkpoint(), "a PyTorch pickle"),
    "old torch": (legacy_checkpoint(), "a PyTorch pickle"),
    "pickle": (pickle.dumps(STATE), "a Python pickle"),
    "safetensors": (safetensors(64), "a safetensors file"),
    "the first byte of a model": (safetensors(0x108), "a safetensors file"),
    "well-formed protobuf": (b"\x12\x06\0\0ORTM", "a model in ONNX Runtime's own"),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_what_is_mistaken_for_a_model_is_named(tmp_path, kind):
    content, what = FOREIGN[kind]
    (tmp_path / "m.onnx").write_bytes(content)
    for source in (content, tmp_path / "m.onnx"):
        assert f"it is not an ONNX model, but {what}" in refusal(source)


def test_a_model_is_not_mistaken_for_what_it_mentions():
    proto = model("m (float[2] x) => (y) { y = Neg(x) }")
    proto.producer_name = "ORTM"
    assert proto.SerializeToString()[4:8] == b"ORTM"
    assert spool.Session(proto).call("predict", [1, 2])[0].tolist() == [-1, -2]


def with_functions(text):
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    start = '<ir_version: 9, opset_import: ["" : 17, "local" : 1]>'
    return parser.parse_model(start + text.replace("function ", header))


def test_functions_pass_attributes_on_and_have_defaults():
    proto = with_functions("""
        m (float[n, 3] x) => (float[n, 3] y) {
            a = local.Twice<slope = 0.5>(x) b = local.Leaky(a) y = Add(a, b) }
        function Twice <slope> (x) => (y) {
            a = local.Leaky<alpha: float = @slope>(x) y = local.Leaky<alpha: float = @slope>(a) }
        function Leaky <alpha: float = 0.25> (x) => (y) {
            y = LeakyRelu<alpha: float = @alpha>(x) }""")
    inputs = {"x": normal(4, 3)}
    assert_close(spool.Session(proto).run(None, inputs), onnx_runtime(proto).run(None, inputs), 0)


def test_a_function_s_nodes_may_be_out_of_order():
    proto = with_functions("""m (float[2] x) => (y) { y = local.F(x) }
        function F (x) => (y) { y = Neg(r) r = Relu(x) }""")
    assert spool.Session(proto).call("predict", [-1, 2])[0].tolist() == [0, -2]


def test_a_problem_in_a_function_names_the_way_to_it():
    proto = with_functions("""m (float[2] x) => (y) { [outer] y = local.F(x) }
        function F (x) => (y) { [inner] y = Transpose<perm = [1]>(x) }""")
    assert "Transpose 'outer/inner': axis 1 is out of range" in refusal(proto)


def test_a_function_that_calls_itself_is_refused():
    proto = with_functions("""m (float[2] x) => (y) { y = local.F(x) }
        function F (x) => (y) { a = local.F(x) b = local.F(x) y = Add(a, b) }""")
    assert "calls itself" in refusal(proto)


SMALL = [ml_dtypes.bfloat16, np.float16, ml_dtypes.float4_e2m1fn]
SMALL += [getattr(ml_dtypes, f"float8_{name}") for name in ("e4m3fn", "e4m3fnuz", "e5m2")]
SMALL += [ml_dtypes.float8_e5m2fnuz]


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize("dtype", SMALL, ids=lambda dtype: dtype.__name__)
def test_every_value_and_every_tie_of_a_narrow_float(dtype, device):
    bits = ml_dtypes.finfo(dtype).bits
    codes = np.arange(2**bits, dtype=np.uint16 if bits > 8 else np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        values = codes.astype(np.float32)
        finite = np.unique(values[np.isfinite(values)])
        ties = finite[:-1] / 2 + finite[1:] / 2
        wide = np.concatenate([finite, ties, np.nextafter(ties, 0), ties * 4, [np.inf, -np.inf]])
        wide = wide.astype(np.float32)
        expected = wide.astype(dtype).astype(np.float32)
    number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    proto = model(
        f"""m (float[n] x) => (y, z) {{
            y = Cast<to = {number}, saturate = 0>(x) z = Cast<to = 1>(codes) }}""",
        codes=codes,
    )
    narrowed, widened = spool.Session(proto, device=device).run(None, {"x": wide})
    np.testing.assert_array_equal(narrowed.astype(np.float32), expected)
    np.testing.assert_array_equal(widened, values)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initialiser_is_filled_out(indices):
    proto = model("m (float[2, 3] x) => (y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    proto.graph.sparse_initializer.append(sparse)
    [y] = spool.Session(proto).run(None, {"x": np.zeros((2, 3), np.float32)})
    assert y.tolist() == [[0, 7, 0], [0, 0, 8]]


def test_many_lengths_that_are_data_split_in_a_loop():
    proto = model("""m (float[n] x, int64[300] lengths, int64 at) => (y) {
        parts = SplitToSequence(x, lengths) y = SequenceAt(parts, at) }""")
    x, lengths = normal(300), np.arange(300) % 3
    [y] = spool.Session(proto).call("predict", x, lengths, np.array(200))
    np.testing.assert_array_equal(y, np.split(x, lengths.cumsum())[200])


def with_external_weight(folder, **entries):
    proto = model("m (float[2] x) => (y) { y = Add(x, w) }")
    weight = proto.graph.initializer.add(name="w", data_type=1, dims=[2], data_location=1)
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def test_external_data_may_lie_anywhere_in_a_file_below_the_model(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w").write_bytes(b"odd" + np.float32([1, 2, 3]).tobytes())
    path = with_external_weight(tmp_path, location="data/w", offset=3, length=8)
    assert spool.Session(path).run(None, {"x": np.float32([10, 20])})[0].tolist() == [11, 22]


@pytest.mark.parametrize(
    ("entries", "why"),
    [
        ({"location": "../decoy"}, "lies outside the model's folder"),
        ({"location": "inner/../../decoy"}, "lies outside the model's folder"),
        ({"location": "link"}, "lies outside the model's folder"),
        ({"location": "up/decoy"}, "lies outside the model's folder"),
        ({"location": "{root}/decoy"}, "lies outside the model's folder"),
        ({"location": "missing"}, "missing' cannot be opened"),
        ({"location": "."}, "is not an ordinary file"),
        ({"location": "w", "offset": 4, "length": 8}, "'w' is cut short, at 8 bytes"),
        ({"location": "w", "offset": -1}, "offset of its external data, '-1', is not a number"),
        ({"location": "w", "length": 4}, r"it has 4 bytes of data, and f32\[2\] takes 8"),
        ({}, "has no location"),
    ],
)
def test_bad_external_data(tmp_path, entries, why):
    folder = tmp_path / "model"
    folder.mkdir()
    for file in (tmp_path / "decoy", folder / "w"):
        file.write_bytes(bytes(8))
    (folder / "link").symlink_to(tmp_path / "decoy")
    (folder / "up").symlink_to(tmp_path)
    entries = {key: str(value).format(root=tmp_path) for key, value in entries.items()}
    with pytest.raises(spool.Error, match=f"initialiser 'w': .*{why}"):
        spool.compile(with_external_weight(folder, **entries))


@pytest.mark.parametrize(("content", "what"), [(LFS_POINTER, "a Git LFS"), (PAGE, "an HTML page")])
@pytest.mark.parametrize("length", [8, 4096])
def test_text_in_the_place_of_external_data_is_named(tmp_path, content, what, length):
    (tmp_path / "data").write_bytes(content)
    path = with_external_weight(tmp_path, location="data", length=length)
    assert f"initialiser 'w': the data file 'data' is {what}" in refusal(path)


def test_external_data_may_lie_in_a_safetensors_file(tmp_path):
    (tmp_path / "data").write_bytes(safetensors(64, np.float32([1, 2]).tobytes()))
    path = with_external_weight(tmp_path, location="data", offset=72)
    assert spool.Session(path).call("predict", [10, 20])[0].tolist() == [11, 22]

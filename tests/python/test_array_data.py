"""Arrays in files as examples, against NumPy and the safetensors package."""

import gzip
import json
import struct
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors import TensorSpec, serialize_file
from safetensors.numpy import save_file

import spool
from data_files import assert_refused, classifier, random_bytes, read, save_zip64, trainer
from support import normal

pytestmark = pytest.mark.usefixtures("folder")
FASHION = Path("/usr/share/datasets/fashion-mnist")
X, Y = normal(6, 3, 5), np.array([0, 3, 1, 2, 2, 0])
PORT = "float[batch, 3, 5] x"


def idx_bytes(array):
    code = {"u1": 8, "i4": 12, "f4": 13, "f8": 14}[array.dtype.str[1:]]
    header = struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def save_folder(path, version=None, **arrays):
    Path(path).mkdir()
    for name, array in arrays.items():
        with Path(path, f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)


def save_idx_folder(path, **arrays):
    Path(path).mkdir()
    for name, array in arrays.items():
        contents = idx_bytes(array.astype(np.int32) if array.dtype == np.int64 else array)
        Path(path, f"{name}.idx.gz").write_bytes(gzip.compress(contents, 1))


def changed(change):
    return lambda path, **arrays: np.savez(path, **{n: change(a) for n, a in arrays.items()})


SAVERS = {
    "stored.npz": np.savez,
    "compressed.npz": np.savez_compressed,
    "big-endian.npz": changed(lambda array: array.astype(array.dtype.newbyteorder(">"))),
    "fortran.npz": changed(np.asfortranarray),
    "a.safetensors": lambda path, **arrays: save_file(arrays, path, {"note": "é"}),
    "npy": save_folder,
    "idx": save_idx_folder,
}


RARER_SAVERS = {
    "zip64.npz": save_zip64,
    "format 2": partial(save_folder, version=(2, 0)),
    "format 3": partial(save_folder, version=(3, 0)),
}


@pytest.mark.parametrize("count", [6, 20_000])  # The larger needs a temporary file.
@pytest.mark.parametrize("path", SAVERS | RARER_SAVERS)
def test_every_format(path, count):
    x, y = normal(count, 3, 5), np.arange(count) % 4
    (SAVERS | RARER_SAVERS)[path](path, x=x, y=y)
    for actual, expected in zip(read(path, PORT), [x, y], strict=True):
        assert_array_equal(actual, expected, strict=True)


def private_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


@pytest.mark.parametrize("path", SAVERS)
def test_the_examples_stay_in_files(path):
    x, y = np.zeros((1 << 16, 256), np.float32), np.zeros(1 << 16, np.int64)
    SAVERS[path](path, x=x, y=y)
    opener = trainer("float[batch, 256] x")
    before = private_bytes()
    data = opener.open(path)
    data.take([0, len(y) - 1])
    assert private_bytes() - before < x.nbytes / 8


def test_only_what_cannot_be_mapped_needs_the_temporary_folder(monkeypatch):
    for path in ("stored.npz", "compressed.npz"):
        SAVERS[path](path, x=normal(20_000, 3, 5), y=np.zeros(20_000, int))
    trainer(PORT, "cross_entropy")
    monkeypatch.setenv("TMPDIR", "missing")
    read("stored.npz", PORT)
    assert_refused(["'missing'", "TMPDIR"], "compressed.npz", PORT)


def test_the_host_can_bound_what_is_decompressed():
    np.savez_compressed("a.npz", x=np.zeros((20_000, 3, 5), np.float32), y=np.zeros(20_000, int))
    opener = trainer(PORT)
    before = spool.limits()["max_decompressed_size"]
    spool.set_limit("max_decompressed_size", 1 << 20)
    try:
        with pytest.raises(spool.Error, match=r"'a\.npz'.* 1\.3 MiB .*max_decompressed_size"):
            opener.open("a.npz")
    finally:
        spool.set_limit("max_decompressed_size", before)
    assert len(opener.open("a.npz")) == 20_000


@pytest.mark.parametrize(
    ("names", "target"),
    [
        (["x", "anything"], None),
        (["anything", "labels"], None),
        (["arr_0", "arr_1"], None),
        (["images", "label", "ids"], None),
        (["x_train", "y_train", "x_test", "y_test"], None),
        (["X_test", "y_test"], None),
        (["train_images", "train_labels", "val_images", "val_labels"], None),
        (["x_test", "y_test", "x_train", "y_train"], "y_test"),
        (["x", "fine", "y"], "fine"),
    ],
)
def test_which_arrays_serve(names, target):
    """The first two should."""
    arrays = {name: np.array([None]) for name in names} | {names[0]: X, names[1]: Y}
    np.savez("a.npz", **dict(sorted(arrays.items())))
    x, y = read("a.npz", PORT, target=target)
    assert_array_equal(x, X)
    assert_array_equal(y, Y)


def test_several_inputs_go_by_name():
    ids, mask = np.arange(24, dtype=np.int32).reshape(6, 4), np.tri(6, 4, dtype=bool)
    np.savez("a.npz", answer=Y, mask=mask, ids=ids)
    actual = read("a.npz", "int64[batch, n] ids, float[batch, n] mask")
    for ours, expected in zip(actual, [ids.astype(np.int64), np.float32(mask), Y], strict=True):
        assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "shape", "port", "expected"),
    [
        ("f8", (3, 5), PORT, np.float32(np.zeros((3, 5)))),
        ("f2", (3, 5), "float[batch, 1, 3, 5] x", np.float32(np.zeros((1, 3, 5)))),
        ("i2", (3, 5, 1), "float[batch, 1, h, w] x", np.float32(np.zeros((1, 3, 5)))),
        ("f4", (3, 5), "double[batch, 15] x", np.zeros(15)),
        ("f4", (15,), "int32[batch, 3, 5] x", np.zeros((3, 5), np.int32)),
        ("u1", (15,), "float[batch, 15] x", np.float32(np.zeros(15))),
        ("u1", (), "int64[batch, 1] x", np.zeros(1, np.int64)),
    ],
)
def test_examples_are_fitted_to_the_input(dtype, shape, port, expected):
    x = random_bytes(6, *shape).astype(dtype)
    np.savez("a.npz", x=x, y=Y.astype(np.float32)[:, None])
    actual, y = read("a.npz", port)
    assert_array_equal(actual, x.astype(expected.dtype).reshape(6, *expected.shape), strict=True)
    assert_array_equal(y, Y, strict=True)


FLOAT8 = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefd", "bfloat16", *FLOAT8])
def test_every_type_of_safetensors(dtype):
    x = np.abs(X * 3).astype(getattr(ml_dtypes, dtype, dtype))
    others = {"empty": np.zeros((0, 2)), "scalar": np.array(1.5), "complex": np.complex64([1j])}
    save_file({"x": x, "y": Y.astype(np.uint8), **others}, "a.safetensors")
    assert_array_equal(read("a.safetensors", PORT)[0], x.astype(np.float32), strict=True)


def test_pairs_of_four_bit_floats_in_safetensors():
    pairs = random_bytes(6, 2)
    specs = {
        name: TensorSpec(dtype=dtype, shape=a.shape, data_ptr=a.ctypes.data, data_len=a.nbytes)
        for name, dtype, a in [("x", "float4_e2m1fn_x2", pairs), ("y", "int64", Y)]
    }
    serialize_file(specs, "a.safetensors")
    singles = np.stack([pairs & 15, pairs >> 4], -1).reshape(6, 4).view(ml_dtypes.float4_e2m1fn)
    assert_array_equal(read("a.safetensors", "float[batch, 4] x")[0], singles.astype(np.float32))


@pytest.mark.parametrize("shape", [(12, 10), (12, 10, 1), (12, 10, 3), (3, 12, 10)])
@pytest.mark.parametrize("sizes", ["3, 12, 10", "9, 20, 3", "1, 8, 8", "120", "3, h, w"])
def test_bytes_that_look_like_images_are_read_as_image_files_are(shape, sizes):
    x = random_bytes(2, *shape)
    np.savez("a.npz", x=x, y=[0, 1])
    for label, pixels in enumerate(x.transpose(0, 2, 3, 1) if shape[0] == 3 else x):
        Path(f"images/{label}").mkdir(parents=True)
        Image.fromarray(pixels.squeeze()).save(f"images/{label}/a.png")
    ours, files = (read(p, f"float[batch, {sizes}] x", mean=0.5)[0] for p in ("a.npz", "images"))
    assert_array_equal(ours, files, strict=True)


@pytest.mark.parametrize(
    ("sizes", "options"), [("1, 12, 10", {}), ("120", {"std": 1}), ("12, 10", {})]
)
def test_flat_bytes_are_pixels_if_the_model_or_an_option_says_so(sizes, options):
    x = random_bytes(6, 120)
    np.savez("a.npz", x=x, y=Y)
    actual, _ = read("a.npz", f"float[batch, {sizes}] x", **options)
    assert_array_equal(actual.reshape(6, 120), x / np.float32(255))


def test_options_for_images_leave_other_bytes_alone():
    np.savez("a.npz", x=np.zeros((6, 9, 9), np.uint8), counts=random_bytes(6, 4), y=Y)
    x, counts, _ = read("a.npz", "float[batch, 9, 9] x, float[batch, 4] counts", mean=0.5)
    assert_array_equal(x, -0.5)
    assert_array_equal(counts, random_bytes(6, 4))


@pytest.mark.parametrize("kind", ["U", ">U", "S"])
def test_text_becomes_classes(kind):
    names = np.array(["dog", "Zebra", "cat", "dog", "cat", "é猫🐈" if kind != "S" else "eel"])
    np.savez("a.npz", x=X, y=names.astype(kind + "9"))
    classes, labels = np.unique(names, return_inverse=True)
    assert trainer(PORT).open("a.npz").classes == list(classes)
    assert_array_equal(read("a.npz", PORT)[1], labels)
    assert_array_equal(read("a.npz", PORT, classes=list(classes[::-1]))[1], 3 - labels)


def test_a_file_of_inputs_and_a_file_of_targets():
    save_folder("data", a=X, b=normal(6, 4).astype(np.float64))
    for target in ("b.npy", "data/b.npy"):
        _, y = read("data/a.npy", PORT, "mse", target=target)
        assert_array_equal(y, normal(6, 4), strict=True)
    assert_refused(["'data/a.npy'", "target"], "data/a.npy", PORT)
    assert_refused(["no file 'c.npy'"], "data/a.npy", PORT, target="c.npy")


@pytest.mark.parametrize(("name", "part"), [("", "train"), ("t10k-images-idx3-ubyte.gz", "t10k")])
def test_fashion_mnist(name, part):
    pixels = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
    data = trainer("float[batch, 784] x").open(FASHION / name)
    inputs, target = data.take([len(labels) - 1])
    assert (len(data), target) == (len(labels), labels[-1])
    assert_allclose(inputs["x"][0] * 255, list(pixels[-784:]), rtol=1e-6)


def test_validation_does_not_inherit_the_file_of_targets():
    save_folder("data", a=X, b=Y, c=X)
    tuned = spool.Trainer(classifier(PORT))
    tuned.fit("data/a.npy", target="b.npy", progress=False)
    with pytest.raises(spool.Error, match="holds only inputs"):
        tuned.fit("data/a.npy", target="b.npy", validation="data/c.npy", progress=False)
    with pytest.raises(spool.Error, match="holds only inputs"):
        tuned.evaluate("data/c.npy")


def with_one(array, value):
    result = array.astype(np.float64)
    result[4] = value
    return result


@pytest.mark.parametrize(
    ("arrays", "options", "words"),
    [
        ({"x": X, "y": Y[:5]}, {}, ["array 'x' has 6 examples", "array 'y' has 5"]),
        ({"x": X[:0], "y": Y[:0]}, {}, ["array 'x' has no examples"]),
        ({"x": X, "y": 3}, {}, ["array 'y' has no examples"]),
        ({"x": X, "y": with_one(Y, 1.5)}, {}, ["array 'y', example 4: 1.5 is not a whole"]),
        ({"x": X, "y": with_one(Y, np.nan)}, {}, ["array 'y', example 4", "nan"]),
        ({"x": X, "y": with_one(X[:, 0], np.nan)}, {"loss": "mse"}, ["example 4", "nan"]),
        ({"x": with_one(X, 1e300), "y": Y}, {}, ["'x', example 4: 1e+300 does not fit in f32"]),
        ({"x": X.transpose(0, 2, 1), "y": Y}, {}, ["f32[6, 5, 3]", "input 'x'"]),
        ({"x": X.astype(str), "y": Y}, {}, ["array 'x' holds text"]),
        ({"x": X, "y": [*"abcab", ""]}, {}, ["example 5", "missing"]),
        ({"x": X, "y": list("abcabc")}, {"classes": ["a", "b"]}, ["example 2", "'c'"]),
        ({"x": X, "y": Y.astype(object)}, {}, ["array 'y'", "Python objects"]),
        ({"x": X}, {}, ["no array for the target"]),
        ({"a": X, "b": Y}, {}, ["name the target among 'a', 'b'"]),
        ({"x": X, "y": Y, "labels": Y}, {}, ["name the target"]),
        ({"a": X, "b": X, "y": Y}, {}, ["no array for input 'x'"]),
        ({"x": X, "y": Y}, {"target": "z"}, ["'z'", "'x', 'y'"]),
        ({"x": X, "y": Y}, {"target": ["x", "y"]}, ["one array"]),
        ({"x": X, "y": Y}, {"image_size": 8}, ["for pixels", "f32[6, 3, 5]"]),
        ({"x": X, "y": Y}, {"mean": [1, 2]}, ["2 numbers", "each of the 5 features"]),
        ({"x": X, "y": Y}, {"std": 0}, ["a std of 0"]),
        ({"x": with_one(X, np.inf), "y": Y}, {"standardize": True}, ["feature 0 has NaN or inf"]),
        ({"x": X, "y": Y}, {"classes": ["0", "1", "2"]}, ["example 1", "'3' is not among"]),
    ],
)
def test_refuses_arrays_that_do_not_fit(arrays, options, words):
    np.savez("a.npz", **arrays)
    assert_refused(["'a.npz'", *words], "a.npz", PORT, **options)


def test_a_label_out_of_range_is_refused_by_its_place():
    np.savez("a.npz", x=X, y=with_one(Y, 4))
    with pytest.raises(spool.Error, match=r"'a\.npz', array 'y', example 4: the label 4 is out"):
        spool.Trainer(classifier(PORT)).fit("a.npz", progress=False)


@pytest.mark.parametrize("example", [-1, 6])
def test_refuses_an_example_that_is_not_there(example):
    np.savez("a.npz", x=X, y=Y)
    with pytest.raises(spool.Error, match=f"no example {example}"):
        trainer(PORT).open("a.npz").take([example])


def safetensors_bytes(data=bytes(8), **changes):
    x = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | changes
    y = {"dtype": "I32", "shape": [1], "data_offsets": [4, 8]}
    header = json.dumps({"x": {k: v for k, v in x.items() if v is not None}, "y": y}).encode()
    return struct.pack("<Q", len(header)) + header + data


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "it is empty"),
        (safetensors_bytes()[:40], "cut short"),
        (b"\xff" * 20, "not a safetensors file"),
        (struct.pack("<Q", 99_999) + b"[" * 99_999, "max_nesting"),
        (struct.pack("<Q", 7) + b'{"x":1}', "'dtype' is missing"),
        (safetensors_bytes(bytes(7)), "cut short"),
        (safetensors_bytes(bytes(9)), "too long"),
        (safetensors_bytes(dtype="C64"), "'C64'"),
        (safetensors_bytes(dtype=3), "'dtype'"),
        (safetensors_bytes(shape=None), "'shape' is missing"),
        (safetensors_bytes(shape=[-1]), "'shape'"),
        (safetensors_bytes(shape=[2]), "needs 8 bytes"),
        (safetensors_bytes(shape=[2**62, 4]), "too many"),
        (safetensors_bytes(data_offsets=[4, 0]), "not a range"),
        (safetensors_bytes(data_offsets=[0, 2**64 - 1]), "'data_offsets'"),
        (safetensors_bytes(data_offsets=[0, 8]), "'y' begins at byte 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_damaged_safetensors(contents, cause):
    Path("a.safetensors").write_bytes(contents)
    assert_refused(["'a.safetensors'", cause], "a.safetensors", "float[batch, 1] x")

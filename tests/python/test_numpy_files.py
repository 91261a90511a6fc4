"""npy and npz against NumPy, through `spool run` on a model that returns its input."""

import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from data_files import save_zip64
from support import cli, identity, normal

pytestmark = pytest.mark.usefixtures("folder")
X = normal(2, 3, 5)


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz_bytes(save):
    file = io.BytesIO()
    save(file, x=X)
    return file.getvalue()


def assert_survives(folder, array, version=None):
    native = array.astype(array.dtype.newbyteorder("="))
    onnx.save(identity(native.dtype, array.ndim), "m.onnx")
    (folder / "x.npy").write_bytes(npy_bytes(array, version))
    cli("run", "m.onnx", "--input", "x=x.npy", "-o", "y.npy")
    assert_array_equal(np.load("y.npy"), native, strict=True)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("dtype", "?bBhHiIlLefd")
def test_every_type_in_either_byte_order(folder, byte_order, dtype):
    assert_survives(folder, np.abs(X * 30).round().astype(byte_order + dtype))


@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 0, 2), (2, 3, 1, 4)])
@pytest.mark.parametrize("order", "CF")
def test_every_shape_in_either_order(folder, shape, order):
    assert_survives(folder, np.array(normal(*shape), order=order))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_format(folder, version):
    assert_survives(folder, X, (version, 0))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, save_zip64])
@pytest.mark.parametrize("name", ["x", "layer/0.größe"])
def test_archives(save, name):
    onnx.save(identity(np.float32, 3, name), "m.onnx")
    save("in.npz", **{name: np.asfortranarray(X)})
    cli("run", "m.onnx", "--inputs", "in.npz", "-o", "out.npz")
    with np.load("out.npz") as outputs:
        assert list(outputs) == ["y"]
        assert_array_equal(outputs["y"], X, strict=True)


def test_an_archive_holds_no_clock_time():
    onnx.save(identity(np.float32, 3), "m.onnx")
    np.savez("in.npz", x=X)
    cli("run", "m.onnx", "--inputs", "in.npz", "-o", "out.npz")
    with zipfile.ZipFile("out.npz") as archive:
        assert archive.getinfo("y.npy").date_time == (1980, 1, 1, 0, 0, 0)


GOOD = npy_bytes(X)
BAD_FILES = {
    "empty.npy": (b"", "it is empty"),
    "archive.npy": (npz_bytes(np.savez), "but an npz archive"),
    "half-header.npy": (GOOD[:40], "header is cut short"),
    "half-data.npy": (GOOD[:-1], "data is cut short"),
    "long.npy": (GOOD + b"\0", "too long"),
    "future.npy": (GOOD[:6] + b"\4" + GOOD[7:], "format 4"),
    "garbled.npy": (GOOD.replace(b"False", b"Maybe"), "malformed at 'Maybe"),
    "negative.npy": (GOOD.replace(b"(2, 3", b"(-2,3"), "negative"),
    "complex.npy": (npy_bytes(X.astype(np.complex64)), "'<c8'"),
    "objects.npy": (npy_bytes(X.astype(object)), "Python objects"),
    "pickle.npy": (pickle.dumps(X), "a Python pickle"),
    "unicode.npy": (npy_bytes(np.zeros(2, [("猫", "f4")]), (3, 0)), "records"),
    "records.npy": (npy_bytes(np.zeros(2, [("a", "f4")])), "records"),
    "empty.npz": (b"", "it is empty"),
    "array.npz": (GOOD, "not a NumPy archive (.npz), but a NumPy array"),
    "half.npz": (npz_bytes(np.savez_compressed)[:150], "cut short"),
    "changed.npz": (npz_bytes(np.savez).replace(X.tobytes(), (-X).tobytes()), "'x': the data is"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_refuses_a_bad_file(folder, name):
    contents, cause = BAD_FILES[name]
    onnx.save(identity(np.float32, 3), "m.onnx")
    (folder / name).write_bytes(contents)
    option = ["--inputs", name] if name.endswith("npz") else ["--input", f"x={name}"]
    [message] = cli("run", "m.onnx", *option, status=1).stderr.splitlines()
    assert f"'{name}'" in message
    assert cause in message

"""spool.Tensor and spool.Size, and how the operations read their arguments."""

import copy
import inspect
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spool
from support import normal


def test_a_tensor_keeps_a_copy():
    array = np.arange(6.0).reshape(2, 3)
    made = [spool.tensor(array), spool.reshape(array, (2, 3)), spool.get_item(array, slice(None))]
    array[:] = 0
    for tensor in made:
        tensor.numpy()[:] = 0
        assert tensor.tolist() == [[0, 1, 2], [3, 4, 5]]
        assert not np.asarray(tensor).flags.writeable


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, np.float32),
        ([[1, 2.5]], np.float32),
        ([1, 2], np.int64),
        ([True], np.bool_),
        (np.float64(1e300), np.float64),
        ([np.array([1e300])], np.float64),
    ],
)
def test_the_type_of_the_data(data, dtype):
    assert_array_equal(spool.tensor(data).numpy(), np.asarray(data, dtype), strict=True)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ("i8", np.int8),
        ("uint16", np.uint16),
        (np.dtype("i8"), np.int64),
        (float, np.float32),
        ("bfloat16", ml_dtypes.bfloat16),
        ("e4m3", ml_dtypes.float8_e4m3fn),
    ],
)
def test_element_types(given, dtype):
    assert spool.tensor([1], dtype=given).dtype == dtype


def test_a_list_of_tensors_is_stacked_by_name():
    a = spool.tensor(normal(2, 2), axes=("a", "b"))
    both = spool.tensor([a, a.T])
    assert both.axes == (None, "a", "b")
    assert_array_equal(both[0], both[1])
    gradient = spool.grad(lambda x: spool.tensor([x[0] * 2, x[1]]).sum())(normal(3))
    assert gradient.tolist() == [2, 1, 0]


def test_a_list_of_numbers_takes_the_other_type():
    assert (spool.ones(2, "f64") + [1, 0.1]).tolist() == [2, 1.1]  # noqa: RUF005
    x = spool.zeros((2, 2), "u8")
    x[0] = [7, 8]
    assert x.tolist() == [[7, 8], [0, 0]]
    with pytest.raises(spool.Error, match="u8"):
        x[0] = [7, 300]


@pytest.mark.parametrize(
    "symbol",
    ["+", "-", "*", "//", "%", "**", "@", "&", "|", "^", "<<", ">>", "<", ">=", "==", "!="],
)
def test_operators_with_an_array_on_either_side(symbol):
    a, b = np.array([[5, -7], [2, 3]]), np.array([[2, 3], [2, 1]])
    expected = eval(f"a {symbol} b")
    for pair in ({"a": spool.tensor(a), "b": b}, {"a": a, "b": spool.tensor(b)}):
        result = eval(f"a {symbol} b", pair)
        assert isinstance(result, spool.Tensor)
        assert_array_equal(result.numpy(), expected, strict=True)


def test_it_behaves_as_python_and_numpy_expect():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    x = spool.tensor(array, axes=("a", None))
    assert (x.shape, x.axes, x.sizes) == ((2, 3), ("a", None), {"a": 2})
    assert (x.ndim, x.size, len(x)) == (2, 6, 2)
    assert [row.tolist() for row in x] == array.tolist()
    assert (5 in x, 7 in x, x in [None, "a"], f"{x[1, 2]:.1f}") == (True, False, False, "5.0")
    assert (np.sum(x), np.mean(x), np.reshape(x, (3, 2)).shape) == (15, 2.5, (3, 2))
    assert_array_equal(np.concatenate([x, x]), np.concatenate([array, array]))
    assert_array_equal(np.from_dlpack(x), array)
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), x.copy()):
        assert (twin.axes, twin.tolist()) == (x.axes, x.tolist())
        twin[0, 0] = 9
        assert x[0, 0] == 0


@pytest.mark.parametrize(
    "key", [1, (2, 1), slice(1, 3), (1, slice(1, 2)), (slice(None), 1), slice(None, None, -1)]
)
def test_parts_that_need_no_tape(key):
    array = normal(4, 3, 2)
    assert_array_equal(spool.tensor(array)[key].numpy(), array[key], strict=True)


def test_an_assignment_is_never_lost():
    x = spool.zeros((2, 2))
    x[0] += 1
    assert x.tolist() == [[1, 1], [0, 0]]
    with pytest.raises(spool.Error, match=r"x\[i, j\]"):
        x[0][1] = 5

    def assign():
        x[0] = 2

    with pytest.raises(spool.Error, match="from outside"):
        spool.jit(lambda flag: spool.cond(flag, assign, lambda: None))(spool.tensor(False))


def test_assigning_to_an_argument_keeps_its_gradient():
    def f(x):
        x[0] = 5
        return (x * x).sum()

    assert spool.grad(f)(spool.tensor([1.0, 2.0])).tolist() == [0, 4]


def test_a_size_acts_as_its_number():
    def f(x):
        n = x.shape[0]
        return x.sum() * (-n // 2 + n % 2 + abs(1 - n) + {"n3": 10}.get(f"n{n}", 0) + (n > 2))

    fast = spool.jit(f)
    for size in (2, 3, 5):
        assert fast(spool.ones(size)) == f(spool.ones(size))


def test_choices_by_name_or_number():
    for rounding in ("ceil", "CAST_CEIL", 4, np.int64(4)):
        assert spool.cast([0.5], "i32", rounding).tolist() == [1]


def test_functions_have_signatures_and_documents():
    assert list(inspect.signature(spool.topk).parameters) == ["x", "k", "axis", "largest"]
    assert "first k" in spool.Tensor.topk.__doc__
    assert spool.broadcast_to(x=[1], shape=(2,)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spool.tensor([[1]], axes=("a", "a")), "two axes would be called 'a'"),
        (lambda: spool.tensor([1], axes=("a", "b")), r"2 names cannot be those of i64\[1\]"),
        (lambda: spool.sum([1], axis=1.5), "sum: argument 'axis': it must be the name or the"),
        (lambda: spool.add(None, 1), "add: argument 'a': it must be a tensor or a number"),
        (lambda: spool.cast([1], "f4"), "it must be an element type"),
        (lambda: spool.cast([1.0], "i8", True), "'default', 'rint'"),
        (lambda: spool.take([1, 2], [2]), "^take: .*index 2 is out of range"),
        (lambda: bool(spool.ones(2)), r"f32\[2\] is not one number"),
        (lambda: spool.on_device("tpu").__enter__(), "there is no device 'tpu'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(spool.Error, match=message):
        call()


def test_running_at_once_tells_similar_graphs_apart():
    """More graphs than the cache holds, which differ in one size, attribute or number each."""
    x = np.arange(40, dtype=np.int32)
    for _ in range(2):
        for size in range(1, 41):
            for shift in range(28):
                assert_array_equal(spool.roll(x[:size], shift), np.roll(x[:size], shift))

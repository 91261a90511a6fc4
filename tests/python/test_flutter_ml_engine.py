"""What libspool_flutter_ml refuses, warns of, caches and records."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal, assert_equal

import spool
from bench.flutter_ml_client import LIBRARY, SIGNATURES, Engine, Op, encode, library, take_string
from flutter_ml_calls import (
    assert_near,
    calls_of,
    check_run,
    contents,
    each_device,
    load,
    replay,
)
from flutter_ml_formulas import Formulas
from support import execute, normal

SHAPES = {"s": (), "two": (2,), "three": (3,), "six": (6,), "cube": (1, 2, 3), "tall": (3, 2)}
SHAPES |= dict.fromkeys("abcd", (2, 3)) | dict.fromkeys("qr", (2, 2))
TENSORS = {name: abs(normal(*shape, seed=at)) for at, (name, shape) in enumerate(SHAPES.items())}
# It changes tensors in place, by an update and by a copy, which a refusal must all undo.
GOOD = encode(Op.ADD_INTO, "a", "b") + encode(Op.SGD_UPDATE, "a", "b", 0.5)
GOOD += encode(Op.COPY, "a", "d")


@pytest.fixture
def engine(request):
    with Engine(getattr(request, "param", "cpu"), threads=1) as engine:
        load(engine, TENSORS)
        yield engine


on_each_device = pytest.mark.parametrize("engine", spool.devices(), indirect=True)


def refusal(handle, capfd):
    """The message of the last call, which it must have given once in each of the two ways."""
    message = take_string(library().spool_flutter_ml_error(handle))
    assert capfd.readouterr() == ("", f"spool_flutter_ml: {message}\n")
    assert message.isprintable()
    assert library().spool_flutter_ml_error(handle) is None
    return message


def refused_tape(engine, tape, capfd):
    before = contents(engine)
    engine.run(tape)
    message = refusal(engine.handle, capfd)
    assert_equal(contents(engine), before)
    return message


def check_refused(engine, op, operands, capfd):
    message = refused_tape(engine, GOOD + encode(op, *operands) + GOOD, capfd)
    assert message.startswith(f"run_tape: byte {len(GOOD)}, {op.name} ({op.value}): ")
    check_run(engine, GOOD)


def test_a_refusal_names_the_offset_the_opcode_and_the_cause(engine, capfd):
    tape = encode(Op.RELU, "a", "b") + encode(Op.ADD, "a", "x", "c")
    expected = "run_tape: byte 10, ADD (100): there is no tensor 'x'"
    assert refused_tape(engine, tape, capfd) == expected
    engine.load("x", normal(2, 3))
    check_run(engine, tape)
    engine.free("x")
    assert refused_tape(engine, tape, capfd) == expected


GEOMETRY = (1, 1, 1, 1, 0, 0)
MISFITS = [
    (Op.COPY, "a", "three"),
    (Op.COPY, "", "a"),
    (Op.COPY, "a_grad", "a"),
    (Op.FILL, "absent", 1.0),
    (Op.FILL, "line\nbreak\x1b[2J", 1.0),
    (Op.ADD, "a", "s", "c"),
    (Op.ADD, "a", "b", "two"),
    (Op.MATMUL, "a", "b", "q", False, False, 1.0, 0.0, False),
    (Op.MATMUL, "a", "tall", "c", False, False, 1.0, 0.0, False),
    (Op.MATMUL, "cube", "tall", "q", False, False, 1.0, 0.0, False),
    (Op.MATMUL_BIAS_RELU_FORWARD, "a", "tall", "three", "q", "r"),
    (Op.TRANSPOSE, "cube", "tall"),
    (Op.BROADCAST_ADD, "a", "b", "c"),
    (Op.BROADCAST_ADD, "a", "six", "c"),
    (Op.MSE_LOSS_FORWARD, "a", "b", "two"),
    *((Op.ADAM_UPDATE, *"abcd", 0.1, 0.9, 0.999, 1e-7, step, 0.0) for step in (0, -1)),
    (Op.SUM_REDUCE_COLUMNS, "a", "two"),
    (Op.EMBEDDING_FORWARD, "two", "tall", "c"),
    *((Op.SLICE_ROW, "a", "three", row) for row in (-1, 2, 2**31 - 1, -(2**31))),
    *(
        (op, "three", "a", row)
        for op in (Op.STORE_SAMPLE, Op.SLICE_ROW_BACKWARD)
        for row in (-1, 2)
    ),
    (Op.LOAD_SAMPLE, "a", "q", 1),
    *((Op.SLICE_COLUMN, "a", "q", *ends) for ends in [(-1, 1), (2, 4), (2, 0), (0, 3)]),
    (Op.SLICE_COLUMN_BACKWARD, "q", "a", 2, 4),
    (Op.STACK_ROWS, ["three", "two"], "a", 0),
    (Op.STACK_ROWS, [], "a", 0),
    (Op.STACK_ROWS_BACKWARD, "a", ["six", "two"], 0),
    (Op.CONCATENATE, "three", "three", "a", 2),
    (Op.CONCATENATE, "q", "tall", "a", 1),
    (Op.CONCATENATE_BACKWARD, "a", "q", "r", 0, 2),
    (Op.CONV2D_FORWARD, "q", "a", "s"),
    (Op.CONV2D_MULTI_FORWARD, "a", "s", "s", "cube", *GEOMETRY, 0, 1),
    (Op.CONV2D_MULTI_FORWARD, "a", "two", "s", "cube", *GEOMETRY, 1, 1),
    (Op.CONV2D_MULTI_BACKWARD_INPUT, "cube", "s", "a", *GEOMETRY, 1, -1),
    *((Op.IM2COL, "a", "b", kh, 1) for kh in (0, 3)),
    (Op.MAX_POOL_1D_FORWARD, "six", "three", "three", 0, 2),
    (Op.MAX_POOL_2D_FORWARD, "a", "q", "r", 1, 0),
    (Op.MAX_POOL_2D_FORWARD, "a", "q", "two", 1, 1),
    (Op.AVG_POOL_2D_FORWARD, "a", "q", -1, 1),
    (Op.AVG_POOL_2D_BACKWARD, "q", "a", 1, 0),
    (Op.LAYER_NORM_FORWARD, "a", "two", "three", "b", "two", "two", 1e-5),
    *((Op.DROPOUT_FORWARD, *"abc", rate, 1) for rate in (1.0, -0.1, nan)),
    (Op.MARKOV_NORMALIZE, "a", "b", 3, 3),
    (Op.RMS_NORM_FORWARD, "a", "two", "b", "two", 1e-5, False),
    (Op.CAUSAL_MASK_FORWARD, "a", "b", 1, 1, 2),
    (Op.CAUSAL_MASK_FORWARD, "q", "r", 2**30 + 1, 1, 2),  # In 32 bits, that would be 4 elements.
    (Op.ROPE_FORWARD, "six", "q", "r", "a", 1, 3, 1, 2),
    (Op.CROSS_ENTROPY_FORWARD, "a", "three", "two"),
    (Op.ARGMAX_FORWARD, "a", "s"),
]


@pytest.mark.parametrize("row", MISFITS, ids=lambda row: row[0].name)
def test_operands_that_do_not_fit_are_refused(engine, row, capfd):
    check_refused(engine, row[0], row[1:], capfd)


@on_each_device
@pytest.mark.parametrize(
    ("op", "operands", "bad"),
    [
        (Op.CROSS_ENTROPY_FORWARD, ["a", "ids", "two"], [3, -1, nan, inf]),
        (Op.CROSS_ENTROPY_BACKWARD, ["two", "a", "ids", "c"], [3, -1, nan]),
        (Op.MAX_POOL_1D_BACKWARD, ["two", "ids", "six"], [6, 2.0**32, nan]),
        (Op.MAX_POOL_2D_BACKWARD, ["two", "ids", "c"], [6, inf, nan]),
        (Op.MARKOV_COUNT, ["ids", "q", 1, 2], [2, -1, nan]),
        (Op.MARKOV_PREDICT, ["history", "q", "r", 1, 2], [2, -1, nan]),
    ],
)
def test_an_index_out_of_range_is_refused(engine, op, operands, bad, capfd):
    for value in bad:
        load(engine, {"ids": [1, value], "history": [[1], [value]]})
        check_refused(engine, op, operands, capfd)
    load(engine, {"ids": [1, 0], "history": [[1], [0]]})
    check_run(engine, GOOD + encode(op, *operands) + GOOD)


@on_each_device
@pytest.mark.parametrize("repeats", [1, 100])  # A long tape is compiled in pieces.
def test_an_index_that_the_tape_itself_computes_is_checked(engine, repeats, capfd):
    def tape(label):
        loss = encode(Op.CROSS_ENTROPY_FORWARD, "a", "two", "two")
        return encode(Op.FILL, "two", label) + GOOD * repeats + loss

    check_run(engine, tape(2.0))
    message = refused_tape(engine, tape(3.0), capfd)
    assert f"byte {13 + len(GOOD) * repeats}, CROSS_ENTROPY_FORWARD" in message
    check_run(engine, tape(1.0))


@pytest.mark.parametrize(
    ("op", "good", "bad"),
    [
        (Op.SLICE_ROW, ("a", "three", 1), ("a", "three", 2)),
        (Op.DROPOUT_FORWARD, (*"abc", 0.5, 1), (*"abc", 1.0, 1)),
        (Op.ADAM_UPDATE, *((*"abdc", 0.1, 0.9, 0.9, 0.1, step, 0.0) for step in (1, 0))),
    ],
)
def test_a_patched_scalar_is_checked_although_the_tape_is_cached(engine, op, good, bad, capfd):
    check_run(engine, GOOD + encode(op, *good) + GOOD)
    check_refused(engine, op, bad, capfd)


@pytest.mark.parametrize("opcode", [0, 101, 2009, -1, 2**31 - 1])
def test_an_unknown_opcode_is_refused(engine, opcode, capfd):
    message = refused_tape(engine, GOOD + encode(opcode, "a", "b"), capfd)
    assert message.startswith(f"run_tape: byte {len(GOOD)}")
    assert str(opcode) in message


def test_a_cut_tape_is_refused(engine, capfd):
    for last in [
        encode(Op.STACK_ROWS, ["three", "three"], "c", 0),
        encode(Op.MATMUL, "a", "tall", "q", False, False, 1.0, 0.0, True),
    ]:
        check_run(engine, GOOD + last)
        for length in range(1, len(last)):
            message = refused_tape(engine, GOOD + last[:length], capfd)
            assert message.startswith(f"run_tape: byte {len(GOOD)}")


@pytest.mark.parametrize(
    "last",
    [
        encode(Op.MATMUL, "a", "tall", "q", False, False, 1.0, 0.0) + b"\2",
        encode(Op.STACK_ROWS, -1, "a", 0),
        encode(Op.STACK_ROWS, 2**31 - 1, "a", "b", 0),
        encode(Op.ZERO_GRAD) + b"\xff\xffa",
        encode(Op.ZERO_GRAD, "a\0"),
    ],
    ids=["bool", "negative count", "large count", "long name", "NUL"],
)
def test_a_malformed_operand_is_refused(engine, last, capfd):
    assert refused_tape(engine, GOOD + last, capfd).startswith(f"run_tape: byte {len(GOOD)}, ")


DATA = np.ones(6, np.float32)


def sizes(*shape):
    return np.int32(shape).tobytes()


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("load_tensor_h2d", (None, DATA.ctypes, 1, sizes(6))),
        ("load_tensor_h2d", (b"a", None, 1, sizes(6))),
        ("load_tensor_h2d", (b"a", DATA.ctypes, 1, None)),
        ("load_tensor_h2d", (b"a", DATA.ctypes, -1, sizes(6))),
        ("load_tensor_h2d", (b"a", DATA.ctypes, 2, sizes(-2, -3))),
        ("load_tensor_h2d", (b"a", DATA.ctypes, 3, sizes(2**31 - 1, 2**31 - 1, 2**31 - 1))),
        ("retrieve_tensor_d2h_into", (b"absent", DATA.ctypes)),
        ("retrieve_tensor_d2h_into", (None, DATA.ctypes)),
        ("retrieve_tensor_d2h_into", (b"a", None)),
        ("run_tape", (None, 4)),
        ("run_tape", (GOOD, -1)),
        ("free_tensor", (None,)),
        ("init_random_uniform", (b"absent", 1.0, 1)),
        ("init_random_uniform", (None, 1.0, 1)),
    ],
)
def test_a_bad_argument_is_refused(engine, function, arguments, capfd):
    getattr(engine.c, function)(engine.handle, *arguments)
    assert refusal(engine.handle, capfd).startswith(f"{function}: ")
    assert_equal(contents(engine), TENSORS)
    assert (DATA == 1).all()


@pytest.mark.parametrize("kind", ["zero", "invented", "freed"])
def test_a_bad_handle_is_refused(kind, capfd):
    c = library()
    with Engine() as freed:
        freed.load("a", normal(6))
        handle = {"zero": 0, "invented": 0x123456789A, "freed": freed.handle}[kind]
    with Engine():  # Which must not inherit the handle.
        for function, arguments in {
            "load_tensor_h2d": (b"a", DATA.ctypes, 1, sizes(6)),
            "retrieve_tensor_d2h_into": (b"a", DATA.ctypes),
            "run_tape": (GOOD, len(GOOD)),
            "free_tensor": (b"a",),
            "init_random_uniform": (b"a", 1.0, 1),
            "get_tensor_names": (),
        }.items():
            assert getattr(c, function)(handle, *arguments) is None
            assert refusal(0, capfd).startswith(f"{function}: ")
        assert c.spool_flutter_ml_compilations(handle) == -1
        c.free_executor(handle)
    c.spool_flutter_ml_error(0)
    assert (DATA == 1).all()


def test_add_pointers(capfd):
    c, total = library(), np.arange(70, dtype=np.float32)
    c.add_pointers(total.ctypes, total.ctypes, 67)
    assert_array_equal(total, np.arange(70) * np.repeat([2, 1], [67, 3]))
    for arguments in [
        (None, DATA.ctypes, 6),
        (DATA.ctypes, None, 6),
        (DATA.ctypes, DATA.ctypes, -1),
    ]:
        c.add_pointers(*arguments)
        assert refusal(0, capfd).startswith("add_pointers: ")
    assert (DATA == 1).all()


def test_calls_that_have_nothing_to_do_are_silent(engine, capfd):
    engine.c.free_executor(0)
    engine.c.free_string(None)
    engine.c.run_tape(engine.handle, None, 0)
    engine.free("absent")
    assert engine.error() is None
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"device": "abacus"}, "abacus"), ({"threads": "two"}, "two")],
)
def test_a_bad_setting_gives_no_executor(settings, cause, folder, capfd):
    with pytest.raises(RuntimeError, match=f"^create_executor: .*{cause}") as raised:
        Engine(**settings)
    assert capfd.readouterr() == ("", f"spool_flutter_ml: {raised.value}\n")


def test_a_recording_that_cannot_be_written_is_only_a_warning(folder, capfd):
    with Engine(record="no/r") as engine:
        load(engine, TENSORS)
        check_run(engine, GOOD)
    [line] = capfd.readouterr().err.splitlines()
    assert line.startswith("spool_flutter_ml: warning: cannot record to 'no/r'")


def test_a_discarded_gradient_reads_as_zeros(engine):
    engine.run(encode(Op.ADD_INTO, "b", "a_grad") + encode(Op.COPY, "a_grad", "c"))
    assert engine.error() is None
    assert_array_equal(engine.retrieve("c"), np.zeros((2, 3)))


def test_debug_tells_the_device_and_each_compilation(capfd):
    with Engine("reference", debug=True) as engine:
        assert "reference" in capfd.readouterr().err
        load(engine, TENSORS)
        for lines in (1, 0):
            engine.run(GOOD)
            assert len(capfd.readouterr().err.splitlines()) == lines


def test_each_kind_of_faulty_tape_warns_once_for_each_executor(capfd):
    short = [encode(Op.SUM_REDUCE_ROWS, "tall", y) for y in ("two", "s")]
    absent = [encode(Op.ADD_INTO, "a", "x_grad"), encode(Op.DIVIDE_BACKWARD, *"abc", "y_grad", "d")]
    for _ in range(2):
        with Engine() as engine:
            load(engine, TENSORS)
            for tapes in (short, absent):
                for tape in tapes * 2:
                    check_run(engine, tape + GOOD)
                [line] = capfd.readouterr().err.splitlines()
                assert line.startswith("spool_flutter_ml: warning: ")
            engine.load("x_grad", normal(2, 3))
            check_run(engine, absent[0] + GOOD)


@on_each_device
def test_patched_scalars_compile_nothing(engine):
    def tape(n):
        x = n / 4
        return b"".join(
            [
                encode(Op.ADAM_UPDATE, *"abcd", x, 0.9, 0.999, 1e-7, n + 1, 0.5),
                encode(Op.SGD_UPDATE, "a", "b", x),
                encode(Op.DROPOUT_FORWARD, "a", "cube", "six", x, -n),
                encode(Op.LOAD_SAMPLE, "a", "two", n),
                encode(Op.STORE_SAMPLE, "two", "tall", 2 - n),
                encode(Op.CLIP_GRAD_VALUE, "b", 1 - x),
                encode(Op.FILL, "s", x),
                encode(Op.ADD_SCALAR, "q", "q", x),
                encode(Op.SCALE_MATRIX_BACKWARD, "q", "r", x),
                encode(Op.CLAMP_ELEMENTWISE, "q", "q", x, 1 + x),
                encode(Op.RMS_NORM_FORWARD, "r", "", "r", "two", x, False),
            ]
        )

    for n in range(3):
        check_run(engine, tape(n))
    assert engine.compilations() == 1


def test_scalars_that_were_equal_can_differ(engine):
    for values in [(1.0, 1.0), (2.0, 3.0)]:
        check_run(engine, encode(Op.FILL, "a", values[0]) + encode(Op.FILL, "b", values[1]))
    assert engine.compilations() == 1


def test_the_key_has_shapes_and_aliasing_but_no_names(engine):
    for names, compilations in [("abc", 1), ("dca", 1), ("aab", 2), ("aba", 3), ("cdc", 3)]:
        check_run(engine, encode(Op.SUBTRACT, *names))
        assert engine.compilations() == compilations
    for shape, compilations in [((2, 3), 4), ((3, 2), 5), ((2, 3), 5)]:
        load(engine, {"a": normal(*shape), "b": normal(*shape)})
        check_run(engine, encode(Op.SOFTMAX_FORWARD, "a", "b"))
        assert engine.compilations() == compilations


def test_the_key_has_the_operands_that_choose_the_code(engine):
    for flip in (False, True):
        for alpha, beta in [(1.0, 0.0), (2.0, 0.0), (1.0, 1.0)]:
            check_run(engine, encode(Op.MATMUL, "q", "q", "r", flip, False, alpha, beta, True))
    for p in (2.0, 3.0):
        check_run(engine, encode(Op.POW_ELEMENTWISE, "a", "b", p))
    for start in (0, 1):
        check_run(engine, encode(Op.SLICE_COLUMN, "a", "q", start, start + 2))
    assert engine.compilations() == 10


def test_the_cache_holds_the_latest_tapes(engine):
    def compiles(*powers):
        before = engine.compilations()
        for p in powers:
            engine.run(encode(Op.POW_ELEMENTWISE, "a", "b", p / 256))
        assert_near(engine.retrieve("b"), TENSORS["a"] ** (p / 256))
        return engine.compilations() - before

    assert compiles(*range(256)) == 256
    assert compiles(*range(256), 0) == 0
    assert compiles(256) == 1
    assert compiles(0, 2) == 0
    assert compiles(1) == 1


@on_each_device
def test_writing_a_tensor_leaves_its_copies(engine):
    copies = encode(Op.COPY, "a", "b") + encode(Op.COPY, "a", "six")
    for write in [
        lambda: engine.load("a", normal(2, 3)),
        lambda: engine.init_random("a", 2.0, 5),
        lambda: engine.run(encode(Op.ZERO_GRAD, "a")),
        lambda: engine.free("a"),
    ]:
        expected = engine.retrieve("a")
        engine.run(copies)
        write()
        assert_array_equal(engine.retrieve("b"), expected)
        assert_array_equal(engine.retrieve("six"), expected.ravel())


@on_each_device
def test_random_numbers_depend_on_the_seed_and_the_place(engine):
    formulas = Formulas()
    for shape, scale, seed in [((), 1.0, 0), ((19, 67), 0.5, -(2**31)), ((19, 67), -3.0, 7)]:
        for each in (engine, formulas):
            each.load("x", np.full(shape, nan))
            each.init_random("x", scale, seed)
        assert_near(engine.retrieve("x"), formulas.retrieve("x"))


@each_device
def test_a_tensor_may_be_empty(device):
    with Engine(device) as engine:
        load(engine, {"none": np.zeros((0, 3)), "a": normal(2, 3), "b": normal(2, 3, seed=1)})
        engine.run(encode(Op.RELU, "none", "none") + encode(Op.CONCATENATE, "none", "a", "b", 0))
        assert engine.error() is None
        assert_array_equal(engine.retrieve("b"), normal(2, 3))


def test_names_are_sorted_by_their_bytes():
    with Engine() as engine, Engine() as other:
        load(engine, dict.fromkeys(["é", "b", "a,b", "t_10", "t_2", "B", "a" * 40_000], 1))
        assert engine.names() == ["B", "a" * 40_000, "b", "t_10", "t_2", "é"]
        assert take_string(other.c.get_tensor_names(other.handle)) == ""
        engine.run(encode(Op.ADD, "é", "a" * 40_000, "a,b"))
        assert engine.retrieve("a,b") == 2


def test_calls_from_many_threads_take_turns(engine):
    load(engine, {"one": np.ones(100), "count": np.zeros(100)})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(engine.run, [encode(Op.ADD_INTO, "one", "count")] * 400))
    assert (engine.retrieve("count") == 400).all()
    assert engine.compilations() == 1


@pytest.mark.parametrize("trace", ["mlp-adam", "markov-and-abi"])
def test_a_recording_has_the_format_of_the_traces(trace, folder):
    def essence(calls):
        return [
            {
                key: np.float32(value) if key in ("data", "scale") else value
                for key, value in call.items()
                if key != "expect"
            }
            for call in calls
            if call["call"] not in ("names", "add_pointers")
        ]

    with Engine(record=folder / "calls.json") as engine:
        replay(calls_of(trace), engine)
    recorded = json.loads((folder / "calls.json").read_text())
    assert_equal(essence(recorded), essence(calls_of(trace)))


def test_only_the_interface_is_exported():
    opened = LIBRARY.parent / "spool" / "flutter_ml" / "libcuda_executor.so"
    for file in (LIBRARY, opened):
        listed = execute("nm", "-D", "--defined-only", "--format=just-symbols", file).stdout
        sections = ("__start_", "__stop_")  # The linker marks those of a sanitizer.
        assert {name for name in listed.split() if not name.startswith(sections)} == set(SIGNATURES)

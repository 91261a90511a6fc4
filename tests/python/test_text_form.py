"""`spool dis` and `spool asm`. The last step of `make test` takes every test's tapes both ways."""

import math
import os
import random
import re
from base64 import b64decode, b64encode
from pathlib import Path

import numpy as np
import onnx
import pytest

import spool
from support import PROGRAMS, ROOT, assert_close, cli, cnn, execute, identity, mlp, normal
from test_flutter_ml_commands import COLOUR, on_a_terminal

pytestmark = pytest.mark.usefixtures("folder")

FACTORIALS = ROOT / "examples" / "factorials.txt"

# As `dis --full` prints it, with all that the compiler seldom or never writes.
ODDITIES = r"""tape 1
metadata '' "it's \"\n\\n \x00\xff é # </script>"
constant c0: f32[6] = [-0, nan, -nan, 0x7fc00001, 0x7f800001, 1e-45]
constant c1 'same': bool[3] = [false, true, 0x02]
constant c2 'same': i4[2, 2] = [-8, 7, 0xf8, 0]
constant c3: u64[1] = splat 18446744073709551615
constant c4: f16[2, 0] = []
constant c5: f64[2] = [1, 1]
global g0 '': i64[] = -9223372036854775808
global g1 '\xc3': bf16[1000000000] = splat -inf
kernel @k0 = pad steps=[] value=0x7ff8000000000123 from 'unused'
kernel @k1 = map body={s0 = x1:f32; s1 = x1:f32; s3 = index(0); sub(neg(x0:f32), s1)} rank=1
kernel @k2 = pad steps=[1, -2] value=-0.0
message @m0 = 'unused'
message @m1 = ''
import ''('': f32[?'', 'a b'=0, _, n='2 * n']) -> ('': bool[], '': bool[])

private function 'function'(t0 'x': f32[?n], t1 '': i64[]) -> ()
       register t0 '': f32[_]
       register t3 'never': list of u2[_, _]
       register i0
@0:
    0  t4: f32[_] = launch @k1 t0, c0<5; 6; -1>, 6  # map
    1  t4 = launch @k1 t4, t4, 6  # map
    2  check @m1 0, 0
    3  jump @7
@4:
    4  g0, i1, i1 = move t2, i2, -1
    5  branch @0 i1
    6  return
@7:
    7  t2 'late': i64[] = launch copy t1<0; ; >
    8  i2 = read t2, 0
    9  t5: f64[], t6: f16[] = launch map body={select(true, 1:f64, -0:f64)@2, 0x7ff0000000000001:f16@3} rank=0 from '', 'a', 'b'
   10  t7: list of f32[_] = list
   11  t7 = insert @m1 t7, t0, end
   12  check 'last' i2, 9223372036854775807
   13  jump @4
   14  i1 = length t3
   15  t0 = launch map t0, i0 body={s0 = 2:f32; mul(add(x0, 3), s0)@0} rank=1 from 'c'
   16  return
"""  # noqa: E501


def bytes_of(tape):
    tape.save("saved.tape")
    return Path("saved.tape").read_bytes()


def check_round_trip(tape):
    assert bytes_of(spool.Tape.assemble(tape.disassemble(full=True))) == bytes_of(tape)


def program(*lines):
    """With the first of the lines at line 4."""
    head = ["tape 1", "constant weights: f32[2, 2] = [1, 2, 3, 4]"]
    return "\n".join([*head, "function predict(x: f32[n]) -> (y: f32[n])", *lines])


def constant(declaration):
    """What a session gives for a constant."""
    port = declaration.split("=")[0]
    text = f"tape 1\nconstant c: {declaration}\nfunction predict() -> (y: {port})\nreturn c"
    return spool.Session(spool.Tape.assemble(text)).run(None, {})[0]


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_the_example_loops_recurses_and_calls_the_host(device):
    cli("asm", FACTORIALS, "-o", "m.tape")
    reports = []
    imports = {"report": lambda k, value: reports.append((int(k), int(value)))}
    session = spool.Session("m.tape", device=device, imports=imports)
    expected = [math.factorial(k) for k in range(21)]
    assert session.run(None, {"n": np.array(20)})[0].tolist() == expected
    assert reports == list(enumerate(expected))
    assert [each.name for each in spool.Tape.load("m.tape").functions()] == ["predict"]


def test_a_checkpoint_comes_back_through_a_pipe():
    trainer = spool.Trainer(cnn(), optimizer=spool.Adam())
    trainer.step({"x": normal(4, 3, 28, 28)}, np.array([0, 1, 2, 0]))
    trainer.save("run.tape")
    text = cli("dis", "--full", "run.tape").stdout
    assert text == spool.Tape.load("run.tape").disassemble(full=True)
    cli("asm", "/dev/stdin", "-o", "again.tape", input=text)
    assert Path("again.tape").read_bytes() == Path("run.tape").read_bytes()


def test_oddities_are_printed_as_they_were_written():
    tape = spool.Tape.assemble(ODDITIES)
    assert tape.disassemble(full=True) == ODDITIES
    assert "body={mul(add(x0, 3), 2)@0}" in tape.disassemble()
    assert np.uint32([1 << 31, 0x7FC00000, 0xFFC00000, 0x7FC00001]).tobytes() in bytes_of(tape)


@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        (dtype, size)
        for size, dtypes in {
            1: "bool i8 u8 f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz f8e8m0 f4e2m1 i4 u4 i2 u2",
            2: "i16 u16 f16 bf16",
            4: "i32 u32 f32",
            8: "i64 u64 f64",
        }.items()
        for dtype in dtypes.split()
    ],
)
def test_any_bits_come_back_as_numbers_and_as_base64(dtype, size):
    """All patterns of up to 16 bits, and a sample of the wider ones."""
    data = np.arange(256**size, dtype=f"u{size}").tobytes() if size < 4 else b""
    data += random.Random(size).randbytes(size * 4096)
    parts = [data[at : at + 256 * size] for at in range(0, len(data), 256 * size)]
    parts += [data[: count * size] for count in (1, 257, 258, 259)]
    lines = [
        f"constant c{i}: {dtype}[{len(part) // size}] = base64 {{{b64encode(part).decode()}}}"
        for i, part in enumerate(parts)
    ]
    tape = spool.Tape.assemble("\n".join(["tape 1", *lines]))
    assert data in bytes_of(tape)
    blocks = re.findall(r"base64 {(.*?)}", tape.disassemble(full=True), re.S)
    assert [b64decode(block) for block in blocks] == parts[-3:]
    check_round_trip(tape)


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        (
            "f32[2, 2] = [0.1, -3e38,\n .5, inf, # last\n]",
            np.float32([[0.1, -3e38], [0.5, np.inf]]),
        ),
        ("f32[] = 1.00000005960464478", np.float32(1 + 2**-23)),  # Through f64, it would tie.
        ("f16[2] = [0.1, 0x3c00]", np.float16([0.1, 1])),
        ("i8[2] = [-128, 0xff]", np.int8([-128, -1])),
        ("bool[2] = [1, false]", np.array([True, False])),
        ("u16[3] = splat 65535", np.uint16([65535] * 3)),
    ],
)
def test_numbers_mean_what_they_do_to_numpy(declaration, expected):
    np.testing.assert_array_equal(constant(declaration), expected, strict=True)


def test_types_are_inferred_along_the_jumps_and_in_epilogues():
    text = """tape 1
    function "predict"(a: f32[2, 3], b: f32[3, 2], unread: bool[], k: i32[2]) -> (y: f64[2, 2])
        jump @start
    @finish: return result
    @start:
        sum = launch matmul a, b, unread,
                            k epilogue={add(f64(x0), f64(mul(2, x2)))}
        other, y = launch matmul a, b, unread epilogue={x0, f64(x0)}
        rows, total = move 2, sum
        result = launch map total, y, rows, 2 \\
            rank=2 body={half = mul(x0, 0.1); sub(add(half, half), x1)}
        jump @finish
    """.replace("\n", "\r\n")
    a, b, k = normal(2, 3), normal(3, 2), np.int32([5, -7])
    inputs = {"a": a, "b": b, "unread": np.array(True), "k": k}
    tape = spool.Tape.assemble(text)
    assert_close(spool.Session(tape).run(None, inputs), [(a @ b + 2.0 * k) * 0.2 - a @ b])
    check_round_trip(tape)


def test_a_listing_can_be_edited_without_renumbering():
    source = mlp()
    text = spool.compile(source).disassemble(full=True)
    first = re.search(r"^ +\d+  t\d+.* = launch matmul", text, re.M).start()
    negate = "t9000 = launch map t0, i0, 20 body={neg(x0)} rank=2\nt0 = move t9000\n"
    edited = spool.Tape.assemble(f"{text[:first]}i0 = size t0, 0\n{negate}{text[first:]}")
    x = normal(4, 20)
    expected = spool.Session(spool.compile(source)).run(None, {"x": -x})
    assert_close(spool.Session(edited).run(None, {"x": x}), expected)


def test_fused_steps_show_their_nodes():
    source = mlp()
    for node, name in zip(source.graph.node, ["fc1", "act", "fc2"], strict=True):
        node.name = name
    assert re.search(
        r"relu\(add\(x0, x1\)\)@2}.* from 'fc1', 'act'\n", spool.compile(source).disassemble()
    )


def test_large_weights_are_left_out_unless_asked_for():
    onnx.save(mlp(), "m.onnx")
    Path("m.txt").write_text(cli("dis", "m.onnx").stdout)
    message = cli("asm", "m.txt", "-o", "m.tape", status=1).stderr
    assert re.match(r"spool: m\.txt:\d+:\d+: .*--full", message)
    assert not Path("m.tape").exists()


def test_damaged_weights_get_no_new_checksum():
    damaged = bytearray(bytes_of(spool.compile(mlp())))
    damaged[-64] ^= 1
    Path("m.tape").write_bytes(damaged)
    done = cli("dis", "--full", "m.tape", status=1)
    assert (done.stdout, "weights are damaged" in done.stderr) == ("", True)


def test_asm_refuses_the_wrong_files():
    Path("m.txt").write_text(FACTORIALS.read_text())
    assert "would be replaced" in cli("asm", "m.txt", "-o", "m.txt", status=1).stderr
    assert "'absent'" in cli("asm", "absent", "-o", "m.tape", status=1).stderr
    cli("asm", "m.txt", status=2)
    cli("asm", "m.txt", "-o", "m.tape")
    assert "is a tape already" in cli("asm", "m.tape", "-o", "out", status=1).stderr
    Path("m.txt").write_bytes(b"tape 1\nconstant\t\xc3\xa9 \x1b[2J\xff")
    assert cli("asm", "m.txt", "-o", "out", status=1).stderr.splitlines() == [
        r"spool: m.txt:2:12: expected ':', not '\x1b'",
        r"  constant é \x1b[2J\xff",
        r"             ^",
    ]


def test_colour_is_for_terminals():
    cli("asm", FACTORIALS, "-o", "m.tape")
    plain = cli("dis", "m.tape").stdout
    coloured = on_a_terminal("dis", "m.tape")
    assert coloured != plain == COLOUR.sub("", coloured)
    assert on_a_terminal("dis", "m.tape", NO_COLOR="1") == plain


def test_names_stay_text_and_come_back():
    tape = spool.compile(identity(np.float32, 1, "a'\\x41\"\x1b[2J\n</script> # \x85"))
    assert all(line.isprintable() for line in tape.disassemble().split("\n"))
    check_round_trip(tape)


# A "¦" marks the place of the mistake.
MISTAKES = [
    ("¦", "expected 'tape 1' first, but the text ends"),
    ("tape ¦2", "writes format 1"),
    ("tape 1\n¦return", "no function has begun"),
    ("tape 1\n¦fucntion f()", "the nearest are 'function'"),
    ("tape 1\nmetadata a ¦'open\n'", "the quote is not closed"),
    ("tape 1\nmetadata a 'é¦\\q'", "an escape is one of"),
    ("tape 1\nmetadata a ''\nmetadata ¦a ''", "given twice"),
    ("tape 1\nconstant c: ¦f33[] = 1", "no element type 'f33'; the nearest are 'f32'"),
    ("tape 1\nconstant c: i8[] = ¦128", "expected a value of i8, not '128'"),
    ("tape 1\nconstant c: u4[] = ¦-1", "a value of u4"),
    ("tape 1\nconstant c: u8[] = ¦0x100", "a value of u8"),
    ("tape 1\nconstant c: f16[] = ¦1e5", "a value of f16"),
    ("tape 1\nconstant c: f4e2m1[] = ¦100", "a value of f4e2m1"),
    ("tape 1\nconstant c: f64[] = ¦1e99999999999", "a value of f64"),
    ("tape 1\nconstant c: f32[9999999999999] = ¦[1]", "has 9999999999999 elements, not 1"),
    ("tape 1\nconstant c: f32[9999999999999] = base64 ¦{AAAA}", "bytes, not 3"),
    ("tape 1\nconstant c: f32¦[9999999999, 9999999999] = splat 0", "too many elements"),
    ("tape 1\nconstant c: u8[3] = base64 {\nAA¦!A}", "a digit of base64"),
    ("tape 1\nconstant c: u8[" + "1, " * 12 + "¦1] = [0]", "13 axes, and max_rank is 12"),
    ("tape 1\nglobal a 'g': u8[] = 0\nglobal b ¦'g': u8[] = 0", "already one global called 'g'"),
    ("tape 1\nfunction f(a: u8[], ¦a: u8[])", "already one input"),
    ("tape 1\nfunction ¦f()", "it runs off its end"),
    ("tape 1\nkernel @k = map body={¦x0}", "give its type"),
    (program("return x", "function ¦predict()"), "already one function"),
    (program("¦retrun x"), "the nearest are 'return'"),
    (program("y = ¦matmul x, x"), "write 'launch matmul'"),
    (program("return ¦wieghts"), "the nearest are 'weights'"),
    (program("return x ¦x"), "expected the end of the line"),
    (program("@loop:", "jump @¦lop"), "no label 'lop'; the nearest is 'loop'"),
    (program("return x", "@¦end:"), "no instruction follows"),
    (program("y = call ¦predcit x"), "the nearest is 'predict'"),
    (program("y = launch ¦sofmax x"), "the nearest are 'softmax'"),
    (program("y = launch map x, 1 ¦rnak=1"), "the nearest are 'rank'"),
    (program("y = launch map x, 1 body={¦rleu(x0)}"), "no scalar operator 'rleu'"),
    (program("y = launch map x, 1 body={¦add(x0)}"), "add takes 2 operands, not 1"),
    (program("y = launch map x, 1 body={¦add(x0, index(0))}"), "not f32 and i64"),
    (program("y = launch map x, 1 body={add(index(0), ¦0.5)}"), "a value of i64"),
    (program("y = launch map x, 1 body={neg(x0)@¦2} from 'a'"), "no source 2"),
    (program("y = launch map x body={" + "neg(" * 256 + "¦" + "neg(" * 10**5), "256 steps"),
    (program("y = ¦launch map x body={x0} rank=1"), "0 integers are too few"),
    (program("y = launch matmul weights, weights epilogue={¦x1}"), "no operand for x1"),
    (program("y = ¦launch matmul x, x epilogue={x0}"), "matmul: "),
    (program("y = launch copy ¦x<0; 1, 1; 1>"), "2 sizes but 1 strides"),
    (program("y = launch map 1, ¦x"), "tensors must come before"),
    (program("y, z = ¦launch copy x"), "launch gives 1 result, not 2"),
    (program("k = ¦add 1"), "add takes 2 integers, not 1"),
    (program("k = add 1, ¦99999999999999999999"), "at most 64 bits"),
    (program("k = add ¦x, 1"), "'x' is a tensor, where an integer belongs"),
    (program("¦x = size x, 0"), "'x' is a tensor"),
    (program("y: f32[¦n] = move x"), "a register has no fixed sizes"),
    (program("¦x: i8[_] = move x"), "'x' is already f32[_]"),
    (program("l = ¦list"), "an empty list needs its type"),
    (program("z = move ¦y", "y = move x"), "'y' may be read before it is written"),
    # The verifier finds these.
    (program("branch @a 0", "y = move x", "@a: return ¦y"), "'y' may be read before"),
    (program("branch @a 0", "k = move 1", "@a: check 1, ¦k", "return x"), "'k' may be read before"),
    (program("k = move 0", "¦return weights"), "f32 of rank 2 where f32 of rank 1 belongs"),
    (program("weights = ¦move weights", "return x"), "it writes to a constant"),
]


@pytest.mark.parametrize(("marked", "cause"), MISTAKES, ids=[cause for _, cause in MISTAKES])
def test_a_mistake_has_its_place_and_cause(marked, cause):
    above = marked.split("¦")[0].split("\n")
    with pytest.raises(spool.Error) as refusal:
        spool.Tape.assemble(marked.replace("¦", ""))
    assert str(refusal.value).startswith(f"<text>:{len(above)}:{len(above[-1]) + 1}: ")
    assert cause in str(refusal.value)
    assert len(str(refusal.value)) < 500


def assembles(text):
    """Whether it does. Then it survives a round trip; and otherwise the refusal has a place."""
    try:
        listing = spool.Tape.assemble(text).disassemble(full=True)
    except spool.Error as error:
        assert re.match(r"<text>:\d+:\d+: ", str(error)), text  # noqa: PT017
        return False
    assert spool.Tape.assemble(listing).disassemble(full=True) == listing, text
    return True


@pytest.fixture(params=["example", "oddities", "compiled"])
def sound_text(request):
    if request.param == "compiled":
        return spool.compile(mlp(17, 2)).disassemble(full=True)
    return ODDITIES if request.param == "oddities" else FACTORIALS.read_text()


def test_a_text_cut_anywhere_assembles_or_is_refused(sound_text):
    outcomes = [assembles(sound_text[:end]) for end in range(len(sound_text) + 1)]
    assert (outcomes[0], outcomes[-1]) == (False, True)


def test_a_mutated_text_assembles_or_is_refused(sound_text):
    rng = random.Random(0)
    sound = re.findall(r"[\w.]+|.", re.sub(r"^#.*\n", "", sound_text, flags=re.M), re.S)
    extremes = ["9" * 30, "-1", "9223372036854775807", "t4294967296", "s0", "x255", "[" * 999, "\0"]
    outcomes = set()
    for _ in range(int(os.getenv("SPOOL_TEST_MUTATIONS", "3000"))):
        words = list(sound)
        for _ in range(rng.choice([1, 1, 2, 4])):
            at = rng.randrange(len(words))
            alike = [word for word in rng.choices(sound, k=20) if word[0] == words[at][0]]
            pool = rng.choice([sound, extremes, alike or sound])
            words[at : at + rng.choice([0, 1, 1, 1, 5])] = rng.choices(
                pool, k=rng.choice([0, 1, 1])
            )
        outcomes.add(assembles("".join(words)))
    assert outcomes == {False, True}


def test_the_last_step_of_the_suite_sees_each_tape_and_any_difference(folder):
    (folder / "tapes").mkdir()
    for _ in range(2):
        cli("asm", FACTORIALS, "-o", "m.tape", env=os.environ | {"SPOOL_DUMP_TAPES": "tapes"})
    [copy] = (folder / "tapes").iterdir()
    sound = Path("m.tape").read_bytes()
    assert copy.read_bytes() == sound
    Path("tapes/cut").write_bytes(sound[:-1])
    assert execute(PROGRAMS / "round_trip_tapes", "tapes").stdout.startswith("1 tapes")
    copy.write_bytes(sound[:-1] + b"!")
    assert copy.name in execute(PROGRAMS / "round_trip_tapes", "tapes", status=1).stderr

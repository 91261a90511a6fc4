"""Recipes in the text form, which reach each part of the format whatever the compiler would use."""

import math

import ml_dtypes
import numpy as np

import spool
from tests.compatibility.recipes import Made, Script, generator, normal, operator, recipe, slopes

INSTRUCTIONS = """
tape 1
metadata 'purpose' 'every instruction but call_import'
constant twos: f32[3] = splat 2
constant nothing: f32[0, 7] = []
global total: i64[] = 10
global seen: f32[1] = [0.5]

function predict(x: f32[row=n, 3], pair: i32[2]) -> (numbers: i64[10], rows: f32[?m, 3], \\
        columns: f32[3, 2], factorial: i64[])
    a = read pair, 0
    b = read pair, 1
    a, b = move b, a
    numbers: list of i64[] = list
%s
    numbers_joined = join numbers, 0, 1

    width = size x, 1
    check 'rows have three elements' width, 3
    count = size x, 0
    rows: list of f32[_, _] = list nothing
    k = move 0
@next:
    is_done = equal k, count
    branch @done is_done
    start = mul k, 3
    start = add start, 2
    row = launch map x<start; 1, 3; 0, -1>, twos, 1, 3 body={mul(x0, x1)} rank=2
    rows = insert rows, row, 0
    k = add k, 1
    jump @next
@done:
    before = move rows
    rows = erase rows, 1
    last = at before, -2
    rows = insert rows, last, -1
    rows_joined = join rows, 0, 0
    flat = launch copy last<0; 3; 1>
    two = list flat, twos
    columns = join two, 1, 1

    items = length before
    n = launch map items body={argument(0)} rank=0
    product = call factorial n
    return numbers_joined, rows_joined, columns, product

private function factorial(n: i64[]) -> (product: i64[])
    k = read n, 0
    is_small = less k, 2
    branch @base is_small
    before = launch map n body={sub(x0, 1)} rank=0 from 'count down'
    rest = call factorial before
    n = launch map n, rest body={mul(x0, x1)} rank=0 from 'multiply'
@base:
    return n

function remember(x: f32[n]) -> (total: i64[], seen: f32[m])
    total = launch map total body={add(x0, 1)} rank=0
    seen = launch concat seen, x axis=0
    return total, seen
"""
HOST = """
tape 1
import sum_and_reverse(x: f32[n]) -> (sum: f32[], reversed: f32[n])

function with_host(x: f32[n]) -> (y: f32[n])
    sum, reversed = call_import sum_and_reverse x
    n = size x, 0
    y = launch map reversed, sum, n body={div(x0, x1)} rank=1
    return y
"""


@recipe
def instructions():
    def arithmetic(a, b):
        return {
            "add a, b": a + b,
            "sub a, b": a - b,
            "mul a, -5000000000": a * -5000000000,
            "div a, b": a // b,
            "min a, b": min(a, b),
            "max a, b": max(a, b),
            "broadcast a, b": b if a == 1 else a,
            "less a, b": a < b,
            "less a, a": False,
            "equal a, 1": a == 1,
        }

    def predict(rows, a, b):
        x = normal("x", rows, 3)
        doubled = 2 * x[::-1, ::-1]
        results = {
            "numbers": np.int64(list(arithmetic(a, b).values())),
            "rows": doubled[[0, *range(2, rows), -1]],
            "columns": np.stack([doubled[-1], np.full(3, 2, np.float32)], 1),
            "factorial": np.int64(math.factorial(rows + 1)),
        }
        return "predict", {"x": x, "pair": np.int32([b, a])}, results

    def remember(x, total, seen):
        return (
            "remember",
            {"x": np.float32(x)},
            {"total": np.int64(total), "seen": np.float32(seen)},
        )

    lines = "".join(
        f"k = {text}\nnumber = launch map k body={{argument(0)}} rank=0\n"
        "numbers = insert numbers, number, end\n"
        for text in arithmetic(1, 1)
    )
    calls = [predict(4, -7, 2), predict(2, 1, 5)]
    calls += [remember([1, 2], 11, [0.5, 1, 2]), remember([3], 12, [0.5, 1, 2, 3])]
    text = INSTRUCTIONS.lstrip() % lines
    return Made(spool.Tape.assemble(text), "NumPy", calls, 0, {"instructions.txt": text.encode()})


@recipe
def imports():
    x = np.float32([1, 2, 5])
    calls = [("with_host", {"x": x}, {"y": x[::-1] / 8})]
    return Made(spool.Tape.assemble(HOST), "NumPy", calls)


@recipe
def float_operators():
    s = Script()
    x = s.input("x", np.float32([-2.5, -1.5, -0.3, 0, 0.5, 0.75, 1.5, 3.25])).astype(float)
    y = s.input("y", np.float32([0.7, 2, 0.3, 1, 0.5, 4, 1.25, 3])).astype(float)
    erf = np.vectorize(math.erf)
    of_x = {
        name: getattr(np, name)(x) for name in ("abs", "floor", "round", "exp", "exp2", "expm1")
    }
    of_x |= {"neg": -x, "relu": x * (x > 0), "sin": np.sin(x), "cos": np.cos(x), "erf": erf(x)}
    of_x |= {"erfc": 1 - erf(x), "tanh": np.tanh(x), "atan": np.arctan(x)}
    of_x |= {"gelu": x * (1 + erf(x / 2**0.5)) / 2}
    of_x |= {"sigmoid": (1 + np.tanh(x / 2)) / 2, "silu": x * (1 + np.tanh(x / 2)) / 2}
    of_y = {name: getattr(np, name)(y) for name in ("sqrt", "log", "log2", "log10", "log1p")}
    of_both = {"add": y + x, "sub": y - x, "mul": y * x, "pow": y**x, "copysign": np.copysign(y, x)}
    of_both |= {"equal": y == x, "less": y < x, "less_equal": y <= x}
    groups = {
        "x0": of_x,
        "x1": of_y | {"rsqrt": y**-0.5},
        "x1, x0": of_both,
        "x0, x1": {"div": x / y, "rem": np.fmod(x, y)},
    }
    for operands, group in groups.items():
        s.map("x, y", [8], **{op: (f"{op}({operands})", value) for op, value in group.items()})
    odd = s.input("odd", np.float32([np.nan, -np.inf, np.inf, -1, np.nan, 1, -2, 2]))
    s.map(
        "x, odd",
        [8],
        max=("max(x0, x1)", np.maximum(x, odd)),
        min=("min(x1, x0)", np.minimum(odd, x)),
        relu_of_odd=("relu(x1)", np.maximum(odd, 0)),
        select=("select(less(x1, 0.5), x0, -0.125)", np.where(odd < 0.5, x, -0.125)),
    )
    return s.made("NumPy and Python's math")


@recipe
def integer_operators():
    s = Script()
    a = s.input("a", np.int32([7, -7, 7, -7, 12, -(2**31), -1, 2**31 - 1, 1, 0]))
    b = s.input("b", np.int32([2, 2, -2, -2, 0, -1, -3, 33, 31, 0]))
    with np.errstate(all="ignore"):
        rem = np.fmod(a.astype(int), b).astype(np.int32)
        div = ((a.astype(int) - rem) // b).astype(np.int32)
    power = np.where((b < 0) & (abs(a) != 1), 0, a ** abs(b))
    binary = {"add": a + b, "sub": a - b, "mul": a * b, "div": div, "rem": rem, "pow": power}
    binary |= {"max": np.maximum(a, b), "min": np.minimum(a, b), "gcd": np.gcd(a, b)}
    binary |= {"and": a & b, "or": a | b, "xor": a ^ b, "shift_left": a << b, "shift_right": a >> b}
    binary |= {"equal": a == b, "less": a < b, "less_equal": a <= b}
    unary = {"neg": -a, "abs": abs(a), "relu": np.maximum(a, 0), "floor": a, "not": ~a}
    for operands, group in {"x0, x1": binary, "x0": unary}.items():
        s.map("a, b", [10], **{op: (f"{op}({operands})", value) for op, value in group.items()})
    big = s.input("big", np.uint64([2**64 - 1, 2**63, 5]))
    s.map(
        "big",
        [3],
        unsigned_div=("div(x0, 3)", big // 3),
        unsigned_shift=("shift_right(x0, 60)", big >> 60),
        bools=("xor(not(less(x0, 9223372036854775809)), equal(x0, 5))", (big > 2**63) ^ (big == 5)),
    )
    s.launch(
        "map 2, 3, 100, -4 body={add(mul(index(0), argument(1)), index(1))} rank=2",
        positions=np.arange(2)[:, None] * -4 + np.arange(3),
    )
    return s.made("NumPy", 0)


NARROW = {
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3fn": ml_dtypes.float8_e4m3fn,
    "f8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "f8e8m0": ml_dtypes.float8_e8m0fnu,
    "f4e2m1": ml_dtypes.float4_e2m1fn,
    "f16": np.float16,
}


@recipe
def element_types():
    """Each type is read from its stored bits, and cast to."""
    s = Script()
    x = s.input("x", np.float32([0.3, -1.0625, 1.125, 1.25, 2.5, 3, -5, 7.9, 200, -470, 1e5, 1e-3]))
    for name, dtype in NARROW.items():
        count = {"f4e2m1": 16, "f16": 64, "bf16": 64}.get(name, 256)
        bits = np.arange(count, dtype=np.uint16) * 1039 if count == 64 else np.arange(count)
        bits = bits.astype(f"u{np.dtype(dtype).itemsize}")[name == "f8e8m0" :]  # No subnormal f32.
        s.constant(name, bits, name)
        with np.errstate(all="ignore"):
            read, rounded = bits.view(dtype).astype(np.float32), x.astype(dtype).astype(np.float32)
        s.map(name, [len(bits)], **{f"of_{name}": ("f32(x0)", read)})
        s.map("x", [12], **{f"to_{name}": (f"f32({name}(x0))", rounded)})
    for sign, kind in {"i": "int", "u": "uint"}.items():
        for width in (2, 4, 8, 16, 32, 64):
            name, dtype = (
                f"{sign}{width}",
                getattr(ml_dtypes if width < 8 else np, f"{kind}{width}"),
            )
            bits = generator(name).integers(0, 2**width, 12, f"u{(width + 7) // 8}")
            s.constant(f"stored_{name}", bits, name)
            read = "i64(x0)", bits.view(dtype).astype(np.int64)
            wrapped = f"i64({name}(x1))", x.astype(np.int64).astype(dtype).astype(np.int64)
            s.map(f"stored_{name}, x", [12], **{f"of_{name}": read, f"to_{name}": wrapped})
    s.constant("truth", np.array([True, False, True, True]))
    s.input("odd", np.float32([np.nan, np.inf, -np.inf, 0]))
    s.map(
        "truth, odd",
        [4],
        of_bool=("f32(x0)", np.float32([1, 0, 1, 1])),
        to_bool=("bool(x1)", [True, True, True, False]),
        ends=("i16(x1)", np.int16([0, 32767, -32768, 0])),
    )
    half = x[:10].astype(np.float16)
    s.map("x<0; 10; 1>", [10], np.float16, halves=("mul(f16(x0), 0.1)", half * np.float16(0.1)))
    s.launch("copy x as='u32'", bits=x.view(np.uint32))
    return s.made("NumPy and ml_dtypes", 0)


@recipe
def doubles():
    """Apart from the other types, since WebGPU lacks this one."""
    s = Script()
    x = s.input("x", generator("x").standard_normal((3, 4)))
    w = s.constant("w", generator("w").standard_normal((4, 2)))
    s.launch("matmul x, w epilogue={exp(mul(x0, 0.1))}", np.float64, y=np.exp(x @ w * 0.1))
    return s.made("NumPy", 1e-12)


@recipe
def movement():
    s = Script()
    x = s.normal("x", 3, 4)
    s.launch("copy x<3; 4, 2, 3; -1, 0, 4>", view=np.stack([x.T[::-1]] * 2, 1))
    s.launch("concat x, x<0; 3, 1; 4, 1> axis=1", concat=np.hstack([x, x[:, :1]]))
    padded = np.full((7, 6), -1.5)
    padded[1:6:2, 2:] = x
    s.launch("pad x, 1, 2, 7, 6 steps=[2, 1] value=-1.5", pad=padded)
    for fold, name in {
        "sum": "add",
        "product": "multiply",
        "max": "maximum",
        "min": "minimum",
    }.items():
        combine, text = getattr(np, name), f"fold='{fold}'"
        s.launch(f"cumulate x axis=1 {text}", **{f"running_{fold}": combine.accumulate(x, 1)})
        folded = {
            f"{fold}_{i}": combine.reduce(y, 0, keepdims=True) for i, y in enumerate([x, x * 3])
        }
        s.launch(
            f"reduce x, 3, 4, 1, 4, 3 body={{x0, mul(x0, f32(argument(0)))}} {text} rank=2",
            **folded,
        )
    s.launch("reduce x<0; 0; 1>, 0, 1 body={x0} fold='max' rank=1", of_nothing=[-np.inf])

    i = s.input("i", np.int64([[3, -1], [0, 3]]))
    s.launch("gather x, i axis=1", gather=x[:, i])
    s.launch("gather x, i axis=1 negative='skip'", skipped=x[:, i] * (i >= 0))
    s.launch("gather x, i<2; 2; 1> axis=1 negative='refuse'", refused=x[:, i[1]])
    s.launch("gather x, i axis=1 elements=1", elements=np.take_along_axis(x[:2], i, 1))
    updates, added, replaced = s.normal("updates", 3, 2, 2), x.copy(), x.copy()
    np.add.at(added, (slice(None), i), updates)
    replaced[:, [0, 3]] = updates[:, 1]
    s.launch("scatter x, i, updates axis=1 fold='sum'", added=added)
    s.launch("scatter x, i, updates axis=1 fold='replace' negative='skip'", replaced=replaced)
    greatest = operator("ScatterElements", axis=1, reduction="max")(x, i, updates[0])
    s.launch("scatter x, i, updates<0; 2, 2; 2, 1> axis=1 elements=1 fold='max'", most=greatest)

    keys = s.input("keys", np.float32([[2, np.nan, -1, 2, 0], [5, 4, 4, -np.inf, 6]]))
    s.launch("sort keys, 5", ascending=np.argsort(keys, stable=True))
    falling = np.argsort(-np.nan_to_num(keys, nan=np.inf), stable=True)
    s.launch("sort keys, 4 descending=1", descending=falling[:, :4])
    return s.made("NumPy and onnx.reference")


@recipe
def boxes():
    s = Script()
    least = generator("corners").uniform(0, 2, (2, 12, 2))
    corners = s.input("corners", np.float32(np.dstack([least, least + 1.5])))
    candidates = s.input("candidates", generator("candidates").random((2, 12)) < 0.8)
    threshold = s.input("threshold", np.float32(0.3))
    scores = np.float32(candidates * np.arange(12, 0, -1))[:, None]
    for most in (2, 12):
        limits = np.int64([most]), threshold[None], np.float32([0.5])
        image, _, box = operator("NonMaxSuppression")(corners, scores, *limits).T
        kept = np.zeros((2, 12), bool)
        kept[image, box] = True
        s.launch(f"suppress corners, candidates, threshold, {most}", **{f"kept_{most}": kept})
    return s.made("onnx.reference")


@recipe
def random_words():
    s = Script()
    s.input("zero", np.uint64(0))
    s.input("ones", np.uint64(2**64 - 1))
    for name, digits in {
        "key": 0x299F31D0A4093822,
        "low": 0x85A308D3243F6A88,
        "high": 0x0370734413198A2E,
    }.items():
        s.input(name, np.uint64(digits))
    s.launch(
        "philox key, low, high, 4 rounds=10",
        pi=np.uint32([0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]),
    )
    s.launch(
        "philox zero, zero, zero, 3 rounds=7", seven=np.uint32([0x5F6FB709, 0x0D893F64, 0x4F121F81])
    )
    s.step("two_blocks", "philox zero, ones, ones, 8 rounds=10")  # The counter wraps to 0.
    s.launch(
        "copy two_blocks<4; 4; 1>",
        carried=np.uint32([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    )
    return s.made("Random123's known answers")


def panels(weights):
    """[..., N] as [panel, ..., 16]."""
    padded = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, -weights.shape[-1] % 16)])
    return np.stack(np.split(padded, padded.shape[-1] // 16, -1))


def words(numbers, bits):
    """[K, N] as the bytes [panel, word, 16, 4]."""
    rows = np.pad(numbers.astype(np.uint8), [(0, -len(numbers) % (32 // bits)), (0, 0)])
    by_column = panels(rows).reshape(-1, len(rows) * bits // 32, 32 // bits, 16).swapaxes(2, 3)
    separate = np.unpackbits(by_column[..., None], -1, bits, "little")
    return np.packbits(separate.reshape(*by_column.shape[:3], 32), -1, "little")


@recipe
def products():
    s = Script()
    a, bias, stack = s.normal("a", 3, 64), s.normal("bias", 18), s.normal("stack", 2, 3, 2)
    s.launch("matmul a<0; 4, 3; 1, 64>, stack", stacked=a[:, :4].T @ stack)
    w = normal("w", 64, 18)
    s.constant("packed", panels(w[:5]))
    y = a[:, :5] @ w[:5] + bias
    epilogue = "epilogue={s2 = add(x0, x1); s2, relu(s2)}"
    s.launch(f"matmul a<0; 3, 5; 64, 1>, packed, bias {epilogue} packed=18", y=y, relu=y * (y > 0))
    whole = s.input("whole", np.int32([[2**30, -3], [5, 7]]))
    s.launch("matmul whole, whole", wrapped=whole @ whole)
    for name in ("f16", "bf16"):
        halves = w[:5].astype(NARROW[name])
        s.constant(name, panels(halves), name)
        product = {f"by_{name}": a[:, :5] @ halves.astype(float)}
        s.launch(f"matmul_blocks a<0; 3, 5; 64, 1>, {name}, 18 bits=16", **product)

    def by_blocks(name, bits, scale_type, further=""):
        numbers = generator(name).integers(0, 2**bits, (64, 18), np.uint8)
        scales = generator(name).uniform(0.5, 4, (2, 18)).astype(NARROW.get(scale_type, "f4"))
        zeros = generator(name).integers(0, 2**bits, (2, 18)).astype(np.float32)
        s.constant(name, words(numbers, bits).reshape(2, 2, bits, 16, 4))
        s.constant(f"{name}_scales", panels(scales.view(f"u{scales.itemsize}")), scale_type)
        if name == "e2m1":
            numbers, zeros = numbers.view(NARROW["f4e2m1"]), np.zeros_like(zeros)
        s.constant(f"{name}_zeros", panels(zeros) if zeros.any() else np.float32(0))
        weights = (numbers.astype(float) - zeros.repeat(32, 0)) * scales.astype(float).repeat(32, 0)
        operands = f"a, {name}, {name}_scales, {name}_zeros, 18"
        s.launch(f"matmul_blocks {operands} bits={bits} {further}", **{f"by_{name}": a @ weights})

    by_blocks("two", 2, "f32")
    by_blocks("four", 4, "f16", "may_round=1")
    by_blocks("eight", 8, "f32")
    by_blocks("e2m1", 4, "f8e8m0", "e2m1=1")

    b = generator("b").integers(-128, 128, (6, 18), np.int8)
    s.constant("b", words(b, 8), "i8")
    for name, dtype, zero_point in [("unsigned", np.uint8, 130), ("signed", np.int8, -7)]:
        left = s.input(name, generator(name).integers(0, 256, (3, 2, 3)).astype(dtype))
        s.constant(f"{name}_zero", dtype(zero_point))
        sums = {f"of_{name}": (left.reshape(3, 6).astype(np.int32) - zero_point) @ b}
        s.launch(f"matmul_integer {name}, b, {name}_zero, 18 depth_axes=2", **sums)
    return s.made("NumPy and ml_dtypes", 2e-4)


def channels_last(function):
    return lambda x, *rest: np.moveaxis(function(np.moveaxis(x, -1, 1), *rest), 1, -1)


@recipe
def windows():
    s = Script()
    x, w = s.normal("x", 1, 5, 4, 4), s.normal("w", 2, 3, 2, 6)
    geometry = {"pads": [1, 0, 0, 1], "strides": [2, 1], "dilations": [2, 1]}
    text = "1, 0, 0, 1 strides=[2, 1] dilations=[2, 1]"
    convolve = channels_last(operator("Conv", group=2, **geometry))
    y = convolve(x, w.transpose(3, 2, 0, 1))
    s.launch(f"conv x, w, {text} groups=2", conv=y)
    [dw] = slopes(lambda w: convolve(x, w.transpose(3, 2, 0, 1)), s.normal("dy", *y.shape), w)
    s.launch(f"conv_weight_grad x, dy, {text} kernel=[2, 3] groups=2", conv_weight_grad=dw)
    dy = s.normal("dy_of_pool", *y.shape[:3], 4)
    for pooling, pool in {
        "max": operator("MaxPool", kernel_shape=[2, 3], **geometry),
        "average": operator("AveragePool", kernel_shape=[2, 3], count_include_pad=1, **geometry),
        "average_inside": operator("AveragePool", kernel_shape=[2, 3], **geometry),
    }.items():
        rest = f"{text} kernel=[2, 3] pooling='{pooling}'"
        s.launch(f"pool x, {rest}", **{pooling: channels_last(pool)(x)})
        [dx] = slopes(channels_last(pool), dy, x)
        s.launch(f"pool_grad x, dy_of_pool, {rest}", **{f"{pooling}_grad": dx})
    for rank, image in {1: x.reshape(2, 20, 2), 3: x.reshape(1, 5, 2, 4, 2)}.items():
        s.input(f"image_{rank}", np.float32(image))
        kernel = normal("kernel", *[2] * rank, 2, 3)
        s.constant(f"kernel_{rank}", panels(kernel))
        y = channels_last(operator("Conv"))(image, np.moveaxis(kernel, [-1, -2], [0, 1]))
        steps = f"strides={[1] * rank} dilations={[1] * rank}"
        rest = f"{', '.join('00' * rank)} {steps} groups=1 packed=3 epilogue={{abs(x0)}}"
        s.launch(f"conv image_{rank}, kernel_{rank}, {rest}", **{f"conv_{rank}": abs(y)})
    return s.made("onnx.reference, and central differences of it")


@recipe
def rows():
    s = Script()
    x, dy, residual = (s.normal(name, 3, 5) for name in ("x", "dy", "residual"))
    s.launch("softmax x", softmax=operator("Softmax")(x))
    s.launch("softmax x log=1", log_softmax=operator("LogSoftmax")(x))
    labels = s.input("labels", np.int64([4, 0, 2]))
    loss = operator("SoftmaxCrossEntropyLoss", reduction="none")
    s.launch("cross_entropy x, labels", cross_entropy=loss(x, labels))
    [dx] = slopes(lambda x: loss(x, labels), dy[0, :3], x)
    s.launch("cross_entropy_grad x, labels, dy<0; 3; 1>", cross_entropy_grad=dx)

    scale, bias = s.normal("scale", 5), s.normal("bias", 5)
    norm = operator("LayerNormalization", epsilon=0.125)
    s.launch("normalize x, scale, bias epsilon=0.125", layer_norm=norm(x, scale, bias))
    rms = operator("RMSNormalization", epsilon=0.125)(x, scale)
    s.launch("normalize x, scale epsilon=0.125", rms_norm=rms)
    dx, dscale, dbias = slopes(norm, dy, x, scale, bias)
    gradients = {"dx": dx + residual, "dscale": dscale, "dbias": dbias}
    s.launch("normalize_grad x, scale, dy, residual epsilon=0.125", **gradients)

    square = s.input("square", np.float32(residual**2))
    s.input("rate", np.float32(0.25))
    s.input("steps", np.int64([3, 0]))
    settings = "beta1=0.75 beta2=0.875 decay=0.5 epsilon=0.0625"
    mean, second = 0.75 * residual + 0.25 * dy, 0.875 * square + 0.125 * dy**2
    change = mean / (1 - 0.75**3) / (np.sqrt(second / (1 - 0.875**3)) + 0.0625)
    updated = {"weight": x - 0.25 * (0.5 * x + change), "mean": mean, "second": second}
    s.launch(f"adam x, residual, square, dy, rate, steps<0;;> {settings}", **updated)
    same = {"same_weight": x, "same_mean": residual, "same_second": square}
    s.launch(f"adam x, residual, square, dy, rate, steps<1;;> {settings}", **same)
    return s.made("NumPy, onnx.reference, and central differences of it")


@recipe
def attention():
    s = Script()
    q, k, v = s.normal("q", 1, 2, 4, 3), s.normal("k", 1, 4, 2, 3), s.normal("v", 1, 4, 2, 2)
    bias, dy = s.normal("bias", 4, 1, 4), s.normal("dy", 1, 2, 4, 2)
    heads_first = operator("Attention", scale=0.25)

    def attend(q, k, v, bias=0, is_causal=False):
        keys = k.shape[1]
        hidden = np.triu(np.full((2, keys), -1e9 if is_causal else 0), keys - 1)
        mask = np.broadcast_to(bias + hidden, (1, 4, 2, keys))
        return heads_first(*[x.swapaxes(1, 2) for x in (q, k, v)], mask).swapaxes(1, 2)

    s.launch("attention q, k, v scale=0.25", plain=attend(q, k, v))
    s.launch("attention q, k, v, bias causal=1 scale=0.25", causal=attend(q, k, v, bias, True))
    s.input("count", np.int32(3))
    counted = attend(q, k[:, :3], v[:, :3], bias[..., :3], True)
    s.launch("attention q, k, v, bias, count causal=1 scale=0.25", counted=counted)
    for flag, first in {"zero_masked_rows": -np.inf, "zero_nan_rows": np.nan}.items():
        s.input(f"for_{flag}", np.float32([[first], [0]]))
        zeroed = attend(q, k, v) * np.reshape([0, 1], (2, 1, 1))
        s.launch(f"attention q, k, v, for_{flag} scale=0.25 {flag}=1", **{flag: zeroed})
    dq, dk, dv = slopes(lambda *qkv: attend(*qkv, bias, True), dy, q, k, v)
    s.launch("attention_grad q, k, v, dy, bias causal=1 scale=0.25", dq=dq, dk=dk, dv=dv)
    return s.made("onnx.reference, and central differences of it")

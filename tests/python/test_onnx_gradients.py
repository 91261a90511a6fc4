"""The gradient of every ONNX operator, against finite differences of ONNX Runtime or of ONNX's
reference. The examples are ONNX's own and those of other tests, with their floats as weights."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import spool
import test_image_operators as images
import test_microsoft_operators as fused
import test_onnx_suite as suite
import test_quantized_gradients as quantized
import test_sequence_operators as sequences
from differences import apart, check_model, for_gpus, initialisers, with_inputs
from support import GPUS, ROOT, devices_for, model, normal, uses_f64

TABLE = re.findall(r"^\|.*\| (.*) \|$", (ROOT / "docs" / "operators.md").read_text(), re.M)
OPERATORS = {name for row in TABLE[1:] for name in row.split(", ")}

NOT_DIFFERENTIABLE = {
    "it gives integers or bools": """And ArgMax ArgMin BitShift BitwiseAnd BitwiseNot BitwiseOr
        BitwiseXor Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Multinomial
        NonMaxSuppression NonZero Not OptionalHasElement Or SequenceLength Shape Size Xor""",
    "it is constant between jumps": """Bernoulli BitCast Ceil Floor Hardmax MelWeightMatrix Round
        Sign""",
    "it reads no floats": """BlackmanWindow Constant ConstantOfShape EyeLike HammingWindow
        HannWindow RandomNormal RandomNormalLike RandomUniform RandomUniformLike SequenceEmpty""",
}
EXCUSED = {name for names in NOT_DIFFERENTIABLE.values() for name in names.split()}

# The float inputs that set sizes, positions or options, or are running statistics.
SETTINGS = {
    "BatchNormalization": (3, 4),
    "CastLike": (1,),
    "Dropout": (1,),
    "OneHot": (0, 1),
    "Pad": (2,),
    "Resize": (1, 2),
    "Upsample": (1,),
}


def has_reals(x):
    return x.dtype in ("f4", "f8") and x.size and np.isfinite(x).all()


@dataclass
class Example:
    name: str
    model: onnx.ModelProto
    feeds: dict

    def check(self, device):
        graph, rng = self.model.graph, np.random.default_rng(2)
        fixed = {n.input[i] for n in graph.node for i in SETTINGS.get(n.op_type, ()) if n.input[i:]}
        values = initialisers(self.model) | self.feeds
        weights = {n: apart(x, rng) for n, x in values.items() if has_reals(x) and n not in fixed}
        if not weights:
            return False
        moved = with_inputs(self.model, {}, values | weights)
        results = zip(graph.output, spool.Session(moved).run(None, {}), strict=True)
        outputs = [port.name for port, y in results if has_reals(y)]
        if graph.node[0].op_type == "BatchNormalization":
            del outputs[1:]  # The running statistics.
        if not outputs:
            return False
        try:
            return check_model(self.model, self.feeds, weights, outputs, device)
        except BaseException as error:
            error.add_note(f"in {self.name}")
            raise


def from_suite(folder):
    proto = onnx.load(folder / "model.onnx")
    constants = initialisers(proto)
    names = [port.name for port in proto.graph.input if port.name not in constants]
    constants |= zip(names, suite.read(folder / "test_data_set_0", "input"), strict=True)
    return Example(folder.name, with_inputs(proto, {}, constants), {})


def written(name, nodes, results="float[a, b] y"):
    """The nodes may read x [n, 3], its length n, w [3, 3], and the numbers below."""
    text = f"""{name} (float[n, 3] x, int64 n) => ({results}) <float[3, 3] w = {{{SQUARE}}}> {{
        zero = Constant<value_int = 0>()
        one = Constant<value_int = 1>()
        last = Constant<value_int = -1>()
        first_axis = Constant<value_ints = [0]>()
        yes = Equal(one, one)
        {nodes}
    }}"""
    return Example(name, model(text), {"x": normal(5, 3), "n": np.array(5)})


def loop(results, carried, body, gives):
    """`carried` and `gives` declare the body's inputs and outputs after the usual ones."""
    return f"""{results}<body = step (int64 i, bool go, {carried}) => (bool again, {gives}) {{
        {body}
        {"" if "again =" in body else "again = Identity(go)"}
    }}>"""


SQUARE = ", ".join(map(str, normal(9) / 2))
ROW, ROWS, LIST = "float[3]", "float[k, 3]", "seq(float[])"
NEXT = "row = Gather(x, i)  mixed = MatMul(h, w)  sum = Add(mixed, row)  next = Tanh(sum)"
# fmt: off
WRITTEN = [
    *(
        written(f"if_{comparison}", f"""taken = {comparison}(n, one)
            y = If(taken) <
                then_branch = a () => ({ROWS} p) {{ p = MatMul(x, w) }},
                else_branch = b () => ({ROWS} q) {{ s = Sin(x)  q = Concat<axis = 0>(s, x) }}>""")
        for comparison in ("Greater", "Less")
    ),
    written("loop_with_scan_output", "start = Gather(w, zero)" + loop(
        " end, y = Loop(n, yes, start)", f"{ROW} h", f"{NEXT}  out = Mul(next, h)",
        f"{ROW} next, {ROW} out",
    ), "float[3] end, float[a, b] y"),
    written("loop_that_stops_early", "start = Gather(w, zero)" + loop(
        " end, y = Loop(n, yes, start)", f"{ROW} h",
        f"{NEXT}  out = Sin(next)  again = LessOrEqual(i, one)", f"{ROW} next, {ROW} out",
    )),
    written("loop_that_grows", loop(
        "y = Loop(n, yes, w)", f"{ROWS} all",
        f"""h = Gather(all, last)  {NEXT}  new = Unsqueeze(next, first_axis)  old = MatMul(all, w)
        longer = Concat<axis = 0>(old, new)""", "float[m, 3] longer",
    )),
    written("loop_whose_gradient_needs_only_a_size", loop(
        "y = Loop(n, yes, w)", f"{ROWS} all", "longer = Concat<axis = 0>(all, x)",
        "float[m, 3] longer",
    )),
    written("loop_that_appends", "start = Gather(w, zero)  none = SequenceEmpty()" + loop(
        " end, rows = Loop(n, yes, start, none)", f"{ROW} h, {LIST} so_far",
        f"{NEXT}  more = SequenceInsert(so_far, next)", f"{ROW} next, {LIST} more",
    ) + " y = ConcatFromSequence<axis = 1, new_axis = 1>(rows)"),
    written("loop_that_appends_in_a_branch", "some = SequenceConstruct(w)" + loop(
        " rows = Loop(n, yes, some)", f"{LIST} so_far",
        f"""late = Greater(i, one)  more = If(late) <
            then_branch = a () => ({LIST} p) {{ v = MatMul(x, w)  p = SequenceInsert(so_far, v) }},
            else_branch = b () => ({LIST} q) {{ q = Identity(so_far) }}>""", f"{LIST} more",
    ) + " y = ConcatFromSequence<axis = 0>(rows)"),
    written("loop_that_reads_its_list", "start = Gather(w, zero)" + loop(
        " some = SequenceConstruct(start)  rows = Loop(n, yes, some)", f"{LIST} so_far",
        f"h = SequenceAt(so_far, last)  {NEXT}  more = SequenceInsert(so_far, next)",
        f"{LIST} more",
    ) + " y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)"),
    written("loop_over_a_list", "rows = SplitToSequence<keepdims = 0>(x)  start = Gather(w, zero)"
        " count = SequenceLength(rows)" + loop(
        " y = Loop(count, yes, start)", f"{ROW} h",
        NEXT.replace("Gather(x,", "SequenceAt(rows,"), f"{ROW} next",
    ), "float[3] y"),
    written("list_edited_at_run_time", """two = Add(one, one)  parts = SplitToSequence(x, two)
        back = Sub(two, n)  front = Add(back, n)  near = Add(back, one)
        longer = SequenceInsert(parts, w, near)  longest = SequenceInsert(longer, w, front)
        shorter = SequenceErase(longest, back)  shortest = SequenceErase(shorter)
        p = ConcatFromSequence<axis = 0>(shortest)  q = ConcatFromSequence<axis = 0>(parts)
        r = SequenceAt(longer, back)  y = Concat<axis = 0>(p, q, r)"""),
    written("map", f"""rows = SplitToSequence(x)
        mapped = SequenceMap(rows, w) <body = f ({ROWS} r, float[3, 3] m) => ({ROWS} s) {{
            s = MatMul(r, m)
        }}>
        y = ConcatFromSequence<axis = 1>(mapped)"""),
    written("optional", """maybe = Optional(x)  there = OptionalGetElement(maybe)
        y = MatMul(there, w)"""),
    written("casts", """p = MatMul(x, w)  wide = Cast<to = 11>(p)  like = CastLike(wide, x)
        y = Trilu(like)"""),
    written("range", """start = ReduceMean<keepdims = 0>(w)
        mean = ReduceMean<keepdims = 0>(x)  step = Exp(mean)
        far = Constant<value_float = 6.5>()  span = Mul(step, far)  end = Add(start, span)
        y = Range(start, end, step)""", "float[a] y"),
]
# fmt: on

# In these, a change of a weight breaks a rule of the operator, on which ONNX Runtime relies.
UNPADDED = [node for node in fused.AGREE if "Group" not in str(node) or node.inputs[3].array.all()]
EXAMPLES = [
    *(
        from_suite(folder)
        for folder in suite.CASES
        if folder.parent.name == "node"
        and "_expanded" not in folder.name
        and suite.name_of(folder) not in suite.EXCEPTIONS
    ),
    *(
        Example(str(case), with_inputs(case.model(first, free=True), first, rest), first)
        for case in images.LIKE_ONNX_RUNTIME + images.LIKE_THE_REFERENCE
        for first, rest in [({"x0": case.inputs["x0"]}, dict([*case.inputs.items()][1:]))]
    ),
    *(Example(str(node), *node.build()) for node in sequences.AGREE + UNPADDED),
]


def operators_in(graph):
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}".removeprefix(".")
        for attribute in node.attribute:
            yield from operators_in(attribute.g)


ALONE = defaultdict(list)
for example in EXAMPLES:
    [operator, *others] = operators_in(example.model.graph)
    if not others or operator == "Scan":
        ALONE[operator].append(example)
IN_WRITTEN = {name for each in WRITTEN for name in operators_in(each.model.graph)}
STRAIGHT_THROUGH = set(quantized.OPERATORS)
# ONNX has no case of these in which one node takes floats and gives floats.
COMPOUND = {"Cast", "CastLike", "If", "Loop", "Range", "Trilu"}
COMPOUND |= {name for name in OPERATORS if re.search("Optional|(?<!Reverse)Sequence", name)}
CHECKED_ALONE = sorted(OPERATORS - EXCUSED - STRAIGHT_THROUGH - COMPOUND)


@pytest.mark.parametrize("operator", CHECKED_ALONE)
def test_operator(operator):
    proofs = [example.check("cpu") for example in ALONE[operator]]
    assert any(proofs), "it needs an example, or a place in NOT_DIFFERENTIABLE"


@pytest.mark.parametrize("operator", for_gpus(CHECKED_ALONE, "Resize ScatterND"))
@pytest.mark.parametrize("gpu", GPUS)
def test_operator_on_a_gpu(operator, gpu):
    narrow = [example for example in ALONE[operator] if not uses_f64(example.model)]
    any(example.check(gpu) for example in reversed(narrow))


@pytest.mark.parametrize("example", WRITTEN, ids=lambda example: example.name)
def test_written(example):
    is_sampled = example.name in for_gpus([example.name], "loop_that_reads_its_list")
    assert all(map(example.check, devices_for(example.model) if is_sampled else ["cpu"]))


def test_no_operator_is_left_out():
    assert len(OPERATORS) >= 230
    assert EXCUSED | STRAIGHT_THROUGH <= OPERATORS
    assert COMPOUND - EXCUSED <= IN_WRITTEN

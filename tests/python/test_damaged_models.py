"""ONNX's test models, each with one thing changed, either run or are refused. None crashes."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from onnx import helper

import spool
from test_onnx_suite import CASES, read

NUMBERS = [-(2**63), -7, -2, -1, 0, 1, 2, 3, 5, 13, 2**31, 2**63 - 1]


def drop_an_input(node, inputs, dice):
    if node.input:
        node.input[dice.randrange(len(node.input))] = ""


def swap_inputs(node, inputs, dice):
    node.input[:] = dice.choices(node.input, k=len(node.input) + dice.choice([-1, 0, 1]))


def change_an_attribute(node, inputs, dice):
    kinds = onnx.AttributeProto
    attributes = sorted(onnx.defs.get_schema(node.op_type).attributes.items())
    for name, declared in dice.sample(attributes, min(1, len(attributes))):
        if int(declared.type) not in (kinds.INT, kinds.INTS):
            continue
        old = next((each for each in node.attribute if each.name == name), None)
        old = node.attribute.add() if old is None else old
        values = dice.choices(NUMBERS, k=dice.choice([len(old.ints) or 2, 1, 3]))
        old.CopyFrom(
            helper.make_attribute(name, values[0] if declared.type == kinds.INT else values)
        )


def change_a_shape(node, inputs, dice):
    for name in dice.sample(sorted(inputs), min(1, len(inputs))):
        shape = list(inputs[name].shape)
        axis = dice.randint(0, len(shape))
        shape[axis : axis + dice.randint(0, 1)] = dice.choice([[], [0], [1], [7]])
        inputs[name] = np.resize(inputs[name], shape)


def change_a_type(node, inputs, dice):
    dtype = dice.choice([bool, np.uint8, np.int32, np.int64, np.float16, np.float64])
    for name in dice.sample(sorted(inputs), dice.randint(0, len(inputs))):
        inputs[name] = np.ones(inputs[name].shape, dtype)


def change_integers(node, inputs, dice):
    for name in [name for name, x in inputs.items() if x.dtype == np.int64 and x.size]:
        inputs[name] = inputs[name].copy()
        inputs[name].flat[dice.randrange(inputs[name].size)] = dice.choice(NUMBERS)


CHANGES = [drop_an_input, swap_inputs, change_an_attribute]
CHANGES += [change_a_shape, change_a_type, change_integers]
SMALL_CASES = [folder for folder in CASES if "expanded" not in folder.name]


def run_damaged(seed):
    """Whether the model ran."""
    dice = random.Random(seed)
    folder = dice.choice(SMALL_CASES)
    proto = onnx.load(folder / "model.onnx")
    inputs = read(folder / "test_data_set_0", "input")
    inputs = dict(zip((port.name for port in proto.graph.input), inputs, strict=False))
    node = dice.choice(proto.graph.node)
    with contextlib.suppress(IndexError):  # It has nothing of that kind to change.
        dice.choice(CHANGES)(node, inputs, dice)

    is_free = dice.random() < 0.5
    for port in proto.graph.input[: len(inputs)]:
        x = inputs[port.name]
        sizes = [None] * x.ndim if is_free else x.shape
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        port.CopyFrom(helper.make_tensor_value_info(port.name, element, sizes))
    try:
        spool.Session(proto, max_memory=1 << 26, max_steps=100_000).run(None, inputs)
    except spool.Error:
        return False
    return True


@pytest.mark.parametrize("first", range(0, 3000, 500))
def test_a_damaged_model_runs_or_is_refused(first):
    assert {run_damaged(seed) for seed in range(first, first + 500)} == {True, False}

"""Checks gradients against finite differences of an oracle."""

import os
from contextlib import suppress

import numpy as np
import pytest
from numpy.linalg import norm
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import spool
from graphs import onnx_runtime_as_written
from support import assert_close

DIRECTIONS = 5


def assert_slopes(function, at, gradients, step, tolerance=1e-2):
    """`function` takes arrays by name and gives a number. Along random directions it must rise as
    each gradient says, give or take what kinks and rounding add to its second differences. Gives
    whether that proves anything: for one array at least, zeros or a half would not have passed."""
    rng, middle, proves = np.random.default_rng(0), function(at), False
    for name, gradient in gradients.items():
        x, gradient = at[name], np.asarray(gradient, np.float64)
        assert gradient.shape == x.shape, name
        ours, theirs, bends = np.zeros((3, DIRECTIONS))
        for i in range(DIRECTIONS):
            move = rng.uniform(-2, 2, x.shape) * step(x)
            up, down = np.asarray(x + move, x.dtype), np.asarray(x - move, x.dtype)
            above, below = function(at | {name: up}), function(at | {name: down})
            ours[i] = np.sum(gradient * (np.float64(up) - down))
            theirs[i], bends[i] = above - below, above + below - 2 * middle
        bound = tolerance * norm(theirs) + 3 * norm(bends) + 1e-6 * abs(middle)
        assert norm(ours - theirs) <= bound, f"{name}: {ours} are not {theirs}"
        proves |= norm(theirs) > 2 * bound
    return proves


def for_gpus(names, sample):
    """Compiling for a GPU is slow, so those get a sample, unless $SPOOL_TEST_ALL_ON_GPUS is set."""
    return names if os.getenv("SPOOL_TEST_ALL_ON_GPUS") else sample.split()


def small_step(x):
    return 1e-3 * np.clip(abs(x), 0.3, 30)


def apart(x, rng):
    """x, without ties and round numbers, where gradients are a matter of convention."""
    factor, shift = rng.uniform(0.9, 0.99, x.shape), rng.uniform(0.01, 0.03, x.shape)
    return np.asarray(x * factor + shift, x.dtype)


def initialisers(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def with_inputs(model, fed, constants):
    """The model with these arrays as its inputs, and these as its initialisers."""
    result = ModelProto()
    result.CopyFrom(model)
    ports = {port.name: port for port in model.graph.input}
    del result.graph.input[:], result.graph.initializer[:]
    for name, x in fed.items():
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        result.graph.input.append(
            ports.get(name) or helper.make_tensor_value_info(name, element, x.shape)
        )
    result.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in constants.items())
    result.ir_version = max(model.ir_version, 4)
    return result


def as_one_row(model, names):
    """Makes these outputs one row of f32."""
    for name in names:
        model.graph.node.extend([
            helper.make_node("Cast", [name], [f"{name}.f32"], to=TensorProto.FLOAT),
            helper.make_node("Flatten", [f"{name}.f32"], [f"{name}.row"], axis=0),
        ])  # fmt: skip
    model.graph.node.append(
        helper.make_node("Concat", [f"{n}.row" for n in names], ["row"], axis=1)
    )
    del model.graph.output[:]
    model.graph.output.append(ValueInfoProto(name="row"))
    return model


def oracle_for(model, feeds, expected, tolerance):
    """ONNX Runtime, or else ONNX's reference: the first that runs the model and gives this."""
    for make in (onnx_runtime_as_written, ReferenceEvaluator):
        with suppress(Exception):  # Their errors share no other base.
            oracle = make(model)
            assert_close(oracle.run(None, feeds), [expected], tolerance)
            return oracle
    pytest.fail("no oracle gives what Spool does")


def check_model(model, feeds, weights, outputs, device="cpu", step=small_step, tolerance=1e-2):
    """`weights` take the place of inputs or initialisers, and must get the gradient of a random sum
    of the outputs. Gives what `assert_slopes` does."""
    fed = {name: x for name, x in feeds.items() if name not in weights}
    rest = {name: x for name, x in initialisers(model).items() if name not in weights | fed}
    trainable = as_one_row(with_inputs(model, fed, rest | weights), outputs)
    trainer = spool.Trainer(trainable, loss="mse", trainable=list(weights), device=device)
    [y] = spool.Session(trainable).run(None, fed)
    open_model = as_one_row(with_inputs(model, fed | weights, rest), outputs)
    oracle = oracle_for(open_model, fed | weights, y, tolerance)

    factors = np.random.default_rng(1).standard_normal(y.shape)
    far = 100 * max(np.abs(y).max(), 1)  # So that the rounding of y does not count.
    gradients = trainer.gradients(fed, np.float32(y - far * factors))
    slopes = {name: np.float64(gradients[name]) * y.size / far / 2 for name in weights}

    def weighted(changed):
        return np.sum((np.float64(oracle.run(None, fed | changed)[0]) - y) * factors) + norm(y)

    return assert_slopes(weighted, weights, slopes, step, tolerance)

"""What the recipes of stored tapes are made with."""

import base64
import zlib
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

import spool

RECIPES = {}


def recipe(function):
    """Registers a function that gives a `Made`. Its name is that of the tape."""
    RECIPES[function.__name__] = function
    return function


@dataclass
class Made:
    tape: spool.Tape
    oracle: str
    calls: list
    """For each: the function, and dicts of its inputs and of its results."""
    tolerance: float = 1e-4
    files: dict = field(default_factory=dict)
    """Further ones by name: bytes, or a dict of arrays."""


def generator(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def normal(name, *shape):
    return generator(name).standard_normal(shape, np.float32)


def type_of(array, dtype=None):
    own = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
    return f"{dtype or own}{list(array.shape)}"


class Script:
    """The text of a function "predict", line by line, with the arrays that it takes and gives."""

    def __init__(self):
        self.constants, self.code, self.inputs, self.results = [], [], {}, {}

    def input(self, name, array):
        self.inputs[name] = np.asarray(array)
        return self.inputs[name]

    def normal(self, name, *shape):
        """An input of f32. The oracle gets it as f64."""
        return self.input(name, normal(name, *shape)).astype(float)

    def constant(self, name, array, dtype=None):
        elements = base64.b64encode(array.tobytes()).decode()
        self.constants.append(f"constant {name}: {type_of(array, dtype)} = base64 {{{elements}}}")
        return array

    def step(self, result, launch):
        self.code.append(f"{result} = launch {launch}")

    def launch(self, text, floats=np.float32, **expected):
        """A launch whose results are those of the function."""
        self.step(", ".join(expected), text)
        for name, value in expected.items():
            array = np.asarray(value)
            self.results[name] = array.astype(floats) if array.dtype.kind == "f" else array

    def map(self, operands, sizes, floats=np.float32, **bodies):
        """Each keyword is a result's name, with its expression and its expected value."""
        body = ", ".join(text for text, _ in bodies.values())
        domain = ", ".join(map(str, sizes))
        expected = {name: value for name, (_, value) in bodies.items()}
        self.launch(
            f"map {operands}, {domain} body={{{body}}} rank={len(sizes)}", floats, **expected
        )

    def made(self, oracle, tolerance=1e-4):
        inputs, results = (
            ", ".join(f"{name}: {type_of(array)}" for name, array in ports.items())
            for ports in (self.inputs, self.results)
        )
        heading = f"function predict({inputs}) -> ({results})"
        lines = [
            "tape 1",
            *self.constants,
            heading,
            *self.code,
            f"return {', '.join(self.results)}",
        ]
        tape = spool.Tape.assemble("\n".join(lines))
        return Made(tape, oracle, [("predict", self.inputs, self.results)], tolerance)


def operator(name, **attributes):
    """An ONNX operator as a function of arrays, by the onnx package's own implementation."""

    @cache
    def evaluator(count):
        node = helper.make_node(name, [f"x{i}" for i in range(count)], ["y"], **attributes)
        return ReferenceEvaluator(node, opsets={"": 23})

    return lambda *xs: evaluator(len(xs)).run(None, {f"x{i}": x for i, x in enumerate(xs)})[0]


def slopes(function, dy, *xs, step=1e-6):
    """The gradients of sum(function(*xs) * dy), by central differences. The xs must be f64."""
    gradients = [np.empty(x.shape) for x in xs]
    for x, gradient in zip(xs, gradients, strict=True):
        for place, kept in np.ndenumerate(x.copy()):
            x[place] = kept + step
            above = np.sum(function(*xs) * dy)
            x[place] = kept - step
            gradient[place] = (above - np.sum(function(*xs) * dy)) / (2 * step)
            x[place] = kept
    return gradients

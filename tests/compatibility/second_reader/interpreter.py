"""The second reader's interpreter, from docs/tape.md."""

import operator

import numpy as np

from .elements import Tensor, from_numpy, to_numpy
from .primitives import PRIMITIVES

ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
    "less": operator.lt,
    "equal": operator.eq,
}


class Session:
    """Runs what `reader.read` gives. The host's calls and imports take and give NumPy arrays."""

    def __init__(self, tape, imports=None):
        self.tape = tape
        self.imports = imports
        self.constants = [stored.tensor for stored in tape.constants]
        self.globals = [stored.tensor for stored in tape.globals]

    def function(self, name):
        return next(each for each in self.tape.functions if each.signature.name == name)

    def call(self, name, /, **inputs):
        function = self.function(name)
        arguments = [from_numpy(inputs[port.name]) for port in function.signature.inputs]
        with np.errstate(all="ignore"):
            results = self.run(function, arguments)
        check_sizes(function.signature.inputs, arguments)
        check_sizes(function.signature.outputs, results)
        return [to_numpy(result) for result in results]

    def run(self, function, arguments):
        spaces = {"t": dict(enumerate(arguments)), "c": self.constants, "g": self.globals}
        registers = {}

        def numbers(*integers):
            return [registers[value] if is_register else value for is_register, value in integers]

        def tensor(place, view):
            held = spaces[place[0]][place[1]]
            if view is None:
                return held
            return viewed(held, *numbers(view.offset), numbers(*view.sizes), numbers(*view.strides))

        at = 0
        while True:
            instruction = function.code[at]
            name, target = instruction.name, instruction.target
            tensors = [tensor(*operand) for operand in instruction.tensors]
            integers = numbers(*instruction.integers)
            if name == "return":
                return tensors
            if name in ("jump", "branch"):
                at = target if name == "jump" or integers[0] else at + 1
                continue
            results = self.execute(name, target, tensors, integers)
            count = len(instruction.results)
            for (space, index), result in zip(instruction.results, results[:count], strict=True):
                spaces[space][index] = result
            registers.update(zip(instruction.integer_results, results[count:], strict=True))
            at += 1

    def execute(self, name, target, tensors, integers):
        """The tensor results, and then the integer ones. A list of tensors is a tuple."""
        if name in ARITHMETIC:
            return [int(ARITHMETIC[name](*integers))]
        match name, tensors:
            case "launch", _:
                kernel = self.tape.kernels[target]
                return PRIMITIVES[kernel.primitive](tensors, integers, **kernel.attributes)
            case "move", _:
                return tensors + integers
            case "size", [x]:
                return [x.wide.shape[integers[0]]]
            case "read", [x]:
                return [x.wide.flat[integers[0]]]
            case "check", _:
                assert integers[0] == integers[1], self.tape.messages[target]
                return []
            case "call", _:
                return self.run(self.tape.functions[target], tensors)
            case "call_import", _:
                host = self.imports[self.tape.imports[target].name]
                return [from_numpy(result) for result in host(*map(to_numpy, tensors))]
            case "list", _:
                return [tuple(tensors)]
            case "length", [items]:
                return [len(items)]
            case "at", [items]:
                return [items[integers[0]]]
            case "insert", [items, x]:
                return [(*items[: integers[0]], x, *items[integers[0] :])]
            case "erase", [items]:
                position = integers[0] % len(items)
                return [items[:position] + items[position + 1 :]]
            case "join", [items]:
                return [joined(items, *integers)]
        raise AssertionError(name)


def viewed(x, offset, sizes, strides):
    positions = np.indices(sizes, sparse=True)
    places = np.full(sizes, offset) + sum(map(operator.mul, positions, strides))
    assert np.all(places >= 0)
    return Tensor(x.dtype, np.asarray(x.wide.ravel()[places], x.wide.dtype))


def joined(items, axis, is_new):
    parts = [np.expand_dims(x.wide, axis) if is_new else x.wide for x in items]
    parts = [part for part in parts if part.shape[axis] > 0] or parts[-1:]
    return Tensor(items[0].dtype, np.concatenate(parts, axis))


def check_sizes(ports, tensors):
    free = {}
    for port, x in zip(ports, tensors, strict=True):
        assert x.dtype == port.dtype
        for axis, size in zip(port.axes, x.wide.shape, strict=True):
            if axis.size != -1:
                assert size == axis.size
            elif axis.symbol:
                assert size == free.setdefault(axis.symbol, size)

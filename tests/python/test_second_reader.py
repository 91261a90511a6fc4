"""The format's specification suffices, and it and the stored tapes cover all of the format."""

import re

import numpy as np
import pytest

from support import ROOT
from tests.compatibility import second_reader, stored


def read(tape):
    return second_reader.read((stored.FOLDER / tape).read_bytes())


@pytest.mark.parametrize("tape", stored.tapes())
def test_it_gives_the_stored_results(tape):
    stored.replay(tape, second_reader.Session(read(tape), stored.IMPORTS))


def test_an_in_place_form_gives_what_its_function_does():
    session = second_reader.Session(read("decoder.tape"))
    form = session.function("predict (in place)")
    assert not form.exported
    length_port = form.signature.inputs[3].name
    key = value = np.zeros((1, 1, 0, 4), np.float32)
    length = np.zeros((0, 0), bool)
    for number in range(3):
        tokens = stored.arrays(f"decoder.{number}.in.npz")["tokens"]
        inputs = {"tokens": tokens, "past_key": key, "past_value": value, length_port: length}
        y, key, value, length = session.call("predict (in place)", **inputs)
        results = y, key[:, :, : len(length)], value[:, :, : len(length)]
        stored.assert_agree(results, stored.arrays(f"decoder.{number}.out.npz"), 1e-4)
        assert key.shape[2] > len(length)


def parts_of(tape):
    """The kind and the name of each that it uses."""
    for function in tape.functions:
        for instruction in function.code:
            yield "opcode", instruction.name
    for tensor in tape.constants:
        yield "element type", tensor.dtype
    for kernel in tape.kernels:
        yield "primitive", kernel.primitive
        for name, value in kernel.attributes.items():
            yield "attribute", name
            yield from (("operator", step.op) for step in getattr(value, "steps", []))


# Where Spool defines each kind, and a pattern that finds the names there.
DEFINITIONS = {
    "opcode": ("src/tape/instruction.cpp", r'(?:\{|\.name = |arithmetic\()"(\w+)"'),
    "element type": ("include/spool/dtype.hpp", r'\{"(\w+)", DTypeKind'),
    "primitive": ("src/primitives/*.cpp", r'const Primitive k\w+\{"(\w+)"'),
    "attribute": ("src/primitives/*.cpp", r'(?:Primitive k\w+\{"\w+",|kAttributes =)\s+"([\w ]+)"'),
    "operator": ("src/core/*.cpp", r'\{k\w+, "(\w+)", \d, Typing'),
}


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_each_part_is_in_a_stored_tape_and_in_the_specification(kind):
    files, pattern = DEFINITIONS[kind]
    source = "".join(path.read_text() for path in ROOT.glob(files))
    defined = set(" ".join(re.findall(pattern, source)).split())
    used = {name for tape in stored.tapes() for each, name in parts_of(read(tape)) if each == kind}
    assert defined == used, "what is new needs a new stored tape: see docs/compatibility.md"
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("tape.md", "primitives.md"))
    assert defined <= set(re.findall(r"`(\w+)[`?(]", pages))

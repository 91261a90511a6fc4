"""Walks the tables in operations/: each row at once and under `jit`, on each device."""

import pkgutil
import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import operations
import spool
from generator.__main__ import ROOT, committed_files
from generator.headers import operations_in, read_library
from support import GPUS, NO_F64, is_loose, is_subnormal

CASES = [
    case
    for module in pkgutil.iter_modules(operations.__path__)
    for case in getattr(import_module(f"operations.{module.name}"), "CASES", ())
]
DECLARED = read_library(ROOT / "include").operations
TESTED = {case.operation for case in CASES}
OPCODES = [
    line.split("\t")
    for line in Path(operations.__file__).with_name("opcodes.tsv").read_text().splitlines()
]

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.operation)


def arrays_in(value):
    if isinstance(value, np.ndarray):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [a for item in items for a in arrays_in(item)] if is_container(value) else []


def is_container(value):
    return isinstance(value, list | tuple | dict)


def with_arrays(value, arrays):
    if isinstance(value, np.ndarray):
        return next(arrays)
    if isinstance(value, dict):
        return {key: with_arrays(item, arrays) for key, item in value.items()}
    return (
        type(value)(with_arrays(item, arrays) for item in value) if is_container(value) else value
    )


def check(case, results):
    with np.errstate(all="ignore"):
        expected = case.expected(*case.args)
    if not isinstance(expected, tuple | list):
        results, expected = [results], [expected]
    for result, wanted in zip(results, expected, strict=True):
        result, wanted = np.asarray(result), np.asarray(wanted)
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if result.dtype.kind in "biu" and not case.tolerance:
            np.testing.assert_array_equal(result, wanted)
            continue
        result, wanted = result.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(result, wanted, rtol=case.tolerance, atol=case.tolerance)
        if not case.tolerance:
            np.testing.assert_array_equal(
                np.signbit(result[wanted == 0]), np.signbit(wanted[wanted == 0])
            )


@each_case
def test_at_once(case, device):
    check(case, getattr(spool, case.operation)(*case.args, **case.kwargs))


@each_case
def test_with_free_sizes(case, device):
    def call(*arrays):
        args, kwargs = with_arrays((case.args, case.kwargs), iter(arrays))
        return getattr(spool, case.operation)(*args, **kwargs)

    check(case, spool.jit(call)(*arrays_in((case.args, case.kwargs))))


@each_case
@pytest.mark.parametrize("gpu", GPUS)
def test_on_a_gpu(case, gpu):
    if is_loose(gpu):
        floats = [x for x in arrays_in(case.args) if x.dtype.name in ("float32", "bfloat16")]
        if any(is_subnormal(x.astype(np.float64)).any() for x in floats):
            pytest.skip("the adapter takes subnormal numbers for zero")
        if floats and case.operation in ("div", "reciprocal", "sqrt", "round"):
            case = replace(case, tolerance=max(case.tolerance, 3e-7))
    try:
        with spool.on_device(gpu):
            results = getattr(spool, case.operation)(*case.args, **case.kwargs)
    except spool.Error as error:
        if NO_F64 in str(error) and re.search("f64|float64", describe(case)):
            return
        raise
    check(case, results)


def describe(case):
    given = (case.args, case.kwargs)
    return repr([given, [array.dtype for array in arrays_in(given)]])


def test_every_opcode_has_an_operation_with_a_case():
    assert len({opcode for opcode, _, _ in OPCODES}) == 164
    assert len({name for _, name, _ in OPCODES}) == 99
    assert [opcode for opcode, name, _ in OPCODES if not callable(getattr(spool, name, None))] == []
    assert [opcode for opcode, name, _ in OPCODES if name not in TESTED] == []


def test_every_operation_has_a_case():
    assert sorted({operation.name for operation in DECLARED} - TESTED) == []


def test_a_formula_has_the_rules_of_any_operation():
    x = spool.tensor(np.int8([[-1, 0, 2]]), axes=("row", "column"))
    y = spool.gelu_tanh(x)
    assert (y.axes, y.dtype) == (("row", "column"), np.float32)
    halves = np.linspace(-4, 4, 99, dtype=np.float16)
    rounded_once = np.asarray(spool.gelu_tanh(np.float32(halves))).astype(np.float16)
    np.testing.assert_array_equal(np.asarray(spool.gelu_tanh(halves)), rounded_once, strict=True)


def test_an_inline_operation_needs_a_comment():
    header = "/// Half.\ninline Value half(const Value& x, const Ints& by = {}) { return x / 2; }"
    [half] = operations_in(header)
    assert (half.name, half.doc, half.parameters[1].default) == ("half", "Half.", "{}")
    with pytest.raises(ValueError, match="half needs a comment"):
        list(operations_in(header.splitlines()[1]))


def test_the_generated_files_are_current():
    stale = [path.name for path, text in committed_files().items() if path.read_text() != text]
    assert stale == [], "they are generated: edit include/spool/ops, and build"

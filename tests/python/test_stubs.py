"""_core.pyi says what the extension has. mypy's stubtest cannot read nanobind's functions."""

import ast
import re
from pathlib import Path

import pytest

import spool
from spool import _core, _ops, _tensor

STUB = ast.parse(Path(spool.__file__).with_name("_core.pyi").read_text())
CLASSES = {node.name: node for node in STUB.body if isinstance(node, ast.ClassDef)}
PUBLIC_CLASSES = [name for name in CLASSES if not name.startswith("_")]
OF_ANY_CLASS = {*dir(object), "__module__", "__weakref__", "__dict__"}


def declared(scope):
    """Its members by name, with those of the bases that are in the stub."""
    members = {}
    for base in getattr(scope, "bases", []):
        members |= declared(CLASSES[base.id]) if getattr(base, "id", "") in CLASSES else {}
    for node in scope.body:
        if isinstance(node, ast.AnnAssign):
            members[node.target.id] = node
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            members[node.name] = node
    return members


def parameters(function):
    """How many go only by position, and the name of each other one and whether it has a default."""
    given = function.args
    by_position = [each.arg for each in given.posonlyargs + given.args]
    first_default = len(by_position) - len(given.defaults)
    named = [(name, at >= first_default) for at, name in enumerate(by_position)]
    only = [each.arg for each in given.posonlyargs if each.arg != "self"]
    return (
        len(only),
        [each for each in named[len(given.posonlyargs) :] if each[0] != "self"],
        [(a.arg, d is not None) for a, d in zip(given.kwonlyargs, given.kw_defaults, strict=True)],
    )


def check_member(name, stub, actual):
    decorators = [each.id for each in getattr(stub, "decorator_list", [])]
    if isinstance(actual, property):
        is_writable = isinstance(stub, ast.AnnAssign)
        assert is_writable or decorators == ["property"], name
        assert (actual.fset is not None) == is_writable, name
    elif name == "__init__" or not name.startswith("__"):
        assert "property" not in decorators, name
        [(text, *_)] = actual.__nb_signature__
        head = text[: text.rindex(" -> ")].replace("spool::python::", "")
        if "*args" not in head:
            bound = ast.parse(re.sub(r"\\=?\d+", "...", head) + ": ...").body[0]
            assert parameters(stub) == parameters(bound), name


def test_the_module():
    members = {name: node for name, node in declared(STUB).items() if not name.startswith("_")}
    assert members.keys() == {name for name in vars(_core) if not name.startswith("_")}
    for name, node in members.items():
        if isinstance(node, ast.FunctionDef):
            check_member(name, node, getattr(_core, name))


@pytest.mark.parametrize("name", PUBLIC_CLASSES)
def test_a_class(name):
    actual, members = getattr(_core, name), declared(CLASSES[name])
    inherited = {*vars(_ops.Methods), *vars(_tensor.Methods)} if name == "Tensor" else set()
    inherited |= OF_ANY_CLASS | set(dir(Exception) if issubclass(actual, Exception) else ())
    assert members.keys() - inherited == set(dir(actual)) - inherited
    for member, node in members.items():
        check_member(member, node, getattr(actual, member))


@pytest.mark.parametrize("module", [spool, spool.nn], ids=["spool", "nn"])
def test_every_public_name_is_exported(module):
    public = {name for name in vars(module) if not name.startswith("_")} - {"backend"}
    assert public == set(module.__all__) - {"__version__"}

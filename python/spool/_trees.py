"""Tensors inside nested tuples, named tuples, lists, dicts, dataclasses and modules."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from spool import _core

T = TypeVar("T")


class Container:
    """An object whose attributes are walked. The numbers in it are settings, and never leaves."""

    _buffers: ClassVar[tuple[str, ...]] = ()
    """The attributes that are neither differentiated nor trained."""


class Structure(NamedTuple):
    """A nested value without its leaves. bindings/structure.hpp reads these fields by position."""

    kind: Literal["leaf", "tied", "setting", "items", "entries", "attributes", "fields"]
    type: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple["Structure", ...] = ()
    setting: Any = None
    """A setting itself, the factory of a defaultdict, or which of the outermost module's leaves a
    tied tensor is."""

    def make(self, parts: Iterable[Any]) -> Any:
        """This container around these parts."""
        if self.type is slice:
            return slice(*parts)
        if self.kind == "items":
            return getattr(self.type, "_make", self.type)(parts)
        entries = dict(zip(self.keys, parts, strict=True))
        if self.kind == "entries":
            is_default = issubclass(self.type, defaultdict)
            return self.type(self.setting, entries) if is_default else self.type(entries)
        made = object.__new__(self.type)
        for key, part in entries.items():
            object.__setattr__(made, key, part)
        return made

    def fill(self, leaves: Iterator[Any], of_module: list[Any] | None = None) -> Any:
        if self.kind == "setting":
            return self.setting
        if self.kind == "leaf":
            leaf = next(leaves)
            if of_module is not None:
                of_module.append(leaf)
            return leaf
        if self.kind == "tied":
            assert of_module is not None
            return of_module[self.setting]
        if self.kind == "attributes" and of_module is None:
            of_module = []
        return self.make([child.fill(leaves, of_module) for child in self.children])

    def parts(self, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], "Structure"]]:
        """This and all that is inside it, with their keys."""
        yield keys, self
        for key, child in zip(self.keys, self.children, strict=True):
            yield from child.parts((*keys, key))

    def __str__(self) -> str:
        if self.kind in ("leaf", "tied"):
            return "tensor" if self.kind == "leaf" else "tied tensor"
        if self.kind == "setting":
            return repr(self.setting)
        parts = (
            str(child) if self.kind == "items" else f"{key}={child}"
            for key, child in zip(self.keys, self.children, strict=True)
        )
        return f"{self.type.__name__}({', '.join(parts)})"


LEAF = Structure("leaf")


def path_of(keys: tuple[Any, ...]) -> str:
    return ".".join(map(str, keys))


class Leaf(NamedTuple):
    keys: tuple[Any, ...]
    value: Any
    in_module: bool = False
    is_buffer: bool = False

    @property
    def path(self) -> str:
        return path_of(self.keys)


class Tree(NamedTuple):
    structure: Structure
    leaves: list[Leaf]
    ties: dict[tuple[Any, ...], Leaf]
    """The leaf of each tied tensor, by its further keys."""

    @property
    def values(self) -> list[Any]:
        return [leaf.value for leaf in self.leaves]

    def rebuild(self, values: Iterable[Any]) -> Any:
        """A copy with these in the place of the leaves."""
        return self.structure.fill(iter(values))

    def ordered_like(self, other: "Tree") -> list[Any] | None:
        """The leaves in the order of those of `other`, if the two have the same paths."""
        by_keys = {leaf.keys: leaf.value for leaf in self.leaves}
        if by_keys.keys() != {leaf.keys for leaf in other.leaves}:
            return None
        return [by_keys[leaf.keys] for leaf in other.leaves]


def is_number(value: object) -> bool:
    return type(value) in (bool, int, float) or is_stand_in(value)


def is_stand_in(value: object) -> bool:
    return isinstance(value, _core.Size | _core.Deferred)


def flatten(
    value: Any, also: Callable[[Any], bool] = lambda _: False, *, ties: bool = True
) -> Tree:
    """The leaves are the tensors and arrays, and outside modules whatever `also` accepts.

    With `ties`, a tensor that one module has twice is one leaf, at its first path.
    """
    leaves: list[Leaf] = []
    inside: set[int] = set()
    of_module: dict[int, tuple[int, Leaf]] = {}
    tied: dict[tuple[Any, ...], Leaf] = {}

    def add(leaf: Leaf) -> Structure:
        if ties and leaf.in_module:
            if id(leaf.value) in of_module:
                position, tied[leaf.keys] = of_module[id(leaf.value)]
                return Structure("tied", setting=position)
            of_module[id(leaf.value)] = len(of_module), leaf
        leaves.append(leaf)
        return LEAF

    def visit(here: Leaf) -> Structure:
        value = here.value
        if type(value) is _core.Tensor or (not here.in_module and also(value)):
            return add(here)
        opened = open_container(value)
        if opened is None:
            if not _core.is_tensor(value) or (here.in_module and isinstance(value, np.generic)):
                return Structure("setting", type(value), setting=value)
            return add(here)
        if id(value) in inside:
            raise _core.Error(f"the {type(value).__name__} at {here.path!r} contains itself")
        inside.add(id(value))
        kind, parts = opened
        is_module = kind == "attributes"
        buffers = value._buffers if is_module else ()
        in_module = here.in_module or is_module
        if not here.in_module:
            of_module.clear()
        children = tuple(
            visit(Leaf((*here.keys, key), part, in_module, here.is_buffer or key in buffers))
            for key, part in parts.items()
        )
        inside.remove(id(value))
        factory = value.default_factory if isinstance(value, defaultdict) else None
        return Structure(kind, type(value), tuple(parts), children, factory)

    return Tree(visit(Leaf((), value)), leaves, tied)


def open_container(value: Any) -> tuple[Any, dict[Any, Any]] | None:
    """The kind of a container, and its parts by key."""
    if isinstance(value, Container):
        return "attributes", vars(value)
    if type(value) in (tuple, list):
        return "items", dict(enumerate(value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return "items", dict(zip(value._fields, value, strict=True))
    if isinstance(value, dict):
        return "entries", dict(value)
    if isinstance(value, slice):
        return "fields", {"start": value.start, "stop": value.stop, "step": value.step}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return "fields", {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    return None


def map_tensors(f: Callable[..., Any], value: T, *extra: Any) -> T:
    """A copy of `value` in which each tensor or array x is `f(x, *extra)`. All else is kept.

    An extra that contains tensors is walked alongside, and must have them at the same paths:
    `map_tensors(lambda w, dw, lr: w - lr * dw, model, gradients, 0.1)`.
    """
    tree = flatten(value)
    columns = [alongside(tree, each) for each in extra]
    mapped: T = tree.rebuild([f(*row) for row in zip(tree.values, *columns, strict=True)])
    return mapped


def alongside(tree: Tree, extra: Any) -> list[Any]:
    """What goes with each leaf."""
    given = {leaf.keys: leaf.value for leaf in flatten(extra, ties=False).leaves}
    if not given or () in given:
        return [extra] * len(tree.leaves)
    ours = {leaf.keys: leaf for leaf in tree.leaves} | tree.ties
    for keys in (*ours, *given):
        if (keys in ours) != (keys in given):
            has, lacks = ("the value", "an extra") if keys in ours else ("an extra", "the value")
            raise _core.Error(
                f"map_tensors: {has} has a tensor at {path_of(keys)!r}, but {lacks} has none"
            )
    for keys, first in tree.ties.items():
        if given[keys] is not given[first.keys]:
            raise _core.Error(
                f"map_tensors: {path_of(keys)!r} is tied to {first.path!r}, but not in an extra"
            )
    return [given[leaf.keys] for leaf in tree.leaves]


class Dim(IntEnum):
    """What `collect_dims` gives for a bad name. `is` tells a missing axis from an empty one."""

    MISSING = 0
    CONFLICTING = -1


def collect_dims(
    names: str | Iterable[str],
    value: Any,
    mode: Literal["strict", "allow_extra_dims", "ignore_errors"] = "strict",
) -> dict[str, Any]:
    """The size of the axes of each of these names, in all the tensors of `value`.

    Args:
        mode: "allow_extra_dims" refuses the first name that no tensor has, or that has two sizes.
            "strict" also refuses a named axis that was not asked for. "ignore_errors" refuses
            nothing, and gives a `Dim` for a bad name.
    """
    asked = [names] if isinstance(names, str) else list(names)
    tensors = [
        (x.path, x.value) for x in flatten(value).leaves if isinstance(x.value, _core.Tensor)
    ]
    found = _core.collect_dims(asked, tensors, mode)
    return {name: size if is_found else Dim(size) for name, (size, is_found) in found.items()}

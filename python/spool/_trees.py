"""Tensors inside nested tuples, named tuples, lists, dicts, dataclasses and modules."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from spool import _core

T = TypeVar("T")


class Container:
    """An object whose attributes are walked. The numbers in it are settings, and never leaves."""

    _buffers: ClassVar[tuple[str, ...]] = ()
    """The attributes that are neither differentiated nor trained."""


class Structure(NamedTuple):
    """A nested value without its leaves. bindings/structure.cpp reads these fields by position."""

    kind: Literal["leaf", "setting", "items", "entries", "attributes", "fields"]
    type: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple["Structure", ...] = ()
    setting: Any = None
    """A setting itself, or the factory of a defaultdict."""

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

    def fill(self, leaves: Iterator[Any]) -> Any:
        if self.kind == "leaf":
            return next(leaves)
        if self.kind == "setting":
            return self.setting
        return self.make([child.fill(leaves) for child in self.children])

    def __str__(self) -> str:
        if self.kind in ("leaf", "setting"):
            return "tensor" if self.kind == "leaf" else repr(self.setting)
        parts = (
            str(child) if self.kind == "items" else f"{key}={child}"
            for key, child in zip(self.keys, self.children, strict=True)
        )
        return f"{self.type.__name__}({', '.join(parts)})"


LEAF = Structure("leaf")


class Leaf(NamedTuple):
    keys: tuple[Any, ...]
    value: Any
    in_module: bool = False
    is_buffer: bool = False

    @property
    def path(self) -> str:
        return ".".join(map(str, self.keys))


class Tree(NamedTuple):
    structure: Structure
    leaves: list[Leaf]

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
    return type(value) in (bool, int, float, _core.Size)


def flatten(value: Any, also: Callable[[Any], bool] = lambda _: False) -> Tree:
    """The leaves are the tensors and arrays, and outside modules whatever `also` accepts."""
    leaves: list[Leaf] = []
    inside: set[int] = set()

    def visit(here: Leaf) -> Structure:
        value = here.value
        if type(value) is _core.Tensor or (not here.in_module and also(value)):
            leaves.append(here)
            return LEAF
        opened = open_container(value)
        if opened is None:
            if not _core.is_tensor(value):
                return Structure("setting", type(value), setting=value)
            leaves.append(here)
            return LEAF
        if id(value) in inside:
            raise _core.Error(f"the {type(value).__name__} at {here.path!r} contains itself")
        inside.add(id(value))
        kind, parts = opened
        is_module = kind == "attributes"
        buffers = value._buffers if is_module else ()
        in_module = here.in_module or is_module
        children = tuple(
            visit(Leaf((*here.keys, key), part, in_module, here.is_buffer or key in buffers))
            for key, part in parts.items()
        )
        inside.remove(id(value))
        factory = value.default_factory if isinstance(value, defaultdict) else None
        return Structure(kind, type(value), tuple(parts), children, factory)

    return Tree(visit(Leaf((), value)), leaves)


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

    An extra that has tensors at just the same paths is walked alongside:
    `map_tensors(lambda w, dw, lr: w - lr * dw, model, gradients, 0.1)`.
    """
    tree = flatten(value)
    columns = [flatten(each).ordered_like(tree) or [each] * len(tree.leaves) for each in extra]
    mapped: T = tree.rebuild([f(*row) for row in zip(tree.values, *columns, strict=True)])
    return mapped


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

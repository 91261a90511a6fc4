"""Branches, loops and calls to the host. They take nested containers, in a trace or not."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from spool import _core, _ops
from spool._core import Error, Tensor
from spool._numbers import settled
from spool._tracing import Function, Imports, Spec, Tracer, as_tensor, is_size, run_or_trace, unused
from spool._trees import Structure, Tree, flatten, is_number, path_of


def leaves_like(model: Tree, value: Any, refusal: str) -> list[Any]:
    """The leaves of a value that must have the paths of `model`. A number takes its type there."""
    tree = flatten(value, is_number)
    leaves = tree.ordered_like(model)
    if leaves is None:
        raise Error(refusal.format(model.structure, tree.structure))
    return [
        _ops.full((), new, old.dtype) if is_number(new) and isinstance(old, Tensor) else new
        for old, new in zip(model.values, leaves, strict=True)
    ]


def leaves_of_same(model: Tree, value: Any, refusal: str) -> list[Any]:
    """As `leaves_like`. All else must be equal too, since only tensors can differ as it runs."""
    leaves = leaves_like(model, value, refusal)
    first, second = (
        {keys: part for keys, part in tree.structure.parts() if part.kind in ("setting", "tied")}
        for tree in (model, flatten(value, is_number))
    )
    for keys in first | second:
        a, b = first.get(keys), second.get(keys)
        if a is None or b is None or not is_same(a, b):
            place = f" at {path_of(keys)!r}" if keys else ""
            difference = refusal.format(f"{a or 'nothing'}{place}", b or "nothing")
            raise Error(f"{difference}; what is to differ must be a tensor")
    return leaves


def is_same(a: Structure, b: Structure) -> bool:
    x, y = a.setting, b.setting
    is_nan = isinstance(x, float) and isinstance(y, float) and x != x and y != y
    return a.kind == b.kind and (x is y or is_nan or bool(x == y))


def as_tensors(value: Any) -> Tree:
    tree = flatten(value, is_number)
    return tree._replace(leaves=[x._replace(value=as_tensor(x.value)) for x in tree.leaves])


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred`, which has one element, is not zero, or else `false_fun`'s.

    Both are traced and one runs. Their results must agree in structure, types, ranks and names,
    and in all that is no tensor.
    """
    first: list[Tree] = []

    def branch(function: Function) -> list[Any]:
        result = function(*operands)
        if not first:
            first.append(as_tensors(result))
            return first[0].values
        return leaves_of_same(first[0], result, "cond: one branch gives {}, and the other {}")

    def write() -> Any:
        chosen = as_tensor(+pred if is_size(pred) else pred)  # As a size, it need not be read back.
        results = _core.cond(chosen, lambda: branch(true_fun), lambda: branch(false_fun))
        return first[0].rebuild(results)

    return run_or_trace(write)


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Replaces the value by `body_fun(value)` for as long as `cond_fun(value)` holds."""

    def write() -> Any:
        state = as_tensors(init_val)

        def body(carried: list[Tensor]) -> list[Any]:
            result = body_fun(state.rebuild(carried))
            return leaves_of_same(state, result, "while_loop: it carries {}, but the body gives {}")

        def condition(carried: list[Tensor]) -> Tensor:
            return as_tensor(cond_fun(state.rebuild(carried)))

        return state.rebuild(_core.while_loop(condition, body, state.values))

    return run_or_trace(write)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    *,
    axis: int | str = 0,
) -> Any:
    """Steps through `xs` with `f(carry, x) -> (carry, y)`. Gives the last carry, and all the ys.

    Args:
        length: The number of steps, where `xs` has no tensor to tell it.
        reverse: Starts at the end. Each y stays at the position of its x.
        axis: Of each tensor of `xs`. The ys gain it as a first axis, with its name.
    """

    def write() -> Any:
        state, sequences, ys = as_tensors(init), flatten(xs), flatten(None)

        def body(carried: list[Tensor], slices: list[Tensor]) -> tuple[list[Any], list[Any]]:
            nonlocal ys
            result = f(state.rebuild(carried), sequences.rebuild(slices))
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise Error("scan: the body must give a pair (carry, y), where y may be None")
            ys = flatten(result[1], is_number)
            refusal = "scan: it carries {}, but the body gives {}"
            return leaves_of_same(state, result[0], refusal), ys.values

        lengths = [] if length is None else [length]
        last, stacked = _core.scan(body, state.values, sequences.values, axis, lengths, reverse)
        return state.rebuild(last), ys.rebuild(stacked)

    return run_or_trace(write)


def host_call(target: str | Function, results: Any, *args: Any) -> Any:
    """Calls the host each time that the tape runs, in order, even if nothing reads the results.

    Args:
        target: The name of an import, which the session binds, or a function. That gets the
            arguments with NumPy arrays for tensors, and gives arrays in the structure of `results`.
        results: `None`, or the type of each: an example, or a text such as "f32[batch, 3]". There a
            name alone is the size of the arguments' axis of that name, or else any size.
    """
    if not isinstance(target, str) and not callable(target):
        raise Error(f"host_call takes a name or a function, not {type(target).__name__}")

    def write() -> Any:
        given = as_tensors(args) if isinstance(target, str) else flatten(args, is_size)
        tensors = [as_tensor(x) for x in given.values]
        sizes = {name: size for x in tensors for name, size in x.sizes.items()}
        wanted = flatten(results, lambda x: isinstance(x, str))
        specs = [Spec.of(x) for x in wanted.values]
        specs = [
            s._replace(shape=tuple(sizes.get(n, n) if isinstance(n, str) else n for n in s.shape))
            for s in specs
        ]
        name, tracer = target, Tracer.current()
        if isinstance(name, str) and name in tracer.offered:
            name = import_name(tracer.offered[name], name, tracer.imports)
        elif not isinstance(name, str):
            signature = [(s.dtype, len(s.shape)) for s in (*specs, *map(Spec.of, tensors))]
            host = Host(name, settled(given.structure), wanted.structure, signature)
            name = import_name(host, getattr(name, "__name__", "host"), tracer.imports)
        return wanted.rebuild(_core.host_call(name, specs, tensors))

    return run_or_trace(write)


def import_name(function: Function, wanted: str, imports: Imports) -> str:
    """Adds it, under another name if that one is taken. A loop's body may be traced twice."""
    is_host = isinstance(function, Host)
    known = [
        name for name, other in imports.items() if other == function and (is_host or name == wanted)
    ]
    name = known[0] if known else unused(wanted, imports)
    imports[name] = function
    return name


@dataclass
class Host:
    """A Python function as an import, which takes and gives a tuple of arrays."""

    function: Function
    arguments: Structure
    results: Structure
    signature: list[tuple[Any, int]]
    """The element type and rank of each result, and then of each argument."""

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        given = self.function(*self.arguments.fill(iter(arrays)))
        leaves = [given]
        if self.results.kind != "leaf":
            model = flatten(self.results.fill(repeat(np.empty(0))))
            if not model.leaves:
                return ()
            leaves = leaves_like(model, given, "host_call: the function must give {}, not {}")
        return tuple(
            array.astype(dtype) if np.can_cast(array.dtype, dtype, "same_kind") else array
            for array, (dtype, _) in zip(map(np.asarray, leaves), self.signature, strict=False)
        )

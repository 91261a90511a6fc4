"""`jit`: tracing and compiling. bindings/jit.cpp finds and runs what has been compiled.

A call's *slots* are the size of each axis of its tensors, and each of its numbers. A trace leaves
them free, except those that it *pins*. A trace serves every call with the same pins that passes its
guards, and is compiled again for each new pattern of ones and equal sizes. An int is a free size,
and a float is a `Number`.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from inspect import Parameter
from types import MethodType
from typing import Any, overload

import numpy as np

from spool import _core, _ops
from spool._core import Error, Tensor
from spool._numbers import Number, Numbers, plain, settled
from spool._tracing import (
    Function,
    Imports,
    Spec,
    Tracer,
    by_unique_names,
    is_size,
    parameters_of,
    unused,
)
from spool._trees import LEAF, Container, Leaf, Structure, Tree, flatten, is_stand_in

Slot = tuple[int, int | None]
"""A leaf of the arguments, and one of its axes or else the number that it is."""

TRACES_KEPT = 32


class Arguments:
    """Those of one call."""

    def __init__(self, call: tuple[Any, Any], names: list[str], static: set[Any]) -> None:
        self.tree = flatten(call, lambda x: type(x) in (int, float))
        leaves = self.tree.leaves
        self.names = [name_of(leaf, names) for leaf in leaves]
        for name, value in zip(self.names, self.tree.values, strict=True):
            if isinstance(value, Tensor) and value.is_traced:
                raise Error(f"{name!r} has escaped from the function that was traced with it")
        check_settings(self.tree.structure)

        kinds = [type(x) if type(x) in (int, float) else None for x in self.tree.values]
        self.structure = with_leaves(self.tree.structure, (Structure("leaf", k) for k in kinds))
        self.specs = [Spec.of(0 if type(x) is int else x) for x in self.tree.values]
        self.key = self.structure, [(spec.dtype, spec.axes) for spec in self.specs]

        self.slots: dict[Slot, Any] = {}
        for i, (value, spec) in enumerate(zip(self.tree.values, self.specs, strict=True)):
            self.slots |= {(i, axis): size for axis, size in enumerate(spec.shape)}
            if isinstance(value, int | float | np.generic):
                self.slots[i, None] = value

        self.always_pinned = {
            (i, axis)
            for (i, axis), value in self.slots.items()
            if leaves[i].in_module
            or leaves[i].keys[1] in static
            or (kinds[i] is int and not -(2**31) <= value < 2**31)
        }

    def floats(self, pinned: Iterable[Slot]) -> list[int]:
        """The leaves that get a `Number`."""
        free = self.slots.keys() - pinned
        return [i for i, x in enumerate(self.tree.values) if type(x) is float and (i, None) in free]

    def fallbacks(self) -> list[set[Slot]]:
        """What to pin, in turn, when tracing fails: the floats, all numbers, and everything."""
        numbers = {slot for slot in self.slots if slot[1] is None}
        floats = {slot for slot in numbers if not isinstance(self.slots[slot], int)}
        return [floats, numbers, set(self.slots)]

    def symbols(self, pinned: set[Slot]) -> dict[Slot, str]:
        """A name for each free size. Axes that agree in name and size share one."""
        shared: dict[object, str] = {}
        symbols: dict[Slot, str] = {}
        taken: set[str] = set()
        for (i, axis), size in self.slots.items():
            if axis is None or (i, axis) in pinned:
                continue
            name = self.specs[i].axes[axis]
            group = (name, size) if name else (i, axis)
            if group not in shared:
                shared[group] = unused(name or f"{self.names[i]}_{axis}", taken)
                taken.add(shared[group])
            symbols[i, axis] = shared[group]
        return symbols


def name_of(leaf: Leaf, parameters: list[str]) -> str:
    _, argument, *inside = leaf.keys
    if isinstance(argument, int):
        argument = parameters[argument] if argument < len(parameters) else f"argument_{argument}"
    return ".".join(map(str, (argument, *inside)))


def check_settings(structure: Structure) -> None:
    try:
        hash(structure)
    except TypeError as error:
        raise Error(
            f"jit: an argument that is no tensor or container must be hashable: {error}"
        ) from None


def with_leaves(structure: Structure, leaves: Iterator[Structure]) -> Structure:
    if structure.kind == "leaf":
        return next(leaves)
    return structure._replace(children=tuple(with_leaves(c, leaves) for c in structure.children))


def result_leaf(value: Any) -> Structure:
    """Its type tells bindings/jit.cpp what to make. A float's is its position among the numbers."""
    if type(value) is Number:
        return Structure("leaf", value._at)
    return Structure("leaf", {_core.Size: int, _core.Truth: bool}.get(type(value)))


def made_static(argument: Any) -> Any:
    """With the numbers and sizes that it has in the call that is being traced."""

    def fixed(x: Any) -> Any:
        if isinstance(x, Tensor) and any(map(is_size, x.shape)):
            return _core.make_tensor(_ops.reshape(x, list(map(int, x.shape))), x.axes, None, "")
        return plain(x)

    tree = flatten(argument, is_stand_in)
    return tree.rebuild(map(fixed, tree.values)) if tree.leaves else argument


@dataclass(eq=False)
class Trace:
    key: object
    pins: dict[Slot, Any]
    symbols: dict[Slot, str]
    tracer: Numbers
    graph: _core.Graph
    result: Structure

    def sizes(self, call: Arguments) -> dict[str, int]:
        return {name: call.slots[slot] for slot, name in self.symbols.items()}

    def serves(self, call: Arguments) -> bool:
        if call.key != self.key or not call.always_pinned <= self.pins.keys():
            return False
        if any(repr(call.slots.get(slot)) != repr(value) for slot, value in self.pins.items()):
            return False
        sizes = self.sizes(call)
        shares = all(call.slots[slot] == sizes[name] for slot, name in self.symbols.items())
        if not shares or not self.tracer.admits(sizes):
            return False
        floats = [call.slots[i, None] for i in call.floats(self.pins)]
        return self.tracer.compute(floats, self.tracer.watched(sizes)) is not None

    def pattern(self, call: Arguments) -> dict[str, int | str]:
        """What the compiler may take each size for, so that it need not allow for broadcasting."""
        guarded = self.tracer.guarded
        firsts: dict[int, int | str] = {1: 1}
        axes = {name: call.slots[s] for s, name in self.symbols.items() if s[1] is not None}
        firsts |= {size: size for name, size in axes.items() if name in guarded}
        return {name: firsts.setdefault(size, name) for name, size in axes.items()}


class Jitted(_core.Dispatcher):
    """What `jit` gives."""

    def __init__(
        self,
        function: Function,
        names: list[str],
        static: set[Any],
        where: tuple[str | None, int | None],
        imports: Imports,
    ) -> None:
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._names = names
        positions = {self._names.index(s) if s in self._names else s for s in static}
        self._static = {*static, *positions}
        self._static |= {name for i, name in enumerate(self._names) if i in positions}
        self._where = where
        self._imports = imports
        self._traces: deque[Trace] = deque(maxlen=TRACES_KEPT)
        self._lock = threading.RLock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else Bound(self, instance)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"

    def __reduce__(self) -> str:
        """It is pickled by name and copied as itself, as a function is."""
        return str(getattr(self, "__qualname__", ""))

    def tape(self, *args: Any, **kwargs: Any) -> _core.Tape:
        """The tape that a call with these arguments runs."""
        return self._prepare(args, kwargs)

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call inside another trace becomes part of that."""
        args = tuple(made_static(x) if i in self._static else x for i, x in enumerate(args))
        kwargs = {name: made_static(x) if name in self._static else x for name, x in kwargs.items()}
        tracer, device = Tracer.current(), self._where[0]
        if device and tracer.device not in (None, device):
            raise Error(
                f"a function that is jitted for {device!r} would run on {tracer.device!r}, as part "
                f"of its caller: write `jit(caller, device={device!r})`, or use `on_device`"
            )
        outer = tracer.offered
        tracer.offered = outer | self._imports
        try:
            return self._function(*args, **kwargs)
        finally:
            tracer.offered = outer

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _core.Tape:
        with self._lock:
            if tape := self._find(args, kwargs):  # Another thread may have been first.
                return tape
            call = Arguments((args, kwargs), self._names, self._static)
            known = next((trace for trace in self._traces if trace.serves(call)), None)
            similar = known or next((t for t in self._traces if t.key == call.key), None)
            pinned = call.always_pinned | (similar.pins.keys() & call.slots if similar else set())
            while True:
                needed: set[Slot] = set()
                trace = known
                try:
                    trace = trace or self._trace(call, pinned, needed)
                    tape = self._compile(trace, call)
                    break
                except Exception as error:
                    more = next((s for s in (needed, *call.fallbacks()) if not s <= pinned), None)
                    # What else ends a compilation comes from a signal's handler.
                    if more is None or (trace and not isinstance(error, Error)):
                        raise
                known, pinned = None, pinned | more
            if known:
                self._traces.remove(known)
            self._traces.appendleft(trace)
            return tape

    def _prepare_exactly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """After a run has failed: a mismatch is refused where it is written, if the sizes are
        known. Returns whether to run again, which must not repeat a call to the host."""
        with self._lock:
            call = Arguments((args, kwargs), self._names, self._static)
            if not call.slots:
                return False
            trace = self._trace(call, set(call.slots), set())
            return not self._compile(trace, call).imports()

    def _trace(self, call: Arguments, pinned: set[Slot], needed: set[Slot]) -> Trace:
        """If it fails for want of some sizes, those are added to `needed`."""
        symbols = call.symbols(pinned)
        values = call.tree.values
        floats = call.floats(pinned)
        inputs = [i for i in range(len(values)) if (i, None) not in pinned and i not in floats]

        def spec(i: int) -> Spec:
            sizes = enumerate(call.specs[i].shape)
            return call.specs[i]._replace(shape=tuple(symbols.get((i, a), n) for a, n in sizes))

        specs = by_unique_names((call.names[i], spec(i)) for i in inputs)
        tracer = Numbers(
            {name: call.slots[slot] for slot, name in symbols.items()},
            by_unique_names((call.names[i], values[i]) for i in floats),
            set(specs),
        )
        for i, number in zip(floats, tracer.arguments, strict=True):
            values[i] = number
        tracer.offered = self._imports
        tracer.device = self._where[0] or _core.current_device()[0]
        result = LEAF

        def body(tensors: list[Tensor]) -> Tree:
            nonlocal result
            for i, tensor in zip(inputs, tensors, strict=True):
                if type(values[i]) is int:
                    values[i], symbols[i, None] = tracer.measure(tensor, values[i])
                else:
                    values[i] = tensor
            args, kwargs = call.tree.rebuild(values)
            tree = flatten(self._function(*args, **kwargs), tracer.owns)
            result = with_leaves(settled(tree.structure), map(result_leaf, tree.values))
            return tree._replace(leaves=[x for x in tree.leaves if type(x.value) is not Number])

        try:
            graph, _ = tracer.trace(specs, body)
        finally:
            needed |= {slot for slot, name in symbols.items() if name in tracer.needed}
        pins = {slot: call.slots[slot] for slot in pinned}
        return Trace(call.key, pins, symbols, tracer, graph.without_state(), result)

    def _compile(self, trace: Trace, call: Arguments) -> _core.Tape:
        tape = _core.compile_graphs(
            [("predict", trace.graph)], trace.pattern(call), True, [], [], ""
        )
        inputs: dict[int, int] = {}
        leaves = []
        for i, value in enumerate(call.tree.values):
            if (i, None) in trace.pins:
                leaves.append(Structure("setting", type(value), setting=value))
            elif type(value) is float:
                leaves.append(Structure("leaf", float))
            else:
                inputs[i] = len(inputs)
                leaves.append(Structure("leaf", int if type(value) is int else None))
        args, kwargs = with_leaves(call.structure, iter(leaves)).children
        (device, threads), ambient = self._where, _core.current_device()
        tracer = trace.tracer
        self._add(
            tape,
            (
                args,
                kwargs,
                trace.result,
                tracer.imports,
                tracer.compute if tracer.computes else None,
            ),
            tracer,
            [(name, inputs[i], axis) for (i, axis), name in trace.symbols.items()],
            [at for at, _ in tracer.inputs],
            ambient[0] if device is None else device,
            ambient[1] if threads is None else threads,
        )
        return tape


class Bound(functools.partial[Any]):
    """A jitted method, with its object."""

    def tape(self, *args: Any, **kwargs: Any) -> _core.Tape:
        assert isinstance(self.func, Jitted)
        return self.func.tape(*self.args, *args, **kwargs)


def check_static(parameters: list[Parameter], numbers: list[int], names: list[str]) -> None:
    kinds = {p.kind for p in parameters}
    count = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
    known = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    strays = [] if Parameter.VAR_POSITIONAL in kinds else [n for n in numbers if n >= count]
    unknown = [] if Parameter.VAR_KEYWORD in kinds else [n for n in names if n not in known]
    for stray in (*strays, *unknown):
        raise Error(f"jit: there is no parameter {stray!r} to make static; there are {known}")


@overload
def jit(function: Function, /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Function], Jitted]: ...
def jit(  # type: ignore[misc]
    function: Function | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    device: str | None = None,
    threads: int | None = None,
    imports: Mapping[str, Function] | None = None,
) -> Any:
    """The function, traced once and compiled. It takes and gives nested containers of tensors.

    New sizes and new numbers do not trace it again, unless it needs their values in Python. What it
    reads besides its arguments is fixed when it is traced.

    Args:
        function: A module, or a method of one, is called with the weights that it has at the time.
        static_argnums: Arguments whose numbers and sizes the function is to get as they are.
        static_argnames: Likewise.
        device: By default, the one that `on_device` has chosen.
        threads: Likewise.
        imports: A function for each name that `host_call` is given.
    """
    numbers = [static_argnums] if isinstance(static_argnums, int) else list(static_argnums)
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)
    if any(not isinstance(number, int) or number < 0 for number in numbers):
        raise Error(f"jit: static_argnums must be positions, from 0, not {static_argnums!r}")
    if device is not None:
        try:
            _core.check_device(device)
        except Error as error:
            raise Error(f"jit: {error}") from None

    def wrap(given: Any) -> Any:
        if not callable(given):
            raise Error(f"jit takes a function, not {type(given).__name__}")
        by_position = [p.name for p in parameters_of(given) if p.kind <= p.POSITIONAL_OR_KEYWORD]
        check_static(parameters_of(given), numbers, names)
        if isinstance(given, Container):
            given = MethodType(type(given).__call__, given)
        is_bound = isinstance(given, MethodType) and isinstance(given.__self__, Container)
        static = {*(number + is_bound for number in numbers), *names}
        plain = given.__func__ if is_bound else given
        parameters = ["self"] * is_bound + by_position
        jitted = Jitted(plain, parameters, static, (device, threads), dict(imports or {}))
        return Bound(jitted, given.__self__) if is_bound else jitted

    return wrap if function is None else wrap(function)

"""Python's functions as graphs."""

import inspect
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from spool import _core, _trees
from spool._core import Error, Tensor
from spool._trees import Tree, flatten

Function = Callable[..., Any]
Imports = dict[str, Function]


class Spec(NamedTuple):
    """A tensor's type. A size that is a text is free."""

    dtype: Any
    shape: tuple[Any, ...]
    axes: tuple[str | None, ...]

    @classmethod
    def of(cls, given: object) -> "Spec":
        """Of a text such as "f32[batch, pixel=784]", or of an example."""
        return given if isinstance(given, cls) else cls(*_core.spec_of(given))


def is_float(dtype: Any) -> bool:
    return "float" in dtype.name  # NumPy has no kind for those of ml_dtypes.


def unused(name: str, taken: Container[str]) -> str:
    """The name, with a number after it if it is taken."""
    candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)


def by_unique_names(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in entries:
        named[unused(name, named)] = value
    return named


def outputs_of(results: Tree) -> dict[str, Any]:
    """A result is called by its path, or "output" where that does not begin with a name."""

    def name(keys: tuple[Any, ...]) -> str:
        is_named = bool(keys) and isinstance(keys[0], str)
        return ".".join(map(str, keys if is_named else ("output", *keys)))

    return by_unique_names((name(leaf.keys), leaf.value) for leaf in results.leaves)


def parameters_of(function: Function) -> list[inspect.Parameter]:
    """A module's are those of its `forward`."""
    if isinstance(function, _trees.Container):
        function = getattr(function, "forward", function)
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Some functions of extensions do not say.
        signature = inspect.signature(lambda *args, **kwargs: None)
    return list(signature.parameters.values())


class Tracer(_core.Tracer):
    """Traces one call, in which the free sizes have these values, as far as any are known."""

    _running = threading.local()

    def __init__(self, sizes: Mapping[str, int], imports: Imports | None = None) -> None:
        super().__init__(dict(sizes))
        self.imports = {} if imports is None else imports
        """The Python functions that `host_call` was given, by the names of their imports."""
        self.offered: Imports = {}
        """The `imports` of the jitted functions that are being traced."""
        self.device: str | None = None
        """Where the result will run, unless it is a tape that may run anywhere."""
        self.is_running = False

    @classmethod
    def innermost(cls) -> "Tracer | None":
        return getattr(cls._running, "tracer", None)

    @classmethod
    def current(cls) -> "Tracer":
        tracer: Tracer = cls._running.tracer
        return tracer

    def trace(
        self, inputs: dict[str, Spec], body: Callable[[list[Tensor]], Tree]
    ) -> tuple[_core.Graph, Tree]:
        results = flatten(None)

        def flat_body(given: list[Tensor]) -> dict[str, Any]:
            nonlocal results
            results = body(given)
            return outputs_of(results)

        with self._as_current():
            return self.run(inputs, flat_body), results

    def within(self, body: Callable[[], Any]) -> Any:
        """What `body` adds to a graph that the compiler is building."""
        with self._as_current():
            return self.join(body)

    @contextmanager
    def _as_current(self) -> Iterator[None]:
        outer = self.innermost()
        self._running.tracer, self.is_running = self, True
        try:
            yield
        finally:
            self._running.tracer, self.is_running = outer, False


def run_or_trace(write: Callable[[], Any]) -> Any:
    """What `write` gives: as it is inside a trace, and computed outside one."""
    if _core.is_tracing():
        return write()
    tracer = Tracer({})
    tracer.device = _core.current_device()[0]
    graph, results = tracer.trace({}, lambda _: flatten(write(), is_size))
    computed = zip(results.values, _core.evaluate(graph, tracer.imports), strict=True)
    return results.rebuild(new.item() if is_size(old) else new for old, new in computed)


def is_size(value: object) -> bool:
    return isinstance(value, _core.Size)


def with_weights(module: Any) -> Any:
    """A copy whose tensors are weights, called by their paths."""
    tree = flatten(module)
    return tree.rebuild(_core.weight(leaf.path, as_tensor(leaf.value)) for leaf in tree.leaves)


def as_tensor(value: object) -> Tensor:
    return value if isinstance(value, Tensor) else _core.make_tensor(value, None, None, "")


class Declared:
    """The arguments of functions, as the `inputs` of `compile` and `Trainer` describe them."""

    def __init__(
        self, inputs: Mapping[str, Any], functions: Iterable[str], dims: Mapping[str, int]
    ) -> None:
        self._own = {
            name: inputs[name] for name in functions if isinstance(inputs.get(name), Mapping)
        }
        self._shared = {name: given for name, given in inputs.items() if name not in self._own}
        self._dims = dims
        self._free: set[str] = set()
        self._read: set[str] = set()
        self.imports: Imports = {}
        for name, size in dims.items():
            if not isinstance(size, int) or size < 0:
                raise Error(f"the size {name!r} must be a count, not {size!r}")

    def arguments(self, name: str, function: Function, skip: int = 0) -> dict[str, Any]:
        """What is declared of the parameters after the first `skip`, in their order."""
        parameters = parameters_of(function)[skip:]
        offered = self._shared | dict(self._own.get(name, {}))
        given = {p.name: offered[p.name] for p in parameters if p.name in offered}
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            given |= offered
        for stray in self._own.get(name, {}).keys() - given.keys():
            raise Error(f"inputs: {name!r} has no parameter {stray!r}")
        self._read |= given.keys()
        return given

    def trace(
        self, name: str, function: Function, given: dict[str, Any], *first: Any
    ) -> tuple[_core.Graph, Tree]:
        """Of the function on `first`, and then on inputs of the types that are given."""
        parameters = parameters_of(function)[len(first) :]
        for missing in required(parameters, given):
            raise Error(
                f"inputs: the parameter {missing!r} of {name!r} needs a type, as in "
                f"inputs={{{missing!r}: 'f32[batch, 3]'}}"
            )
        tree = flatten(given, lambda x: isinstance(x, Spec | str))
        inputs = by_unique_names((leaf.path, self._spec(leaf)) for leaf in tree.leaves)

        def body(tensors: list[Tensor]) -> Tree:
            named = tree.rebuild(tensors)
            positional = list(first)
            for p in parameters:
                if p.kind <= p.POSITIONAL_OR_KEYWORD:
                    positional.append(named.pop(p.name, p.default))
                elif p.kind is p.VAR_POSITIONAL:
                    positional.extend(named.pop(p.name, ()))
            return flatten(function(*positional, **named), _trees.is_number)

        return Tracer({}, self.imports).trace(inputs, body)

    def check_inputs_are_read(self) -> None:
        for stray in self._shared.keys() - self._read:
            raise Error(f"inputs: no function has a parameter {stray!r}")

    def check_dims_are_read(self) -> None:
        for stray in self._dims.keys() - self._free:
            free = ", ".join(map(repr, sorted(self._free))) or "none"
            raise Error(f"no input has a free size {stray!r}; the free sizes are {free}")

    def _spec(self, leaf: _trees.Leaf) -> Spec:
        try:
            spec = Spec.of(leaf.value)
        except Error as error:
            raise Error(f"input {leaf.path!r}: {error}") from None
        self._free |= {size for size in spec.shape if isinstance(size, str)}
        return spec._replace(shape=tuple(self._dims.get(size, size) for size in spec.shape))


def required(parameters: Iterable[inspect.Parameter], given: Container[str] = ()) -> list[str]:
    """The parameters that a call must have, and that are not given."""
    single = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return [p.name for p in single if p.default is p.empty and p.name not in given]

import glob
import os
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spool import _core
from spool._compile import Model, entries, source_of, tape_of
from spool._core import Error, Tensor
from spool._tracing import (
    Declared,
    Function,
    Imports,
    Spec,
    is_float,
    parameters_of,
    required,
    unused,
    with_weights,
)
from spool._trees import Container, Tree, flatten

Optimizer = _core.SGD | _core.Adam | _core.AdamW
Arrays = dict[str, NDArray[Any]]


class Trainer:
    """Trains a model, whose gradients and optimiser are compiled into one tape.

    The `inputs` of a method map names to arrays; a model's only input may be given bare, or under
    any name.

    Args:
        model: A module of `spool.nn`, which stays as it is. Or ONNX: a path, bytes or a
            `ModelProto`.
        loss: Of the first output: "cross_entropy" or "mse". Both take the mean.
        optimizer: By default, `AdamW()`.
        trainable: Glob patterns for the names of weights, or of the nodes that read them. By
            default every float weight trains, except those of an ONNX model that have no axis.
        seed: Decides the order of the examples in `fit`, and what dropout drops.
        dims: Fixes free sizes by name.
        inputs: For a module, as `compile` takes them. Without those of its `forward`, the first
            batch decides them, with a free first axis.
        functions: Further functions for the tape, by name. Each takes the module first.
        class_axis: By default the axis that a named target lacks, or else the last.
        imports: A function for each name that `host_call` is given.
        device: One of `devices()`.
        threads: 0 means one for each core that the process may use.
    """

    _source: "Source | None"
    _rate: float | None

    def __init__(
        self,
        model: Model | Container,
        *,
        loss: str = "cross_entropy",
        optimizer: Optimizer | None = None,
        trainable: str | Iterable[str] | None = None,
        seed: int = 0,
        dims: Mapping[str, int] | None = None,
        inputs: Mapping[str, Any] | None = None,
        functions: Mapping[str, Function] | None = None,
        class_axis: int | str | None = None,
        imports: Mapping[str, Function] | None = None,
        device: str = "cpu",
        threads: int = 0,
    ) -> None:
        if not isinstance(optimizer, Optimizer | None):
            raise Error(f"the optimizer must be a spool.SGD, Adam or AdamW: {optimizer!r}")
        if not isinstance(loss, str):
            raise Error(f"the loss must be 'cross_entropy' or 'mse': {loss!r}")
        patterns = [trainable] if isinstance(trainable, str) else list(trainable or ())
        if trainable is not None and not patterns:
            raise Error("trainable has no patterns; leave it out to train every weight")
        self._start(device, threads, imports)
        self._options = loss, optimizer or _core.AdamW(), patterns, seed
        if isinstance(model, Container):
            self._source = Source(
                model, entries(inputs, "inputs"), entries(functions, "functions"), dict(dims or {})
            )
            self._class_axis = class_axis
            if self._source.graph is not None:
                self._build(None)
        elif inputs is not None or functions is not None or class_axis is not None:
            raise Error("inputs, functions and class_axis are for a module of spool.nn")
        else:
            self._open(_core.compile_training(source_of(model), dict(dims or {}), *self._options))

    @classmethod
    def load(
        cls,
        tape: Model | _core.Tape,
        *,
        imports: Mapping[str, Function] | None = None,
        device: str = "cpu",
        threads: int = 0,
    ) -> Self:
        """Goes on from a training tape: one from `save`, or from `spool compile --train`."""
        trainer = cls.__new__(cls)
        trainer._start(device, threads, imports)
        trainer._open(tape_of(tape))
        return trainer

    def step(self, inputs: Any, target: Any) -> float:
        """Makes one update, and gives the loss from before it."""
        inputs = self._lone(inputs)
        return self._ready(inputs, target).step(inputs, target)

    def gradients(self, inputs: Any, target: Any) -> Arrays:
        """The gradient of each trainable weight, in the model's layout. Updates nothing."""
        inputs = self._lone(inputs)
        return self._ready(inputs, target).gradients(inputs, target)

    def parameters(self) -> Arrays:
        """A copy of each trainable weight, in the model's layout."""
        if self._trainer is None and self._source is not None:
            return self._source.parameters(self._options[2])
        return self._ready().parameters()

    def predict(self, inputs: Any) -> list[NDArray[Any]]:
        """The model's outputs, with the present weights."""
        inputs = self._lone(inputs)
        return self._ready(inputs).predict(inputs)

    def call(self, function: str, /, *args: Any, **kwargs: Any) -> list[NDArray[Any]]:
        """Calls a function of the tape, with the present weights. Gives its outputs in order."""
        return self._ready().call(function, *args, **kwargs)

    def fit(
        self,
        data: tuple[Any, Any],
        *,
        epochs: int = 1,
        batch_size: int = 64,
        shuffle: bool = True,
        progress: bool = True,
        on_step: Callable[[float], object] | None = None,
    ) -> list[_core.Epoch]:
        """Steps through (inputs, target), along the axis called "batch", or else the first."""
        if not isinstance(data, tuple) or len(data) != 2:
            raise Error("the data must be a tuple (inputs, target)")
        data = self._lone(data[0]), data[1]
        return self._ready(*data).fit(data, epochs, batch_size, shuffle, progress, on_step)

    def module(self, like: Container | None = None) -> Any:
        """A copy of the module, with the present weights. After `load`, give it one to copy."""
        if like is None:
            if self._source is None:
                raise Error("this trainer was not made of a module; pass one of its structure")
            like = self._source.module
        tree = flatten(like)
        trained: Arrays = {}
        if self._trainer is not None:
            trained = self._trainer.parameters()
            paths = {leaf.path for leaf in tree.leaves}
            for stray in trained.keys() - paths:
                raise Error(f"the module has no weight {stray!r}")
            statistics = paths & {port.name for port in self._trainer.tape.globals()}
            trained |= {path: self._trainer.read_global(path) for path in statistics - set(trained)}
        return copy_of(tree, trained)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program, weights and optimiser state as a tape, whole or not at all."""
        self._ready().save(path)

    @property
    def learning_rate(self) -> float:
        if self._trainer is not None:
            return self._trainer.learning_rate
        return self._options[1].lr if self._rate is None else self._rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if self._trainer is not None:
            self._trainer.learning_rate = rate
        self._rate = rate

    def _start(self, device: str, threads: int, imports: Mapping[str, Function] | None) -> None:
        _core.check_device(device)
        self._where = device, threads
        self._imports = entries(imports, "imports")
        self._trainer: _core.Trainer | None = None
        self._ports: list[str] = []
        self._source = None
        self._has_had_target = False
        self._rate = None

    def _open(self, tape: _core.Tape) -> None:
        trainer = _core.Trainer(tape, *self._where)
        for name, function in self._imports.items():
            trainer.bind(name, function)
        if self._rate is not None:
            trainer.learning_rate = self._rate
        self._trainer = trainer
        self._ports = [port.name for port in tape.function("step").inputs[:-1]]

    def _lone(self, inputs: Any) -> Any:
        """A model's only input is taken out of a mapping, unless its name there means another."""
        if not hasattr(inputs, "keys") or len(inputs) != 1 or len(self._ports) > 1:
            return inputs
        [name] = inputs.keys()
        parameters = parameters_of(self._source.module) if self._source else []
        means_another = any(p.name == name or p.kind is p.VAR_KEYWORD for p in parameters)
        return inputs if means_another or len(required(parameters)) > 1 else inputs[name]

    def _ready(self, inputs: Any = None, target: Any = None) -> _core.Trainer:
        """A module's tape waits for the types of its inputs, and for the names of its target."""
        if self._source is not None and not self._has_had_target:
            if self._source.graph is None and inputs is not None:
                self._source.trace_like(inputs)
            if self._source.graph is not None:
                self._build(target)
                self._has_had_target = target is not None
        if self._trainer is None:
            raise Error("the trainer has no tape before its first batch; give it `inputs`")
        return self._trainer

    def _build(self, target: Any) -> None:
        assert self._source is not None
        source = self._source
        loss, optimizer, patterns, seed = self._options
        axis = source.class_axis(target) if self._class_axis is None else self._class_axis
        if self._trainer is None or axis != source.built_for:
            patterns = patterns or source.trained_by_default()
            tape = _core.compile_graph_for_training(
                source.graph, source.functions, axis, loss, optimizer, patterns, seed
            )
            used = {signature.name for signature in tape.imports()}
            self._imports |= {n: f for n, f in source.imports.items() if n in used}
            self._open(tape)
            source.built_for = axis


class Source:
    """A module and its further functions, as graphs."""

    def __init__(
        self,
        module: Any,
        inputs: dict[str, Any],
        functions: dict[str, Function],
        dims: dict[str, int],
    ) -> None:
        self.module = copy_of(flatten(module), {})
        self._tree = flatten(self.module)
        self._weights = with_weights(self.module)
        self._declared = Declared(inputs, ["predict", *functions], dims)
        self._given = self._declared.arguments("predict", module)
        self.imports: Imports = self._declared.imports
        self.graph: _core.Graph | None = None
        self.built_for: int | str | None = None
        self.functions = []
        for name, function in functions.items():
            given = self._declared.arguments(name, function, skip=1)
            self.functions.append(
                (name, self._declared.trace(name, function, given, self._copy())[0])
            )
        self._declared.check_inputs_are_read()
        if self._given and not required(parameters_of(module), self._given):
            self._trace(self._given)

    def trace_like(self, batch: Any) -> None:
        """The axis of each input that is called "batch" is free, or else its first."""
        if not hasattr(batch, "keys"):
            batch = {p.name: batch for p in parameters_of(self.module)[:1]}
        symbols: dict[tuple[str, int], str] = {}

        def declare(example: Any) -> Spec:
            spec = Spec.of(example)
            shape = list(spec.shape)
            if shape:
                axis = spec.axes.index("batch") if "batch" in spec.axes else 0
                group = spec.axes[axis] or "batch", shape[axis]
                shape[axis] = symbols.setdefault(group, unused(group[0], symbols.values()))
            return spec._replace(shape=tuple(shape))

        given = {name: declare(batch[name]) for name in batch if batch[name] is not None}
        self._trace(given | self._given)

    def class_axis(self, target: Any) -> int:
        names = set(target.axes) - {None} if isinstance(target, Tensor) else set()
        lacking = [axis for axis, name in enumerate(self._axes) if name not in names]
        is_clear = names and len(lacking) == 1 and lacking[0] < len(self._axes) - 1
        return lacking[0] if is_clear else -1

    def trained_by_default(self) -> list[str]:
        read = self.graph.weights if self.graph else set()
        names = [glob.escape(name) for name in self.parameters([]) if name in read]
        if not names:
            raise Error("the model reads no float weights to train")
        return names

    def parameters(self, patterns: list[str]) -> Arrays:
        return {
            leaf.path: np.array(leaf.value)
            for leaf in self._tree.leaves
            if not leaf.is_buffer
            and is_float(Spec.of(leaf.value).dtype)
            and any(fnmatchcase(leaf.path, pattern) for pattern in patterns or "*")
        }

    def _copy(self) -> Any:
        """A function may assign to the attributes of the module that it is given."""
        tree = flatten(self._weights)
        return tree.rebuild(tree.values)

    def _trace(self, given: dict[str, Any]) -> None:
        graph, results = self._declared.trace("predict", self._copy(), given)
        self._declared.check_dims_are_read()
        self._axes = Spec.of(results.values[0]).axes if results.leaves else ()
        self.graph = graph


def copy_of(module: Tree, replaced: Arrays) -> Any:
    """With other elements at some paths."""
    return module.rebuild(
        _core.make_tensor(replaced.get(leaf.path, leaf.value), Spec.of(leaf.value).axes, None, "")
        for leaf in module.leaves
    )

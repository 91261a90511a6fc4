"""A module on its way to a training tape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spool import _core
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
from spool._trees import Tree, flatten

Arrays = dict[str, NDArray[Any]]


class Trainee:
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
        names = [name for name in self.parameters([]) if name in read]
        if not names:
            raise Error("the model reads no float weights to train")
        return names

    def parameters(self, patterns: list[str]) -> Arrays:
        paths = [leaf.path for leaf in self._tree.leaves]
        chosen = {path for pattern in patterns or "*" for path in _core.fitting(pattern, paths)}
        return {
            leaf.path: np.array(leaf.value)
            for leaf in self._tree.leaves
            if not leaf.is_buffer and is_float(Spec.of(leaf.value).dtype) and leaf.path in chosen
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

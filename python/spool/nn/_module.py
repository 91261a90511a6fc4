"""Modules: weights with names, and the functions that use them."""

import operator
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from spool import _core
from spool._arguments import NamesLike, TensorLike
from spool._core import Error, Tensor
from spool._tensor import tensor
from spool._trees import Container, flatten, open_container

FeaturesLike: TypeAlias = int | Sequence[int] | Mapping[str, int]
P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Forwarding(Protocol[P, R_co]):
    """Gives the call of a module the signature of its `forward`."""

    def forward(self, *arguments: P.args, **keywords: P.kwargs) -> R_co: ...


class Module(Container):
    """A layer or a model: a plain object with a `forward`.

    Its weights are the tensors among its attributes, also inside modules, lists and dicts. It can
    be an argument or a result of `jit` and `grad`, which work on a copy.
    """

    training = True

    def __call__(self: Forwarding[P, R_co], *arguments: P.args, **keywords: P.kwargs) -> R_co:
        return self.forward(*arguments, **keywords)

    def modules(self) -> Iterator["Module"]:
        """This module, and all that are inside it."""
        return _modules_in(self)

    def train(self, training: bool = True) -> Self:
        """Whether it drops out and uses the batch's statistics. It does at first."""
        for module in self.modules():
            module.training = training
        return self

    def eval(self) -> Self:
        return self.train(False)

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """The weights, without running statistics, by paths such as "blocks.0.weight"."""
        return [(leaf.path, leaf.value) for leaf in flatten(self).leaves if not leaf.is_buffer]

    def parameters(self) -> list[Tensor]:
        return [weight for _, weight in self.named_parameters()]

    def state_dict(self) -> dict[str, Tensor]:
        """Copies of the weights and running statistics, by their paths."""
        return {leaf.path: tensor(leaf.value) for leaf in flatten(self, ties=False).leaves}

    def load_state_dict(self, state: Mapping[str, TensorLike], strict: bool = True) -> None:
        """Overwrites weights with arrays of their shapes, or refuses and changes nothing.

        Args:
            state: From `state_dict`, PyTorch's or `Trainer.parameters`.
            strict: Whether there must be one for each weight, and no others.
        """
        weights = {leaf.path: leaf.value for leaf in flatten(self, ties=False).leaves}
        # PyTorch's batch norm counts its batches.
        given = {path for path in state if not path.endswith("num_batches_tracked")}
        if strict and (odd := sorted(given ^ weights.keys())):
            why = "there is no weight {!r}" if odd[0] in given else "{!r} is missing"
            raise Error("load_state_dict: " + why.format(odd[0]))
        loaded = {path: _like(path, state[path], weights[path]) for path in given & weights.keys()}
        for path, value in loaded.items():
            if isinstance(weights[path], Tensor):
                weights[path]._become(value)
            else:
                weights[path][...] = value

    def __repr__(self) -> str:
        return _described(self)


class Sequential(Module):
    """Layers and functions that are applied in turn. A layer is called by its position."""

    def __init__(self, *steps: Callable[[Any], Any]) -> None:
        vars(self).update((str(position), step) for position, step in enumerate(steps))

    def __iter__(self) -> Iterator[Any]:
        return (step for key, step in vars(self).items() if key.isdigit())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, position: int) -> Any:
        return list(self)[position]

    def forward(self, x: Any) -> Any:
        for step in self:
            x = step(x)
        return x


def uniform(shape: Sequence[int], bound: float, axes: NamesLike = None) -> Tensor:
    """The next initial weights: f32, uniform from -`bound` to `bound`."""
    return tensor(_core.initial_uniform(list(shape), bound), axes)


def normal(shape: Sequence[int], axes: NamesLike = None) -> Tensor:
    """The next initial weights: f32, of mean 0 and variance 1."""
    return tensor(_core.initial_normal(list(shape)), axes)


def repeated(shape: Sequence[int], value: float, axes: NamesLike = None) -> Tensor:
    return tensor(np.full(shape, value, np.float32), axes)


def inverse_root(count: int) -> float:
    """The usual bound of initial weights, given how many inputs each output sums."""
    return 1 / float(np.sqrt(count)) if count > 0 else 0


class Features(NamedTuple):
    """The axes that a layer reads or makes."""

    names: tuple[str | None, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(
        cls, layer: Module, what: str, given: FeaturesLike | None, to: FeaturesLike | None = None
    ) -> Self:
        """From whichever of the two ways to say it was used."""
        context = f"{type(layer).__name__}: give {what}"
        either: Any = to if given is None else given
        if either is None:
            raise Error(f"{context}, by size or by name")
        if given is not None and to is not None:
            raise Error(f"{context} once, not as {given!r} and {to!r}")
        sizes = list(either.values()) if isinstance(either, Mapping) else np.ravel(either).tolist()
        if not sizes or not all(_is_int(size) and size >= 0 for size in sizes):
            raise Error(f"{context} as sizes that are not negative, not {either!r}")
        names = tuple(either) if isinstance(either, Mapping) else (None,) * len(sizes)
        return cls(names, tuple(map(operator.index, sizes)))

    @classmethod
    def read_by(
        cls, layer: Module, what: str, given: FeaturesLike | None, keywords: Mapping[str, int]
    ) -> Self:
        """Likewise, from the keywords that a layer does not know, if those can be axes."""
        for key, value in keywords.items():
            if given is not None or not _is_int(value):
                raise Error(f"{type(layer).__name__}: unknown argument {key!r}")
        return cls.of(layer, what, given, keywords or None)

    def only(self, layer: Module) -> tuple[str | None, int]:
        if len(self.names) != 1:
            doubt = f"; is one of {self.names} an unknown argument?" if all(self.names) else ""
            raise Error(f"{type(layer).__name__}: it takes one axis, not {len(self.names)}{doubt}")
        return self.names[0], self.shape[0]

    def then(self, read: "Features") -> tuple[str | None, ...]:
        """The names of a weight's axes. One of these that is also read goes without."""
        return (*(None if name in read.names else name for name in self.names), *read.names)


def _is_int(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool | np.bool_)


def _modules_in(value: object) -> Iterator[Module]:
    if isinstance(value, Module):
        yield value
    _, parts = open_container(value) or (None, {})
    for part in list(parts.values()):
        yield from _modules_in(part)


def _like(path: str, given: TensorLike, weight: TensorLike) -> Tensor:
    old = tensor(weight)
    new = tensor(given, dtype=old.dtype)
    if None not in new.axes and set(new.axes) == set(old.axes):
        new = new.transpose([name for name in old.axes if name])
    if new.shape != old.shape:
        raise Error(f"load_state_dict: {path!r} is {old.type}, not {new.type}")
    return tensor(new, old.axes)


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return value.type
    if isinstance(value, Module):
        opening, closing = f"{type(value).__name__}(", ")"
        shown = {
            key: part for key, part in vars(value).items() if key[0] != "_" and part is not None
        }
        parts = [f"{key}={_described(part)}" for key, part in shown.items()]
    elif isinstance(value, list):
        opening, closing, parts = "[", "]", [_described(part) for part in value]
    else:
        return getattr(value, "__name__", None) or repr(value)
    if not any(module is not value for module in _modules_in(value)):
        return opening + ", ".join(parts) + closing
    return opening + "\n" + textwrap.indent(",\n".join(parts), "  ") + "\n" + closing

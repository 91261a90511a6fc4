"""What a trainer is told besides its model and its data."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from spool import _core
from spool._core import Error, Tensor
from spool._tracing import Function, Imports, Spec, Tracer, parameters_of

Optimizer = _core.SGD | _core.Adam | _core.AdamW


def listed(given: Any) -> list[Any]:
    """None as no items, and a text or a number as one."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


@dataclass(frozen=True, kw_only=True)
class CrossEntropy:
    """The loss "cross_entropy", with the settings that PyTorch's has.

    Attributes:
        weight: A number for each class.
        ignore_index: The label that does not count.
        label_smoothing: From 0 to 1.
        probabilities: Whether the target is the probabilities of the classes, and not labels.
    """

    weight: Sequence[float] = ()
    ignore_index: int = -100
    label_smoothing: float = 0.0
    probabilities: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "weight", tuple(listed(self.weight)))


@dataclass(frozen=True)
class Schedule:
    """What the learning rate is multiplied by at each update: it rises to 1, and then decays.

    Attributes:
        decay: "constant", or the way down to `floor`: "linear", "cosine" or "exponential".
        warmup: The number of updates in which it rises; or, if under 1, their share of `steps`.
        steps: The updates until the decay ends, those of the warm-up included. 0 leaves it to
            `fit`, which runs through the whole schedule in its epochs.
        floor: From 0 up to 1.
    """

    decay: str = "constant"
    _: KW_ONLY
    warmup: float = 0
    steps: int = 0
    floor: float = 0.0


@dataclass(frozen=True)
class Lora:
    """Low-rank adaptation: a weight W stays frozen, and the model reads W + alpha / rank · B A.

    Attributes:
        rank: Of each adapter.
        alpha: By default, twice the rank.
        targets: Patterns, as in `trainable`. By default, each weight that is read only as the
            matrix of a product or the kernel of a convolution.
    """

    rank: int = 8
    _: KW_ONLY
    alpha: float | None = None
    targets: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "targets", tuple(listed(self.targets)))


@dataclass(frozen=True)
class Settings:
    """As the compiler reads them."""

    loss: str | CrossEntropy | Function
    optimizer: Optimizer
    schedule: Schedule
    trainable: list[str]
    seed: int
    clip_value: float
    clip_norm: float
    accumulate: int
    new_head: int
    lora: Lora | None
    class_axis: int | str = -1
    target: Spec | None = None
    """Of a loss that is a function."""

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, Optimizer):
            raise Error(f"the optimizer must be a spool.SGD, Adam or AdamW: {self.optimizer!r}")
        if not isinstance(self.loss, str | CrossEntropy) and not callable(self.loss):
            raise Error(f"the loss must be a name, a CrossEntropy or a function: {self.loss!r}")
        if not isinstance(self.schedule, Schedule):
            raise Error(f"the schedule must be a name or a spool.Schedule: {self.schedule!r}")
        if not isinstance(self.lora, Lora | None):
            raise Error(f"lora must be a rank or a spool.Lora: {self.lora!r}")


def traced_loss(
    function: Function, imports: Imports
) -> Callable[[dict[str, Tensor], dict[str, Tensor], Tensor], Any]:
    """Calls it on the first output and the target, and on any others that it has parameters for."""

    def loss(inputs: dict[str, Tensor], outputs: dict[str, Tensor], target: Tensor) -> Any:
        offered = inputs | outputs
        further: dict[str, Tensor] = {}
        for p in parameters_of(function)[2:]:
            if p.kind is p.VAR_KEYWORD:
                further |= offered
            elif p.name in offered:
                further[p.name] = offered[p.name]
            elif p.default is inspect.Parameter.empty and p.kind is not p.VAR_POSITIONAL:
                raise Error(
                    f"the loss has a parameter {p.name!r} after the output and the target, and the "
                    f"model has no such input or output; it has {', '.join(map(repr, offered))}"
                )
        first = next(iter(outputs.values()))
        result = Tracer({}, imports).within(lambda: function(first, target, **further))
        if not isinstance(result, Tensor):
            raise Error(f"the loss function must give a tensor, not {type(result).__name__}")
        return result

    return loss


def target_like(example: Any) -> Spec:
    """Its sizes are free, but for a 1 after the first."""
    spec = Spec.of(example)
    sizes = (1 if axis and size == 1 else f"target_{axis}" for axis, size in enumerate(spec.shape))
    return spec._replace(shape=tuple(sizes))

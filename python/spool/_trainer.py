from collections.abc import Iterable, Mapping
from typing import Self

from spool import _core
from spool._compile import Model, source_of, tape_of


class Trainer(_core.Trainer):
    """Trains an ONNX model, whose gradients and optimiser are compiled into one tape.

    The `inputs` of a method map names to arrays; a model's only input may be given bare.

    Args:
        model: A path, bytes or an `onnx.ModelProto`.
        loss: Of the first output: "cross_entropy" (classes last) or "mse". Both take the mean.
        optimizer: By default, `AdamW()`.
        trainable: Glob patterns for the names of weights, or of the nodes that read them. By
            default every float weight that has an axis trains.
        seed: Decides the order of the examples in `fit`.
        dims: Fixes free sizes by name.
        device: One of `devices()`.
        threads: 0 means one for each core that the process may use.
    """

    def __init__(
        self,
        model: Model,
        *,
        loss: str = "cross_entropy",
        optimizer: _core.SGD | _core.Adam | _core.AdamW | None = None,
        trainable: str | Iterable[str] | None = None,
        seed: int = 0,
        dims: Mapping[str, int] | None = None,
        device: str = "cpu",
        threads: int = 0,
    ) -> None:
        if not isinstance(optimizer, _core.SGD | _core.Adam | _core.AdamW | None):
            raise _core.Error(f"the optimizer must be a spool.SGD, Adam or AdamW: {optimizer!r}")
        if not isinstance(loss, str):
            raise _core.Error(f"the loss must be 'cross_entropy' or 'mse': {loss!r}")
        patterns = [trainable] if isinstance(trainable, str) else list(trainable or ())
        if trainable is not None and not patterns:
            raise _core.Error("trainable has no patterns; leave it out to train every weight")
        tape = _core.compile_training(
            source_of(model), dict(dims or {}), loss, optimizer or _core.AdamW(), patterns, seed
        )
        super().__init__(tape, device, threads)

    @classmethod
    def load(cls, tape: Model | _core.Tape, *, device: str = "cpu", threads: int = 0) -> Self:
        """Goes on from a training tape: one from `save`, or from `spool compile --train`."""
        trainer = cls.__new__(cls)
        _core.Trainer.__init__(trainer, tape_of(tape), device, threads)
        return trainer

"""A trainer's tape, which is compiled as soon as enough is known, and that may take a batch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spool import _core
from spool._compile import Model, entries, source_of
from spool._core import Error
from spool._settings import Settings, target_like, traced_loss
from spool._tracing import Function, parameters_of, required
from spool._trainee import Trainee


class Builder:
    """Has the extension's trainer, once there is one. It begins with `begin` or with `open`."""

    settings: Settings

    def __init__(
        self,
        session: tuple[str, int, bool],
        imports: Mapping[str, Function] | None,
        distributed: bool,
    ) -> None:
        _core.check_device(session[0])
        self.rank, self.ranks = _core.join_ranks() if distributed else (0, 1)
        self.trainer: _core.Trainer | None = None
        self.trainee: Trainee | None = None
        self.waits_for_target = False
        self.rate: float | None = None
        """The learning rate, if it has been set."""
        self._session_options = session
        self._imports = entries(imports, "imports")
        self._ports: list[str] = []
        self._onnx: tuple[Any, dict[str, int], dict[str, Any], dict[str, Any]] | None = None
        self._class_axis: int | str | None = None
        self._built_with: Settings | None = None

    def begin(
        self,
        model: Model | Trainee,
        settings: Settings,
        class_axis: int | str | None,
        options: tuple[dict[str, int], dict[str, Any], dict[str, Any]],
    ) -> None:
        """`options` are an ONNX model's `dims`, `constants` and `inputs`."""
        self.settings, self._class_axis = settings, class_axis
        is_named = not callable(settings.loss)
        self.waits_for_target = not is_named and settings.target is None
        if isinstance(model, Trainee):
            self.trainee = model
            self.waits_for_target |= is_named  # Its names may tell the classes' axis.
        else:
            self._onnx = source_of(model), *options
        if is_named or not self.waits_for_target:
            self._build(None)
        if not self.waits_for_target:
            self._onnx = None

    def open(self, tape: _core.Tape) -> None:
        trainer = _core.Trainer(tape, *self._session_options)
        for name, function in self._imports.items():
            trainer.bind(name, function)
        if self.ranks > 1 and not self.waits_for_target:
            trainer.distribute()
        if self.rate is not None:
            trainer.learning_rate = self.rate
        self.trainer = trainer
        self._ports = [port.name for port in tape.function("step").inputs[:-1]]

    def lone(self, inputs: Any) -> Any:
        """A model's only input is taken out of a mapping, unless its name there means another."""
        if not hasattr(inputs, "keys") or len(inputs) != 1 or len(self._ports) > 1:
            return inputs
        [name] = inputs.keys()
        parameters = parameters_of(self.trainee.module) if self.trainee else []
        means_another = any(p.name == name or p.kind is p.VAR_KEYWORD for p in parameters)
        return inputs if means_another or len(required(parameters)) > 1 else inputs[name]

    def ready(self, inputs: Any = None, target: Any = None) -> _core.Trainer:
        """A module's tape waits for the types of its inputs, and a loss may wait for its target."""
        if self.trainee is not None and self.trainee.graph is None and inputs is not None:
            self.trainee.trace_like(inputs)
        if self.trainer is None or self.waits_for_target:
            self._build(target)
        if self.trainer is None:
            raise Error("the trainer has no tape before its first batch; give it `inputs`")
        return self.trainer

    def _build(self, target: Any) -> None:
        trainee, settings = self.trainee, self.settings
        if trainee is not None and trainee.graph is None:
            return
        axis = self._class_axis
        if axis is None:
            axis = trainee.class_axis(target) if trainee else -1
        settings = replace(settings, class_axis=axis)
        if trainee is not None and not settings.trainable and settings.lora is None:
            settings = replace(settings, trainable=trainee.trained_by_default())
        if callable(settings.loss) and settings.target is None:
            if target is None:  # Any loss will do for a tape that only predicts.
                settings = replace(settings, loss="mse")
            else:
                settings = replace(settings, target=target_like(target))

        tape = self._compile(settings) if settings != self._built_with else None
        self._built_with = settings
        if target is not None:
            self.waits_for_target, self._onnx = False, None
        if tape is not None:
            self.open(tape)
        elif self.ranks > 1 and target is not None:
            self.ready().distribute()

    def _compile(self, settings: Settings) -> _core.Tape:
        imports = dict(self.trainee.imports) if self.trainee else {}
        if callable(settings.loss):
            settings = replace(settings, loss=traced_loss(settings.loss, imports))
        if self.trainee is not None:
            tape = _core.compile_graph_for_training(
                self.trainee.graph, self.trainee.functions, settings
            )
        else:
            assert self._onnx is not None
            tape = _core.compile_training(*self._onnx, settings)
        used = {signature.name for signature in tape.imports()}
        self._imports |= {name: function for name, function in imports.items() if name in used}
        return tape

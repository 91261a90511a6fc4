import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spool import _core
from spool._builder import Builder
from spool._compile import Model, entries, tape_of
from spool._core import Dataset, Error
from spool._settings import CrossEntropy, Lora, Optimizer, Schedule, Settings, listed
from spool._tracing import Function, Spec
from spool._trainee import Arrays, Trainee, copy_of
from spool._trees import Container, flatten

Path = str | os.PathLike[str]
Data = tuple[Any, Any] | Iterable[Any] | Path | Dataset
Feed = Callable[[], Callable[[], tuple[Any, Any] | None]]


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Schedulers stop a job with it, and `mpirun` turns Ctrl-C into it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Trainer:
    """Trains a model, whose gradients and optimiser are compiled into one tape.

    The `inputs` of a method map names to arrays; a model's only input may be given bare, or under
    any name. `data` is a tuple (inputs, target), a list or another iterable of such batches, a
    path, or what `open` gives.

    Args:
        model: A module of `spool.nn`, which stays as it is. Or ONNX: a path, bytes or a
            `ModelProto`.
        loss: "cross_entropy", "bce", "mse" or "l1", of the first output; a `CrossEntropy`; or a
            function of that output and the target, which gives a mean. Any further parameter of it
            gets the model's input or output of that name.
        optimizer: By default, `AdamW()`.
        schedule: A `Schedule`, or the name of its decay.
        clip_value: Limits each element of each gradient to this size.
        clip_norm: After that, scales the gradients down to this joint 2-norm.
        accumulate: The batches in one update, which is as if they had been one.
        trainable: Glob patterns for the names of weights, or of the nodes that read them. By
            default every float weight trains, unless there is `lora`.
        new_head: For ONNX: replaces the last layer by a fresh one with this many outputs.
        lora: A `Lora`, or its rank.
        seed: Decides new weights, the order of the examples in `fit`, and what dropout drops.
        dims: Fixes free sizes by name.
        constants: For ONNX, as `compile` takes them.
        inputs: As `compile` takes them. Without those of a module's `forward`, the first batch
            decides them, with a free first axis.
        target: For a loss that is a function, the target's type, as in "i64[batch]". Without it,
            the first batch decides.
        functions: Further functions for a module's tape, by name. Each takes the module first.
        class_axis: By default the axis that a named target lacks, or else the last.
        imports: A function for each name that `host_call` is given.
        distributed: Under `mpirun`, each rank passes its own batch to `step`, which averages the
            gradients. `fit` divides arrays and files among them. Only rank 0 writes files.
        device: One of `devices()`.
        threads: 0 means one for each core that the process may use.
        trap_nan: The first NaN, in the backward pass too, raises an `Error` that names its node.
            That step then changes nothing.
    """

    def __init__(
        self,
        model: Model | Container,
        *,
        loss: str | CrossEntropy | Function = "cross_entropy",
        optimizer: Optimizer | None = None,
        schedule: Schedule | str = "constant",
        clip_value: float | None = None,
        clip_norm: float | None = None,
        accumulate: int = 1,
        trainable: str | Iterable[str] | None = None,
        new_head: int | None = None,
        lora: Lora | int | None = None,
        seed: int = 0,
        dims: Mapping[str, int] | None = None,
        constants: Mapping[str, ArrayLike] | None = None,
        inputs: Mapping[str, Any] | None = None,
        target: Any = None,
        functions: Mapping[str, Function] | None = None,
        class_axis: int | str | None = None,
        imports: Mapping[str, Function] | None = None,
        distributed: bool = False,
        device: str = "cpu",
        threads: int = 0,
        trap_nan: bool = False,
    ) -> None:
        if isinstance(new_head, bool) or isinstance(lora, bool):
            raise Error("new_head is the number of its outputs, and lora a rank; neither is a bool")
        settings = Settings(
            loss=loss,
            optimizer=_core.AdamW() if optimizer is None else optimizer,
            schedule=Schedule(schedule) if isinstance(schedule, str) else schedule,
            trainable=listed(trainable),
            seed=seed,
            clip_value=clip_value or 0,
            clip_norm=clip_norm or 0,
            accumulate=accumulate,
            new_head=new_head or 0,
            lora=Lora(int(lora)) if isinstance(lora, int | Integral) else lora,
            target=None if target is None else Spec.of(target),
        )
        if trainable is not None and not settings.trainable:
            raise Error("trainable has no patterns; leave it out to train every weight")
        if target is not None and not callable(loss):
            raise Error("target is for a loss that is a function; the others know their target")
        is_module = isinstance(model, Container)
        if is_module and constants is not None:
            raise Error("constants are for an ONNX model")
        if not is_module and functions is not None:
            raise Error("functions are for a module of spool.nn")
        self._builder = Builder((device, threads, bool(trap_nan)), imports, distributed)
        declared, sizes = entries(inputs, "inputs"), entries(dims, "dims")
        self._builder.begin(
            Trainee(model, declared, entries(functions, "functions"), sizes)
            if isinstance(model, Container)
            else model,
            settings,
            class_axis,
            (sizes, entries(constants, "constants"), declared),
        )

    @classmethod
    def load(
        cls,
        tape: Model | _core.Tape,
        *,
        imports: Mapping[str, Function] | None = None,
        distributed: bool = False,
        device: str = "cpu",
        threads: int = 0,
        trap_nan: bool = False,
    ) -> Self:
        """Goes on from a training tape: a checkpoint, or one from `spool compile --train`."""
        trainer = cls.__new__(cls)
        trainer._builder = Builder((device, threads, bool(trap_nan)), imports, distributed)
        loaded = tape_of(tape)
        loaded.verify()  # Training on from damaged weights would hide the damage.
        trainer._builder.open(loaded)
        return trainer

    def step(self, inputs: Any, target: Any) -> float:
        """Trains on a batch, and gives the loss from before. One that is NaN changes nothing."""
        inputs = self._builder.lone(inputs)
        return self._builder.ready(inputs, target).step(inputs, target)

    def gradients(self, inputs: Any, target: Any) -> Arrays:
        """The gradient of each trainable weight, in the model's layout. Updates nothing."""
        inputs = self._builder.lone(inputs)
        return self._builder.ready(inputs, target).gradients(inputs, target)

    def parameters(self) -> Arrays:
        """A copy of each trainable weight, in the model's layout."""
        builder = self._builder
        if builder.trainer is None and builder.trainee and builder.settings.lora is None:
            return builder.trainee.parameters(builder.settings.trainable)
        return self._builder.ready().parameters()

    def predict(self, inputs: Any) -> list[NDArray[Any]]:
        """The model's outputs, with the present weights. A path is read as `fit` read its files."""
        inputs = self._builder.lone(inputs)
        if isinstance(inputs, str | os.PathLike):
            inputs = self._builder.ready().read_input(inputs)
        return self._builder.ready(inputs).predict(inputs)

    def call(self, function: str, /, *args: Any, **kwargs: Any) -> list[NDArray[Any]]:
        """Calls a function of the tape, with the present weights. Gives its outputs in order."""
        return self._builder.ready().call(function, *args, **kwargs)

    def open(
        self,
        path: Path,
        *,
        target: Path | Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
        image_size: int | tuple[int, int] | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        standardize: bool = False,
    ) -> Dataset:
        """A table, arrays or a folder of images, as examples for this model. They stay in files.

        What is left out is as it was in the last `fit`, or else is worked out from the data.

        Args:
            path: A file or a folder.
            target: The columns of a table, the array of an archive or the file to predict.
            columns: Those of a table that the model reads, in its order.
            classes: The names of labels 0, 1, 2 and so on.
            image_size: Height and width, or one number for both.
            mean: A table's number x, or a pixel from 0 to 1, becomes (x - mean) / std.
            std: Like `mean`, one number, or one for each channel or column.
            standardize: Works those two out from the data.
        """
        if isinstance(target, os.PathLike):
            target = os.fspath(target)
        preparation = SimpleNamespace(
            target=listed(target),
            columns=listed(columns),
            classes=listed(classes),
            image_size=listed(image_size),
            mean=listed(mean),
            std=listed(std),
            standardize=bool(standardize),
        )
        return self._builder.ready().open(path, preparation)

    def evaluate(
        self, data: Data, *, batch_size: int | None = None, **preparation: Any
    ) -> _core.Evaluation:
        """The loss and the accuracy, with dropout and batch norm as in `predict`."""
        examples = self._examples(data, preparation)
        return self._builder.ready().evaluate(examples, batch_size)

    def fit(
        self,
        data: Data,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        shuffle: bool = True,
        validation: Data | float | None = None,
        patience: int | None = None,
        checkpoint: Path | None = None,
        checkpoint_seconds: float = 300,
        checkpoint_steps: int | None = None,
        resume: bool = False,
        log: Path | None = None,
        plot: Path | None = None,
        progress: bool = True,
        on_step: Callable[[float], object] | None = None,
        **preparation: Any,
    ) -> list[_core.Epoch]:
        """Trains on the data, and gives the epochs of the whole run.

        Args:
            data: The examples lie along the axis called "batch", or else the first. Ready-made
                batches are neither cut nor shuffled.
            epochs: The passes through the data; by default 1.
            batch_size: Of all ranks together; by default 64. The last batch may be smaller.
            shuffle: Whether each epoch has an order of its own, which the seed decides.
            validation: Evaluated after each epoch: other data, or the share of this to hold out.
            patience: Stops once the validation loss has not fallen for this many epochs. However
                the run then ends, it ends with the weights of its best epoch.
            checkpoint: Where to `save`: after epochs, at the intervals below, and on Ctrl-C.
            checkpoint_seconds: 0 for never.
            checkpoint_steps: Counted in updates.
            resume: Goes on with the trainer's last run, or else with that of `checkpoint` if the
                file is there, until it has had `epochs` in all. That run's epochs, batch size and
                patience are then the defaults. Other data and other settings are refused, but for
                the learning rate.
            log: A CSV file, with a row for each epoch.
            plot: An SVG picture of the curves.
            progress: On standard error: a bar on a terminal, a line for each epoch elsewhere.
            on_step: Called with the loss after each update. It may raise to stop the run.
            **preparation: For a path, what `open` takes.
        """
        examples = self._examples(data, preparation)
        held_out: Dataset | Feed | float | None = None
        if isinstance(validation, float | Real):
            held_out = float(validation)
        elif isinstance(validation, str | os.PathLike) and isinstance(examples, Dataset):
            held_out = self._builder.ready().open_like(validation, examples)
        elif validation is not None:
            held_out = self._examples(validation, {})
        settings = SimpleNamespace(
            epochs=epochs,
            batch_size=batch_size,
            shuffle=bool(shuffle),
            progress=bool(progress),
            resume=bool(resume),
            patience=patience,
            checkpoint=checkpoint or "",
            checkpoint_seconds=checkpoint_seconds,
            checkpoint_steps=checkpoint_steps or 0,
            log=log or "",
            plot=plot or "",
        )
        with exiting_on_sigterm() if checkpoint else nullcontext():
            return self._builder.ready().fit(examples, held_out, on_step, settings)

    def module(self, like: Container | None = None) -> Any:
        """A copy of the module, with the present weights. After `load`, give it one to copy."""
        trainee, trainer = self._builder.trainee, self._builder.trainer
        if like is None:
            if trainee is None:
                raise Error("this trainer was not made of a module; pass one of its structure")
            like = trainee.module
        tree = flatten(like)
        if trainer is None:
            return copy_of(tree, {})
        names = [port.name for port in trainer.tape.function("weights").outputs]
        for stray in set(names) - {leaf.path for leaf in tree.leaves}:
            if any(port.name.startswith(stray) for port in trainer.tape.globals()):
                raise Error(f"the module has no weight {stray!r}")
        return copy_of(tree, dict(zip(names, trainer.call("weights"), strict=True)))

    def save(self, path: Path) -> None:
        """Writes a checkpoint: a tape with all that `load` needs to go on, whole or not at all."""
        if self._builder.waits_for_target and callable(self._builder.settings.loss):
            raise Error(
                "the loss is not compiled before the first batch; give the trainer `target`"
            )
        trainer = self._builder.ready()
        if self.rank == 0:
            trainer.save(path)

    def export(self, path: Path) -> None:
        """Writes the model for inference, adapters merged, as .tape, .onnx or .safetensors."""
        trainer = self._builder.ready()
        if self.rank == 0:
            trainer.export(path)

    def cancel(self) -> None:
        """The calls that are under way raise `Cancelled`, and later ones are spared.

        For another thread or a signal's handler. An update is made whole or not at all, and `fit`
        first writes its checkpoint.
        """
        if self._builder.trainer is not None:
            self._builder.trainer.cancel()

    @property
    def rank(self) -> int:
        """This process's number in its MPI job, or 0."""
        return self._builder.rank

    @property
    def ranks(self) -> int:
        """The processes of that job, or 1."""
        return self._builder.ranks

    @property
    def tape(self) -> _core.Tape:
        """As it was compiled or loaded, and so without what has been learnt since: see `save`."""
        return self._builder.ready().tape

    @property
    def steps(self) -> int:
        """The updates so far."""
        trainer = self._builder.trainer
        return 0 if trainer is None else trainer.steps

    @property
    def learning_rate(self) -> float:
        """What the schedule multiplies. It may be set at any time."""
        builder = self._builder
        if builder.trainer is not None:
            return builder.trainer.learning_rate
        return builder.settings.optimizer.lr if builder.rate is None else builder.rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if self._builder.trainer is not None:
            self._builder.trainer.learning_rate = rate
        self._builder.rate = rate

    def _examples(self, data: Data, preparation: dict[str, Any]) -> Dataset | Feed:
        """Also has the tape built for them."""
        if isinstance(data, str | os.PathLike):
            data = self.open(data, **preparation)
        elif preparation:
            raise Error(f"{next(iter(preparation))!r} is no setting for data that is not a path")
        if isinstance(data, Dataset):
            if self._builder.waits_for_target:
                inputs, target = data.take([0])
                self._builder.ready(
                    inputs, target.astype(np.float32) if target.dtype == "f8" else target
                )
            return data
        if isinstance(data, tuple) and len(data) == 2:
            inputs = self._builder.lone(data[0])
            return self._builder.ready(inputs, data[1]).dataset(inputs, data[1])
        if not isinstance(data, Iterable) or isinstance(data, Mapping) or _core.is_tensor(data):
            raise Error(
                "the data must be a tuple (inputs, target), a list or loader of such batches, "
                f"or a path, not {type(data).__name__}"
            )
        return self._feed(data)

    def _feed(self, batches: Iterable[Any]) -> Feed:
        def epoch() -> Iterator[tuple[Any, Any]]:
            for batch in batches:
                if not isinstance(batch, tuple | list) or len(batch) != 2:
                    raise Error(
                        "a batch must be a pair, (x, y) or ({'name': x, ...}, y), and this is a "
                        f"{type(batch).__name__}"
                    )
                yield self._builder.lone(batch[0]), batch[1]

        first = epoch()
        peeked = list(itertools.islice(first, 1))
        for batch in peeked:
            self._builder.ready(*batch)
        begun = [itertools.chain(peeked, first)]

        def begin() -> Callable[[], tuple[Any, Any] | None]:
            remaining = begun.pop() if begun else epoch()
            return lambda: next(remaining, None)

        return begin

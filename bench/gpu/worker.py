"""A process for each rival, since a fault on a GPU spoils the whole process that caused it."""

import contextlib
import gc
import itertools
import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

from bench.gpu.cases import SUITES
from bench.gpu.rivals import Load
from bench.timing import take_turn

PATIENCE_SECONDS = 90


class WorkerError(Exception):
    """The rival raised an exception, crashed or hung."""


def serve(load: Load, pipe: Connection) -> None:
    gc.disable()
    try:
        request = pipe.recv()
        while True:
            title, index, onnx = request
            case = SUITES[title][index]
            run, batches = load(case, onnx), case.batches()
            pipe.send([run(batch) for batch in batches])
            calls = map(run, itertools.cycle(batches))
            while (request := pipe.recv()) is None:
                pipe.send(take_turn(calls.__next__))
            del run, calls
            gc.collect()
    except EOFError:  # The benchmark is over.
        pass
    except Exception as error:
        pipe.send(WorkerError(f"{type(error).__name__}: {error}"))


class Worker:
    def __init__(self, load: Load) -> None:
        self._load = load
        self._start()

    def begin(self, title: str, index: int, onnx: object) -> None:
        """Starts to load a case of `SUITES`. The answer is the results of its batches."""
        self._send((title, index, onnx))

    def take_turn(self) -> list[float]:
        """The seconds that each call took."""
        self._send(None)
        return self.answer()

    def answer(self) -> list[Any]:
        """After a `WorkerError`, a new process waits for the next case."""
        answer: list[Any] | WorkerError = WorkerError(f"no answer in {PATIENCE_SECONDS} seconds")
        try:
            if self._pipe.poll(PATIENCE_SECONDS):
                answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            answer = WorkerError(f"the process ended with status {self._process.exitcode}")
        if isinstance(answer, WorkerError):
            self._process.kill()
            self._start()
            raise answer
        return answer

    def _send(self, request: object) -> None:
        with contextlib.suppress(ConnectionError):  # The answer will say so.
            self._pipe.send(request)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(self._load, theirs), daemon=True)
        self._process.start()
        theirs.close()

"""Spool and llama.cpp, each holding one format of the model and having read the text."""

import subprocess
import time
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import spool
from bench.decoding import files
from bench.timing import THREADS


class Rival(Protocol):
    file_bytes: int
    loss: float
    """The mean, over the text, in nats."""

    def steps(self, context: int, count: int) -> list[float]:
        """The seconds that each took, of the tokens that follow the text's first `context`."""


class Spool:
    def __init__(self, weights: str | None, tokens: list[int], folder: Path) -> None:
        path = folder / f"{weights}.tape"
        spool.compile(files.onnx(), weights=weights).save(path)
        self.file_bytes = path.stat().st_size
        self._tokens = np.array([tokens])
        self._session = spool.Session(
            path, threads=THREADS, state={"present.*": "past_key_values.*"}
        )

        ports = self._session.tape.function().outputs
        names = [port.name for port in ports if port.name != "logits"]
        logits, *caches = self._session.run(["logits", *names], self._feeds(0, len(tokens)))
        self._caches = {
            name.replace("present", "past_key_values"): cache
            for name, cache in zip(names, caches, strict=True)
        }
        scores = logits[0, :-1] - logits[0, :-1].max(axis=1, keepdims=True)
        chosen = scores[np.arange(len(scores)), tokens[1:]]
        self.loss = float(np.mean(np.log(np.exp(scores).sum(axis=1)) - chosen))

    def _feeds(self, start: int, stop: int) -> dict[str, Any]:
        return {
            "input_ids": self._tokens[:, start:stop],
            "attention_mask": np.ones((1, stop), np.int64),
            "position_ids": np.arange(start, stop)[None],
        }

    def steps(self, context: int, count: int) -> list[float]:
        seeds = {name: cache[:, :, :context] for name, cache in self._caches.items()}
        seconds = []
        for position in range(context, context + count):
            start = time.perf_counter()
            self._session.run(None, self._feeds(position, position + 1) | seeds)
            seconds.append(time.perf_counter() - start)
            seeds = {}
        return seconds


class Llama:
    """Its contexts must not get longer."""

    def __init__(self, kind: str, tokens: list[int]) -> None:
        self.file_bytes = files.gguf(kind).stat().st_size
        command = list(map(str, [files.WORKER, files.gguf(kind), THREADS, *tokens]))
        self._worker = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        [self.loss] = self._answer()

    def _answer(self) -> list[float]:
        assert self._worker.stdout
        if not (line := self._worker.stdout.readline()):
            raise RuntimeError(f"{files.WORKER} ended with status {self._worker.wait()}")
        return list(map(float, line.split()))

    def steps(self, context: int, count: int) -> list[float]:
        print(context, count, file=self._worker.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self._worker.communicate()

"""What `spool profile` says of a call: its arithmetic and traffic, and the machine's peaks."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

import spool
from bench.timing import THREADS


@dataclass(frozen=True)
class Invocation:
    """A function of an ONNX file or a tape, and its arguments."""

    model: Path | spool.Tape
    inputs: Mapping[str, Any]
    function: str = "predict"

    def profile(self, *options: object) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            model, inputs = self.model, Path(folder, "inputs.npz")
            np.savez(inputs, **self.inputs)
            if isinstance(model, spool.Tape):
                tape, model = model, Path(folder, "model.tape")
                tape.save(model)
            call = ["--function", self.function, "--inputs", inputs, "--threads", THREADS]
            return json.loads(command("profile", model, *call, "--json", *options))


@dataclass(frozen=True)
class Work:
    flops: float
    bytes: float
    peak_gflops: float
    peak_gbps: float

    @classmethod
    def of(cls, invocation: Invocation) -> Self:
        found = invocation.profile("--calls", 1)
        total, peaks = found["total"], found["peaks"]
        return cls(total["flops"], total["bytes"], peaks["gflops"], peaks["gbps"])


def command(*arguments: object) -> str:
    """What the `spool` command prints. Raises `spool.Error` if it fails."""
    line = [sys.executable, "-m", "spool", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise spool.Error(done.stderr.strip() or f"spool ended with status {done.returncode}")
    return done.stdout

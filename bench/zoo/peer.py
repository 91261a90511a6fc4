"""ONNX Runtime, with the session state that Spool has."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from bench.timing import THREADS
from bench.zoo.model import Array, Feeds


class Peer:
    """Feeds outputs back as inputs, like `spool.Session`. Patterns end in `*`; state is f32."""

    def __init__(
        self, path: Path, state: Mapping[str, str] | None = None, broken_passes: Sequence[str] = ()
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.log_severity_level = 3  # Errors only.
        self.session = onnxruntime.InferenceSession(
            path, options, ["CPUExecutionProvider"], disabled_optimizers=list(broken_passes)
        )
        self.shapes = {port.name: port.shape for port in self.session.get_inputs()}
        self.outputs = [port.name for port in self.session.get_outputs()]
        self.fed_back = {
            name: target[:-1] + name.removeprefix(source[:-1])
            for source, target in (state or {}).items()
            for name in self.outputs
            if name.startswith(source[:-1])
        }
        self.held: Feeds = {}

    def reset(self) -> None:
        self.held = {}

    def run(self, output_names: None, feeds: Feeds) -> list[Array]:
        values = self.session.run(output_names, feeds | (self.held or self.empty_state(feeds)))
        results = dict(zip(self.outputs, values, strict=True))
        self.held = {target: results.pop(source) for source, target in self.fed_back.items()}
        return list(results.values())

    def empty_state(self, feeds: Feeds) -> Feeds:
        """A free size is that of the feeds which share its name, or else zero."""
        sizes = {
            declared: size
            for name, array in feeds.items()
            for declared, size in zip(self.shapes[name], array.shape, strict=True)
        }
        return {
            name: np.zeros(
                [
                    size if isinstance(size, int) else sizes.get(size, 0)
                    for size in self.shapes[name]
                ],
                np.float32,
            )
            for name in self.fed_back.values()
        }

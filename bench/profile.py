"""How much of a plain call the kernels' times in `spool profile` add up to."""

import json
import subprocess
import tempfile
from pathlib import Path

from bench import models, report
from bench.timing import THREADS
from bench.training import BATCH_SIZE

TITLE = "Profile against the call"
COMMAND = Path(__file__).parents[1] / "build" / "release" / "bin" / "spool"


def spool(*arguments: object) -> str:
    command = [str(COMMAND), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def row(name: str, model: Path, *arguments: str) -> list[str]:
    found = json.loads(spool("profile", model, "--threads", THREADS, "--json", *arguments))
    return [
        name,
        f"{found['total']['calls']:.0f}",
        f"{found['call_ms']:#.3g}",
        f"{found['total']['ms']:#.3g}",
        f"{found['kernel_share']:.1%}",
    ]


def step_row(name: str, model: models.Model) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        tape = Path(folder, "train.tape")
        spool("compile", model.onnx(training=True), "--train", "-o", tape)
        return row(name, tape, "--function", "step", "--dim", f"batch={BATCH_SIZE}")


def table() -> str:
    return report.markdown(
        [
            [TITLE, "Launches", "Plain call, ms", "Kernels, ms", "Share"],
            row("MLP 784-256-128-10", models.MLP.onnx(training=False)),
            row("ResNet-18", models.RESNET18.onnx(training=False)),
            row("ResNet-50", models.RESNET50.onnx(training=False)),
            row("MobileNetV2", models.MOBILENET_V2.onnx(training=False)),
            row("MiniLM-L6, 128 tokens", models.minilm(), "--dim", "sequence_length=128"),
            row("MiniLM-L6, 16 tokens", models.minilm(), "--dim", "sequence_length=16"),
            step_row(f"MLP, a step at batch {BATCH_SIZE}", models.MLP),
            step_row(f"CNN, a step at batch {BATCH_SIZE}", models.CNN),
        ]
    )

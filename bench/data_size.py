"""An epoch from files of one size, and of ten times that. Run as a program, this is one epoch."""

import gzip
import json
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper, parser
from PIL import Image

import spool
from bench.process import private_mebibytes
from bench.report import markdown
from bench.timing import THREADS

TITLE = "Ten times the data"
EXAMPLES = 10_000
SIDE = 28
RUNS = 3

Bytes = NDArray[np.uint8]


def write_npy(folder: Path, images: Bytes, labels: Bytes) -> Path:
    np.save(folder / "x.npy", images / np.float32(255))
    np.save(folder / "y.npy", labels)
    return folder


def write_idx(folder: Path, images: Bytes, labels: Bytes) -> Path:
    for name, array in {"x": images, "y": labels}.items():
        header = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape)
        (folder / f"{name}.idx.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))
    return folder


def write_csv(folder: Path, images: Bytes, labels: Bytes) -> Path:
    header = ",".join([*(f"pixel{i}" for i in range(SIDE * SIDE)), "label"])
    rows = np.column_stack([images.reshape(len(images), -1), labels])
    np.savetxt(folder / "a.csv", rows, "%d", ",", header=header, comments="")
    return folder / "a.csv"


def write_images(folder: Path, images: Bytes, labels: Bytes) -> Path:
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{number}.png")
    return folder


FORMATS = {"npy": write_npy, "gzipped IDX": write_idx, "CSV": write_csv, "PNG files": write_images}


def epoch(path: str) -> None:
    """Prints the seconds that opening and training take, and the most private memory they add."""
    model = parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 17]>
        linear (float[batch, {SIDE * SIDE}] x) => (float[batch, 10] y) {{ y = MatMul(x, w) }}"""
    )
    weight = np.zeros((SIDE * SIDE, 10), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    trainer = spool.Trainer(model, threads=THREADS)
    idle = peak = private_mebibytes()
    done = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, private_mebibytes())

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    trainer.fit(path, validation=0.1, progress=False)
    seconds = time.perf_counter() - began
    done.set()
    print(json.dumps([seconds, peak - idle]))


def measure(write: Callable[[Path, Bytes, Bytes], Path], count: int) -> tuple[float, float]:
    """The least time and the most memory of some runs, each in a new process."""
    generator = np.random.default_rng(0)
    images = generator.integers(0, 256, (count, SIDE, SIDE), np.uint8)
    labels = generator.integers(0, 10, count, np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __name__, str(write(Path(folder), images, labels))]
        runs = np.array([json.loads(subprocess.check_output(command)) for _ in range(RUNS)])
    return runs[:, 0].min(), runs[:, 1].max()


def table() -> str:
    counts = EXAMPLES, 10 * EXAMPLES
    rows = [[TITLE, *(f"{n:,}, s" for n in counts), "Ratio", *(f"{n:,}, MiB" for n in counts)]]
    for name, write in FORMATS.items():
        print(f"{TITLE}: {name}", file=sys.stderr)
        (short, little), (long, much) = (measure(write, count) for count in counts)
        times = [f"{short:#.3g}", f"{long:#.3g}", f"{long / short:.1f}"]
        rows.append([name, *times, f"{little:.1f}", f"{much:.1f}"])
    return markdown(rows)


if __name__ == "__main__":
    epoch(sys.argv[1])

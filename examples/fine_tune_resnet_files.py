"""Makes the files that fine_tune_resnet.sh starts from: an ONNX model, and folders of images.

    python examples/fine_tune_resnet_files.py work

The model is timm/resnet18.a1_in1k, and the images are Zalando's Fashion-MNIST, from Debian's
package dataset-fashion-mnist. Needs Pillow, and for the export PyTorch and timm.
"""

import argparse
import gzip
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

DATA = Path("/usr/share/datasets/fashion-mnist")
CLASSES = ["T-shirt", "Trouser", "Pullover", "Dress", "Coat"]
CLASSES += ["Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]


def export_model(path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):  # The TorchScript exporter is deprecated.
        torch.onnx.export(
            timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
            (torch.zeros(1, 3, 224, 224),),
            str(path),
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
            dynamo=False,
        )


def write_images(part: str, count: int, folder: Path) -> None:
    """The first of a part of the data set, as PNG files in a folder for each class."""
    pixels = gzip.decompress((DATA / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((DATA / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
    for name in CLASSES:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(np.frombuffer(pixels, np.uint8).reshape(-1, 28, 28)[:count]):
        Image.fromarray(image).save(folder / CLASSES[labels[number]] / f"{number:05}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Makes the files for fine_tune_resnet.sh.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", type=int, default=10000, help="how many images, of 60,000")
    parser.add_argument("--test", type=int, default=10000, help="how many images, of 10,000")
    arguments = parser.parse_args()
    write_images("train", arguments.train, arguments.folder / "train")
    write_images("t10k", arguments.test, arguments.folder / "test")
    export_model(arguments.folder / "resnet18.onnx")

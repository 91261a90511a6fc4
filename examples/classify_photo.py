"""Says what a photo shows.

    make models ONLY=vit        # Exports google/vit-base-patch16-224, once.
    python examples/classify_photo.py cat.jpg

Needs Pillow.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import spool

VIT = Path(__file__).parents[1] / ".cache" / "models" / "vit-base"


def read_pixels(path: Path, recipe: dict[str, Any]) -> NDArray[np.float32]:
    """A batch of one, upright, at the size and in the range that the model was trained on."""
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    photo = photo.resize((recipe["size"], recipe["size"]), Image.Resampling.BILINEAR)
    pixels = (np.asarray(photo) / 255 - recipe["image_mean"]) / recipe["image_std"]
    return np.array([pixels.transpose(2, 0, 1)], np.float32)


def classify(photo: Path, model: Path) -> list[tuple[str, float]]:
    """The five likeliest labels, with their probabilities."""
    labels = json.loads((model / "config.json").read_bytes())["id2label"]
    recipe = json.loads((model / "preprocessor_config.json").read_bytes())

    session = spool.Session(model / "model.onnx")
    [[logits]] = session.run(None, {"pixel_values": read_pixels(photo, recipe)})

    odds = np.exp(logits - logits.max())
    return [(labels[str(index)], odds[index] / odds.sum()) for index in np.argsort(-odds)[:5]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Says what a photo shows.")
    parser.add_argument("photo", type=Path)
    parser.add_argument("--model", type=Path, default=VIT, help="the folder that holds model.onnx")
    arguments = parser.parse_args()
    for label, probability in classify(arguments.photo, arguments.model):
        print(f"{probability:6.1%}  {label}")

"""Models that read images."""

from functools import partial

import numpy as np

from bench.zoo.files import exported
from bench.zoo.model import Feeds, Model


def images(batch: int, height: int, width: int) -> Feeds:
    """Patches of colour under a little noise."""
    random = np.random.default_rng(0)
    patches = random.standard_normal((batch, 3, height // 40 + 1, width // 40 + 1), np.float32)
    pixels = patches.repeat(40, axis=2).repeat(40, axis=3)[..., :height, :width]
    return {"pixel_values": pixels + random.standard_normal(pixels.shape, np.float32) / 10}


def padded_images(batch: int, height: int, width: int) -> Feeds:
    """All but the first are narrower than the batch."""
    mask = np.ones((batch, height, width), np.int64)
    mask[1:, :, width * 3 // 4 :] = 0
    return images(batch, height, width) | {"pixel_mask": mask}


VIT = Model(
    "vit-base",
    partial(exported, "vit-base"),
    {"1 x 224 x 224": partial(images, 1, 224, 224), "2 x 96 x 160": partial(images, 2, 96, 160)},
)
DETR = Model(
    "detr-resnet-50",
    partial(exported, "detr-resnet-50"),
    {
        "1 x 384 x 512": partial(padded_images, 1, 384, 512),
        "2 x 201 x 267": partial(padded_images, 2, 201, 267),
    },
)
MODELS = [VIT, DETR]

"""Folders of images as examples, against Pillow."""

import io
import os
import random
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import spool
from data_files import assert_refused, classifier, random_bytes, read, trainer

pytestmark = pytest.mark.usefixtures("folder")
BYTES = "uint8[batch, h, w, 3] x"
NOISE = Image.fromarray(random_bytes(37, 50, 3))
PHOTO = Image.fromarray(random_bytes(3, 4, 3)).resize((50, 37), Image.BICUBIC)


def encode(image=NOISE, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


PNG, JPEG = encode(), encode(PHOTO, "JPEG")


def write(files):
    for name, contents in files.items():
        path = Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)


def shade(value):
    return encode(Image.new("L", (2, 2), value))


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("PNG", "P", {"transparency": 3}),
        ("PNG", "RGB", {"transparency": (0, 0, 0)}),
        ("PNG", "L", {"transparency": 9}),
        *[("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")],
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"subsampling": 0, "restart_marker_blocks": 2}),
    ],
)
def test_every_kind_of_file(kind, mode, options):
    write({"a/a.png": encode(PHOTO.convert(mode), kind, **options)})
    expected = Image.open("data/a/a.png").convert("RGBA").convert("RGB")
    assert_allclose(np.int16(read("data", BYTES)[0][0]), expected, atol=3 * (kind == "JPEG"))


def test_sixteen_bits_keep_their_high_eight():
    pixels = random_bytes(5, 14).view(np.uint16)
    write({"a/a.png": encode(Image.fromarray(pixels))})
    assert_array_equal(read("data", "uint8[batch, h, w, 1] x")[0].squeeze(), pixels >> 8)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize("orientation", range(10))
def test_images_come_upright(kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif.update({0x10F: "maker", 0x112: orientation})
    write({"a/a.jpg": encode(PHOTO, kind, exif=exif)})
    expected = ImageOps.exif_transpose(Image.open("data/a/a.jpg"))
    assert_allclose(np.int16(read("data", BYTES)[0][0]), expected, atol=3)


@pytest.mark.parametrize("size", [(37, 50), (8, 8), (36, 51), (224, 100), (5, 120), (1, 1)])
def test_resizing(size):
    write({f"a/{number}.png": PNG for number in range(5)})
    expected = np.stack([NOISE.resize(size[::-1], Image.BILINEAR)] * 5)
    assert_allclose(np.int16(read("data", BYTES, image_size=size)[0]), expected, atol=1)


RGB, GREY = np.float32(NOISE) / 255, np.float32(NOISE.convert("L")) / 255
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@pytest.mark.parametrize(
    ("port", "options", "expected"),
    [
        ("float[batch, 3, 37, 50]", {}, RGB.transpose(2, 0, 1)),
        (
            "float[batch, c, h, w]",
            {"mean": MEAN, "std": STD},
            ((RGB - MEAN) / STD).transpose(2, 0, 1),
        ),
        ("float[batch, h, w, 3]", {"mean": MEAN, "std": 2}, (RGB - MEAN) / 2),
        ("double[batch, 1, h, 50]", {}, GREY[None]),
        ("float[batch, 37, 50]", {"mean": 0.5}, GREY - 0.5),
        ("float[batch, 1850]", {}, GREY.ravel()),
        ("float[batch, 5550]", {}, RGB.transpose(2, 0, 1).ravel()),
    ],
)
def test_the_input_decides_the_layout(port, options, expected):
    write({"a/a.png": PNG})
    assert_allclose(read("data", f"{port} x", **options)[0][0], expected, atol=1e-6)


def test_free_sizes_are_the_first_images():
    write({"a/a.png": PNG, "b/a.png": shade(7)})
    x, _ = read("data", BYTES)
    assert_array_equal(x, [NOISE, np.full((37, 50, 3), 7)])


def test_classes_and_order():
    examples = ["Zebra/z.png", "ant/10.PNG", "ant/2.JpEg", "ant/deep/er/a.png", "ant/x", "é/a.png"]
    others = ["ant/.a.png", "ant/._2.JpEg", "ant/Thumbs.db", "ant/a.txt", "ant/README", "notes.md"]
    write(dict.fromkeys([*others, "__MACOSX/ant/a.png", ".git/a.png"], b"no image"))
    write({name: shade(number) for number, name in reversed(list(enumerate(examples)))})
    x, y = read("data", BYTES)
    assert (list(x[:, 0, 0, 0]), list(y)) == ([0, 1, 2, 3, 4, 5], [0, 1, 1, 1, 1, 2])
    assert trainer(BYTES).open("data").classes == ["Zebra", "ant", "é"]
    _, y = read("data", BYTES, classes=["é", "absent", "ant", "Zebra"])
    assert list(y) == [3, 2, 2, 2, 2, 0]


def test_many_files_are_in_order():
    shades = [shade(number) for number in range(251)]
    write({f"a/{number:04}.png": shades[number % 251] for number in range(4200)})
    assert_array_equal(read("data", BYTES)[0][:, 0, 0, 0], np.arange(4200) % 251)


def test_whole_numbers_are_their_own_labels():
    write({f"{label}/a.png": shade(label) for label in (0, 2, 10)})
    x, y = read("data", BYTES)
    assert_array_equal(x[:, 0, 0, 0], y)
    assert not trainer(BYTES).open("data").classes


def test_the_working_folder_may_change(monkeypatch):
    write({"a/a.png": PNG})
    data = trainer(BYTES).open("data")
    monkeypatch.chdir("data")
    assert_array_equal(data.take([0])[0]["x"], [NOISE])


def test_a_checkpoint_reads_images_as_its_run_did():
    write({"a/a.png": PNG, "b/a.png": PNG})
    tuned = spool.Trainer(classifier("float[batch, 3, h, w] x"))
    tuned.fit("data", image_size=9, mean=MEAN, std=STD, checkpoint="run.tape", progress=False)
    expected = tuned.open("data", image_size=9, mean=MEAN, std=STD).take([1])
    Path("data/a").rename("elsewhere")
    inputs, target = spool.Trainer.load("run.tape").open("data").take([0])
    assert_array_equal(inputs["x"], expected[0]["x"])
    assert target == 1


def with_size(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


LONG_TABLE = b"\xff\xc4" + struct.pack(">HB", 19 + 16 * 255, 0) + b"\xff" * 16 + bytes(16 * 255)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("b/empty.png", b"", "it is empty"),
        ("b/page.jpg", b"<html>", "not a PNG or JPEG image, but an HTML page"),
        *[
            (f"b/a.{k}", encode(kind=k), "not a PNG or JPEG")
            for k in ("webp", "GIF", "bmp", "tiff")
        ],
        ("b/half.png", PNG[:2000], "cut short"),
        ("b/half.jpg", JPEG[:-200], "cut short"),
        ("b/large.png", with_size(15_000, 15_000), "limit"),
        ("b/none.png", with_size(0, 5), "header"),
        ("b/changed.png", PNG[:99] + bytes([PNG[99] ^ 1]) + PNG[100:], "checksum"),
        ("b/table.jpg", JPEG[:2] + LONG_TABLE + JPEG[2:], "Huffman"),
        ("b/late table.jpg", JPEG[:-2] + LONG_TABLE + JPEG[-2:], "Huffman"),
        ("loose.png", PNG, "has no class"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_an_image_by_its_path(name, contents, cause):
    write({"a/a.png": PNG, name: contents})
    assert_refused([f"data/{name}'", cause], "data", BYTES, image_size=100)


def test_a_bad_header_or_end_is_refused_on_opening():
    write({"a/a.png": PNG, "a/b.jpg": JPEG[:-200]})
    with pytest.raises(spool.Error, match=r"b\.jpg"):
        trainer(BYTES).open("data")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Path("data/b").mkdir(), "data/b' holds no PNG or JPEG"),
        (lambda: Path("data/a/up").symlink_to(".."), "up' leads back"),
        (lambda: Path("data/a/b.png").symlink_to("gone"), "b.png' is not a file"),
        (lambda: os.mkfifo("data/a/b.png"), "b.png' is not a file"),
        (lambda: Path("data/a").rename("data/test"), "parts of a dataset"),
        (lambda: Path("data/a").rename("a"), "holds no examples"),
    ],
)
def test_refuses_a_folder(make, cause):
    write({"a/a.png": PNG})
    make()
    assert_refused([cause], "data", BYTES)


@pytest.mark.parametrize(
    ("port", "options", "cause"),
    [
        (BYTES, {"classes": ["b", "c"]}, "'a' is not among 'b', 'c'"),
        (BYTES, {"classes": ["a", "a"]}, "named twice"),
        (BYTES, {"mean": 0.5}, "no mean or std"),
        (BYTES, {"image_size": 0}, "image size"),
        (BYTES, {"image_size": [2**40, 2**40]}, "image size"),
        ("float[batch, 3, 8, 8] x", {"image_size": 9}, "cannot take the image size 9 x 9"),
        ("float[batch, 1, 8, 8] x", {"mean": MEAN}, "1 channel"),
        ("float[batch, 3, 8, 8] x", {"std": 0}, "above 0"),
        ("float[batch, 3, 8, 8] x", {"mean": np.nan}, "nan"),
        ("float[batch, 4, 8, 8] x", {}, "cannot take images"),
        ("float[batch, 7] x", {}, "cannot take images"),
        ("int64[batch, 64] x", {}, "cannot take images"),
        ("float[batch, 64] x, float[batch, 64] z", {}, "one input"),
    ],
)
def test_refuses_what_does_not_fit_the_model(port, options, cause):
    write({"a/a.png": PNG})
    assert_refused([cause], "data", port, **options)


@pytest.mark.parametrize("whole", [PNG, JPEG, encode(PHOTO, "JPEG", progressive=True)], ids=len)
def test_damage_is_refused_or_read(whole):
    generator = random.Random(0)
    for _ in range(300):
        contents = bytearray(whole)
        for _ in range(3):
            contents[generator.randrange(min(len(whole), 900))] = generator.randrange(256)
        write({"a/a.jpg": contents})
        with suppress(spool.Error):
            assert read("data", BYTES, image_size=4)[0].shape == (1, 4, 4, 3)

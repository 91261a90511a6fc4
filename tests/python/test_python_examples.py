"""The Python examples, run as a user runs them, beside the same models in transformers."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import spool
from bench.zoo.files import exported
from support import PROGRAMS, ROOT, assert_close, execute, onnx_runtime

transformers = pytest.importorskip("transformers", reason="needs PyTorch; `make test-all` runs it")

pytestmark = pytest.mark.pytorch


def example(name, *arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(spool.__file__).parents[1])}
    return execute(sys.executable, ROOT / "examples" / name, *arguments, env=environment).stdout


def test_classify_photo(tmp_path):
    from PIL import Image

    exported("vit-base")
    rows, columns = np.mgrid[:300, :400]
    disc = np.hypot(rows - 150, columns - 200)[..., None] < 100
    photo = Image.fromarray(np.where(disc, [250, 140, 20], [240, 240, 230]).astype(np.uint8))
    photo.save(tmp_path / "photo.png")

    expected = transformers.pipeline("image-classification", "google/vit-base-patch16-224")(photo)
    lines = example("classify_photo.py", tmp_path / "photo.png").splitlines()
    percentages, labels = zip(*(line.split("%  ") for line in lines), strict=True)
    assert list(labels) == [row["label"] for row in expected]
    scores = [float(percentage) / 100 for percentage in percentages]
    assert scores == pytest.approx([row["score"] for row in expected], abs=5e-3)


@pytest.mark.parametrize("prompt", ["The best way to learn a language is", "こんにちは、"])
def test_generate_text(prompt):
    exported("distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    [tokens] = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=24)
    expected = tokenizer.decode(tokens, skip_special_tokens=True)
    expected = expected.rstrip("\N{REPLACEMENT CHARACTER}")  # The last may be cut short.
    assert example("generate_text.py", prompt, "--tokens=24", "--temperature=0") == f"{expected}\n"


def test_fine_tune_resnet(folder):
    example("fine_tune_resnet_files.py", folder, "--train=640", "--test=100")
    environment = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    done = execute(ROOT / "examples" / "fine_tune_resnet.sh", env=environment)
    before, *_, after = map(float, re.findall(r"accuracy ([\d.]+)%", done.stderr))
    assert before < 25
    assert after > 50
    assert "Sandal" in done.stdout

    trainer = spool.Trainer.load("run.tape")
    images, _ = trainer.open("test").take(range(100))
    assert_close(onnx_runtime(folder / "clothes.onnx").run(None, images), trainer.predict(images))


def test_fine_tune_text(folder):
    original = exported("distilgpt2")
    Path("text").write_text(
        "The spool turns, and the tape runs on until the weights are tuned.\n" * 40
    )
    report = example("fine_tune_text.py", "text", "-o", "tuned", "--length=16")
    before, after = map(float, re.findall(r"perplexity \w+: ([\d.]+)", report))
    assert after < before / 10
    continued = example("generate_text.py", "The spool", "--model=tuned", "--temperature=0")
    assert continued.startswith("The spool turns, and the tape")

    ids = np.arange(100, 140).reshape(2, 20)
    feeds = {p.name: np.zeros((2, 12, 0, 64), "f") for p in onnx_runtime(original).get_inputs()}
    feeds |= {"input_ids": ids, "attention_mask": ids * 0 + 1, "position_ids": ids % 20}
    tuned = folder / "tuned" / "model.onnx"
    assert_close(onnx_runtime(tuned).run(None, feeds), spool.Session(tuned).run(None, feeds))

"""The character-level transformer of examples/, in both languages."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import spool
from support import PROGRAMS, ROOT, execute

COMMANDS = {
    "cpp": [PROGRAMS / "char_transformer"],
    "py": [sys.executable, ROOT / "examples/char_transformer.py"],
}
# To go on from "the ", a model must look back at least to the word before.
TEXT = "the quick brown fox jumps over the lazy dog, and the dog lets the fox go. " * 80
EPOCHS = 16


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """For each language: what it printed, the loss of each epoch, and its tape."""
    environment = os.environ | {"PYTHONPATH": str(Path(spool.__file__).parents[1])}

    def run(command):
        folder = tmp_path_factory.mktemp("transformer")
        (folder / "text").write_text(TEXT)
        done = execute(*command, "text", "the quick", EPOCHS, cwd=folder, env=environment)
        losses = [
            float(line.split("loss")[1].split()[0].rstrip(",")) for line in done.stderr.splitlines()
        ]
        return done.stdout, losses, folder / "char_transformer.tape"

    return {language: run(command) for language, command in COMMANDS.items()}


@pytest.mark.parametrize("language", COMMANDS)
def test_it_is_under_100_lines(language):
    assert len((ROOT / f"examples/char_transformer.{language}").read_text().splitlines()) < 100


@pytest.mark.parametrize("language", COMMANDS)
def test_it_learns_the_text_and_continues_it(language, runs):
    printed, losses, _ = runs[language]
    assert len(losses) == EPOCHS
    assert losses[-1] < losses[0] / 20
    assert printed == TEXT[:400] + "\n"


def test_both_languages_train_alike(runs):
    assert runs["cpp"][1] == pytest.approx(runs["py"][1], rel=0.01)


@pytest.mark.parametrize("language", COMMANDS)
@pytest.mark.parametrize("device_name", ["cpu", "reference"])
def test_cached_decoding_equals_the_full_pass(language, device_name, runs):
    session = spool.Session(runs[language][2], device=device_name)
    # After noise the model is unsure, so that its choices turn on small differences.
    prompt = np.random.default_rng(0).integers(0, 256, 19, np.uint8)
    [text] = session.call("generate", prompt=prompt, length=np.int64(50))
    [logits] = session.run(None, {"text": text[None]})
    np.testing.assert_array_equal(text, [*prompt, *logits[0, 18:-1].argmax(-1)])

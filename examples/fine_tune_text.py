"""Teaches distilgpt2 the style of a text file, with LoRA.

    make models ONLY=gpt        # Exports distilbert/distilgpt2, once.
    python examples/fine_tune_text.py /usr/share/common-licenses/GPL-3 -o tuned
    python examples/generate_text.py "You may convey" --model tuned

The last tenth of the text is kept for validation. Needs the `tokenizers` package.
"""

import argparse
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import spool

DISTILGPT2 = Path(__file__).parents[1] / ".cache" / "models" / "distilgpt2"
Arrays = dict[str, NDArray[Any]]


def examples(tokens: list[int], length: int, ports: list[spool.Port]) -> tuple[Arrays, Any]:
    """Pieces of the text, and the token that follows each of theirs."""
    count = (len(tokens) - 1) // length
    if count == 0:
        raise SystemExit(f"the text is too short: a tenth of it must have over {length} tokens")
    ids, following = (np.reshape(tokens[at : at + count * length], (-1, length)) for at in (0, 1))
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "position_ids": np.broadcast_to(np.arange(length), ids.shape),
    }
    # The model takes a key/value cache for decoding. In training that is empty.
    for port in ports:
        if port.name not in inputs:
            sizes = [size if isinstance(size, int) else 0 for size in port.shape[1:]]
            inputs[port.name] = np.zeros((count, *sizes), np.float32)
    return inputs, following


def fine_tune(model: Path, text: str, output: Path, epochs: int, length: int) -> None:
    trainer = spool.Trainer(
        model / "model.onnx",
        lora=8,
        optimizer=spool.AdamW(lr=1e-3),
        schedule=spool.Schedule("cosine", warmup=0.1),
        clip_norm=1,
    )
    tokens = Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids
    cut, ports = len(tokens) * 9 // 10, trainer.tape.function("predict").inputs
    training, held_out = (
        examples(tokens[:cut], length, ports),
        examples(tokens[cut:], length, ports),
    )

    def report(when: str) -> None:
        print(f"perplexity {when}: {math.exp(trainer.evaluate(held_out, batch_size=4).loss):.1f}")

    print(
        f"training {sum(w.size for w in trainer.parameters().values())} parameters on {cut} tokens"
    )
    report("before")
    trainer.fit(training, epochs=epochs, batch_size=4, validation=held_out)
    report("after")

    output.mkdir(parents=True, exist_ok=True)
    trainer.export(output / "model.onnx")  # The same graph, with the adapters merged.
    for name in ("config.json", "tokenizer.json"):
        shutil.copyfile(model / name, output / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Teaches distilgpt2 the style of a text file.")
    parser.add_argument("text", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the result")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--length", type=int, default=128, help="the tokens in an example")
    parser.add_argument("--model", type=Path, default=DISTILGPT2, help="the folder of model.onnx")
    given = parser.parse_args()
    if not (given.model / "model.onnx").exists():
        parser.error(f"there is no model.onnx in {given.model}; see `make models ONLY=gpt`")
    if given.output.resolve() == given.model.resolve():
        parser.error("the result would replace the model")
    fine_tune(given.model, given.text.read_text(), given.output, given.epochs, given.length)

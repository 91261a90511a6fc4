"""Continues a prompt, and prints the text as it comes.

    make models ONLY=gpt        # Exports distilbert/distilgpt2, once.
    python examples/generate_text.py "Once upon a time"

Needs the `tokenizers` package.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import spool

DISTILGPT2 = Path(__file__).parents[1] / ".cache" / "models" / "distilgpt2"


def generate(model: Path, prompt: list[int], temperature: float) -> Iterator[int]:
    """Tokens, until the model ends the text or has no position left."""
    config = json.loads((model / "config.json").read_bytes())
    # The session keeps each call's keys and values for the next, so a token is read only once.
    session = spool.Session(model / "model.onnx", state={"present.*": "past_key_values.*"})
    random = np.random.default_rng()

    unread = prompt or [config["bos_token_id"]]
    if len(unread) > config["n_positions"]:
        raise SystemExit(f"the prompt has {len(unread)} tokens, more than the model can read")
    for length in range(len(unread), config["n_positions"] + 1):
        feeds = {
            "input_ids": np.array([unread]),
            "position_ids": np.array([range(length - len(unread), length)]),
            "attention_mask": np.ones((1, length), np.int64),
        }
        [logits] = session.run(None, feeds)
        scores = logits[0, -1]
        # The best score after Gumbel noise is a sample of softmax(scores / temperature).
        token = int(np.argmax(scores + temperature * random.gumbel(size=scores.size)))
        if token == config["eos_token_id"]:
            return
        yield token
        unread = [token]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Continues a prompt.")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=60, help="the most to add")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the likeliest")
    parser.add_argument("--model", type=Path, default=DISTILGPT2, help="the folder of model.onnx")
    arguments = parser.parse_args()

    if not (arguments.model / "model.onnx").exists():
        parser.error(f"there is no model.onnx in {arguments.model}; see `make models ONLY=gpt`")
    tokenizer = Tokenizer.from_file(str(arguments.model / "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    stream = DecodeStream()  # Holds back the bytes of a character until it is whole.
    print(arguments.prompt, end="", flush=True)
    for token in islice(generate(arguments.model, prompt, arguments.temperature), arguments.tokens):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()

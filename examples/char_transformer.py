"""Trains a transformer on the bytes of a text, and continues a prompt. One tape does both."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import spool
from spool import Tensor, nn

LAYERS, CONTEXT, PAGE = 2, 64, 16
EMBED, HEADS, WIDE = {"embed": 64}, {"head": 4, "dim": 16}, {"wide": 256}
Memory = Callable[[Tensor], Tensor]  # From new keys or values to all that the queries may see.
State = tuple[Tensor, Tensor, list[Tensor]]  # The text, how much of it is cached, and the caches.


class Block(nn.Module):
    def __init__(self) -> None:
        self.norm1, self.norm2 = nn.RMSNorm(EMBED), nn.RMSNorm(EMBED)
        self.query, self.key, self.value = (nn.Linear(EMBED, HEADS) for _ in range(3))
        self.out = nn.Linear(HEADS, EMBED)
        self.up, self.down = nn.Linear(EMBED, WIDE), nn.Linear(WIDE, EMBED)

    def forward(self, x: Tensor, start: Tensor | int, remember: Memory) -> Tensor:
        h = self.norm1(x)
        q = spool.rotary(self.query(h), start, axis="time", over="dim")
        k = remember(spool.rotary(self.key(h), start, axis="time", over="dim"))
        v = remember(self.value(h))
        x = x + self.out(spool.attention(q, k, v, causal=True, over="dim", axis="time"))
        return x + self.down(spool.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self) -> None:
        self.embed = nn.Embedding(256, EMBED)
        self.blocks = [Block() for _ in range(LAYERS)]
        self.norm, self.out = nn.RMSNorm(EMBED), nn.Linear(EMBED, {"byte": 256})

    def forward(
        self, text: Tensor, start: Tensor | int = 0, remember: Memory = lambda x: x
    ) -> Tensor:
        x = self.embed(text)
        for block in self.blocks:
            x = block(x, start, remember)
        return self.out(self.norm(x))


def generate(model: Transformer, prompt: Tensor, length: Tensor) -> Tensor:
    """Appends the likeliest byte to the prompt until it has the length."""
    pages = length // PAGE + 1
    table = spool.arange(pages).reverse()  # Pages may lie in any order.

    def extend(state: State) -> State:
        text, start, caches = state
        end = text.sizes["time"]
        fresh = spool.arange(start, end, axis="time")
        seen = spool.arange(spool.maximum(start + 1 - CONTEXT, 0), end, axis="time")
        slots = table.take(fresh // PAGE) * PAGE + fresh % PAGE
        updated: list[Tensor] = []

        def remember(rows: Tensor) -> Tensor:
            updated.append(spool.paged_update(caches[len(updated)], slots, rows))
            return spool.paged_gather(updated[-1], seen, table, PAGE)

        logits = model(text.take(fresh, "time"), start, remember)
        likeliest = logits.slice("time", -1).argmax("byte").cast("u8")
        return spool.concatenate([text, likeliest], "time"), spool.to_value(end), updated

    empty = [spool.zeros({"slot": pages * PAGE, **HEADS})] * (2 * LAYERS)
    state: State = spool.while_loop(lambda s: length > s[0].size, extend, (prompt, 0, empty))
    return state[0]


def main(path: str, prompt: str, epochs: str = "5") -> None:
    text = np.frombuffer(Path(path).read_bytes(), np.uint8)
    count = (len(text) - 1) // CONTEXT * CONTEXT
    rows, labels = (text[first : first + count].reshape(-1, CONTEXT) for first in (0, 1))
    trainer = spool.Trainer(
        Transformer(),
        optimizer=spool.AdamW(lr=3e-3),
        inputs={"text": "u8[batch, time]", "prompt": "u8[time]", "length": "i64[]"},
        functions={"generate": generate},
    )
    trainer.fit((rows, labels), epochs=int(epochs), batch_size=16)
    trainer.save("char_transformer.tape")

    session = spool.Session("char_transformer.tape")
    [result] = session.call("generate", prompt=np.frombuffer(prompt.encode(), np.uint8), length=400)
    print(result.tobytes().decode(errors="replace"))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit("usage: char_transformer.py TEXT_FILE PROMPT [EPOCHS]")
    main(*sys.argv[1:])

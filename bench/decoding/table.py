"""Tokens a second and perplexity, for each format of the weights."""

import math
import random
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from bench.decoding import files
from bench.decoding.rivals import Llama, Rival, Spool
from bench.report import markdown
from bench.suite import MismatchError, whole
from bench.zoo.files import UnavailableError

TITLE = "Decoding SmolLM2-135M"
TEXT_TOKENS = 1024
CONTEXTS = [1000, 32]
"""The longest first."""
WARM_UP_STEPS = 3
TIMED_STEPS = 8
PAUSE_SECONDS = 0.02
"""For the last rival's workers to stop spinning."""

FORMATS = {"f32": None, "f16": "F16", "bf16": None, "int8": "Q8_0", "int4": "Q4_0", "mxfp4": None}
"""Spool's, each with llama.cpp's of as many bits."""


def speeds(rivals: dict[str, Rival], context: int, rounds: int) -> dict[str, float]:
    """Tokens a second, by the median step of turns in a shuffled order."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(rivals), len(rivals)):
            time.sleep(PAUSE_SECONDS)
            seconds[name] += rivals[name].steps(context, WARM_UP_STEPS + TIMED_STEPS)[
                WARM_UP_STEPS:
            ]
    return {name: 1 / median(times) for name, times in seconds.items()}


def render(rivals: dict[str, Rival], measured: dict[int, dict[str, float]]) -> str:
    head = [TITLE, "Bits a weight", "Perplexity"]
    for context in sorted(measured):
        head += [f"Tokens/s after {context}", "Speed-up"]
    rows, weights = [head], files.parameter_count()
    for name, rival in rivals.items():
        row = [f"{'Spool' if name in FORMATS else 'llama.cpp'} {name}"]
        row += [f"{8 * rival.file_bytes / weights:.2f}", f"{math.exp(rival.loss):.2f}"]
        for _, speed in sorted(measured.items()):
            peer = FORMATS.get(name)
            row += [f"{speed[name]:.0f}", f"{speed[name] / speed[peer]:.2f}" if peer else ""]
        rows.append(row)
    return markdown(rows)


def table(rounds: int) -> str:
    if not files.WORKER.exists():
        return f"{TITLE} is left out: `scripts/setup peers` builds llama.cpp if it has micromamba."
    try:
        tokens = files.tokens(TEXT_TOKENS)
    except UnavailableError as error:
        return f"{TITLE} is left out: {error}."

    rivals: dict[str, Rival] = {}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as workers:
        for name, peer in FORMATS.items():
            rivals[name] = Spool(None if name == "f32" else name, tokens, Path(folder))
            if peer:
                rivals[peer] = workers.enter_context(closing(Llama(peer, tokens)))
        ours, theirs = rivals["f32"].loss, rivals["F16"].loss
        if not math.isclose(ours, theirs, rel_tol=2e-3):
            raise MismatchError(f"the loss is {ours:.4f}, and llama.cpp's {theirs:.4f}")
        return render(rivals, {context: speeds(rivals, context, rounds) for context in CONTEXTS})


TABLE = whole(TITLE, table)

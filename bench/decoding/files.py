"""The model in each rival's formats, and the text that they read. Each file is made once."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from gguf import GGUFReader
from tokenizers import Tokenizer

from bench.zoo.files import CACHE, ROOT, download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path("/usr/share/common-licenses/GPL-3")
LLAMA = ROOT / ".cache" / "llama"
WORKER = LLAMA / "native" / "llama_worker"


def made(name: str, command: Callable[[Path], list[object]]) -> Path:
    """The file that a command writes, unless it is there."""
    path = CACHE / "smollm2" / name
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_stem(f"partial-{os.getpid()}")
        done = subprocess.run(
            list(map(str, command(partial))), cwd=ROOT, capture_output=True, text=True
        )
        if done.returncode != 0:
            partial.unlink(missing_ok=True)
            raise RuntimeError(f"could not make {path}:\n{done.stderr}")
        partial.rename(path)
    return path


def recipe(kind: str) -> Callable[[Path], list[object]]:
    return lambda path: [sys.executable, "-m", "bench.decoding.recipes", kind, path]


def onnx() -> Path:
    return made("model.onnx", recipe("onnx"))


def gguf(kind: str) -> Path:
    """Every matrix is of that kind. By default, Q4_0 would give the embeddings more bits."""
    if kind == "F32":
        return made("F32.gguf", recipe("gguf"))
    quantize = LLAMA / "bin" / "llama-quantize"
    return made(f"{kind}.gguf", lambda path: [quantize, "--pure", gguf("F32"), path, kind])


def parameter_count() -> int:
    """The embeddings are also the output's weights, and count once."""
    return sum(int(tensor.n_elements) for tensor in GGUFReader(gguf("F32")).tensors)


def tokens(count: int) -> list[int]:
    """The first of the text, with its lines joined."""
    tokenizer = Tokenizer.from_file(str(download(REPOSITORY, "tokenizer.json")))
    return list(tokenizer.encode(" ".join(TEXT.read_text().split())).ids[:count])

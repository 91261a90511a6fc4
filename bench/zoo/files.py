"""Where model files come from: the Hugging Face Hub, or a cache of those that are made here."""

import hashlib
import importlib.metadata
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache" / "models"


class UnavailableError(Exception):
    """The hub cannot be reached, or does not give out the file."""


def download(repository: str, name: str) -> Path:
    try:
        return Path(hf_hub_download(repository, name))
    except OSError as error:
        raise UnavailableError(f"cannot download {name} of {repository}") from error


def exported(name: str, file: str = "model.onnx") -> Path:
    """A file that the recipe of this name in `bench.zoo.exports` makes."""
    return made(name, ["exports", "exporters"], ["torch", "transformers", "onnxscript"]) / file


def converted(name: str) -> Path:
    """The file that the recipe of this name in `bench.zoo.conversions` makes."""
    return made(name, ["conversions"], ["onnxruntime"]) / "model.onnx"


def made(name: str, modules: list[str], tools: list[str]) -> Path:
    """The folder that a recipe in the first module fills, again if a module or a tool has changed.

    Recipes run in a process of their own, so what they import stays out of the one that is timed.
    """
    code = b"".join(Path(__file__).with_name(f"{module}.py").read_bytes() for module in modules)
    versions = [f"{tool} {importlib.metadata.version(tool)}" for tool in tools]
    wanted = "\n".join([*versions, hashlib.sha256(code).hexdigest(), ""])

    folder = CACHE / name
    stamp = folder / "made-with.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"making {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        command = [sys.executable, "-m", f"bench.zoo.{modules[0]}", name, str(folder)]
        subprocess.run(command, cwd=ROOT, check=True)
        stamp.write_text(wanted)  # Last, so that an interrupted recipe is run again.
    return folder

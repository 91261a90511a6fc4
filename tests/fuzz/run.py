"""Runs each fuzz target, on seeds from what the tests have left in build/seeds and build/tapes."""

import argparse
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "build/release/python"))

import spool  # noqa: E402

WORK = ROOT / "build/fuzz"
LARGEST = 1 << 15
TAPES = ["build/tapes/*.tape", "tests/compatibility/*/*.tape"]
SEEDS = {
    "arrays": [f"build/seeds/*.{kind}" for kind in ("np[yz]", "safetensors", "gz", "idx", "jpg")],
    "fine_tuning": ["build/seeds/*.onnx"],
    "flutter_ml": ["tests/flutter_ml/traces/*.json"],
    "onnx": ["build/seeds/*.onnx"],
    "program": TAPES,
    "table": [f"build/seeds/*.{kind}" for kind in ("csv", "tsv")],
    "tape": TAPES,
    "text_form": TAPES,
}
"""Besides tests/fuzz/seeds/NAME."""


def seed_from(path, target):
    if path.suffix != ".tape":
        return path.read_bytes()
    try:
        tape = spool.Tape.load(path)
    except spool.Error:
        return b""
    return tape.disassemble(full=True).encode() if target == "text_form" else path.read_bytes()


def plant(target, folder, most):
    """The same files give the same choice, with each kind of file getting its turn."""
    folder.mkdir(parents=True, exist_ok=True)
    for pattern in [f"tests/fuzz/seeds/{target}/*", *SEEDS.get(target, [])]:
        small = [path for path in sorted(ROOT.glob(pattern)) if path.stat().st_size <= LARGEST]
        for path in small[:most]:
            if seed := seed_from(path, target):
                (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


def fuzz(target, options):
    """Whether it found nothing."""
    brief = options.minutes is None
    corpus = WORK / ("brief" if brief else "corpus") / target
    plant(target, corpus, 100 if brief else options.seeds)
    span = ["-seed=1", "-runs=1000"] if brief else [f"-max_total_time={60 * options.minutes:.0f}"]
    # A brief run writes what it learns elsewhere, so that the next one starts alike.
    learnt = WORK / "learnt" / target
    if brief:
        learnt.mkdir(parents=True, exist_ok=True)
        for old in learnt.iterdir():
            old.unlink()
    command = [ROOT / f"build/sanitize/bin/fuzz_{target}", *span, f"-max_len={LARGEST}"]
    command += [
        "-timeout=60",
        "-print_funcs=0",
        "-rss_limit_mb=3072",
        f"-artifact_prefix={WORK}/{target}-",
    ]
    log = WORK / f"{target}.log"
    with log.open("w") as out:
        folders = [learnt, corpus] if brief else [corpus]
        status = subprocess.run([*command, *folders], stdout=out, stderr=out).returncode
    text = log.read_text(errors="replace")
    progress = re.findall(r"^#(\d+)\s.*cov: (\d+)", text, re.MULTILINE)
    runs, edges = progress[-1] if progress else (0, 0)
    verdict = f"a finding, in {log}" if status else "no finding"
    print(f"{target}: {runs} inputs reached {edges} edges; {verdict}", flush=True)
    return status == 0


def main():
    targets = sorted(
        path.name.removesuffix("_fuzzer.cpp") for path in Path(__file__).parent.glob("*_fuzzer.cpp")
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of {', '.join(targets)}")
    parser.add_argument("--minutes", type=float, help="for each; by default 1,000 fixed inputs")
    parser.add_argument("--seeds", type=int, default=1500, help="the most of each kind of file")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        clean = list(pool.map(lambda target: fuzz(target, options), options.only or targets))
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())

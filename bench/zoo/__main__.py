import argparse
import multiprocessing
import signal
import sys

import onnxruntime

import spool
from bench.suite import is_chosen
from bench.timing import THREADS
from bench.zoo import report, speech, text, vision
from bench.zoo.model import Model

MODELS = [*text.MODELS, *vision.MODELS, *speech.MODELS]


def select(words: list[str]) -> list[Model]:
    return [model for model in MODELS if is_chosen(model.name, words)]


def check_apart(model: Model, *, timing: bool) -> bool:
    """In a process of its own, so that a crash costs one model and memory is given back."""
    process = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not report.check(model, timing=timing))
    )
    process.start()
    process.join()
    if process.exitcode and process.exitcode < 0:
        report.show(model.name, "", f"FAILED: {signal.strsignal(-process.exitcode)}")
    return process.exitcode == 0


def main() -> int:
    parser = argparse.ArgumentParser(
        "bench.zoo", description="Runs real models beside ONNX Runtime."
    )
    parser.add_argument("words", nargs="*", help="only the models whose names hold one of these")
    parser.add_argument("--no-timing", action="store_true", help="only compare the answers")
    arguments = parser.parse_intermixed_args()
    models, timing = select(arguments.words), not arguments.no_timing
    if not models:
        parser.error(f"the models are: {'; '.join(model.name for model in MODELS)}")

    print(f"Spool {spool.__version__}, ONNX Runtime {onnxruntime.__version__}, {THREADS} threads.")
    print("A gap is the largest difference over the largest output. Times are medians.\n")
    report.show_heading(timing=timing)
    failed = [model.name for model in models if not check_apart(model, timing=timing)]
    if failed:
        print(f"\nFailed: {'; '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

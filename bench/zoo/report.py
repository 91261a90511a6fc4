"""One line of the table for each model and size."""

from functools import partial
from subprocess import CalledProcessError

import spool
from bench.suite import MismatchError
from bench.zoo.compare import largest_gap, median_times, sessions
from bench.zoo.files import UnavailableError
from bench.zoo.model import Model
from bench.zoo.peer import Peer

SLOWEST = 1.5
"""The most that Spool's time may be, over ONNX Runtime's."""


def show(model: str, size: str, text: str) -> None:
    print(f"{model:24} {size:19} {text}", flush=True)


def show_heading(*, timing: bool) -> None:
    times = f" {'Spool ms':>9} {'ORT ms':>9} {'ratio':>6}" if timing else ""
    show("Model", "Input", f"{'gap':>8}{times}")


def check_size(model: Model, size: str, ours: spool.Session, peer: Peer, *, timing: bool) -> bool:
    feeds = model.sizes[size]()
    our_job, their_job = partial(model.job, ours, feeds), partial(model.job, peer, feeds)
    try:
        gap = largest_gap(our_job(), their_job())
    except (MismatchError, spool.Error) as error:
        show(model.name, size, f"FAILED: {error}")
        return False

    figures, fault = f"{gap:8.1e}", ""
    if not gap <= model.tolerance:
        fault = f"the gap is over {model.tolerance:g}"
    elif timing:
        our_time, their_time = median_times(our_job, their_job)
        figures += f" {our_time:9.1f} {their_time:9.1f} {our_time / their_time:6.2f}"
        if our_time > SLOWEST * their_time:
            fault = f"the ratio is over {SLOWEST}"
    show(model.name, size, f"{figures}  FAILED: {fault}" if fault else figures)
    return not fault


def check(model: Model, *, timing: bool) -> bool:
    """Prints the model's lines, and says whether they all passed."""
    try:
        ours, peer = sessions(model, model.file())
    except (UnavailableError, CalledProcessError, spool.Error) as error:
        skipped = model.optional and isinstance(error, UnavailableError)
        show(model.name, "", f"{'skipped' if skipped else 'FAILED'}: {error}")
        return skipped
    passed = [check_size(model, size, ours, peer, timing=timing) for size in model.sizes]
    return all(passed)

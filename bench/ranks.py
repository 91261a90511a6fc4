"""Two single-threaded MPI ranks beside one process. Run as a program, this is one of the ranks."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

import spool
from bench.report import markdown

TITLE = "Two MPI ranks, CNN"
STEPS_IN_A_TURN = 10
CASES = {"64 a rank": 64, "64 in all": 32}
"""The batch of each rank. One process has 64."""

# Ranks talk through shared memory, and to mpirun on the loopback interface.
ON_THIS_HOST = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_if_base_do_not_resolve": "1",
    "PMIX_MCA_ptl_base_if_include": "lo",
    "HWLOC_COMPONENTS": "-gl,-opencl",  # The first would try to reach X displays.
}


def mpirun(ranks: int, *command: object, seconds: float) -> subprocess.CompletedProcess[str]:
    """Runs a job, and raises `TimeoutExpired` if it takes longer. Options may lead the command."""
    packages = [Path(spool.__file__).parents[1], Path(__file__).parents[1]]
    arguments = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", ranks, *command]
    # Jobs that start together would race to make and remove their common folder.
    with tempfile.TemporaryDirectory() as folder:
        own = {"TMPDIR": folder, "PYTHONPATH": os.pathsep.join(map(str, packages))}
        with subprocess.Popen(
            list(map(str, arguments)),
            env=os.environ | ON_THIS_HOST | own,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as job:
            try:
                output, errors = job.communicate(timeout=seconds)
            finally:
                job.terminate()  # Unlike a kill, this ends the ranks too.
    return subprocess.CompletedProcess(job.args, job.returncode, output, errors)


def take_turns(model: str, folder: Path, rounds: int) -> None:
    """Saves the seconds of this rank's steps, as [round, step], for each way to train."""
    images, labels = np.load(folder / "data.npz").values()
    team = spool.Trainer(model, optimizer=spool.AdamW(), threads=1, distributed=True)
    alone = spool.Trainer(model, optimizer=spool.AdamW(), threads=1)
    starts = itertools.cycle(range(64 * team.rank, len(labels) - 64, 128))

    def step(trainer: spool.Trainer, size: int) -> float:
        at, began = next(starts), time.perf_counter()
        trainer.step(images[at : at + size], labels[at : at + size])
        return time.perf_counter() - began

    ways = {"one": (alone, 64)}
    for name, size in CASES.items():
        ways |= {name: (team, size), f"{name}, apart": (alone, size)}
    times: dict[str, Any] = {name: [] for name in ways}
    for number, (name, (trainer, size)) in itertools.product(range(rounds), ways.items()):
        step(team, size)  # The ranks meet.
        if name != "one" or team.rank == number % 2:  # The cores may differ in speed.
            step(trainer, size)
            times[name].append([step(trainer, size) for _ in range(STEPS_IN_A_TURN)])
        else:
            times[name].append([0] * STEPS_IN_A_TURN)
    np.savez(folder / f"{team.rank}.npz", **times)


def table(model: Path, batches: Sequence[tuple[NDArray[Any], NDArray[Any]]], rounds: int) -> str:
    """A speed-up is in examples a second: the median over the rounds, in each of which all ways
    have a turn. The last column is what the machine allows: that of two unconnected processes,
    going by the slower in each step."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/data.npz", *map(np.concatenate, zip(*batches, strict=True)))
        job = mpirun(2, sys.executable, "-m", __name__, model, folder, rounds, seconds=3600)
        if job.returncode != 0:
            raise RuntimeError(job.stderr)
        first, second = (np.load(f"{folder}/{rank}.npz") for rank in (0, 1))
        times = {way: np.maximum(first[way], second[way]).mean(axis=1) for way in first}

    def speed_up(way: str, size: int) -> str:
        return f"{median(times['one'] / times[way]) * 2 * size / 64:.2f}"

    rows = [[TITLE, "One process, ms", "Two ranks, ms", "Speed-up", "If they exchanged nothing"]]
    for name, size in CASES.items():
        steps = [f"{1000 * median(times[way]):.1f}" for way in ("one", name)]
        rows.append([name, *steps, speed_up(name, size), speed_up(f"{name}, apart", size)])
    return markdown(rows)


if __name__ == "__main__":
    take_turns(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))

"""Two single-threaded MPI ranks beside one process. Run as a program, this is one of the ranks."""

import itertools
import json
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


def take_turns(model: str, data: str, rounds: int) -> None:
    """Rank 0 prints the seconds of a step, in each turn of each way to train."""
    images, labels = np.load(data).values()
    team = spool.Trainer(model, optimizer=spool.AdamW(), threads=1, distributed=True)
    alone = spool.Trainer(model, optimizer=spool.AdamW(), threads=1)
    starts = itertools.cycle(range(64 * team.rank, len(labels) - 64, 128))

    def steps(trainer: spool.Trainer, size: int, count: int) -> float:
        began = time.perf_counter()
        for at in itertools.islice(starts, count):
            trainer.step(images[at : at + size], labels[at : at + size])
        return (time.perf_counter() - began) / count

    ways = {"one": (alone, 64)}
    for name, size in CASES.items():
        ways |= {name: (team, size), f"{name}, apart": (alone, size)}
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _, (name, (trainer, size)) in itertools.product(range(rounds), ways.items()):
        steps(team, size, 1)  # The ranks meet.
        if name != "one" or team.rank == 0:
            steps(trainer, size, 1)
            times[name].append(steps(trainer, size, STEPS_IN_A_TURN))
    if team.rank == 0:
        print(json.dumps(times))


def table(model: Path, batches: Sequence[tuple[NDArray[Any], NDArray[Any]]], rounds: int) -> str:
    """A speed-up is in examples a second: the median over the rounds, in each of which all ways
    have a turn. The last column is the most that this machine allows."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as data:
        np.savez(data.name, *map(np.concatenate, zip(*batches, strict=True)))
        job = mpirun(2, sys.executable, "-m", __name__, model, data.name, rounds, seconds=3600)
    if job.returncode != 0:
        raise RuntimeError(job.stderr)
    times = json.loads(job.stdout)

    def speed_up(way: str, size: int) -> str:
        return f"{median(np.divide(times['one'], times[way])) * 2 * size / 64:.2f}"

    rows = [[TITLE, "One process, ms", "Two ranks, ms", "Speed-up", "If they exchanged nothing"]]
    for name, size in CASES.items():
        steps = [f"{1000 * median(times[way]):#.3g}" for way in ("one", name)]
        rows.append([name, *steps, speed_up(name, size), speed_up(f"{name}, apart", size)])
    return markdown(rows)


if __name__ == "__main__":
    take_turns(sys.argv[1], sys.argv[2], int(sys.argv[3]))

import argparse
import random
import sys
from functools import partial

import torch

import spool
from bench import report
from bench.gpu import rivals
from bench.gpu.cases import SUITES
from bench.gpu.worker import Worker, WorkerError
from bench.suite import MismatchError, is_chosen
from bench.timing import Timing

EAGER, GRAPHS = "PyTorch eager", "PyTorch graphs"
Timings = dict[str, Timing]
"""Of those rivals that did not fail."""


def race(workers: dict[str, Worker], title: str, index: int, rounds: int) -> Timings:
    """Checks each rival against eager PyTorch, which comes first. Those that agree take turns."""
    case = SUITES[title][index]
    onnx = case.onnx()
    for worker in workers.values():
        worker.begin(title, index, onnx)

    results = {}
    times: dict[str, list[float]] = {}
    for name, worker in workers.items():
        try:
            results[name] = worker.answer()
            if EAGER not in results:
                raise MismatchError("there is nothing to check it against")
            case.check(results[name], results[EAGER])
            times[name] = []
        except (MismatchError, WorkerError) as error:
            print(f"  {name} is not timed: {error}", file=sys.stderr)

    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(times), len(times)):
            try:
                times[name] += workers[name].take_turn()
            except WorkerError as error:
                print(f"  {name} is not timed: {error}", file=sys.stderr)
                del times[name]
    return {name: Timing.of(seconds) for name, seconds in times.items()}


def table(title: str, devices: list[str], peers: list[str], results: dict[str, Timings]) -> str:
    names = [*devices, *peers]
    pairs = [(device, peer) for device in devices for peer in peers]
    rows = [[title, *(f"{name}, ms" for name in names)]]
    rows[0] += [f"{device} over {peer.removeprefix('PyTorch ')}" for device, peer in pairs]
    for case, timed in results.items():
        times = [report.milliseconds(timed[name]) if name in timed else "failed" for name in names]
        ratios = [
            report.speed_up([(timed[device], timed[peer])]) if {device, peer} <= set(timed) else ""
            for device, peer in pairs
        ]
        rows.append([case, *times, *ratios])
    return report.markdown(rows)


def main() -> int:
    parser = argparse.ArgumentParser("bench.gpu", description="Times Spool's GPU devices.")
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each rival")
    parser.add_argument("--device", action="append", help="instead of cuda and webgpu")
    parser.add_argument("--cpu-peer", action="store_true", help="run PyTorch on the CPU")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    chosen = {
        title: [i for i, case in enumerate(cases) if is_chosen(title + case.name, arguments.words)]
        for title, cases in SUITES.items()
    }
    if not any(chosen.values()):
        parser.error(f"the cases are: {'; '.join(c.name for s in SUITES.values() for c in s)}")
    if not arguments.cpu_peer and torch.version.cuda is None:
        sys.exit(f"PyTorch {torch.__version__} was built without CUDA; `make gpu` installs another")
    if not arguments.cpu_peer and not torch.cuda.is_available():
        sys.exit("PyTorch finds no NVIDIA card; --cpu-peer runs it on the CPU instead")

    status = 0
    devices = []
    for device in arguments.device or ["cuda", "webgpu"]:
        if device.partition(":")[0] in spool.devices():
            devices.append(device)
        else:
            print(f"{device} is absent; `spool devices` says why", file=sys.stderr)
            status = 1
    peers: dict[str, rivals.Load] = {EAGER: partial(rivals.eagerly, "cpu")}
    if not arguments.cpu_peer:
        peers = {EAGER: partial(rivals.eagerly, "cuda"), GRAPHS: rivals.Graphed}
    loads = peers | {device: partial(rivals.with_spool, device) for device in devices}
    workers = {name: Worker(load) for name, load in loads.items()}

    card = "the CPU" if arguments.cpu_peer else torch.cuda.get_device_name()
    print(f"Spool {spool.__version__}, and PyTorch {torch.__version__} on {card}; fp32, no TF32.")
    print("Each cell is the median / the 5th percentile. A speed-up follows the times.", flush=True)
    for title, indices in chosen.items():
        results = {}
        for index in indices:
            name = SUITES[title][index].name
            print(f"{title}: {name}", file=sys.stderr)
            results[name] = timed = race(workers, title, index, arguments.rounds)
            medians = (f"{rival} {timing.median:#.3g} ms" for rival, timing in timed.items())
            print(f"  {', '.join(medians)}", file=sys.stderr)
            if len(timed) < len(workers):
                status = 1
        if results:
            print(f"\n{table(title, devices, list(peers), results)}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())

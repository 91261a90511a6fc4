"""How much of a plain call the kernels' times in `spool profile` add up to."""

from functools import partial

from bench import inference, training
from bench.report import figure
from bench.suite import plain
from bench.work import Invocation


def cells(invocation: Invocation) -> list[str]:
    found = invocation.profile()
    return [
        f"{found['total']['calls']:.0f}",
        figure(found["call_ms"]),
        figure(found["total"]["ms"]),
        f"{found['kernel_share']:.1%}",
    ]


def of_call(workload: inference.Workload, _rounds: int) -> list[str]:
    return cells(Invocation(workload.onnx(), workload.inputs()))


def of_step(task: training.Task, _rounds: int) -> list[str]:
    _, invocation = training.spool_step(task.model, task.batches())
    return cells(invocation)


TABLE = plain(
    "Profile against the call",
    ["Launches", "Plain call, ms", "Kernels, ms", "Share"],
    {workload.name: partial(of_call, workload) for workload in inference.NAMED}
    | {f"A step of the {task.name}": partial(of_step, task) for task in training.NAMED},
)

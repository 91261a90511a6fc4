"""Child processes under caps, and models that ask for too much."""

import functools
import os
import re
import resource
import signal
import sys
import traceback
from pathlib import Path

import numpy as np
from onnx import helper

import spool
from support import model

MIB = 2**20
HAS_ASAN = "asan" in os.getenv("LD_PRELOAD", "")  # It reserves terabytes of addresses.
ENDLESS = np.array(2**62)

COUNTING = """tape 1
function predict(n: i64[]) -> (y: i64[])
    left = read n, 0
@again:
    left = sub left, 1
    branch @again left
    return n
"""
"""Takes 2n + 2 steps."""


def allow_memory(extra):
    """Caps this process's addresses at so many bytes more than it has."""
    if not HAS_ASAN:
        present = int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        _, most = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (1024 * present + extra, most))


def apart(test):
    """Runs a test in a forked child, with 1 GiB of memory and 20 s of processor time."""

    @functools.wraps(test)
    def forked(*args, **kwargs):
        if (child := os.fork()) == 0:
            try:
                # Each thread reserves addresses.
                os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:4])
                allow_memory(1024 * MIB)
                resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
                signal.signal(signal.SIGINT, signal.default_int_handler)
                signal.alarm(120)  # For a deadlock.
                test(*args, **kwargs)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                sys.stderr.flush()
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0

    return forked


def doubling_functions(levels):
    """A small model that stands for 2^levels nodes: each function calls the one before it twice."""
    proto = model(f"m (float[2] x) => (float[2] y) {{ y = local.f{levels}(x) }}")
    proto.opset_import.append(helper.make_opsetid("local", 1))
    for level in range(levels + 1):
        calls = [
            helper.make_node(f"f{level - 1}", [before], [after], domain="local")
            for before, after in ("xt", "ty")
        ]
        nodes = calls if level else [helper.make_node("Sin", "x", "y")]
        proto.functions.append(
            helper.make_function("local", f"f{level}", "x", "y", nodes, proto.opset_import)
        )
    return proto


def counting(**options):
    return spool.Session(spool.Tape.assemble(COUNTING), **options)


def filling(**options):
    """Gives as many ones as its input says."""
    text = """m (int64[1] n) => (float[?] y) { y = ConstantOfShape<value = float[1] {1}>(n) }"""
    return spool.Session(model(text), **options)

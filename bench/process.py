"""New processes, and what Linux says of this one's memory."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def fresh() -> ProcessPoolExecutor:
    """One new interpreter, which imports only the modules of the functions that it is given."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def mebibytes(field: str, file: str = "status") -> float:
    text = Path("/proc/self", file).read_text()
    return int(re.findall(rf"^{field}:\s*(\d+)", text, re.MULTILINE)[0]) / 1024


def private_mebibytes() -> float:
    """Resident memory that no file backs."""
    return mebibytes("RssAnon")


def restart_peak() -> float:
    """Has "VmHWM" count from the present resident size, and gives that."""
    Path("/proc/self/clear_refs").write_text("5")
    return mebibytes("VmRSS")

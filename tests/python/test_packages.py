"""Each way of installing Spool, used from outside the checkout."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from bench.ranks import mpirun
from support import ROOT, assert_close, examples, execute, mlp, onnx_runtime

pytestmark = pytest.mark.packaging
X, LABELS = examples(4, 20)
EXPECTED = onnx_runtime(mlp()).run(None, {"x": X})

PYTHON_PROGRAM = """
import numpy, spool
data = numpy.load("batch.npz")
numpy.savez("out.npz", *spool.Session("m.onnx").run(None, {"x": data["x"]}))
trainer = spool.Trainer("m.onnx")
assert trainer.step(data["x"], data["labels"]) > trainer.step(data["x"], data["labels"])
"""

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(outside C CXX)
find_package(spool 0.1 REQUIRED)
add_executable(outside outside.cpp)
target_link_libraries(outside PRIVATE spool::spool)
add_executable(run_tape run_tape.c raw_files.c)
target_link_libraries(run_tape PRIVATE spool::runtime)
"""

CPP_PROGRAM = """
#include <spool/spool.hpp>
int main() {
  spool::Session session(spool::compile("m.onnx"));
  session.save("m.tape");
  spool::write_npz("out.npz", session.run(spool::read_npz("in.npz")));
}
"""


@pytest.fixture(autouse=True)
def _files(folder, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    onnx.save(mlp(), "m.onnx")
    np.savez("in.npz", x=X)
    np.savez("batch.npz", x=X, labels=LABELS)


def check_output(*command):
    execute(*command)
    with np.load("out.npz") as outputs:
        assert_close(outputs.values(), EXPECTED)
    Path("out.npz").unlink()


def check_ranks(command):
    """It finds the plug-in. The job's PYTHONPATH would name the build folder."""
    np.savez("data.npz", x=X, target=LABELS)
    arguments = ["train", "m.onnx", "--data", "data.npz", "-o", "run.tape"]
    job = mpirun(2, "env", "-u", "PYTHONPATH", command, *arguments, seconds=120)
    assert job.returncode == 0, job.stderr


def check_pip_install(requirement):
    execute(sys.executable, "-m", "venv", "venv")
    execute("venv/bin/pip", "install", requirement)
    check_output("venv/bin/python", "-c", PYTHON_PROGRAM)
    check_output("venv/bin/spool", "run", "m.onnx", "--inputs", "in.npz", "-o", "out.npz")
    check_ranks("venv/bin/spool")


def test_pip_install_from_a_git_url():
    """Of the last commit."""
    check_pip_install(f"git+{ROOT.as_uri()}")


def test_a_wheel_built_from_the_source_distribution(folder):
    execute(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    [wheel] = folder.glob("dist/spoolvm-*.whl")
    check_pip_install(wheel)


def test_find_package_after_make_install(folder):
    execute("make", "-C", ROOT, "install", f"PREFIX={folder / 'first'}")
    prefix = (folder / "first").rename(folder / "moved")
    check_output(prefix / "bin/spool", "run", "m.onnx", "--inputs", "in.npz", "-o", "out.npz")
    check_ranks(prefix / "bin/spool")

    project = shutil.copytree(ROOT / "examples", folder / "project")
    (project / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    (project / "outside.cpp").write_text(CPP_PROGRAM)
    execute("cmake", "-S", project, "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    execute("cmake", "--build", "build")
    check_output("build/outside")

    X.tofile("x.bin")
    execute("build/run_tape", "m.tape", "x.bin", "4x20", "logits.bin", "hidden.bin")
    assert_close([np.fromfile("logits.bin", np.float32)], [EXPECTED[0].ravel()])

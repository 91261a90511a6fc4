"""Each way of installing Spool, used from outside the checkout."""

import os
import platform
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import spool
from bench.ranks import mpirun
from support import ROOT, assert_close, examples, execute, mlp, onnx_runtime, raw_arguments

pytestmark = pytest.mark.packaging
X, LABELS = examples(4, 20)
EXPECTED = onnx_runtime(mlp()).run(None, {"x": X})

PYTHON_PROGRAM = """
import numpy, spool
data = numpy.load("data.npz")
numpy.savez("out.npz", *spool.Session("m.onnx").run(None, {"x": data["x"]}))
trainer = spool.Trainer("m.onnx")
assert trainer.step(data["x"], data["target"]) > trainer.step(data["x"], data["target"])
"""

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(outside C CXX)
find_package(spool 0.1 REQUIRED)
add_executable(outside outside.cpp)
target_link_libraries(outside PRIVATE spool::spool)
add_executable(run_tape run_tape.c raw_files.c)
target_link_libraries(run_tape PRIVATE spool::runtime)
add_executable(run_tape_static run_tape.c raw_files.c)
target_link_libraries(run_tape_static PRIVATE spool::runtime_static)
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
    np.savez("data.npz", x=X, target=LABELS)


def check_output(*command):
    execute(*command)
    with np.load("out.npz") as outputs:
        assert_close(outputs.values(), EXPECTED)
    Path("out.npz").unlink()


def check_ranks(command):
    """It finds the plug-in. The job's PYTHONPATH would name the build folder."""
    arguments = ["train", "m.onnx", "--data", "data.npz", "-o", "run.tape"]
    job = mpirun(2, "env", "-u", "PYTHONPATH", command, *arguments, seconds=120)
    assert job.returncode == 0, job.stderr


def check_command(*command):
    """It runs the model, and trains it."""
    check_output(*command, "run", "m.onnx", "--inputs", "in.npz", "-o", "out.npz")
    execute(*command, "train", "m.onnx", "--data", "data.npz", "--epochs", 30, "-o", "run.tape")
    loss = spool.Trainer.load("run.tape").step(X, LABELS)
    assert loss < 0.9 * spool.Trainer("m.onnx").step(X, LABELS)


def check_c_program(*command):
    [logits, _] = outputs = ["logits.bin", "hidden.bin"]
    execute(*command, "m.tape", *raw_arguments(Path(), [X]), *outputs)
    assert_close([np.fromfile(logits, np.float32)], [EXPECTED[0].ravel()])
    Path(logits).unlink()


def package(pattern):
    [path] = (ROOT / "dist").glob(pattern)
    return path


@pytest.fixture(scope="session")
def minimal_debian():
    """The release of this machine, with only what its installer must have."""
    if os.geteuid() != 0:
        pytest.skip("a system to install in takes root to make and to enter")
    root = ROOT / ".cache/bare"
    if not root.exists():
        release = platform.freedesktop_os_release()["VERSION_CODENAME"]
        execute("debootstrap", "--variant=minbase", release, root.with_suffix(".part"))
        root.with_suffix(".part").rename(root)
    return root


@pytest.fixture
def bare(minimal_debian, folder, tmp_path_factory):
    """The start of a command that runs in a new copy of that system, in the test's folder."""
    root = tmp_path_factory.mktemp("bare") / "root"
    execute("cp", "-a", minimal_debian, root)
    for settings in ("etc/resolv.conf", "etc/hosts", "etc/apt/apt.conf.d"):
        execute("cp", "-rLT", f"/{settings}", root / settings)
    (root / "work").mkdir()
    enter = 'mount --bind . "$0/work" && mount -t proc proc "$0/proc" && exec chroot "$0" "$@"'
    yield "unshare", "--mount", "sh", "-c", enter, root, "env", "-C", "/work"
    assert not list(root.glob("usr/include/**/stdio.h")), "it was to have no development package"
    shutil.rmtree(root)


def apt_install(bare, *packages):
    execute(*bare, "apt-get", "update")
    execute(*bare, "apt-get", "install", "-y", "--no-install-recommends", *packages)


def test_the_deb_on_a_bare_system(bare):
    apt_install(bare, shutil.copy(package("spool_*.deb"), "./"))
    check_command(*bare, "spool")


def test_the_tarball_on_a_bare_system(bare, folder):
    execute("tar", "-xf", package("spool-*.tar.gz"))
    [prefix] = folder.glob("spool-*/")
    check_command(*bare, f"{prefix.name}/bin/spool")
    check_ranks(prefix / "bin/spool")
    assert "==== libzip" in (prefix / "lib/spool/bundled/NOTICES.txt").read_text()

    spool.compile("m.onnx").save("m.tape")
    build_with_pkg_config(prefix, f"-Wl,-rpath,/work/{prefix.name}/lib")
    check_c_program(*bare, "./run_tape")


def test_the_wheel_on_a_bare_system(bare, folder):
    wheel = package("spoolvm-*-manylinux*.whl")
    apt_install(bare, "python3")
    execute(sys.executable, "-m", "pip", "install", "--target", "site", wheel)
    python = *bare, "PYTHONPATH=/work/site", "python3"
    check_output(*python, "-c", PYTHON_PROGRAM)
    check_command(*python, "-m", "spool")


def check_pip_install(requirement):
    execute(sys.executable, "-m", "venv", "venv")
    execute("venv/bin/pip", "install", requirement)
    check_output("venv/bin/python", "-c", PYTHON_PROGRAM)
    check_command("venv/bin/spool")
    check_ranks("venv/bin/spool")


def test_the_wheel_has_its_command_its_types_and_its_plug_in():
    """It was built from the source distribution."""
    check_pip_install(package("spoolvm-*.whl"))
    Path("typed.py").write_text("import spool\nspool.Session('m.onnx', threads='two')\n")
    checker = sys.executable, "-m", "mypy", "--python-executable", "venv/bin/python"
    [finding, _] = execute(*checker, "typed.py", status=1).stdout.splitlines()
    assert 'has incompatible type "str"; expected "int"' in finding


def test_pip_install_from_a_git_url():
    """Of the last commit."""
    check_pip_install(f"git+{ROOT.as_uri()}")


def build_with_pkg_config(prefix, *options, static=False):
    query = "pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/spool_runtime.pc"
    flags = execute(*query, *["--static"] * static).stdout
    if static:
        flags = flags.replace("-lspool_runtime", "-l:libspool_runtime.a")
    sources = [ROOT / "examples" / name for name in ("run_tape.c", "raw_files.c")]
    execute("cc", *sources, *flags.split(), *options, "-o", "run_tape")


def test_find_package_and_pkg_config_after_make_install(folder):
    execute("make", "-C", ROOT, "install", f"PREFIX={folder / 'first'}")
    prefix = (folder / "first").rename(folder / "moved")
    check_command(prefix / "bin/spool")
    check_ranks(prefix / "bin/spool")

    project = shutil.copytree(ROOT / "examples", folder / "project")
    (project / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    (project / "outside.cpp").write_text(CPP_PROGRAM)
    execute("cmake", "-S", project, "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    execute("cmake", "--build", "build")
    check_output("build/outside")
    check_c_program("build/run_tape")

    build_with_pkg_config(prefix, static=True)
    shutil.rmtree(prefix)
    check_c_program("build/run_tape_static")
    check_c_program("./run_tape")

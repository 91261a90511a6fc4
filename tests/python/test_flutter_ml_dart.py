"""The example in Dart, which opens the library as flutter_ml does."""

import os
import re
import shutil

import pytest

from support import PROGRAMS, ROOT, execute

DART = shutil.which("dart") or shutil.which(ROOT / ".cache" / "dart" / "bin" / "dart")
EXAMPLE = ROOT / "examples" / "flutter_ml"
ENGINE = PROGRAMS.parent / "lib" / "spool" / "flutter_ml"

pytestmark = pytest.mark.skipif(not DART, reason="needs Dart; see scripts/setup")


def train(device, status=0):
    env = os.environ | {"LD_LIBRARY_PATH": str(ENGINE), "SPOOL_FLUTTER_ML_DEVICE": device}
    command = DART, "--suppress-analytics", "run", EXAMPLE / "train.dart"
    return execute(*command, env=env, status=status)


def test_learns_and_compiles_each_tape_once():
    done = train("cpu")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]
    assert "engine: Spool\n" in done.stdout
    assert losses[-1] < losses[0] / 10
    assert float(re.search(r"accuracy.*: (\S+)%", done.stdout)[1]) >= 98
    assert "tapes compiled: 4\n" in done.stdout
    assert "spool_flutter_ml" not in done.stderr


def test_fails_on_a_refusal():
    assert re.search("the engine refused: .*abacus", train("abacus", status=1).stderr)

"""MPI jobs against one process, whose training other files compare with PyTorch's."""

import inspect
import os
import shutil
import signal
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

import spool
from bench.ranks import mpirun
from support import (
    PROGRAMS,
    assert_close,
    cnn,
    examples,
    execute,
    mlp,
    model,
    normal,
    random_weights,
)

pytestmark = pytest.mark.skipif(not shutil.which("mpirun"), reason="MPI is not installed")

X, LABELS = examples(25, 20)
RANK = 0
PROLOGUE = """
import ctypes, os, signal, sys
import numpy as np
import spool
X, LABELS = np.load("data.npz").values()
RANK = int(os.getenv("OMPI_COMM_WORLD_RANK", 0))
"""


def with_state():
    """It has batch norm and dropout."""
    return model(
        """m (float[batch, 20] x) => (float[batch, 3] logits)
             <float ratio = {0.5}, bool yes = {1}> {
            n, mean1, var1 = BatchNormalization<training_mode = 1>(x, scale, shift, mean, var)
            d = Dropout(n, ratio, yes)
            logits = Gemm<transB = 1>(d, w)
        }""",
        **random_weights(w=(3, 20)),
        **{name: np.ones(20, np.float32) for name in ("scale", "var")},
        **{name: np.zeros(20, np.float32) for name in ("shift", "mean")},
    )


def wide():
    """Its gradients fill several buckets. One takes several rounds, and one is of f64."""
    return model(
        """m (float[batch, 20] x) => (float[batch, 3] logits) {
            z1 = Gemm<transB = 1>(x, w1, b1)
            h1 = Tanh(z1)
            z2 = Gemm<transB = 1>(h1, w2)
            h2 = Tanh(z2)
            z3 = Gemm<transB = 1>(h2, w3)
            long = Cast<to = 11>(z3)
            z4 = MatMul(long, w4)
            logits = Cast<to = 1>(z4)
        }""",
        **random_weights(w1=(1801, 20), b1=(1801,), w2=(1803, 1801), w3=(41, 1803)),
        w4=normal(41, 3).astype(np.float64),
    )


@pytest.fixture(autouse=True)
def _files(folder):
    onnx.save(mlp(), "m.onnx")
    onnx.save(with_state(), "state.onnx")
    np.savez("data.npz", x=X, target=LABELS)


def job(ranks, *command, fails=False):
    done = mpirun(ranks, "--bind-to", "none", *command, seconds=120)
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    return done


def program(function, *arguments):
    """The command that calls the function, and saves what it gives. It sees only `PROLOGUE`."""
    call = f"np.savez(f'rank{{RANK}}.npz', **({function.__name__}(*{arguments!r}) or {{}}))"
    Path("rank.py").write_text(PROLOGUE + textwrap.dedent(inspect.getsource(function)) + call)
    return sys.executable, "rank.py"


def on_ranks(ranks, function, *arguments):
    """The arrays that the function gives on each rank."""
    job(ranks, *program(function, *arguments))
    return [dict(np.load(f"rank{rank}.npz")) for rank in range(ranks)]


def assert_same_bits(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert np.asarray(actual[name]).tobytes() == np.asarray(array).tobytes(), name


def assert_as_one_process(results, expected):
    for result in results:
        assert_same_bits(result, results[0])
    assert list(results[0]) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(results[0][name], array, rtol=1e-4, atol=2e-6, err_msg=name)


def train_in_every_way(distributed):
    momentum = spool.SGD(lr=0.1, momentum=0.9)
    ways = {
        "plain": {},
        "adam": {"optimizer": spool.AdamW(lr=0.01, eps=1e-3)},
        "clipped": {"clip_norm": 0.1, "clip_value": 0.02},
        "accumulated": {"accumulate": 3, "clip_norm": 0.5},
        "weighted": {"loss": spool.CrossEntropy(weight=[1, 5, 0.5], ignore_index=1)},
        "ignored": {"loss": spool.CrossEntropy(ignore_index=int(LABELS[0]))},
        "lora": {"lora": 2},
    }
    results = {}
    for way, options in ways.items():
        options = {"optimizer": momentum, "distributed": distributed, "threads": 1} | options
        # Rank 0 has one example, which "ignored" leaves with no label that counts.
        trainer = spool.Trainer("m.onnx", **options)
        mine = np.split(np.arange(25), [1, 8][: trainer.ranks - 1])[trainer.rank]
        losses = [trainer.step(X[mine], LABELS[mine]) for _ in range(6)]
        results[f"{way} losses"] = losses[2::3]  # A call that only accumulates gives its own.
        results |= {f"{way} step {name}": w for name, w in trainer.parameters().items()}

        # The last batch has one example, in validation too.
        trainer = spool.Trainer("m.onnx", **options)
        held_out = (X[:7], LABELS[:7])
        epochs = trainer.fit(
            (X, LABELS), epochs=2, batch_size=6, validation=held_out, progress=False
        )
        results[f"{way} epochs"] = [
            (each.loss, each.step, each.validation.loss, each.validation.accuracy)
            for each in epochs
        ]
        results |= {f"{way} fit {name}": w for name, w in trainer.parameters().items()}
    return results


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_train_as_one_process_does_on_the_joined_batch(ranks):
    assert_as_one_process(on_ranks(ranks, train_in_every_way, True), train_in_every_way(False))


def test_without_mpirun_it_is_a_team_of_one():
    assert_as_one_process([train_in_every_way(True)], train_in_every_way(False))


def test_many_buckets_give_the_same_bits_on_every_rank_and_in_every_run():
    def train(distributed):
        trainer = spool.Trainer("wide.onnx", optimizer=spool.SGD(lr=0.01), distributed=distributed)
        mine = slice(trainer.rank, None, trainer.ranks)
        losses = [trainer.step(X[mine], LABELS[mine]) for _ in range(3)]
        return trainer.parameters() | {"losses": losses}

    onnx.save(wide(), "wide.onnx")
    first = on_ranks(3, train, True)
    assert_as_one_process(first, train(False))
    assert_same_bits(on_ranks(3, train, True)[2], first[0])


def test_a_host_can_bind_the_imports_and_buckets_start_during_the_backward_pass():
    onnx.save(wide(), "wide.onnx")
    alone = spool.Trainer("wide.onnx", optimizer=spool.SGD(lr=0.01))
    sent = {}
    names = [f"all_reduce_{verb}{suffix}" for suffix in ("", "_f64") for verb in ("start", "wait")]
    twins = [lambda n, values: sent.update({int(n): values.copy()}), lambda n: 2 * sent[int(n)]]
    session = spool.Session(alone.tape, imports=dict(zip(names, 2 * twins, strict=True)))
    session.call("step_together", x=X, target=LABELS, counts=np.float32(1))
    alone.step(X, LABELS)
    assert_close(session.call("parameters"), alone.parameters().values())
    assert [bucket.size for bucket in sent.values()][2:] == [1803 * 1801, 1801 * 21]

    alone.tape.save("wide.tape")
    listing = execute(PROGRAMS / "spool", "dis", "wide.tape").stdout
    after_w2 = listing.split("step_together")[1].split("all_reduce_start")[3]
    assert after_w2.count("matmul") == 2  # To the first layer, and its gradient.


def test_the_state_is_that_of_rank_0_but_each_rank_has_its_own_dropout():
    def train():
        class Model(spool.nn.Module):
            def __init__(self):
                self.w = spool.tensor(np.full(20, RANK + 1, np.float32))

            def forward(self, x):
                return spool.dropout(x, 0.5) * self.w

        trainer = spool.Trainer(Model(), loss="mse", seed=RANK, distributed=True)
        ones = np.ones((1, 20), np.float32)
        masks = [trainer.gradients(ones, 0 * ones)["w"] != 0]
        before = trainer.parameters()
        for _ in range(20):
            trainer.step(ones, 0 * ones)
            masks.append(trainer.gradients(ones, 0 * ones)["w"] != 0)
        return before | {"mask": masks}

    first, second = on_ranks(2, train)
    execute(*program(train), env=os.environ | {"PYTHONPATH": Path(spool.__file__).parents[1]})
    assert_same_bits(first, dict(np.load("rank0.npz")))
    assert 0.4 < np.mean(first.pop("mask") != second.pop("mask")) < 0.6
    assert_same_bits(second, first)


def test_a_warm_step_touches_no_fresh_memory(monkeypatch):
    def train():
        import resource

        trainer = spool.Trainer("cnn.onnx", distributed=True, threads=1)
        images = np.ones((25, 3, 28, 28), np.float32)
        faults = []
        for _ in range(8):
            trainer.step(images, LABELS)
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        return {"faults": np.median(np.diff(faults))}

    onnx.save(cnn(), "cnn.onnx")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")  # What is freed goes back at once.
    assert all(result["faults"] < 50 for result in on_ranks(2, train))


def test_running_statistics_are_averaged_by_the_number_of_examples():
    def train():
        trainer = spool.Trainer("state.onnx", distributed=True)
        mine = slice(5) if RANK == 0 else slice(5, None)
        trainer.step(X[mine], LABELS[mine])
        trainer.export("tuned.onnx")

    on_ranks(2, train)
    tuned = {
        w.name: onnx.numpy_helper.to_array(w) for w in onnx.load("tuned.onnx").graph.initializer
    }
    assert_close([tuned["mean"]], [np.float32(0.1) * X.mean(axis=0)])


def fit_until(accident, victim):
    def batches():
        for at in range(0, 24, 4):
            labels = LABELS[at + 2 * RANK :][:2]
            if victim == RANK and trainer.steps == 9:
                labels = eval(accident)
            yield X[at + 2 * RANK :][:2], labels

    class Epochs:
        def __iter__(self):
            return batches()

    if os.path.exists("run.tape"):  # noqa: PTH110
        trainer = spool.Trainer.load("run.tape", distributed=True)
        assert 0 < trainer.steps < 12
    else:
        trainer = spool.Trainer("state.onnx", distributed=True)
    trainer.fit(Epochs(), epochs=3, checkpoint="run.tape", checkpoint_steps=4, resume=True)
    return trainer.parameters() | {"predicted": trainer.predict(X)[0]}


@pytest.fixture(scope="module")
def undisturbed():
    return {}


@pytest.mark.parametrize(
    ("accident", "victim", "messages"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", 0, ["signal 9"]),
        ("os.kill(os.getpid(), signal.SIGKILL)", 1, ["signal 9"]),
        ("labels + 7", 1, ["label", "rank 1 has left the job"]),
        ("1 / 0", 0, ["ZeroDivisionError", "another rank has stopped the run"]),
        ("sys.exit(0)", 1, ["another rank has stopped the run"]),
        ("ctypes.CDLL(None).exit(0)", 0, ["rank 0 has left the job"]),
    ],
)
def test_a_job_ends_when_a_rank_does_and_resumes_to_the_same_bits(
    accident, victim, messages, undisturbed
):
    if not undisturbed:
        undisturbed.update(on_ranks(2, fit_until, None, None)[0])
        Path("run.tape").unlink()
    errors = job(2, *program(fit_until, accident, victim), fails=True).stderr
    assert all(message in errors for message in messages), errors
    for result in on_ranks(2, fit_until, None, None):
        assert_same_bits(result, undisturbed)


def test_dropout_resumes_after_a_rank_had_fewer_batches_to_accumulate():
    def train():
        settings = {"batch_size": 6, "progress": False, "resume": True}  # The last has one example.
        results = {}
        for pauses in (False, True):
            trainer = spool.Trainer("state.onnx", accumulate=3, distributed=True)
            if pauses:
                trainer.fit((X, LABELS), epochs=1, checkpoint="run.tape", **settings)
                trainer.evaluate((X, LABELS))  # By the end of this, rank 0 has written the file.
                trainer = spool.Trainer.load("run.tape", distributed=True)
            trainer.fit((X, LABELS), epochs=2, **settings)
            results[str(pauses)] = trainer.parameters()["w"]
        return results

    [result, _] = on_ranks(2, train)
    np.testing.assert_array_equal(result["True"], result["False"])


def test_all_ranks_hear_of_a_disagreement_and_none_is_harmed_by_a_common_refusal():
    def train():
        def refusal(call):
            try:
                call()
            except spool.Error as error:
                return str(error)

        frozen = {"trainable": ["w2" if RANK == 2 else "w1"], "distributed": True}
        trainer = spool.Trainer("m.onnx", distributed=True)
        return {
            "tapes": refusal(lambda: spool.Trainer("m.onnx", **frozen)),
            "labels": refusal(lambda: trainer.step(X, LABELS + 7)),
            "loss": trainer.step(X, LABELS),
            "calls": refusal(
                lambda: trainer.evaluate((X, LABELS)) if RANK == 1 else trainer.step(X, LABELS)
            ),
        }

    for result in on_ranks(3, train):
        assert "rank 2 has another tape than rank 0" in str(result["tapes"])
        assert "label" in str(result["labels"])
        assert result["loss"] == pytest.approx(spool.Trainer("m.onnx").step(X, LABELS))
        assert "the ranks must make the same calls" in str(result["calls"])


@pytest.mark.parametrize("threads", ["multiple", "single"])
def test_a_program_may_use_mpi_itself(threads):
    def train(threads, leaves):
        import mpi4py

        mpi4py.rc.thread_level = threads
        from mpi4py import MPI

        trainer = spool.Trainer("m.onnx", distributed=True)
        loss = trainer.step(X[RANK::2], LABELS[RANK::2])
        losses = MPI.COMM_WORLD.allgather(loss)
        if leaves and RANK == 0:
            trainer.step(X, LABELS)
        return {"losses": losses}

    expected = spool.Trainer("m.onnx").step(X, LABELS)
    assert_as_one_process(on_ranks(2, train, threads, False), {"losses": [expected] * 2})
    assert "rank 1 has left the job" in job(2, *program(train, threads, True), fails=True).stderr


def test_the_command_divides_each_batch_among_the_ranks():
    command = [PROGRAMS / "spool", "train", "m.onnx", "--data", "data.npz", "--epochs", 2]
    command += ["--batch-size", 6, "--optimizer", "sgd", "--lr", 0.1, "--validation", 0.24]
    alone = execute(*command, "-o", "one.tape")
    together = job(2, *command, "-o", "two.tape")
    assert len(together.stdout.splitlines()) == len(alone.stdout.splitlines())
    assert len(together.stderr.splitlines()) == len(alone.stderr.splitlines())
    one, two = (spool.Trainer.load(f"{name}.tape").parameters() for name in ("one", "two"))
    assert_as_one_process([two], one)

    np.savez("data.npz", x=X[:, :19], target=LABELS)
    alone = execute(*command, "-o", "one.tape", status=1)
    assert alone.stderr in job(2, *command, "-o", "two.tape", fails=True).stderr


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"SLURM_NTASKS": "4"}, "alone"),  # A batch script.
        ({"OMPI_COMM_WORLD_SIZE": "1", "SLURM_STEP_NUM_TASKS": "4"}, "alone"),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "libopenmpi-dev"),
        ({"PMI_SIZE": "2"}, "libopenmpi-dev"),
        ({"SLURM_STEP_NUM_TASKS": "2"}, "libopenmpi-dev"),
    ],
)
def test_only_one_of_many_needs_the_plug_in(environment, expected, monkeypatch):
    for name, value in (environment | {"SPOOL_MPI_LIBRARY": "/absent.so"}).items():
        monkeypatch.setenv(name, value)
    command = [PROGRAMS / "spool", "train", "m.onnx", "--data", "data.npz", "-o", "run.tape"]
    if expected == "alone":
        execute(*command)
    else:
        assert expected in execute(*command, status=1).stderr


def test_a_job_does_not_wait_for_ever_for_a_rank_to_join(monkeypatch):
    def train():
        if RANK == 0:
            spool.Trainer("m.onnx", distributed=True)
        else:
            signal.pause()

    monkeypatch.setenv("SPOOL_MPI_JOIN_SECONDS", "1")
    assert "not every rank has joined within 1 s" in job(2, *program(train), fails=True).stderr


def test_a_launcher_that_mpi_does_not_know_is_refused():
    command = [PROGRAMS / "spool", "train", "m.onnx", "--data", "data.npz", "-o", "run.tape"]
    done = job(1, "env", "OMPI_COMM_WORLD_SIZE=2", *command, fails=True)
    assert "one of 2 processes, but MPI sees no other" in done.stderr


def test_ranks_on_one_host_share_its_cores():
    def count_threads():
        before = len(os.listdir("/proc/self/task"))  # noqa: PTH208
        square = np.ones((256, 256), np.float32)
        spool.matmul(square, square)
        return {"threads": 1 + len(os.listdir("/proc/self/task")) - before}  # noqa: PTH208

    [alone] = on_ranks(1, count_threads)
    cores = max(len(os.sched_getaffinity(process)) for process in (0, 1))
    for result in on_ranks(2, count_threads):
        assert result["threads"] <= max(min(alone["threads"], cores // 2), 1)

"""Living in another's process: threads, forks, paths, lack of memory, cancelling and signals."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import spool
from hosting import (
    ENDLESS,
    HAS_ASAN,
    MIB,
    allow_memory,
    apart,
    counting,
    doubling_functions,
    filling,
)
from support import assert_close, examples, mlp, model, normal

X, LABELS = examples(16, 20)


def test_many_threads_make_sessions_of_one_tape():
    tape = spool.compile(mlp())
    expected = spool.Session(tape).run(None, {"x": X})
    with ThreadPoolExecutor(4) as pool:
        sessions = pool.map(lambda n: spool.Session(tape, threads=n % 3), range(60))
        for actual in pool.map(lambda session: session.run(None, {"x": X}), sessions):
            assert_close(actual, expected, 0)


@apart
def test_many_sessions_share_one_pool():
    def threads():
        return len(list(Path("/proc/self/task").iterdir()))

    tape, x = spool.compile(mlp(256, 256)), normal(256, 256)
    before = threads()
    sessions = [spool.Session(tape, threads=3) for _ in range(20)]
    for session in sessions:
        session.run(None, {"x": x})
    assert threads() == before + 2


@apart
def test_a_child_goes_on_although_another_thread_was_in_a_call():
    session, trainer, fast = counting(), spool.Trainer(mlp()), spool.jit(lambda x: x @ x)
    ones = np.ones((256, 256), np.float32)

    def work():
        assert session.call("predict", 3) == [3]
        assert fast(ones)[0, 0].item() == spool.matmul(ones, ones)[0, 0].item() == 256
        assert trainer.step(X, LABELS) > trainer.step(X, LABELS)

    work()
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(session.call, "predict", ENDLESS)
        time.sleep(0.05)
        try:
            apart(work)()
        finally:
            cancel_until_done(session, busy)
    work()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_tensors_and_refusals_pass_between_processes(method):
    x = spool.ones({"row": 256, "column": 256})
    spool.matmul(np.asarray(x), np.asarray(x))  # Starts the workers.
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        total = pool.submit(spool.sum, x, "row").result()
        assert (total.axes, total.tolist()) == (("column",), [256] * 256)
        with pytest.raises(spool.Error, match="'depth'"):
            pool.submit(spool.sum, x, "depth").result()


NAMES = {
    "latin": "größe é",
    "cyrillic": "модель",
    "chinese": "模型",
    "arabic": "نموذج",
    "emoji": "🧵",
    "not utf-8": os.fsdecode(b"caf\xe9\xff"),
}
in_any_script = pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)


@in_any_script
def test_paths_of_models(name, folder):
    (folder / name).mkdir()
    source, tape, copy = (f"{name}/{name}.{kind}" for kind in ("onnx", "tape", "copy"))
    onnx.save(mlp(), "m.onnx", save_as_external_data=True, location="m.data")
    Path("m.onnx").rename(source)
    Path("m.data").rename(f"{name}/m.data")
    spool.compile(source).save(tape)
    spool.Session(spool.Tape.load(Path(tape))).save(copy)
    expected = spool.Session(mlp()).run(None, {"x": X})
    for path in (source, Path(tape), copy):
        assert_close(spool.InferenceSession(path).run(None, {"x": X}), expected, 0)
    with pytest.raises(spool.Error, match="absent"):
        spool.Session(f"{name}/absent")


@in_any_script
@pytest.mark.usefixtures("folder")
def test_paths_of_training(name):
    Path(f"{name}.onnx").write_bytes(mlp().SerializeToString())
    np.save(f"{name}.npy", X)
    np.save(f"{name}.y.npy", LABELS)
    np.savez(f"{name}.npz", x=X, y=LABELS)
    trainer = spool.Trainer(f"{name}.onnx")
    assert len(trainer.open(f"{name}.npy", target=Path(f"{name}.y.npy"))) == 16
    files = {"checkpoint": f"{name}.run", "log": f"{name}.csv", "plot": f"{name}.svg"}
    [epoch] = trainer.fit(f"{name}.npz", validation=f"{name}.npz", progress=False, **files)
    assert all(Path(file).stat().st_size > 0 for file in files.values())
    trainer.save(f"{name}.saved")
    for saved in (f"{name}.run", f"{name}.saved"):
        assert spool.Trainer.load(saved).evaluate(f"{name}.npz").loss == epoch.validation.loss
    for exported in (f"{name}.out.onnx", f"{name}.out.tape"):
        trainer.export(exported)
        assert_close(spool.Session(exported).run(None, {"x": X}), trainer.predict(f"{name}.npy"))


@in_any_script
def test_names_of_classes(name, folder):
    for shade, label in enumerate(["a", name]):
        (folder / name / label).mkdir(parents=True)
        Image.new("L", (2, 2), 255 * shade).save(folder / name / label / f"{name}.png")
    text = "m (float[n, 1, 2, 2] x) => (float[n, 2] y) { flat = Flatten(x) y = MatMul(flat, w) }"
    trainer = spool.Trainer(model(text, w=normal(4, 2)))
    assert trainer.open(name).classes == ["a", name]
    inputs, labels = trainer.open(name, classes=[name, "a"]).take([0, 1])
    assert (labels == 1 - inputs["x"].max(axis=(1, 2, 3))).all()


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview])
def test_loading_from_memory_keeps_nothing_of_it(form, folder):
    trainer = spool.Trainer(mlp())
    trainer.save("run.tape")
    for load in (spool.Tape.from_bytes, spool.compile):
        memory = bytearray(Path("run.tape").read_bytes())
        tape = load(form(memory) if form is not bytearray else memory)
        memory[:] = bytes(len(memory))
        assert_close(spool.Trainer.load(tape).predict(X), trainer.predict(X), 0)
    with pytest.raises(spool.Error, match="tape"):
        spool.Tape.from_bytes(form(b"not what it should be"))


@pytest.mark.skipif(HAS_ASAN, reason="AddressSanitizer's memory cannot be capped")
@apart
def test_a_failed_allocation_leaves_everything_usable():
    session, fast = filling(), spool.jit(lambda x: x[:, None] + x)
    trainer = spool.Trainer(mlp(hidden=4096))
    attempts = [
        lambda n: session.call("predict", [n * 4096]),
        lambda n: spool.ones((n, 4096)),
        lambda n: fast(np.ones(n // 4, np.float32)),
        lambda n: trainer.step(np.ones((n, 20), np.float32), np.ones(n, np.int64)),
    ]
    for attempt in attempts:
        attempt(8)
    allow_memory(128 * MIB)
    for attempt in attempts:
        with pytest.raises((MemoryError, spool.Error), match=r"memory|bad_alloc"):
            attempt(2**16)
        attempt(8)
    assert trainer.steps == 2


def cancel_until_done(worker, *calls):
    """A call that has yet to begin is spared."""
    while wait(calls, timeout=0.01).not_done:
        worker.cancel()
    for call in calls:
        assert type(call.exception()) is spool.Cancelled


def count_to(limit):
    """Never gets to 1e30."""
    return spool.while_loop(lambda count: count < limit, lambda count: count + 1, 0.0)


def slow_trainer():
    """A step counts to its target."""

    def loss(output, target):
        return output.square().mean() + spool.stop_gradient(count_to(target.amax()))

    return spool.Trainer(mlp(), loss=loss, target="f32[batch]")


NEAR, FAR = np.float32([3] * 16), np.float32([1e30] * 16)


@apart
def test_cancel_ends_every_call_that_is_under_way():
    assert not issubclass(spool.Cancelled, spool.Error)
    session = counting()
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(session.call, "predict", ENDLESS) for _ in range(3)]
        cancel_until_done(session, *calls)
    session.cancel()
    assert session.call("predict", 3) == [3]


@apart
def test_cancel_ends_a_step_and_a_run():
    trainer = slow_trainer()
    with ThreadPoolExecutor(1) as pool:
        cancel_until_done(trainer, pool.submit(trainer.step, X, FAR))
        assert trainer.steps == 0
        assert trainer.step(X, NEAR) == slow_trainer().step(X, NEAR)
        run = pool.submit(trainer.fit, (X, NEAR), epochs=10**9, progress=False)
        cancel_until_done(trainer, run)
    assert np.isfinite(trainer.step(X, NEAR))


@apart
def test_terminate_holds_until_it_is_cleared():
    session, options = counting(), spool.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    for n in (ENDLESS, 1):
        with pytest.raises(spool.Cancelled):
            session.run(None, {"n": n}, options)
    assert session.run(None, {"n": 3}, spool.RunOptions()) == [3]
    options.terminate = False
    assert session.run(None, {"n": 3}, options) == [3]


def test_terminate_of_onnx_runtimes_own_options_refuses_a_call():
    options = onnxruntime.RunOptions()
    assert counting().run(None, {"n": 3}, options) == [3]
    options.terminate = True
    with pytest.raises(spool.Cancelled):
        counting().run(None, {"n": 3}, options)


def after_working(seconds, action):
    """Goes by the processor's time, so that a loaded machine does not bring it on early."""
    due = time.process_time() + seconds

    def watch():
        while time.process_time() < due:
            time.sleep(0.005)
        action()

    threading.Thread(target=watch).start()


def send_soon(number):
    after_working(0.05, lambda: os.kill(os.getpid(), number))


@contextmanager
def interrupted(raised=KeyboardInterrupt, number=signal.SIGINT, **expected):
    start = time.process_time()
    with pytest.raises(raised, **expected):  # noqa: PT012
        send_soon(number)
        yield
    assert time.process_time() - start < (5 if HAS_ASAN else 1)


@apart
def test_ctrl_c_stops_a_session():
    session = counting()
    with interrupted():
        session.run(None, {"n": ENDLESS})
    assert session.call("predict", 3) == [3]


@apart
def test_ctrl_c_stops_the_wait_for_a_session_with_state():
    endless = model(
        """g (int64 n, float[1] x) => (float[1] y) {
            y = Loop(n, , x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
                d = Identity(c)
                t = Neg(s)
            }>
        }"""
    )
    session = spool.Session(endless, state={"y": "x"})
    with ThreadPoolExecutor(1) as pool:
        holder = pool.submit(session.run, None, {"n": np.array(2**60), "x": np.ones(1, "f")})
        due = time.process_time() + 0.1
        while time.process_time() < due:
            time.sleep(0.005)
        for waiting in (session.reset, lambda: session.run(None, {"n": np.array(1)})):
            with interrupted():
                waiting()
        cancel_until_done(session, holder)


@apart
def test_ctrl_c_stops_one_large_product():
    x = np.zeros((8192, 8192), np.float32)
    with spool.on_device("cpu", threads=1), interrupted():
        spool.matmul(x, x)
    assert spool.matmul([[2.0]], [[3.0]]).item() == 6


@apart
def test_ctrl_c_stops_a_jitted_function():
    fast = spool.jit(count_to)
    assert fast(NEAR[:1].reshape(())).item() == 3
    with interrupted():
        fast(FAR[:1].reshape(()))
    assert fast(NEAR[:1].reshape(())).item() == 3


@apart
def test_ctrl_c_stops_the_compiler():
    huge = doubling_functions(18)
    with interrupted():
        spool.compile(huge)
    assert spool.Session(doubling_functions(1)).call("predict", [0, 0])[0].tolist() == [0, 0]


@apart
def test_ctrl_c_stops_a_step_and_a_run(folder):
    trainer = slow_trainer()
    with interrupted():
        trainer.step(X, FAR)
    assert trainer.step(X, NEAR) == slow_trainer().step(X, NEAR)
    with interrupted():
        trainer.fit([(X, NEAR), (X, FAR)], progress=False)
    assert trainer.steps == 2


@apart
def test_ctrl_c_reaches_a_call_inside_an_import():
    inner = counting()
    tape = spool.compile(lambda n: spool.host_call("f", "i64[]", n), inputs={"n": "i64[]"})
    outer = spool.Session(tape, imports={"f": lambda n: inner.call("predict", n)[0]})
    with interrupted():
        outer.call("predict", ENDLESS)
    with pytest.raises(spool.Error, match="'other'"):  # Nothing is left over.
        outer.call("other")
    assert outer.call("predict", 3) == [3]


@apart
def test_a_handler_may_raise_or_cancel_but_not_call():
    def time_out(*_):
        raise TimeoutError("mine")

    session = counting()
    for handler, raised, message in [
        (time_out, TimeoutError, "mine"),
        (lambda *_: session.cancel(), spool.Cancelled, "cancelled"),
        (lambda *_: session.call("predict", 1), spool.Error, "a signal's handler cannot"),
    ]:
        signal.signal(signal.SIGUSR1, handler)
        with interrupted(raised, signal.SIGUSR1, match=message):
            session.call("predict", ENDLESS)
    assert session.call("predict", 3) == [3]


@apart
def test_a_handler_of_sigterm_waits_for_the_step_and_can_save(folder):
    trainer = slow_trainer()
    signal.signal(signal.SIGTERM, lambda *_: trainer.save("run.tape"))
    send_soon(signal.SIGTERM)
    after_working(0.3, trainer.cancel)
    with pytest.raises(spool.Cancelled):
        trainer.step(X, FAR)
    assert spool.Trainer.load("run.tape").steps == 0

"""Outputs that a session feeds back as the next call's inputs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spool
from support import model, normal

CACHE = {"present.*": "past.*"}
TABLE = normal(10, 4)


def decoder(batch="batch", past="past", rest=""):
    """Keeps the embeddings of all tokens so far, and their doubles, and gives the sum."""
    return model(
        f"""decoder (int64[batch, new] ids, float[{batch}, {past}, 4] "past.key",
                     float[{batch}, {past}, 4] "past.value" {rest})
            => (float[batch, ?, 4] "present.key", float[?, ?] sum,
                float[batch, ?, 4] "present.value")
        {{
            key = Gather(table, ids)
            value = Add(key, key)
            "present.key" = Concat<axis = 1>("past.key", key)
            "present.value" = Concat<axis = 1>("past.value", value)
            sum = ReduceSum<keepdims = 0>("present.value", axes)
        }}""",
        table=TABLE,
        **({} if rest else {"axes": np.array([1])}),
    )


def step(session, ids, outputs=None, **more):
    return session.run(outputs, {"ids": np.array(ids), **more})


def assert_holds(session, ids, expected):
    """After a call with `ids`, the cache is that of the `expected` tokens."""
    assert_array_equal(step(session, ids, ["present.key"])[0], TABLE[expected], strict=True)


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("batch", "past"), [("batch", "past"), ("?", "?"), ("rows", "past")])
def test_a_cache_starts_empty_grows_and_is_reset(device, compiled, batch, past):
    source = spool.compile(decoder(batch, past)) if compiled else decoder(batch, past)
    session = spool.Session(source, device=device, state=CACHE)
    step(session, [[1, 2, 3], [4, 5, 6]])
    [total] = step(session, [[7], [8]])
    np.testing.assert_allclose(total, 2 * TABLE[[[1, 2, 3, 7], [4, 5, 6, 8]]].sum(1), atol=1e-5)
    session.reset()
    assert_holds(session, [[9]], [[9]])


def test_a_length_that_shares_its_name_with_the_new_tokens():
    session = spool.Session(decoder(past="new"), state=CACHE)
    assert_holds(session, [[1, 2]], [[1, 2]])
    assert_holds(session, [[3]], [[1, 2, 3]])
    with pytest.raises(spool.Error, match=r"axis 1 of the state 'past\.key' grows.*'ids'.* new"):
        spool.Session(spool.compile(decoder(past="new")), state=CACHE)


@pytest.mark.parametrize("batch", ["batch", "?"])
def test_recurrent_state_starts_as_zeros(batch):
    counter = model(
        f"""counter (float[batch, 3] x, float[2, {batch}, 3] h)
            => (float[2, ?, 3] hn, float[2, ?, 3] y) {{ hn = Add(h, x)  y = Identity(h) }}"""
    )
    session = spool.Session(counter, state={"hn": "h"})
    for count in range(3):
        [y] = session.run(None, {"x": np.ones((5, 3), np.float32)})
        assert_array_equal(y, np.full((2, 5, 3), count, np.float32), strict=True)
        y[:] = 100


@pytest.mark.parametrize("source", [decoder, lambda: spool.compile(decoder())])
def test_state_is_left_out_of_ports_and_positions(source):
    session = spool.Session(source(), state=CACHE)
    assert [port.name for port in session.get_inputs() + session.get_outputs()] == ["ids", "sum"]
    assert_array_equal(session.call("predict", [[3]]), [2 * TABLE[[3]]])


def test_a_seed_is_read_once_and_a_named_output_is_a_copy():
    session = spool.Session(decoder(), state=CACHE)
    step(session, [[9, 9]])
    seed = TABLE[[[1, 2]]]
    [key] = step(session, [[3]], ["present.key"], **{"past.key": seed, "past.value": seed})
    key[:] = seed[:] = 0
    assert_holds(session, [[4]], [[1, 2, 3, 4]])


def test_state_does_not_refer_to_the_callers_memory():
    delay = model(
        "m (float[2] x, float[2] old) => (float[2] y, float[2] new) "
        "{ y = Identity(old)  new = Identity(x) }"
    )
    session = spool.Session(delay, state={"new": "old"})
    x = np.ones(2, np.float32)
    session.run(None, {"x": x})
    x[:] = 2
    assert_array_equal(session.run(None, {"x": x}), [[1, 1]])


@pytest.mark.parametrize(
    ("ids", "outputs", "message"),
    [([[10]], None, "10"), ([[1], [2]], None, "'past.key'.*batch"), ([[1]], ["no"], "'no'")],
)
def test_a_failed_call_leaves_the_state(ids, outputs, message):
    session = spool.Session(decoder(), state=CACHE)
    step(session, [[1, 2]])
    with pytest.raises(spool.Error, match=message):
        step(session, ids, outputs)
    assert_holds(session, [[3]], [[1, 2, 3]])


def test_state_outlives_a_new_compilation():
    session = spool.Session(decoder(rest=", int64[1] axes"), state=CACHE)
    for count, axis in enumerate([1, 2, 1, 0], start=1):
        [total] = step(session, [[5]], axes=[axis])
        np.testing.assert_allclose(total, 2 * TABLE[[[5] * count]].sum(axis), atol=1e-5)


def test_calls_run_one_at_a_time():
    session = spool.Session(spool.compile(decoder()), state=CACHE)
    with ThreadPoolExecutor(4) as pool:
        keys = pool.map(lambda _: step(session, [[1]], ["present.key"])[0], range(200))
    assert sorted(key.shape[1] for key in keys) == list(range(1, 201))


def test_a_merged_decoder_keeps_what_comes_back_as_a_placeholder():
    """Hugging Face Optimum's, on the steps that use the cache."""
    merged = model(
        """m (float[batch, source, 4] encoded, float[batch, cached, 4] "past.encoder", bool[1] use)
           => (float[batch, ?, 4] y, float[batch, ?, 4] "present.encoder") {
            y, "present.encoder" = If(use) <
                then_branch = a () => (float[?, ?, 4] y1, float[?, ?, 4] p1) {
                    y1 = Identity("past.encoder")
                    p1 = Identity(nothing)
                },
                else_branch = b () => (float[?, ?, 4] y2, float[?, ?, 4] p2) {
                    y2 = Neg(encoded)
                    p2 = Neg(encoded)
                }>
        }""",
        nothing=np.zeros((0, 1, 4), np.float32),
    )
    session = spool.Session(merged, state=CACHE)
    for number in range(3):
        feed = {"encoded": normal(2, 3, 4, seed=number), "use": [number > 0]}
        assert_array_equal(session.run(None, feed), [-normal(2, 3, 4)])


def test_a_shared_length_that_grows_in_a_branch_starts_at_zero():
    branching = model(
        """m (float[batch, n] x, float[batch, n] past, bool[1] keep) => (float[?, ?] present) {
            present = If(keep) <
                then_branch = a () => (float[?, ?] both) { both = Concat<axis = 1>(past, x) },
                else_branch = b () => (float[?, ?] new) { new = Neg(x) }>
        }"""
    )
    session = spool.Session(branching, state={"present": "past"})
    for x, expected in [([[1, 2]], [[1, 2]]), ([[3]], [[1, 2, 3]])]:
        assert session.run(["present"], {"x": x, "keep": [True]})[0].tolist() == expected


def test_a_buffer_may_run_empty():
    pairs = model(
        """m (float[n] x, float[m] held) => (float[?] all, float[?] rest) {
            all = Concat<axis = 0>(held, x)
            count = Shape(all)
            odd = Mod(count, two)
            start = Sub(count, odd)
            rest = Slice(all, start, count)
        }""",
        two=np.array([2]),
    )
    session = spool.Session(pairs, state={"rest": "held"})
    results = [session.run(None, {"x": x})[0].tolist() for x in ([1, 2, 3], [4], [5])]
    assert results == [[1, 2, 3], [3, 4], [5]]


def test_each_star_matches_alike_on_both_sides():
    session = spool.Session(decoder(), state={"p*resent.*e*": "p*ast.*e*"})
    assert [port.name for port in session.get_inputs()] == ["ids"]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"future.*": "past.*"}, r"'future\.\*'.*matches no output.*'present\.key'"),
        ({"present.*": "old.*"}, r"'old\.key', which is not an input.*'past\.key'"),
        ({"present.*": "past.key"}, r"as many \*"),
        ({"present.key": "past.key", "present.value": "past.key"}, "linked already"),
        ({"sum": "past.key"}, r"'sum' \(f32\[.*cannot be fed back to input 'past\.key'"),
        ({"sum": "ids"}, "cannot be fed back"),
        ({"sum": 3}, "3 is not a name"),
        (["present.*"], "state must be a mapping"),
    ],
)
def test_refuses_bad_state(compiled, state, message):
    with pytest.raises(spool.Error, match=message):
        spool.Session(spool.compile(decoder()) if compiled else decoder(), state=state)

"""`spool profile`: its figures, its trace and its page. `make bench` judges its times."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest

import spool
from browser import CHROMIUM, Browser
from support import GPUS, cli, cnn, mlp, model, normal

HOSTILE = ["</script><script>alert(1)</script>", '<!-- "a\\" <img src=x>', "red\x1b[31m\nnext"]


@pytest.fixture(autouse=True)
def _files(folder):
    onnx.save(mlp(), "m.onnx")


def profile(path, *arguments, **options):
    return json.loads(cli("profile", path, "--calls", 3, "--json", *arguments, **options).stdout)


def of_model(proto, *arguments, **options):
    onnx.save(proto, "it.onnx")
    return profile("it.onnx", *arguments, **options)


def by_name(rows):
    return {row["name"]: row for row in rows}


def events(phase):
    trace = json.loads(Path("t.json").read_text())
    return [event for event in trace["traceEvents"] if event["ph"] == phase]


def chain(names):
    """A launch for each name."""
    nodes = " ".join(f"x{i + 1} = Softmax(x{i})" for i in range(len(names)))
    proto = model(f"m (float[4, 64] x0) => (float[4, 64] x{len(names)}) {{ {nodes} }}")
    for node, name in zip(proto.graph.node, names, strict=True):
        node.name = name
    return proto


def save_hostile():
    data = chain([*HOSTILE, "bytes__"]).SerializeToString()
    Path("<b>.onnx").write_bytes(data.replace(b"bytes__", b"bytes\xff\xc0"))
    return "<b>.onnx"


@pytest.mark.parametrize("device", spool.devices())
def test_each_table_adds_up_to_the_whole(device):
    report = of_model(cnn(), "--device", device, "--trace", "t.json")
    total = report["total"]
    listed = json.loads(cli("info", "it.onnx", "--json").stdout)["functions"][0]["launches"]
    assert {row["name"]: row["calls"] for row in report["primitives"]} == listed
    for table in ("primitives", "kernels", "nodes"):
        for figure in ("ms", "calls", "flops", "bytes"):
            assert sum(row[figure] for row in report[table]) == pytest.approx(total[figure])
        times = [row["ms"] for row in report[table]]
        assert times == sorted(times, reverse=True)
    assert report["kernel_share"] == pytest.approx(total["ms"] / report["call_ms"])
    conv = by_name(report["primitives"])["conv"]
    assert conv["gflops"] == pytest.approx(conv["flops"] / conv["ms"] / 1e6)
    shares = [conv[rate] / report["peaks"][rate] for rate in ("gflops", "gbps")]
    assert conv["of_peak"] == pytest.approx(max(shares))
    assert conv["bound"] == ("compute" if shares[0] > shares[1] else "memory")

    launches = events("X")[1:]
    assert len(launches) == total["calls"]
    assert all(first["ts"] + first["dur"] <= second["ts"] for first, second in pairwise(launches))


def test_work_is_counted_from_the_shapes():
    proto = model(
        """m (float[5, 20] x, float[2, 6, 9, 9] image, int64[3] ids, float[7, 1] column)
            => (float[5, 33] y, float[2, 4, 7, 7] c, float[2, 6, 3, 3] p, float[3, 8] rows,
                float[7, 11] wide, float[5, 1] total, float[5, 20] shares) {
            z = MatMul(x, w)  biased = Add(z, b)  y = Relu(biased)
            c = Conv<group = 2>(image, k)
            p = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(image)
            rows = Gather(table, ids)
            wide = Mul(column, row)
            total = ReduceMax<axes = [1]>(x)
            shares = Softmax(x)
        }""",
        w=normal(20, 33),
        b=normal(33),
        k=normal(4, 3, 3, 3),
        table=normal(1000, 8),
        row=normal(11),
    )
    nodes = by_name(of_model(proto)["nodes"])
    assert {name: row["flops"] for name, row in nodes.items()} == {
        "z": 5 * 33 * (2 * 20 + 2),
        "c": 2 * 4 * 7 * 7 * 2 * 27,
        "p": 2 * 6 * 9 * 9,
        "rows": 0,
        "wide": 7 * 11,
        "total": 5 * 20,
        "shares": 5 * 20 * 5,
    }
    assert nodes["z"]["nodes"] == ["biased", "y"]
    assert nodes["z"]["detail"] == "matmul {add, relu} f32[5,20], f32[20,33] -> f32[5,33]"
    assert nodes["rows"]["bytes"] == 3 * 8 + 2 * 3 * 8 * 4
    assert nodes["wide"]["bytes"] == 4 * (7 + 11 + 7 * 11)


def test_a_training_step_has_rows_for_the_backward_pass():
    cli("compile", "m.onnx", "--train", "-o", "train.tape")
    before = Path("train.tape").read_bytes()
    report = profile("train.tape", "--function", "step", "--dim", "batch=8")
    nodes = by_name(report["nodes"])
    # The gradients of both operands of the second product.
    assert nodes["logits (backward)"]["flops"] >= 2 * (2 * 8 * 32 * 3)
    backward = sum(row["ms"] for name, row in nodes.items() if name.endswith(" (backward)"))
    assert report["backward_ms"] == pytest.approx(backward)
    assert by_name(report["primitives"])["adam"]["calls"] == 4
    assert Path("train.tape").read_bytes() == before


def test_a_loop_counts_each_turn_and_imports_give_zeros():
    def turns(x):
        _, x = spool.while_loop(
            lambda c: c[0] < 7, lambda c: (c[0] + 1, spool.softmax(c[1])), (np.array(0), x)
        )
        return spool.host_call("outside", x, x) + x

    spool.jit(turns).tape(normal(4, 8)).save("loop.tape")
    report = profile("loop.tape")
    assert by_name(report["primitives"])["softmax"]["calls"] == 7
    assert report["notes"][0] == "The tape's imports gave zeros."


def test_memory_follows_the_tensors_also_across_runs():
    def hourglass(x):
        large = spool.softmax(spool.matmul(x, normal(16, 4096)))
        small = spool.host_call("outside", x, x)
        return spool.softmax(spool.matmul(large, normal(4096, 16))) + spool.softmax(small)

    spool.jit(hourglass).tape(normal(64, 16)).save("it.tape")
    np.savez("in.npz", x=normal(64, 16))
    report = profile("it.tape", "--inputs", "in.npz", "--trace", "t.json")
    live = [event["args"]["bytes"] for event in events("C")]
    large = 64 * 4096 * 4
    assert max(live) == report["peak_tensor_bytes"] < 3 * large
    products = [i for i, event in enumerate(events("X")[1:]) if event["cat"] == "matmul"]
    assert min(live[products[0] : products[1] + 1]) >= large


def test_memory_falls_when_a_tensor_dies():
    proto = model(
        """m (float[64, 16] x) => (float[64, 16] y) {
            large = MatMul(x, up)  small = MatMul(large, down)  y = Softmax(small)
        }""",
        up=normal(16, 1024),
        down=normal(1024, 16),
    )
    report = of_model(proto, "--trace", "t.json")
    first, second, last = (event["args"]["bytes"] for event in events("C"))
    assert first >= 64 * 1024 * 4
    assert second >= 64 * 1040 * 4
    assert last <= 2 * 64 * 16 * 4
    assert report["weight_bytes"] == 2 * 16 * 1024 * 4


@pytest.mark.skipif("webgpu" not in GPUS, reason="there is no WebGPU adapter")
def test_webgpu_says_when_the_host_timed_it():
    environment = os.environ | {"SPOOL_WGPU_TIMESTAMPS": "0"}
    report = profile("m.onnx", "--device", "webgpu", env=environment)
    assert "no timestamps" in report["notes"][0]
    assert all(row["ms"] > 0 for row in report["nodes"])


@pytest.mark.skipif("webgpu" not in GPUS, reason="there is no WebGPU adapter")
def test_webgpu_times_more_launches_than_one_set_of_queries_holds():
    report = of_model(chain([f"n{i}" for i in range(2100)]), "--device", "webgpu")
    assert len(report["nodes"]) == 2100
    assert all(row["ms"] > 0 for row in report["nodes"])


def test_names_stay_text_on_a_terminal_and_in_json():
    text = cli("profile", save_hostile(), "--calls", 1, "--trace", "t.json").stdout
    assert "red\\x1b[31m\\x0anext" in text
    assert "bytes\\xff\\xc0" in text
    assert "\x1b" not in text
    assert [event["name"] for event in events("X")] == ["predict", *HOSTILE, "bytes\ufffd\ufffd"]


def test_the_table_sums_the_rows_that_it_leaves_out():
    onnx.save(chain(list("abcde")), "it.onnx")
    lines = cli("profile", "it.onnx", "--calls", 1, "--rows", 2).stdout.splitlines()
    first = next(i for i, line in enumerate(lines) if "node +" in line) + 1
    assert lines[first + 2].endswith("3 more")
    shares = [float(line.split()[2].rstrip("%")) for line in lines[first : first + 3]]
    assert sum(shares) == pytest.approx(100, abs=0.2)


def test_a_model_that_needs_its_inputs_to_compile():
    proto = model("m (float[2, 3] x, int64[1] axes) => (float[?] y) { y = ReduceSum(x, axes) }")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    np.savez("in.npz", x=normal(2, 3), axes=np.array([1]))
    assert by_name(of_model(proto, "--inputs", "in.npz")["primitives"])["reduce"]["flops"] == 6


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--html", "m.onnx"], 1, "is the model itself"),
        (["--inputs", "in.npz", "--trace", "in.npz"], 1, "is the input itself"),
        (["--html", "same", "--trace", "same"], 1, "cannot both be"),
        (["--html", "absent/r.html"], 1, "absent"),
        (["--function", "step"], 1, "no function 'step'"),
        (["--inputs", "in.npz"], 1, "input 'x' must be"),
        (["--calls", "0"], 2, "at least 1"),
    ],
)
def test_refusals(arguments, status, message):
    np.savez("in.npz", x=normal(2, 7))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = cli("profile", "m.onnx", *arguments, status=status)
    assert message in done.stderr
    assert done.stdout == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.complaints() == []
    assert chromium.requests() == [Path("r.html").absolute().as_uri()]


def names(browser):
    return [text.split("\n")[0] for text in browser.texts("#rows td:first-child")]


def tooltip(browser, selector, *where):
    browser.mouse("Moved", browser.point(selector, *where))
    return "".join(browser.texts("#tooltip:not([hidden])"))


def test_the_page_sorts_and_filters(browser):
    report = of_model(cnn(), "--html", "r.html")
    browser.open("r.html")
    nodes = report["nodes"]
    assert names(browser) == [row["name"] for row in nodes]
    for descending in (True, False):
        browser.click("th [name=gbps]")
        in_order = sorted(nodes, key=lambda row: row["gbps"], reverse=descending)
        assert names(browser) == [row["name"] for row in in_order]
    browser.click("th [name=name]")
    assert names(browser) == sorted(by_name(nodes))

    plotted = [row for row in report["kernels"] if row["flops"] > 0]
    assert len(browser.texts("#roofline circle")) == len(plotted)
    assert plotted[-1]["detail"] in tooltip(browser, "#roofline circle:last-of-type")
    browser.type("#filter", "32,48] CONV")
    assert names(browser) == ["c2"]
    assert len(browser.texts("#roofline circle:not(.dimmed)")) == 1
    browser.click("#tabs [name=kernels]")
    assert names(browser) == ["conv {relu}"]


def test_the_timeline_of_5000_launches_zooms(browser):
    of_model(chain([f"n{i}" for i in range(5000)]), "--html", "r.html")
    # On a busy machine one launch can fill the view, so each is given a microsecond.
    even = f'"timeline":{[[i, i, 1, 0] for i in range(5000)]},"timeline_ms":5}}'
    page = Path("r.html")
    page.write_text(re.sub(r'"timeline":\[.*"timeline_ms":[^}]*}', even, page.read_text()))
    browser.open("r.html", scheme="dark")
    assert browser.evaluate("getComputedStyle(document.body).color") == "rgb(229, 232, 238)"

    def launch_at(across):
        return int(tooltip(browser, "#timeline", across, 0.3).split()[0].removeprefix("n"))

    first, last = launch_at(0.5), launch_at(0.6)
    assert 2000 < first < last < 3000
    browser.drag(browser.point("#timeline", 0.5), browser.point("#timeline", 0.6))
    assert first < launch_at(0.2) < launch_at(0.9) < last
    browser.click("#zoom-reset")
    assert launch_at(0.5) == first
    ctrl_and_wheel = {"deltaX": 0, "deltaY": -100, "modifiers": 2}
    browser.mouse("Wheel", browser.point("#timeline", 0.5), **ctrl_and_wheel)
    browser.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    assert first < launch_at(0.6) < last

    assert len(names(browser)) == 50
    browser.type("#filter", "n49")
    browser.click("#more")
    assert len(names(browser)) == 111


def test_names_stay_text_on_the_page(browser):
    profile(save_hostile(), "--html", "r.html")
    browser.open("r.html")
    expected = [*HOSTILE[:2], "red\\x1b[31m\\x0anext", "bytes\ufffd\ufffd"]
    assert sorted(names(browser)) == sorted(expected)
    assert browser.texts("#model") == ["<b>.onnx"]
    assert HOSTILE[1] in tooltip(browser, "#roofline circle")
    assert browser.texts("img, b") == []


def test_a_function_with_no_launch_has_a_page(browser):
    spool.jit(lambda x: x).tape(normal(2)).save("it.tape")
    assert "0 launches" in cli("profile", "it.tape", "--calls", 1, "--html", "r.html").stdout
    browser.open("r.html")
    assert names(browser) == []
    assert "NaN" not in browser.texts("body")[0]


def test_seeded_inputs_are_said_to_be():
    np.savez("in.npz", x=normal(2, 20))
    assert profile("m.onnx", "--inputs", "in.npz")["notes"] == []
    assert "these are seeded" in cli("profile", "m.onnx", "--calls", 1).stdout

"""`spool graph`, read back through Graphviz, and a tape in a notebook."""

import html
import json
import xml.etree.ElementTree as ET
from pathlib import Path

import onnx
import pytest

import spool
from support import cli, execute, mlp, model

SVG = "{http://www.w3.org/2000/svg}"


def texts(element):
    return " ".join(" ".join(each.text or "" for each in element.iter(SVG + "text")).split())


class Picture:
    """The words in each box, and on each arrow between two of those."""

    def __init__(self, source, *options):
        if isinstance(source, onnx.ModelProto):
            onnx.save(source, "m.onnx")
            source = "m.onnx"
        self.command = ["graph", source, *options]
        assert cli(*self.command, "-o", "g.svg").stderr == ""
        groups = {"node": {}, "edge": {}, "cluster": {}}
        for group in ET.parse("g.svg").iter(SVG + "g"):
            groups.get(group.get("class"), {})[group.findtext(SVG + "title")] = texts(group)
        self.by_id = groups["node"]
        self.boxes = list(self.by_id.values())
        self.arrows = {
            tuple(self.by_id[end] for end in ends.split("->")): label
            for ends, label in groups["edge"].items()
        }

    def box(self, words):
        [box] = (each for each in self.boxes if words in each)
        return box

    def arrow(self, start, end):
        return self.arrows[self.box(start), self.box(end)]

    def regions(self):
        """The title of each, with the first word of its boxes."""
        cli(*self.command, "-o", "g.dot")
        objects = json.loads(execute("dot", "-Tdot_json", "g.dot").stdout)["objects"]
        return {
            each["label"][3:-4]: [self.by_id[objects[i]["name"]] for i in each["nodes"]]
            for each in objects
            if "nodes" in each
        }


def test_before_the_passes_each_node_has_a_box(folder):
    picture = Picture(mlp(), "--before")
    first = "Gemm z w1: f32[32, 20] b1: f32[32]"
    assert sorted(picture.boxes) == [
        "Gemm logits w2: f32[3, 32] b2: f32[3]",
        first,
        "Relu h",
        "h f32[batch, 32]",
        "logits f32[batch, 3]",
        "x f32[batch, 20]",
    ]
    assert len(picture.arrows) == 5
    assert picture.arrows[first, "Relu h"] == "z f32[batch, 32]"


def test_after_them_a_kernel_lists_what_was_fused(folder):
    picture = Picture(mlp())
    assert len(picture.boxes) == 5
    assert picture.box("relu").startswith("matmul + add, relu z (Gemm), h (Relu) w1")
    assert picture.arrow("relu", "logits (Gemm)") == "h f32[batch, 32]"


def test_a_layer_of_minilm(download, folder):
    source = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    picture = Picture(source, "--nodes", "/encoder/layer.3/*")
    kinds = [box.split()[0] for box in picture.boxes]
    assert {kind: kinds.count(kind) for kind in kinds} == {
        "matmul": 6,
        "attention": 1,
        "normalize": 2,
        "…": 3,
    }
    for node in ("Transpose", "MatMul,", "Div", "Softmax", "MatMul_1"):
        assert node in picture.box("Softmax")
    assert "/encoder/layer.3/attention/self/Softmax" in Path("g.svg").read_text()
    assert "gelu" in picture.box("Erf")
    assert picture.arrow("Erf", "layer.3/output/ dense").endswith("sequence_length, 1536]")


CONTROL = """f (float[n] x, bool flag, int64 count) => (float[n] y) {
    chosen = If(flag) <
        then_branch = a () => (float[n] up) { up = Exp(x) },
        else_branch = b () => (float[n] down) { down = Neg(x) }>
    y = Loop(count, , chosen) <body = step (int64 i, bool go, float[n] was)
                                        => (bool on, float[n] now) {
        on = Identity(go)
        soft = Softmax(was)
        now = Tanh(soft)
    }>
}"""


@pytest.mark.parametrize("options", [(), ("--before",)], ids=["after", "before"])
def test_branches_and_loops(options, folder):
    picture = Picture(model(CONTROL), *options)
    regions = picture.regions()
    assert regions["then"] == [picture.box(" up")]
    assert regions["else"] == [picture.box(" down")]
    assert {picture.box(" soft"), picture.box(" now")} <= set(regions["loop"])
    assert picture.arrow(" now", " soft") == "next iteration"
    assert picture.arrow(" soft", " now") == "soft f32[n]"
    assert any(start == "flag bool[]" for start, _ in picture.arrows)
    assert any(start == "count i64[]" for start, _ in picture.arrows)


def test_a_function_of_a_training_tape(folder):
    spool.Trainer(mlp()).save("run.tape")
    picture = Picture("run.tape", "--function", "step")
    assert picture.box("writes w1").startswith("adam")
    part = Picture("run.tape", "--function", "step", "--nodes", "z")
    assert any("z (backward)" in box for box in part.boxes)
    assert not any("adam" in box for box in part.boxes)


HOSTILE = ['"];} <b>&amp;&x;</script>', "a\\N\\G\\", "new\nline\x1b[31m", "\uffff{}|", "é" * 20000]


@pytest.mark.parametrize("options", [(), ("--before",)], ids=["after", "before"])
def test_names_stay_plain_text(options, folder):
    source = model("f (float[3] x) => (float[3] y) { y = Identity(x) }")
    names = ["x", *(f"value {name}" for name in [*HOSTILE, "BAD!"])]
    source.graph.node[0].input[0] = names[-1]
    for i, name in enumerate([*HOSTILE, "BAD!"]):
        node = onnx.helper.make_node("Softmax", [names[i]], [names[i + 1]], name)
        source.graph.node.insert(i, node)
    Path("m.onnx").write_bytes(source.SerializeToString().replace(b"BAD!", b"\xff\xc3(!"))
    picture = Picture("m.onnx", *options)
    assert len(picture.boxes) == 8
    shown = [HOSTILE[0].replace("</", "</ "), HOSTILE[1], r"new\x0aline\x1b[31m", r"\xff\xc3(!"]
    for name in [*shown, "\ufffd{}|", "éé…éé"]:
        picture.box(name)
    assert f"value {HOSTILE[0]} f32[3]" in picture.arrows.values()


def test_formats_and_refusals(folder):
    onnx.save(mlp(), "m.onnx")
    for name, magic in {"g.png": b"\x89PNG", "g.pdf": b"%PDF"}.items():
        cli("graph", "m.onnx", "-o", name)
        assert Path(name).read_bytes().startswith(magic)

    def refusal(*arguments, **options):
        return cli("graph", *arguments, status=1, **options).stderr

    no_graphviz = {"env": {"PATH": str(folder)}}
    cli("graph", "m.onnx", "-o", "g.dot", **no_graphviz)
    assert "install the package graphviz" in refusal("m.onnx", "-o", "g.svg", **no_graphviz)
    Path("dot").write_text("#!/bin/sh\necho half\nexit 3\n")
    Path("dot").chmod(0o755)
    assert "failed with status 3" in refusal("m.onnx", "-o", "g.svg", **no_graphviz)
    assert ".svg, .png" in refusal("m.onnx", "-o", "g.jpg")
    assert "nearest are 'logits'" in refusal("m.onnx", "-o", "g.svg", "--nodes", "logist")
    cli("compile", "m.onnx", "-o", "tape.dot")
    assert "would be replaced" in refusal("tape.dot", "-o", "tape.dot")
    assert "needs the ONNX file" in refusal("tape.dot", "-o", "g.svg", "--before")
    assert "'predict'" in refusal("tape.dot", "-o", "g.svg", "--function", "predikt")
    assert not Path("g.svg").exists()


def test_a_tape_displays_its_signature_in_a_notebook():
    source = model("f (float[n, 3] x) => (int64[n, 3] y) { y = Cast<to = 7>(x) }")
    source.graph.input[0].name = source.graph.node[0].input[0] = HOSTILE[0]
    page = spool.compile(source)._repr_html_()
    assert html.escape(HOSTILE[0]) in page
    cells = ["".join(cell.itertext()) for cell in ET.fromstring(page).iter("td")]
    assert cells == ["predict", f"{HOSTILE[0]}: f32[n, 3]", "y: i64[n, 3]"]

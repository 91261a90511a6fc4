"""Runs the code in the manual, and follows its links. The blocks of a page are one program."""

import doctest
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import spool
from support import PROGRAMS, ROOT, execute, model, normal

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CONTRIBUTING = ROOT / "CONTRIBUTING.md"


def code(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


def pages_with(language):
    found = [page for page in PAGES if code(page, language)]
    assert found
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pytest.fixture
def files(folder):
    """Those that the pages take for granted."""
    classifier = model(
        "m (float[batch, 784] image) => (float[batch, 10] logits) { logits = MatMul(image, w) }",
        w=normal(784, 10),
    )
    classifier.graph.node[0].name = "fc.product"
    onnx.save(classifier, "model.onnx")
    spool.compile(classifier).save("model.tape")
    decoder = model(
        """m (int64[1, n] input_ids, int64[1, p] "past_key_values.0")
             => (float[1, t] logits, int64[1, t] "present.0") {
            "present.0" = Concat<axis = 1>("past_key_values.0", input_ids)
            logits = Cast<to = 1>("present.0")
        }"""
    )
    onnx.save(decoder, "decoder.onnx")
    return folder


@pages_with("pycon")
def test_sessions_print_what_they_show(page, files):
    session = doctest.DocTestParser().get_doctest(code(page, "pycon"), {}, page.name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(session).failed == 0


@pages_with("python")
def test_python_runs(page, files):
    x, y = normal(4, 784), np.arange(4)
    tokens = {"prompt": np.array([[1, 2, 3]]), "next_token": np.array([[4]])}
    given = {"spool": spool, "x": x, "y": y, "images": x, "labels": y, "sess_options": None}
    exec(compile(code(page, "python"), page.name, "exec"), given | tokens)


def build_and_run(page, language, compiler, header):
    body = re.sub(r"^#include .*", "", code(page, language), flags=re.M)
    source = Path(f"page.{language}")
    source.write_text(f"{header}\nint main() {{\n{body}\n}}\n")
    libraries = PROGRAMS.parent / "lib"
    flags = [f"-I{ROOT / 'include'}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lspool"]
    execute(*compiler, source, "-o", "page", *flags)
    return execute("./page")


@pages_with("cpp")
def test_cpp_runs(page, files):
    header = "#include <spool/spool.hpp>\nusing namespace spool;"
    build_and_run(page, "cpp", ["c++", "-std=c++20"], header)


@pages_with("c")
def test_c_runs(page, files):
    header = "#include <spool/spool.h>\n#include <stdio.h>\nfloat pixels[784];"
    assert build_and_run(page, "c", ["cc"], header).stderr == ""


def test_contributing_quotes_the_code_as_it_is():
    """A block begins with a comment that names its file."""
    blocks = re.findall(
        r"^```(?:cpp|python)\n\S+ (.*?)\n(.*?)^```", CONTRIBUTING.read_text(), re.M | re.S
    )
    assert blocks
    for name, excerpt in blocks:
        assert "".join(excerpt.split()) in "".join((ROOT / name).read_text().split()), name


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, CONTRIBUTING], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", prose_of(page))
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"

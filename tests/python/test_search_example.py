"""examples/search_sentences.cpp, beside the `tokenizers` package and ONNX Runtime."""

import numpy as np
import pytest
from tokenizers import Tokenizer

from support import PROGRAMS, cli, execute, onnx_runtime

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
PROGRAM = PROGRAMS / "search_sentences"
BREAD = "Knead the dough, let it rise, and put it in a hot oven."
SENTENCES = [
    "The central bank raised interest rates by 0.25%.",
    BREAD,
    "A kitten sleeps on the sofa.",
    *(f"Train {n} leaves platform {n % 7}{' very' * n} late." for n in range(15)),
]
AWKWARD = [
    "Don't e-mail me@example.com (REALLY!), it's $5.99...",
    "Crème brûlée at the CAFÉ; Dvořák, Łódź, Øresund, Straße, cafe\u0301",
    "“Quoted” — ¿qué? «oui» 10\u00a0km soft\u00adhyphen\ttab\x07bell",
    "Ελλάδα ΑΘΗΝΑ Ёлка ЖИЗНЬ 北京大学。",
    f"unaffable antidisestablishmentarianism snow\u2603man \U0001f600 {'a' * 101}",
    "far too long " * 100,
]


@pytest.fixture(scope="module")
def search(download, tmp_path_factory):
    """Gives each query's (cosine, sentence) pairs."""
    folder = tmp_path_factory.mktemp("search")
    cli("compile", download(REPOSITORY, "onnx/model.onnx"), "-o", folder / "m.tape")
    (folder / "lines.txt").write_text("\n".join(SENTENCES))
    files = [folder / "m.tape", download(REPOSITORY, "vocab.txt"), folder / "lines.txt"]

    def run(query):
        lines = execute(PROGRAM, *files, query).stdout.splitlines()[1:]
        return [(float(line[:7]), line[9:]) for line in lines]

    yield run
    (folder / "m.tape").unlink()


@pytest.fixture(scope="module")
def embed(download):
    tokeniser = Tokenizer.from_file(str(download(REPOSITORY, "tokenizer.json")))
    tokeniser.no_padding()
    tokeniser.enable_truncation(256)
    session = onnx_runtime(download(REPOSITORY, "onnx/model.onnx"))

    def run(text):
        ids = np.array([tokeniser.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    return run


def test_finds_a_sentence_by_its_meaning(search):
    assert search("How do I bake bread?")[0][1] == BREAD


@pytest.mark.parametrize("query", ["The last train is very late", *AWKWARD], ids=range(7))
def test_scores_agree_with_the_usual_tools(search, embed, query):
    cosines = {sentence: embed(sentence) @ embed(query) for sentence in SENTENCES}
    found = search(query)
    best = sorted(cosines.values(), reverse=True)[:5]
    assert [cosine for cosine, _ in found] == pytest.approx(best, abs=1e-4)
    assert [cosines[sentence] for _, sentence in found] == pytest.approx(best, abs=1e-4)


def test_links_only_the_runtime_and_reports_a_refusal():
    assert "libspool.so" not in execute("ldd", PROGRAM).stdout
    assert "'absent'" in execute(PROGRAM, "absent", "v", "s", "q", status=1).stderr
